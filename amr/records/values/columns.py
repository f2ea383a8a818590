"""Values as columns that give back exactly the objects that went in.

Values of one plain type are one native array. A mix of integers and floats is two, each null where
the other has the value; a `MixedSum` has a part in both. Tuples, dicts, named tuples and
dataclasses of one shape are an array per field. Some other types have a `Coding`, and the rest are
pickles. Only the kernel of `Distinct` makes `SETS`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from operator import countOf, itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from amr.model.arithmetic import PLAIN_NUMBERS, MixedSum, parts_of
from amr.model.columns import Column, assembled, fields_of
from amr.model.copies import is_named_tuple, is_plain_dataclass
from amr.records.arrays import (
    BINARY,
    Array,
    Numbers,
    byte_offsets_of,
    take,
)
from amr.records.pickling import pack, unpack
from amr.records.values.codings import Coding, coded, decoded
from amr.records.values.plain import kind_of, native_array

NATIVE = "native"
MIXED = "mixed"
PACKED = "packed"
SETS = "sets"
_MOST_FIELDS = 64
_DEEPEST_COLUMNS = 3


class Record(NamedTuple):
    """The shape of values that have fields."""

    kind: type
    names: tuple[str, ...]
    fields: tuple[Shape, ...]


Shape = str | Coding | Record


@dataclass(frozen=True)
class Values:
    """A sequence of values: a shape, and one array for each leaf of it."""

    shape: Shape
    arrays: tuple[Array, ...]

    @staticmethod
    def of(column: Column | Values, depth: int = 0) -> Values:
        """Return the columns for a list of objects or for one native array."""
        if not isinstance(column, list):
            return column if isinstance(column, Values) else Values(NATIVE, (column,))
        kind = kind_of(column)
        if kind in (object, MixedSum):
            kinds = set(map(type, column)) - {type(None)}
            if kinds <= PLAIN_NUMBERS and (mixed := _mixed(column, MixedSum in kinds)) is not None:
                return mixed
        if (array := native_array(column, kind)) is not None:
            return Values(NATIVE, (array,))
        if found := coded(column, kind):
            return Values(found[0], found[1:])
        if depth < _DEEPEST_COLUMNS and (fields := split_fields(column, kind)):
            names, columns = fields
            return Values.record([Values.of(part, depth + 1) for part in columns], kind, names)
        return Values(PACKED, (pa.array(list(map(pack, column)), BINARY),))

    @staticmethod
    def record(fields: Sequence[Values], kind: type = tuple, names: tuple[str, ...] = ()) -> Values:
        """Return values with these fields."""
        shape = Record(kind, names, tuple(field.shape for field in fields))
        return Values(shape, tuple(array for field in fields for array in field.arrays))

    @staticmethod
    def mixed(integers: Array, floats: Array) -> Values:
        """Return numbers from an int64 and a float64 array. A row in both is a `MixedSum`."""
        if len(floats) == floats.null_count:
            return Values(NATIVE, (integers,))
        if len(integers) == integers.null_count:
            return Values(NATIVE, (floats,))
        return Values(MIXED, (integers, floats))

    @staticmethod
    def concat(parts: Sequence[Values]) -> Values:
        """Return all the values, in order."""
        constants = {part.constant if isinstance(part, Repeated) else None for part in parts}
        if len(constants) == 1 and (constant := constants.pop()) is not None:
            return Repeated(constant, sum(map(len, parts)))
        parts = [part for part in parts if len(part)] or parts[:1]
        if all(part.shape == parts[0].shape for part in parts):
            leaves = [_concat(arrays) for arrays in zip(*(p.arrays for p in parts), strict=True)]
            if all(leaf is not None for leaf in leaves):
                return Values(parts[0].shape, tuple(leaves))
        numbers = [pair for part in parts if (pair := part.integers_and_floats())]
        if len(numbers) == len(parts):
            return Values.mixed(*map(pa.concat_arrays, zip(*numbers, strict=True)))
        shape = parts[0].shape
        if isinstance(shape, Record) and all(_same_fields(shape, part.shape) for part in parts):
            fields = zip(*(part.fields() for part in parts), strict=True)
            return Values.record(list(map(Values.concat, fields)), shape.kind, shape.names)
        return Values(PACKED, (pa.concat_arrays([part._packed() for part in parts]),))

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def native(self) -> Array | None:
        """The one array, if the values are of one plain type."""
        return self.arrays[0] if self.shape == NATIVE else None

    def integers_and_floats(self) -> tuple[Array, Array] | None:
        """Return the arguments of `mixed`, if every value is an integer, a float or None."""
        if self.shape == MIXED:
            return self.arrays[0], self.arrays[1]
        array, kinds = self.native, (pa.int64(), pa.float64())
        if array is None or array.type not in (*kinds, pa.null()):
            return None
        integers, floats = (array if array.type == k else pa.nulls(len(array), k) for k in kinds)
        return integers, floats

    def fields(self) -> list[Values]:
        """Return the values of each field, or nothing if they have no fields."""
        if not isinstance(self.shape, Record):
            return []
        arrays = iter(self.arrays)
        return [Values(s, tuple(islice(arrays, _leaves(s)))) for s in self.shape.fields]

    def take(self, rows: Numbers) -> Values:
        """Return the values at these positions."""
        return Values(self.shape, tuple(take(array, rows) for array in self.arrays))

    def slice(self, start: int, stop: int) -> Values:
        """Return a range of the values, without a copy."""
        return Values(self.shape, tuple(a.slice(start, stop - start) for a in self.arrays))

    def bytes_before(self, row: int) -> int:
        """Return about how much memory the first values take."""
        return 8 * row * len(self.arrays) + sum(int(o[row] - o[0]) for o in self._byte_offsets)

    def bytes_before_each(self, rows: Numbers) -> Numbers:
        """Return `bytes_before` for many rows."""
        sizes: Numbers = 8 * len(self.arrays) * rows
        return sum((o[rows] - o[0] for o in self._byte_offsets), sizes)

    def column(self) -> Column:
        """Return the values for a sink."""
        return self.arrays[0] if self.shape == NATIVE else self.to_list()

    def to_list(self) -> list[object]:
        """Return fresh copies of the objects."""
        if isinstance(self.shape, Coding):
            return decoded(self.shape, self.arrays[0])
        if self.shape == MIXED:
            rows = zip(*(array.to_pylist() for array in self.arrays), strict=True)
            return [x if i is None else i if x is None else MixedSum(i, x) for i, x in rows]
        if not isinstance(self.shape, Record):
            items: list[Any] = self.arrays[0].to_pylist()
            make = set if self.shape == SETS else unpack
            return items if self.shape == NATIVE else list(map(make, items))
        kind, names, _ = self.shape
        columns = [field.to_list() for field in self.fields()]
        return assembled(kind, names, columns, len(self))

    def to_pylist(self) -> list[object]:
        """`to_list` under Arrow's name, so that `as_list` takes values as it takes an array."""
        return self.to_list()

    @cached_property
    def _byte_offsets(self) -> list[Numbers]:
        return [offsets for offsets in map(byte_offsets_of, self.arrays) if offsets is not None]

    def _packed(self) -> Array:
        if self.shape == PACKED:
            return self.arrays[0]
        return pa.array(list(map(pack, self.to_list())), BINARY)


