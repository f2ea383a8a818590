"""Sets of texts, bytes or integers as an Arrow array of lists, each sorted and without repeats."""

import numpy as np
import pyarrow as pa

from amr.records.arrays import BINARY, TEXT, Array, Numbers, lists_from, take
from amr.records.keys.ordering import ranked


def sorted_sets(items: Array, owners: Numbers, count: int) -> Array | None:
    """Return a list for each of `count` owners, with its distinct items in order.

    It declines None and floats, whose order or equality is not Python's.
    """
    if items.null_count or items.type not in (TEXT, BINARY, pa.int64()):
        return None
    distinct, ranks = ranked(items)
    bits = len(distinct).bit_length()
    pairs = np.left_shift(owners, bits, dtype=np.int64)
    pairs |= ranks
    pairs.sort()
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    kept = take(distinct, pairs & (1 << bits) - 1)
    return lists_from(np.bincount(pairs >> bits, minlength=count), kept)
