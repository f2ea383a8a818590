"""Drops, a column at a time, the values that cannot change what `Distinct` or `Top` makes of a key.

Their states are Python objects, so no kernel can stand in for them. But most values are repeats, or
far from the top, and Python need never see those.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.aggregators import Aggregator, Distinct, Top
from amr.records.arrays import BINARY, TEXT, Numbers, take
from amr.records.grouping import Groups
from amr.records.values.columns import NATIVE, Record, Values

_FEW = 256


def thinned(aggregator: Aggregator, groups: Groups) -> Groups:
    """Return the same keys, maybe with fewer values. The aggregator's states will be the same."""
    if groups.combined or len(groups.values) < _FEW:
        return groups
    if type(aggregator) is Distinct:
        return _without_repeats(groups)
    if type(aggregator) is Top and aggregator.key is None:
        return _near_the_top(groups, aggregator.k)
    return groups


def _without_repeats(groups: Groups) -> Groups:
    array = groups.values.native
    if array is None or array.type not in (TEXT, BINARY, pa.int64()):
        return groups
    table = pc.dictionary_encode(array, null_encoding="encode")
    bits = len(table.dictionary).bit_length()
    pairs = groups.codes().astype(np.int64) << bits | table.indices.to_numpy()
    pairs.sort()
    pairs = pairs[np.concatenate([[True], pairs[1:] != pairs[:-1]])]
    return _with(groups, Values.of(take(table.dictionary, pairs & (1 << bits) - 1)), pairs >> bits)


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
    return _with(groups, values.take(rows), codes[rows])


def _with(groups: Groups, values: Values, marks: Numbers) -> Groups:
    return replace(groups, values=values, marks=marks, counts=None, sorted_batch=None)
