"""Writes pairs as Parquet. A column's type is the narrowest that holds every value exactly."""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, BinaryIO

from amr.formats.text.spelling import Unwritable, bounded_levels, simplified
from amr.model.columns import Column, Pairs
from amr.model.context import beat

if TYPE_CHECKING:
    import pyarrow as pa

PARQUET_CODECS = {None: "snappy", "gz": "gzip", "zst": "zstd"}

_ROW_GROUP_BYTES = 16 << 20
_MOST_NESTING = 30  # Parquet readers refuse schemas not much deeper.
_KINDS = (bool, int, float, str, bytes, datetime, date, time, timedelta, Decimal, list, tuple, dict)
_USE_JSON = 'Emit it as text, or use format="jsonl" if it holds no bytes, dates or decimals.'


class ParquetPart:
    """Keeps a part's blocks in a scratch file, as the last one may still widen the types."""

    def __init__(self, scratch_folder: str | None) -> None:
        import pyarrow as pa

        self.schema = pa.schema({"key": pa.null(), "value": pa.null()})
        self._held = tempfile.SpooledTemporaryFile(_ROW_GROUP_BYTES, dir=scratch_folder)  # noqa: SIM115
        self._blocks: list[tuple[pa.Schema, int]] = []

    def add(self, pairs: Pairs) -> None:
        """Take in one block."""
        import pyarrow as pa

        for column in (pairs.keys, pairs.values):
            if isinstance(column, list):  # Before a value that holds itself is flattened.
                deque(bounded_levels(column, _MOST_NESTING), maxlen=0)
        batch = pa.record_batch({"key": _array(pairs.keys), "value": _array(pairs.values)})
        self.schema = common_schema([self.schema, batch.schema])
        self._blocks.append((batch.schema, self._held.write(batch.serialize())))

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the blocks taken in."""
        import pyarrow as pa

        self._held.seek(0)
        for schema, size_bytes in self._blocks:
            yield pa.ipc.read_record_batch(pa.py_buffer(self._held.read(size_bytes)), schema)

    def close(self) -> None:
        """Drop the blocks."""
        self._held.close()


def write_parquet(
    file: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch], codec: str | None
) -> None:
    """Write batches, widened to one schema, in row groups of a bounded size."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, schema, compression=PARQUET_CODECS[codec]) as writer:
        group, size_bytes = [], 0
        for batch in batches:
            columns = list(map(_widened, batch.columns, schema.types))
            group.append(pa.record_batch(columns, schema=schema))
            size_bytes += batch.nbytes
            if size_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size_bytes = [], 0
                beat()
        if group:
            writer.write_table(pa.Table.from_batches(group))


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
        raise Unwritable(str(kind), f"cannot hold all of a column: {error}", _USE_JSON) from None


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    import pyarrow as pa

    both = (first, second)
    if first == second or pa.null() in both:
        return second if first == pa.null() else first
    if set(both) == {pa.int64(), pa.float64()}:
        return pa.float64()
    if all(map(pa.types.is_large_list, both)):
        return pa.large_list(_common_type(first.value_type, second.value_type))
    if all(map(pa.types.is_struct, both)) and set(first.names) == set(second.names):
        return pa.struct({f.name: _common_type(f.type, second.field(f.name).type) for f in first})
    if all(map(pa.types.is_decimal, both)):
        scale = max(kind.scale for kind in both)
        digits = scale + max(kind.precision - kind.scale for kind in both)
        if digits <= 76:
            return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    raise Unwritable(str(first), f"and {str(second)!r} cannot share a Parquet column", _USE_JSON)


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
        raise Unwritable(list(kinds.values()), "cannot share a Parquet column", _USE_JSON)
    wide = pa.large_string() if str in kinds else pa.large_binary() if bytes in kinds else None
    try:
        array = pa.array(items, wide)
    except (pa.ArrowException, OverflowError, ValueError, TypeError) as error:
        odd = getattr(error, "object", None) or _largest(items) or kinds.popitem()[1]
        raise Unwritable(odd, f"does not fit a Parquet column: {error}", _USE_JSON) from None
    if kinds.keys() & {datetime, time} and array.to_pylist() != items:
        reason = "is among times whose zones one Parquet column cannot hold"
        raise Unwritable(kinds.popitem()[1], reason, "Emit them as text, with isoformat().")
    if timedelta in kinds and array.to_pylist() != items:  # Arrow drops pandas' nanoseconds.
        reason = "is among durations that are finer than a microsecond"
        raise Unwritable(kinds[timedelta], reason, "Emit them as integers of nanoseconds.")
    return array


def _kind(item: object) -> type:
    for kind in _KINDS:
        if isinstance(item, kind):
            return kind
    reason = f"is a {type(item).__name__}, which Parquet cannot hold"
    raise Unwritable(item, reason, "Emit it as text or bytes.")


def _largest(items: Iterable[object]) -> int:
    return max((item for item in items if isinstance(item, int)), key=abs, default=0)


def _nested(items: list[Any], sample: object, depth: int) -> pa.Array:
    import pyarrow as pa

    if depth > _MOST_NESTING:
        raise Unwritable(sample, f"lies deeper than Parquet's {_MOST_NESTING} levels", _USE_JSON)
    absent = pa.array([item is None for item in items])
    if not isinstance(sample, dict):
        rows = [item or () for item in items]
        ends = pa.array(accumulate(map(len, rows), initial=0), pa.int64())
        flat = _array(list(chain.from_iterable(rows)), depth)
        return pa.LargeListArray.from_arrays(ends, flat, mask=absent)
    names = sample.keys()
    same = all(item is None or item.keys() == names for item in items)
    if not (same and names and all(isinstance(name, str) for name in names)):
        reason = "is among dicts that do not all have the same string keys, as Parquet needs"
        raise Unwritable(sample, reason, _USE_JSON)
    fields = [_array([item and item[name] for item in items], depth) for name in names]
    return pa.StructArray.from_arrays(fields, list(names), mask=absent)
