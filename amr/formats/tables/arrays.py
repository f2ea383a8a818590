"""Turns objects into Arrow columns, for Parquet parts, `result.to_arrow` and `reduce_batches`.

A column's type is the narrowest that holds every value exactly. Blocks are converted one by one, so
their types may differ: `common_schema` finds the type for all of them, and `widened` casts to it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any
from uuid import UUID

from amr.formats.values import Unwritable, bounded_levels, simplified
from amr.model.columns import Column

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_NESTING = 30  # Parquet readers refuse schemas not much deeper.
_FLAT_KINDS = (bool, int, float, str, bytes, datetime, date, time, timedelta, Decimal, UUID)
_KINDS = (*_FLAT_KINDS, list, tuple, dict)
_ONE_TYPE = "Emit values of one type, or emit them as text."


def array_of(column: Column) -> pa.Array:
    """Return a column as an Arrow array, or raise `Unwritable`."""
    if isinstance(column, list):  # Refuse a value that contains itself: flattening would not end.
        deque(bounded_levels(column, _MOST_NESTING), maxlen=0)
    return _array(column)


def widened(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Cast a batch to the `common_schema` of itself and others."""
    import pyarrow as pa

    return pa.record_batch(list(map(_widened, batch.columns, schema.types)), schema=schema)


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return the schema that holds the values of all these."""
    import pyarrow as pa

    return pa.schema(reduce(_common_type, map(pa.struct, schemas)))


def _widened(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast an array one level at a time, as Arrow's own cast breaks nested columns of nulls."""
    import pyarrow as pa

    if array.type == kind:
        return array
    if pa.types.is_null(array.type):
        return pa.nulls(len(array), kind)
    if pa.types.is_struct(kind):
        fields = [_widened(array.field(field.name), field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=array.is_null())
    if pa.types.is_large_list(kind):
        ends, items = array.offsets.to_numpy(), _widened(array.values, kind.value_type)
        return pa.LargeListArray.from_arrays(ends, items, kind, mask=array.is_null())
    try:
        return array.cast(kind)
    except pa.ArrowInvalid as error:
        raise Unwritable(str(kind), f"cannot hold all of a column: {error}", _ONE_TYPE) from None


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    import pyarrow as pa

    both = (first, second)
    if first == second or pa.null() in both:
        return second if first == pa.null() else first
    if set(both) == {pa.int64(), pa.float64()}:
        return pa.float64()
    if set(both) == {pa.int64(), pa.uint64()}:
        return pa.uint64()
    if all(map(pa.types.is_large_list, both)):
        return pa.large_list(_common_type(first.value_type, second.value_type))
    if all(map(pa.types.is_struct, both)) and set(first.names) == set(second.names):
        return pa.struct({f.name: _common_type(f.type, second.field(f.name).type) for f in first})
    if all(map(pa.types.is_timestamp, both)) and (first.tz is None) == (second.tz is None):
        return pa.timestamp("ns" if "ns" in (first.unit, second.unit) else "us", first.tz)
    if all(map(pa.types.is_decimal, both)):
        scale = max(kind.scale for kind in both)
        digits = scale + max(kind.precision - kind.scale for kind in both)
        if digits <= 76:
            return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    raise Unwritable(str(first), f"and {str(second)!r} cannot share a column", _ONE_TYPE)


def _array(items: Column, depth: int = 0) -> pa.Array:
    """Build a column by hand, as `pyarrow.array` quietly converts between mixed types."""
    import pyarrow as pa

    if not isinstance(items, list):
        return items
    if not set(map(type, items)) <= {*_KINDS, type(None)}:
        # pandas' NaT passes for a datetime, and stands for a missing one.
        items = [None if type(item).__name__ == "NaTType" else simplified(item) for item in items]
    samples = dict(zip(map(type, items), items, strict=True))
    samples.pop(type(None), None)
    kinds = {_kind(sample): sample for sample in samples.values()}
    if not kinds:
        return pa.nulls(len(items))
    if kinds.keys() <= {list, tuple} or kinds.keys() == {dict}:
        return _nested(items, kinds.popitem()[1], depth + 1)
    if len(kinds) > 1 and kinds.keys() != {int, float}:
        raise Unwritable(list(kinds.values()), "cannot share a column", _ONE_TYPE)
    try:
        array = _flat(items, kinds.keys())
    except (pa.ArrowException, OverflowError, ValueError, TypeError) as error:
        odd = getattr(error, "object", None) or _largest(items) or kinds.popitem()[1]
        raise Unwritable(odd, f"does not fit a column: {error}", _ONE_TYPE) from None
    if kinds.keys() & {datetime, time} and array.to_pylist() != items:
        reason = "is among times whose zones one column cannot hold"
        raise Unwritable(kinds.popitem()[1], reason, "Emit them as text, with isoformat().")
    if timedelta in kinds and array.to_pylist() != items:  # Arrow drops pandas' nanoseconds.
        reason = "is among durations that are finer than a microsecond"
        raise Unwritable(kinds[timedelta], reason, "Emit them as integers of nanoseconds.")
    return array


def _flat(items: list[Any], kinds: Collection[type]) -> pa.Array:
    """Arrow's guess at a type has 32-bit offsets, signed integers and no nanoseconds."""
    import pyarrow as pa

    if str in kinds or bytes in kinds:
        return pa.array(items, pa.large_string() if str in kinds else pa.large_binary())
    if UUID in kinds:
        raw = pa.array([item and item.bytes for item in items], pa.binary(16))
        return pa.uuid().wrap_array(raw)
    try:
        array = pa.array(items)
    except OverflowError:
        if float in kinds:
            raise
        return pa.array(items, pa.uint64())
    if datetime in kinds and any(getattr(item, "nanosecond", 0) for item in items):
        return pa.array(items, pa.timestamp("ns", array.type.tz))
    return array


def _kind(item: object) -> type:
    for kind in _KINDS:
        if isinstance(item, kind):
            return kind
    reason = f"is a {type(item).__name__}, which no column can hold"
    raise Unwritable(item, reason, "Emit it as text or bytes.")


def _largest(items: Iterable[object]) -> int:
    return max((item for item in items if isinstance(item, int)), key=abs, default=0)


def _nested(items: list[Any], sample: object, depth: int) -> pa.Array:
    import pyarrow as pa

    if depth > _MOST_NESTING:
        raise Unwritable(sample, f"lies deeper than {_MOST_NESTING} levels", _ONE_TYPE)
    absent = pa.array([item is None for item in items])
    if not isinstance(sample, dict):
        rows = [item or () for item in items]
        ends = pa.array(accumulate(map(len, rows), initial=0), pa.int64())
        flat = _array(list(chain.from_iterable(rows)), depth)
        return pa.LargeListArray.from_arrays(ends, flat, mask=absent)
    names = sample.keys()
    same = all(item is None or item.keys() == names for item in items)
    if not (same and names and all(isinstance(name, str) for name in names)):
        reason = "is among dicts that do not all have the same string keys, as a column needs"
        raise Unwritable(sample, reason, "Emit a list of dicts that have the same keys, or text.")
    fields = [_array([item and item[name] for item in items], depth) for name in names]
    return pa.StructArray.from_arrays(fields, list(names), mask=absent)
