"""Sets of texts, bytes or integers as an Arrow array of lists, each sorted and without repeats."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.records.arrays import BINARY, TEXT, Array, Numbers, lists_from, take
from amr.records.keys.ordering import sort_order


def sorted_sets(items: Array, owners: Numbers, count: int) -> Array | None:
    """Return a list for each of `count` owners, with its distinct items in order.

    It declines None and floats, whose order or equality is not Python's.
    """
    if items.null_count or items.type not in (TEXT, BINARY, pa.int64()):
        return None
    table = pc.dictionary_encode(items)
    distinct, is_text = table.dictionary, items.type != pa.int64()
    order = sort_order(distinct)[0] if is_text else distinct.to_numpy().argsort()
    ranks, bits = np.empty_like(order), len(order).bit_length()
    ranks[order] = np.arange(len(order))
    pairs = np.left_shift(owners, bits, dtype=np.int64)
    pairs |= ranks.take(table.indices.to_numpy())
    pairs.sort()
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    kept = take(take(distinct, order), pairs & (1 << bits) - 1)
    return lists_from(np.bincount(pairs >> bits, minlength=count), kept)
