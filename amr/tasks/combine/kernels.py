"""Built-in aggregators, a column at a time.

The Python aggregator is the definition. A kernel is found by exact type, keeps the same state, and
returns None for any batch that it could get wrong. Integers among floats are folded apart from
them, so that they stay exact.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.aggregators import Aggregator, Count, Distinct, Fields, Max, Mean, Min, Sum, Variance
from amr.model.columns import Column
from amr.records.arrays import Numbers, lengths_of
from amr.records.values.columns import MIXED, NATIVE, SETS, Record, Repeated, Values
from amr.records.values.sets import sorted_sets


class Marks(NamedTuple):
    """The number of each value's key, and how many values each key has."""

    codes: Numbers
    counts: Numbers

    @staticmethod
    def of(codes: Numbers, keys: int) -> "Marks":
        """Return the marks of values among so many keys."""
        return Marks(codes, np.bincount(codes, minlength=keys))

    @property
    def keys(self) -> int:
        """How many keys there are."""
        return len(self.counts)


def fold(aggregator: Aggregator, values: Values, marks: Marks, combined: bool) -> Values | None:
    """Return one state for each key, from raw values or from states."""
    kernel = _KERNELS.get(type(aggregator))
    with np.errstate(all="ignore"):
        return None if kernel is None else kernel(aggregator, values, marks, combined)


def has_kernel(aggregator: object) -> bool:
    """Whether plain values are folded without Python."""
    if type(aggregator) is Fields:
        return all(map(has_kernel, aggregator.aggregators.values()))
    return type(aggregator) in _KERNELS


def finish(aggregator: Aggregator, states: Values) -> Column | Values | None:
    """Return the result for each state."""
    if type(aggregator).finish is Aggregator.finish:
        return states.column()
    if type(aggregator).finish is Sum.finish:
        column = states.column()
        return list(map(aggregator.finish, column)) if isinstance(column, list) else column
    if type(aggregator) is Distinct and states.shape == SETS:
        return states
    if type(aggregator) is Mean and states.fields():
        totals, counts = (_as_floats(field).native for field in states.fields())
        if totals is not None and totals.type == pa.float64():
            return pc.divide(totals, pc.if_else(pc.equal(counts, 0), None, counts))
    return None


def _as_floats(values: Values) -> Values:
    """Return the numbers as floats, or as they are if that would round an integer."""
    if parts := values.integers_and_floats():
        with suppress(pa.ArrowInvalid):
            integers, floats = parts[0].cast(pa.float64()), parts[1]
            return Values.of(pc.coalesce(pc.add(integers, floats), integers, floats))
    return values


def _present(values: Values, marks: Marks, bools: bool = True) -> tuple[Numbers, Marks] | None:
    """Return the numbers that are not None, with their marks. `bools` count as 0 and 1."""
    array = values.native
    if bools and array is not None and array.type == pa.bool_():
        array = array.cast(pa.int64())
    if array is None or array.type not in (pa.int64(), pa.float64()):
        return None
    if not array.null_count:
        return array.to_numpy(), marks
    codes = marks.codes[array.is_valid().to_numpy(zero_copy_only=False)]
    return array.drop_null().to_numpy(), Marks.of(codes, marks.keys)


def _magnitude(numbers: Numbers) -> int:
    return max(int(numbers.max(initial=0)), -int(numbers.min(initial=0)))


def _add(numbers: Numbers, marks: Marks) -> Numbers:
    totals = np.zeros(marks.keys, numbers.dtype)
    np.add.at(totals, marks.codes, numbers)
    return totals


def _may_wrap(numbers: Numbers) -> bool:
    return numbers.dtype.kind == "i" and _magnitude(numbers) * len(numbers) >= 2**63


def _or_none(results: Numbers, values: Values, marks: Marks) -> Values:
    """Return the results, with None for a key that had no number."""
    missing = marks.counts == 0 if len(marks.codes) < len(values) else None
    return Values.of(pa.array(results, mask=missing))


def _sum(aggregator: Aggregator, values: Values, marks: Marks, combined: bool) -> Values | None:
    if isinstance(values, Repeated) and abs(values.constant) * len(values) < 2**63:
        return Values.of(pa.array(marks.counts * values.constant))
    if values.shape == MIXED:
        integers, floats = (_sum(aggregator, Values.of(a), marks, combined) for a in values.arrays)
        if integers is None or floats is None:
            return None
        return Values.mixed(integers.native, floats.native)
    present = _present(values, marks)
    if present is None or _may_wrap(present[0]):
        return None
    return _or_none(_add(*present), values, present[1])


