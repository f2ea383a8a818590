"""How long a thread has been ready to run but had no core. Only Linux tells."""

import os
from contextlib import suppress


class CoreQueue:
    """The waits of the thread that made this. It keeps a file open for that thread's life."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

    @property
    def waited_s(self) -> float:
        """The total so far, or 0 where it is not known."""
        if self._descriptor is None:
            return 0.0
        return int(os.pread(self._descriptor, 100, 0).split()[1]) / 1e9
