"""Parquet files, a dict for each row. A split is a run of row groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from amr.formats.rows import refuse_repeats, resolve_column
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource, spread
from amr.formats.text.decoding import objects_of
from amr.formats.text.limits import BLOCK_BYTES
from amr.model.columns import rows_of
from amr.model.errors import InputError, UsageError
from amr.model.stores import Chunk, Split

_MOST_BATCH_BYTES = 32 * BLOCK_BYTES


@dataclass(frozen=True)
class RowGroups:
    """Some row groups of a file, or all. A sample takes only every `stride`-th row of them."""

    file: InputFile
    indexes: range | None = None
    stride: int = 1


class Parquet(FileSource):
    """The source that `parquet` returns."""

    def __init__(self, paths: Paths, columns: Sequence[str] | None) -> None:
        super().__init__(paths)
        self.columns = columns

    def cut(self, file: InputFile, split_bytes: int) -> list[Split]:
        """Cut a large file between its row groups."""
        sizes = _stored_sizes(file) if file.size_bytes > split_bytes else []
        splits, first, size_bytes = [], 0, 0
        for end, group_bytes in enumerate(sizes[:-1], 1):
            size_bytes += group_bytes
            if size_bytes >= split_bytes:
                splits.append(Split(RowGroups(file, range(first, end)), size_bytes, file.name))
                first, size_bytes = end, 0
        rest = RowGroups(file, range(first, len(sizes)) if sizes else None)
        rest_bytes = file.size_bytes - sum(split.size_bytes for split in splits)
        return [*splits, Split(rest, rest_bytes, file.name)]

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Return evenly spaced rows of some row groups, as a group cannot be entered midway."""
        part: RowGroups = split.part
        if split.size_bytes <= count * size_bytes:
            return [split]
        sizes = _stored_sizes(part.file)
        chosen = spread(part.indexes or range(len(sizes)), count)
        share_bytes = count * size_bytes // max(len(chosen), 1)
        probes = []
        for index in chosen:
            stride = max(sizes[index] // share_bytes, 1)
            group = RowGroups(part.file, range(index, index + 1), stride)
            probes.append(Split(group, sizes[index] // stride, split.path))
        return probes

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of dicts."""
        for chunk in self.batches(split):
            batch = chunk.records
            with split.part.file.reading():
                columns = list(map(objects_of, batch.columns))
            yield replace(chunk, records=rows_of(batch.schema.names, columns, len(batch)))

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with the file's own columns."""
        import pyarrow as pa

        part: RowGroups = split.part
        with part.file.open(seeks=True) as stored:
            file = _parquet_file(stored, part.file)
            names = file.schema_arrow.names
            refuse_repeats(names, part.file.name, "Rename one of them.")
            wanted = {resolve_column(n, names, part.file.name): n for n in self.columns or names}
            indexes = part.indexes or range(file.num_row_groups)
            counts = [file.metadata.row_group(index).num_rows for index in range(indexes.stop)]
            first, total = sum(counts[: indexes.start]), sum(counts[indexes.start :])
            done = 0
            for index in filter(counts.__getitem__, indexes):
                for batch in _group_batches(stored, file, index, list(wanted)):
                    batch = batch.select(list(wanted)).rename_columns(list(wanted.values()))
                    before, done = done, done + len(batch)
                    skipped = -before % part.stride
                    yield Chunk(
                        batch if part.stride == 1 else batch[skipped :: part.stride],
                        _places(part, first + before + skipped),
                        split.size_bytes * done // total - split.size_bytes * before // total,
                    )
            if not total:
                schema = pa.schema(
                    {new: file.schema_arrow.field(old).type for old, new in wanted.items()}
                )
                empty = pa.RecordBatch.from_pylist([], schema)
                yield Chunk(empty, _places(part, first), split.size_bytes)


def parquet(paths: Paths, *, columns: Sequence[str] | None = None) -> Parquet:
    """Read Parquet files as dicts of all their columns, or of `columns`, in any letter case."""
    if columns is not None and (isinstance(columns, str) or not columns):
        raise UsageError(f'columns={columns!r} must be a list of names, such as ["city"].')
    return Parquet(paths, None if columns is None else tuple(columns))


def _places(part: RowGroups, first: int) -> Any:
    return lambda index: f"{part.file.name}, row {first + index * part.stride + 1}"


def _parquet_file(stored: BinaryIO, file: InputFile) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.ParquetFile(
            stored,
            buffer_size=BLOCK_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            # Spark's timestamps, read as nanoseconds, would wrap outside the years 1677 to 2262.
            coerce_int96_timestamp_unit="us",
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{file.name} is not a whole Parquet file: {error}") from None


def _stored_sizes(file: InputFile) -> list[int]:
    with file.open(seeks=True) as stored:
        footer = _parquet_file(stored, file).metadata
        return [
            sum(group.column(index).total_compressed_size for index in range(group.num_columns))
            for group in map(footer.row_group, range(footer.num_row_groups))
        ]


def _group_batches(stored: BinaryIO, file: Any, index: int, names: list[str]) -> Iterator[Any]:
    rows = _rows_at_once(stored, file, index, names)
    for batch in file.iter_batches(rows, [index], names, use_threads=False):
        step = -(-len(batch) // max(round(batch.nbytes / BLOCK_BYTES), 1))
        yield from (batch[start : start + step] for start in range(0, len(batch), step))


def _rows_at_once(stored: BinaryIO, file: Any, index: int, names: list[str]) -> int:
    """Return how many rows make a block.

    The footer's sizes are of encoded data, in which a long string may stand once for a million
    rows. So the longest entry of each dictionary is looked up too.
    """
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    group = file.metadata.row_group(index)
    leaves = [group.column(leaf) for leaf in range(group.num_columns)]
    prefixes = tuple(f"{name}." for name in names)
    leaves = [leaf for leaf in leaves if f"{leaf.path_in_schema}.".startswith(prefixes)]
    usual_bytes = sum(max(leaf.total_uncompressed_size, 8 * leaf.num_values) for leaf in leaves)
    rows: int = min(max(BLOCK_BYTES * group.num_rows // max(usual_bytes, 1), 1), group.num_rows)
    coded = [
        leaf.path_in_schema
        for leaf in leaves
        if leaf.physical_type == "BYTE_ARRAY"
        and leaf.has_dictionary_page
        and leaf.total_uncompressed_size * rows > _MOST_BATCH_BYTES
    ]
    if not coded:
        return rows
    peek = pq.ParquetFile(
        stored,
        metadata=file.metadata,
        read_dictionary=coded,
        buffer_size=BLOCK_BYTES,
        pre_buffer=False,
    )
    head = next(peek.iter_batches(rows, [index], coded, use_threads=False))
    worst_bytes = sum(
        (pc.max(pc.binary_length(leaf.dictionary)).as_py() or 0) * len(leaf)
        for column in head.columns
        for leaf in _coded_leaves(column)
    )
    return max(min(rows, rows * _MOST_BATCH_BYTES // max(worst_bytes, 1)), 1)


def _coded_leaves(array: Any) -> Iterator[Any]:
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        yield array
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _coded_leaves(field)
    elif array.type.num_fields:
        yield from _coded_leaves(array.values)
