"""Writes pairs as Parquet."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from amr.formats.tables.arrays import common_schema, widened
from amr.formats.tables.names import KEY_AND_VALUE, ColumnNames
from amr.model.columns import Pairs
from amr.model.context import beat

if TYPE_CHECKING:
    import pyarrow as pa

PARQUET_CODECS = {None: "snappy", "gz": "gzip", "zst": "zstd"}

_ROW_GROUP_BYTES = 16 << 20


class ParquetPart:
    """Keeps a part's blocks in a scratch file, as the last one may still widen the types."""

    def __init__(self, scratch_folder: str | None, names: ColumnNames = KEY_AND_VALUE) -> None:
        self._names = names
        self.schema = names.batch([], []).schema
        self._held = tempfile.SpooledTemporaryFile(_ROW_GROUP_BYTES, dir=scratch_folder)  # noqa: SIM115
        self._blocks: list[tuple[pa.Schema, int]] = []

    def add(self, pairs: Pairs) -> None:
        """Take in one block."""
        batch = self._names.batch(pairs.keys, pairs.values)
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
            group.append(widened(batch, schema))
            size_bytes += batch.nbytes
            if size_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size_bytes = [], 0
                beat()
        if group:
            writer.write_table(pa.Table.from_batches(group))
