"""Drops, a column at a time, the values that cannot change what `Top` makes of a key.

Its states are Python objects, so no kernel can stand in for it. But most values are far from the
top, and Python need never see those.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from amr.model.aggregators import Aggregator, Top
from amr.records.grouping import Groups
from amr.records.values.columns import NATIVE, Record

_FEW = 256


def thinned(aggregator: Aggregator, groups: Groups) -> Groups:
    """Return the same keys, maybe with fewer values. The aggregator's states will be the same."""
    if groups.combined or len(groups.values) < _FEW:
        return groups
    if type(aggregator) is Top and aggregator.key is None:
        return _near_the_top(groups, aggregator.k)
    return groups


def _near_the_top(groups: Groups, k: int) -> Groups:
    """Deal each key's values into `k` heaps. No value below the top of every heap can be needed."""
    values, shape = groups.values, groups.values.shape
    leads = shape == NATIVE or (
        isinstance(shape, Record) and shape.kind is tuple and shape.fields[0] == NATIVE
    )
    first = values.arrays[0]
    if not leads or first.type not in (pa.int64(), pa.float64()) or first.null_count:
        return groups
    numbers, codes = first.to_numpy(), groups.codes()
    if len(numbers) < 2 * k * len(groups) or np.isnan(least := numbers.min()):
        return groups
    # Scrambled, since keys that come in turn would otherwise fill only some of their heaps.
    heaps = (np.arange(len(codes), dtype=np.uint32) * np.uint32(0x9E3779B1) >> 8) % np.uint32(k)
    tops = np.full(len(groups) * k, least)
    np.maximum.at(tops, codes * k + heaps, numbers)
    rows = np.flatnonzero(numbers >= tops.reshape(-1, k).min(axis=1)[codes])
    kept = values.take(rows)
    return replace(groups, values=kept, marks=codes[rows], counts=None, sorted_batch=None)
