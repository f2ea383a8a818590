"""Built-in aggregators, a column at a time.

The Python aggregator is the definition. A kernel is found by exact type, keeps the same state, and
returns None for any batch that it could get wrong.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from amr.model.aggregators import Aggregator, Count, Fields, Max, Mean, Min, Sum, Variance
from amr.model.columns import Column
from amr.records.arrays import Numbers
from amr.records.values.columns import Record, Repeated, Values

_EXACT_INTS = 2**53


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
    kernel = _KERNELS.get(_kind(aggregator))
    with np.errstate(all="ignore"):
        return None if kernel is None else kernel(aggregator, values, marks, combined)


def has_kernel(aggregator: object) -> bool:
    """Whether plain numbers are folded without Python."""
    return _kind(aggregator) in _KERNELS


def _kind(aggregator: object) -> type:
    """A subclass of `Fields` that only finishes in its own way has the same states."""
    kind, folding = type(aggregator), ("start", "add", "merge")
    if issubclass(kind, Fields) and all(getattr(kind, n) is getattr(Fields, n) for n in folding):
        return Fields
    return kind


def finish(aggregator: Aggregator, states: Values) -> Column | None:
    """Return the result for each state."""
    if type(aggregator).finish is Aggregator.finish:
        return states.column()
    if type(aggregator) is Mean and (fields := _fields(states)):
        totals, counts = fields
        if totals.dtype.kind == "f" or _magnitude(totals) < _EXACT_INTS:
            return pa.array(totals / np.maximum(counts, 1), mask=counts == 0)
    return None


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


def _fields(states: Values) -> list[Numbers]:
    arrays = [field.native for field in states.fields()]
    if all(array is not None and array.type in (pa.int64(), pa.float64()) for array in arrays):
        return [array.to_numpy() for array in arrays]  # type: ignore[union-attr]
    return []


def _magnitude(numbers: Numbers) -> int:
    return max(int(numbers.max(initial=0)), -int(numbers.min(initial=0)))


def _add(numbers: Numbers, marks: Marks) -> Numbers:
    totals = np.zeros(marks.keys, numbers.dtype)
    np.add.at(totals, marks.codes, numbers)
    return totals


def _may_wrap(numbers: Numbers) -> bool:
    return numbers.dtype.kind == "i" and _magnitude(numbers) * len(numbers) >= 2**63


def _state(*fields: Numbers) -> Values:
    return Values.record([Values.of(pa.array(field)) for field in fields])


def _or_none(results: Numbers, values: Values, marks: Marks) -> Values:
    """Return the results, with None for a key that had no number."""
    missing = marks.counts == 0 if len(marks.codes) < len(values) else None
    return Values.of(pa.array(results, mask=missing))


def _sum(_: Any, values: Values, marks: Marks, combined: bool) -> Values | None:
    if isinstance(values, Repeated) and abs(values.constant) * len(values) < 2**63:
        return Values.of(pa.array(marks.counts * values.constant))
    present = _present(values, marks)
    if present is None or _may_wrap(present[0]):
        return None
    return _or_none(_add(*present), values, present[1])


def _count(aggregator: Any, values: Values, marks: Marks, combined: bool) -> Values | None:
    return _sum(aggregator, values, marks, True) if combined else Values.of(pa.array(marks.counts))


def _extreme(aggregator: Any, values: Values, marks: Marks, combined: bool) -> Values | None:
    if (present := _present(values, marks, bools=False)) is None:
        return None
    numbers, marks = present
    results = np.zeros(marks.keys, numbers.dtype)
    results[marks.codes] = numbers
    (np.minimum if type(aggregator) is Min else np.maximum).at(results, marks.codes, numbers)
    return _or_none(results, values, marks)


def _mean(_: Any, values: Values, marks: Marks, combined: bool) -> Values | None:
    if combined:
        fields = _fields(values)
        if not fields or _may_wrap(fields[0]):
            return None
        return _state(*[_add(field, marks) for field in fields])
    present = _present(values, marks)
    if present is None or _may_wrap(present[0]):
        return None
    return _state(_add(*present), present[1].counts)


def _variance(_: Any, values: Values, marks: Marks, combined: bool) -> Values | None:
    if combined and (fields := _fields(values)):
        counts, bases, means, squares = fields
    elif not combined and (present := _present(values, marks)):
        bases, marks = present
        counts, means = np.ones(len(bases), np.int64), np.zeros(len(bases))
        squares = means
    else:
        return None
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
    return _state(total, base, mean, _add(squares + counts * gaps * gaps, marks))


def _each_field(aggregator: Fields, values: Values, marks: Marks, combined: bool) -> Values | None:
    shape, fields = values.shape, values.fields()
    if not isinstance(shape, Record):
        return None
    if not combined:
        if shape.kind is not dict or not aggregator.aggregators.keys() <= set(shape.names):
            return None
        fields = [fields[shape.names.index(name)] for name in aggregator.aggregators]
    inners = zip(aggregator.aggregators.values(), fields, strict=True)
    states = [fold(inner, field, marks, combined) for inner, field in inners]
    done = [state for state in states if state is not None]
    return Values.record(done) if len(done) == len(states) else None


_KERNELS: dict[type, Callable[[Any, Values, Marks, bool], Values | None]] = {
    Sum: _sum,
    Count: _count,
    Min: _extreme,
    Max: _extreme,
    Mean: _mean,
    Variance: _variance,
    Fields: _each_field,
}
