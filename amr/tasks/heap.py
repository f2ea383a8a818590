"""Takes the page faults of a task's memory ahead of the task. A worker's heap keeps those pages."""

from contextlib import suppress

import numpy as np

_PIECE_BYTES = 4 << 20
_PAGE_BYTES = 4096


class Heap:
    """Remembers how much of this process's heap has been touched."""

    def __init__(self) -> None:
        self._touched_bytes = 0

    def touch(self, size_bytes: int) -> None:
        """Make at least about so much of it resident."""
        if size_bytes > self._touched_bytes + _PIECE_BYTES:
            self._touched_bytes = size_bytes
            with suppress(MemoryError):  # The task may need less, and will say so if not.
                count = size_bytes // _PIECE_BYTES
                for piece in [np.empty(_PIECE_BYTES, np.uint8) for _ in range(count)]:
                    piece[::_PAGE_BYTES] = 0
