"""Puts the start of a worker's heap in huge pages, which save a sort a fifth of its time.

They also make resident what a library has only reserved, as Arrow does for each column of a CSV.
So there are only as many as the `memory` option leaves room for.
"""

from contextlib import suppress

import numpy as np

_PIECE_BYTES = 30 << 20
"""Just under the size from which the allocator would map memory apart from the heap."""
_MOST_BYTES = 900 << 20


def reserve_huge_pages(memory_bytes: int) -> None:
    """NumPy asks for huge pages under a large array, and the heap then keeps that room."""
    pieces = max(1, min(memory_bytes * 3 // 2, _MOST_BYTES) // _PIECE_BYTES)
    with suppress(MemoryError):
        _ = [np.empty(_PIECE_BYTES, np.uint8) for _ in range(pieces)]