def _count(aggregator: Aggregator, values: Values, marks: Marks, combined: bool) -> Values | None:
    return _sum(aggregator, values, marks, True) if combined else Values.of(pa.array(marks.counts))


def _extreme(aggregator: Aggregator, values: Values, marks: Marks, combined: bool) -> Values | None:
    if values.shape == MIXED:
        if (as_floats := _as_floats(values)).shape == MIXED:
            return None
        integers, overall = (
            _extreme(aggregator, some, marks, combined)
            for some in (Values.of(values.arrays[0]), as_floats)
        )
        assert integers is not None and overall is not None
        integer_wins = pc.equal(integers.native, overall.native).fill_null(False)
        return Values.mixed(
            pc.if_else(integer_wins, integers.native, None),
            pc.if_else(integer_wins, None, overall.native),
        )
    if (present := _present(values, marks, bools=False)) is None:
        return None
    numbers, marks = present
    results = np.zeros(marks.keys, numbers.dtype)
    results[marks.codes] = numbers
    (np.minimum if type(aggregator) is Min else np.maximum).at(results, marks.codes, numbers)
    return _or_none(results, values, marks)


def _mean(aggregator: Aggregator, values: Values, marks: Marks, combined: bool) -> Values | None:
    if combined:
        return _record([_sum(aggregator, field, marks, True) for field in values.fields()])
    counts = marks.counts
    if sum(len(array) - array.null_count for array in values.arrays) < len(values):
        is_present = reduce(pc.or_, map(pc.is_valid, values.arrays)).to_numpy(zero_copy_only=False)
        counts = Marks.of(marks.codes[is_present], marks.keys).counts
    return _record([_sum(aggregator, values, marks, False), Values.of(pa.array(counts))])


def _record(fields: list[Values | None]) -> Values | None:
    done = [field for field in fields if field is not None]
    return Values.record(done) if done and len(done) == len(fields) else None


def _variance(_: Aggregator, values: Values, marks: Marks, combined: bool) -> Values | None:
    columns = values.fields() if combined else [values]
    found = [_present(_as_floats(c) if c.shape == MIXED else c, marks) for c in columns]
    if not found or not all(found):
        return None
    numbers, places = zip(*filter(None, found), strict=True)
    if combined:
        counts, bases, means, squares = numbers
    else:
        (bases,), (marks,) = numbers, places
        counts, means = np.ones(len(bases), np.int64), np.zeros(len(bases))
        squares = means
    if bases.dtype.kind == "i" and _magnitude(bases) >= 2**62:
        return None  # A difference could wrap.
    if not (is_finite := np.isfinite(bases)).all():
        bases, means = np.where(is_finite, bases, 0), np.where(is_finite, means, np.nan)
    base = np.zeros(marks.keys, bases.dtype)
    base[marks.codes[counts > 0]] = bases[counts > 0]
    means = (bases - base[marks.codes]) + means
    total = _add(counts, marks)
    mean = _add(means * counts, marks) / np.maximum(total, 1)
    gaps = means - mean[marks.codes]
    state = total, base, mean, _add(squares + counts * gaps * gaps, marks)
    return Values.record([Values.of(pa.array(field)) for field in state])


def _distinct(_: Aggregator, values: Values, marks: Marks, combined: bool) -> Values | None:
    if values.shape != (SETS if combined else NATIVE):
        return None
    items, codes = values.arrays[0], marks.codes
    if combined:
        items, codes = items.flatten(), np.repeat(codes, lengths_of(items))
    sets = sorted_sets(items, codes, marks.keys)
    return None if sets is None else Values(SETS, (sets,))


def _each_field(
    aggregator: Aggregator, values: Values, marks: Marks, combined: bool
) -> Values | None:
    assert isinstance(aggregator, Fields)
    shape, fields = values.shape, values.fields()
    if not isinstance(shape, Record):
        return None
    if not combined:
        if shape.kind is not dict or not aggregator.aggregators.keys() <= set(shape.names):
            return None
        fields = [fields[shape.names.index(name)] for name in aggregator.aggregators]
    inners = zip(aggregator.aggregators.values(), fields, strict=True)
    return _record([fold(inner, field, marks, combined) for inner, field in inners])


_KERNELS: dict[type, Callable[[Aggregator, Values, Marks, bool], Values | None]] = {
    Sum: _sum,
    Count: _count,
    Min: _extreme,
    Max: _extreme,
    Mean: _mean,
    Variance: _variance,
    Distinct: _distinct,
    Fields: _each_field,
}