class Repeated(Values):
    """One integer many times, as a counting job emits it. Its array is made only if it is read."""

    shape = NATIVE

    def __init__(self, constant: int, count: int) -> None:
        self.constant, self._count = constant, count

    @cached_property
    def arrays(self) -> tuple[Array, ...]:
        """The one array."""
        return (pa.array(np.full(self._count, self.constant, np.int64)),)

    def __len__(self) -> int:
        return self._count

    def take(self, rows: Numbers) -> Values:
        """Return as many values as there are positions."""
        return Repeated(self.constant, len(rows))

    def slice(self, start: int, stop: int) -> Values:
        """Return as many values as the range holds."""
        return Repeated(self.constant, min(stop, self._count) - start)

    def to_list(self) -> list[object]:
        """Return the integers."""
        return [self.constant] * self._count

    def bytes_before(self, row: int) -> int:
        """Return how much memory the first values take in an array."""
        return 8 * row


def column_of(column: Column | Values) -> Column:
    """Return a list or a native array."""
    return column.column() if isinstance(column, Values) else column


def repeated(value: object, count: int) -> list[object] | Values:
    """Return one unchanging value many times."""
    if type(value) is int and abs(value) < 2**63:
        return Repeated(value, count)
    return Values.of(pa.nulls(count)) if value is None else [value] * count


def split_fields(
    items: list[Any], kind: type, most: int = _MOST_FIELDS
) -> tuple[tuple[str, ...], list[list[object]]] | None:
    """Return the names and a column for each field, if all these items have the same fields."""
    names: tuple[Any, ...] = ()
    if kind is not tuple and not is_named_tuple(kind):
        if is_plain_dataclass(kind):
            items = list(map(vars, items))
        elif kind is not dict:
            return None
        names = tuple(items[0])
        if countOf(map(tuple, items), names) != len(items):
            return None
        if set(map(type, chain.from_iterable(items))) != {str}:
            return None
    width = len(items[0])
    if not 0 < width <= most or countOf(map(len, items), width) != len(items):
        return None
    if kind is tuple:
        return names, fields_of(items, width)
    return names, [list(map(itemgetter(field), items)) for field in names or range(width)]


def _mixed(numbers: list[float | None], has_sums: bool) -> Values | None:
    whole: list[int | None] = [n if type(n) is int else None for n in numbers]
    other = [None if type(n) is int else n for n in numbers]
    if has_sums:
        parts = list(map(parts_of, numbers))
        whole, other = [i for i, _ in parts], [x for _, x in parts]
    integers, floats = native_array(whole, int), native_array(other, float)
    return None if integers is None else Values(MIXED, (integers, floats))


def _same_fields(a: Record, b: Shape) -> bool:
    """Whether two shapes differ at most in what their fields hold."""
    return isinstance(b, Record) and a[:2] == b[:2] and len(a.fields) == len(b.fields)


def _leaves(shape: Shape) -> int:
    if isinstance(shape, Record):
        return sum(map(_leaves, shape.fields))
    return 2 if shape == MIXED else 1


def _concat(arrays: Sequence[Array]) -> Array | None:
    if len(arrays) == 1:
        return arrays[0]
    types = {array.type for array in arrays}
    if len(types) > 1:
        types.discard(pa.null())
        if len(types) > 1:
            return None
        kind = types.pop()
        arrays = [array.cast(kind) for array in arrays]
    return pa.concat_arrays(arrays)
