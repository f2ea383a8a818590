"""A table's rows in scratch files: blocks of about a megabyte, each a whole Arrow IPC stream."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from amr.formats.rows import as_dicts
from amr.formats.spool import SpoolSource
from amr.formats.text.limits import BLOCK_BYTES
from amr.model.stores import Chunk, Split

if TYPE_CHECKING:
    import pyarrow as pa

_MOST_BLOCK_ROWS = 1 << 16
_MOST_DICTS = 4096
"""As dicts, rows take many times the memory of their columns."""


@dataclass(frozen=True)
class TableSource(SpoolSource):
    """Reads the `Spooled` splits of a table."""

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with the table's own columns."""
        import pyarrow as pa

        path, offset, block_bytes, name, first = split.part
        with pa.OSFile(path) as file:
            file.seek(offset)
            for size_bytes in block_bytes:
                batch = pa.ipc.open_stream(file.read_buffer(size_bytes)).read_next_batch()
                yield Chunk(batch, partial(_place, name, first), size_bytes)
                first += len(batch)

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of dicts."""
        name, first = split.part.name, split.part.first
        for chunk in self.batches(split):
            for start in range(0, len(chunk.records), _MOST_DICTS):
                rows = chunk.records.slice(start, _MOST_DICTS)
                place = partial(_place, name, first)
                size_bytes = 0 if start else chunk.size_bytes
                yield as_dicts(Chunk(rows, place, size_bytes))
                first += len(rows)


def blocks_of(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Cut a batch of any size into blocks."""
    import pyarrow as pa

    schema = pa.schema(map(_plain_field, batch.schema), batch.schema.metadata)
    # Before version 24, Arrow has no `nbytes` for views.
    size_bytes = batch.nbytes if schema == batch.schema else batch.get_total_buffer_size()
    step = min(max(len(batch) * BLOCK_BYTES // max(size_bytes, 1), 1), _MOST_BLOCK_ROWS)
    for start in range(0, len(batch), step):
        block = batch.slice(start, step)
        if schema != batch.schema:
            block = block.cast(schema)
        yield from _halved(block)


def encoded(block: pa.RecordBatch) -> bytes:
    """Return a block's bytes."""
    import pyarrow as pa

    with pa.ipc.new_stream(stream := pa.BufferOutputStream(), block.schema) as writer:
        writer.write_batch(block)
    data: bytes = stream.getvalue().to_pybytes()
    return data


def _halved(block: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Rows may differ in size, so a block that is far too large is cut again."""
    import pyarrow as pa

    for index, column in enumerate(block.columns):
        if pa.types.is_dictionary(column.type) and column.dictionary.nbytes > BLOCK_BYTES // 8:
            block = block.set_column(index, block.field(index), _pruned(column))
    if len(block) == 1 or block.nbytes <= 2 * BLOCK_BYTES:
        yield block
    else:
        yield from _halved(block.slice(0, len(block) // 2))
        yield from _halved(block.slice(len(block) // 2))


def _pruned(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """Drop the entries that these rows do not use: every block carries its own dictionary."""
    import pyarrow as pa
    import pyarrow.compute as pc

    used = column.indices.unique().drop_null().sort()
    indices = pc.index_in(column.indices, used).cast(column.type.index_type)
    entries = column.dictionary.take(used)
    return pa.DictionaryArray.from_arrays(indices, entries, ordered=column.type.ordered)


def _plain_field(field: pa.Field) -> pa.Field:
    return field.with_type(_plain_type(field.type))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Replace string views, which Polars uses, by plain strings.

    A slice of views holds on to all of its column's text, and few of Arrow's kernels take them.
    """
    import pyarrow as pa

    if kind in (pa.string_view(), pa.binary_view()):
        return pa.large_string() if kind == pa.string_view() else pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _plain_type(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct(map(_plain_field, kind))
    if pa.types.is_map(kind):
        return pa.map_(
            _plain_field(kind.key_field), _plain_field(kind.item_field), kind.keys_sorted
        )
    if pa.types.is_large_list(kind):
        return pa.large_list(_plain_field(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain_field(kind.value_field), getattr(kind, "list_size", -1))
    return kind


def _place(name: str, first: int, index: int) -> str:
    return f"{name}, row {first + index}"
