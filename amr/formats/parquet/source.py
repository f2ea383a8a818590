"""Parquet files, a dict for each row.

A split is a run of row groups, which are read in batches of about a megabyte. Folders such as
`year=2024` may add columns. Files may differ in a column's type, so for `map_batches` each batch
is widened to the types of a sample of the files.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import unquote

from amr.formats.declared import SampledFiles
from amr.formats.rows import as_dicts, refuse_repeats, resolve_column
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import spread
from amr.formats.text.limits import BLOCK_BYTES
from amr.model.batches import Place, widest
from amr.model.errors import InputError, UsageError
from amr.model.stores import Chunk, Split

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_PARTITION = re.compile(r"(?:^|(?<=/))([^/=]+)=([^/]*)/")
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_BATCH_BYTES = 32 * BLOCK_BYTES


@dataclass(frozen=True)
class RowGroups:
    """Some row groups of a file, or all. A sample takes only every `stride`-th row of them."""

    file: InputFile
    indexes: range | None = None
    stride: int = 1


class Parquet(SampledFiles):
    """The source that `parquet` returns."""

    def __init__(self, paths: Paths, columns: Sequence[str] | None, partitions: bool) -> None:
        super().__init__(paths)
        self.columns = columns
        self.partitions = partitions
        self._folder_types: dict[str, str] = {}

    def survey(self, files: Sequence[InputFile]) -> None:
        """Take note of a run's files, and of their folders."""
        super().survey(files)
        self.name_folders(files)

    def name_folders(self, files: Iterable[InputFile]) -> None:
        """Find the columns that folders name, and their types, from the paths of all files."""
        texts: dict[str, set[str]] = {}
        for file in files if self.partitions else ():
            for name, text in _folders(file).items():
                texts.setdefault(name, set()).update([] if text is None else [text])
        self._folder_types = {n: "int64" if _are_integers(texts[n]) else "string" for n in texts}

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
        return map(as_dicts, self._stored_batches(split))

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with the file's own columns, widened where other files' are wider."""
        for chunk in self._stored_batches(split):
            batch, usual = chunk.records, self.usual()
            for index, own in enumerate(batch.schema):
                kind = usual.field(own.name).type if own.name in usual.names else own.type
                if kind != own.type and widest(kind, own.type) == kind:
                    with suppress(ValueError, NotImplementedError):  # The run then refuses it.
                        column = batch[index].cast(kind)
                        column.validate()
                        batch = batch.set_column(index, own.name, column)
            yield replace(chunk, records=batch)

    def _sample_schema(self) -> pa.Schema:
        import pyarrow as pa

        kinds: dict[str, list[pa.DataType]] = {}
        for file in self._sampled if self._sampled[1:] else ():
            with file.open(seeks=True) as stored:
                schema = _parquet_file(stored, file).schema_arrow
            for old, new in self._wanted(schema.names, file).items():
                kinds.setdefault(new, []).extend(own.type for own in schema if own.name == old)
        # Beside bytes, Arrow would turn text into bytes.
        return pa.schema(
            (name, kind)
            for name, own in kinds.items()
            if own and (kind := widest(*own)) is not None and "binary" not in str(kind)
        )

    def _wanted(self, names: list[str], file: InputFile) -> dict[str, str]:
        """Return the user's spelling of each column to read, by the file's or its folder's."""
        refuse_repeats(names, file.name, "Rename one of them.")
        names = list(dict.fromkeys([*names, *self._folder_types]))
        return {resolve_column(name, names, file.name): name for name in self.columns or names}

    def _stored_batches(self, split: Split) -> Iterator[Chunk]:
        import pyarrow as pa

        part: RowGroups = split.part
        with part.file.open(seeks=True) as stored:
            file = _parquet_file(stored, part.file)
            names, folders = file.schema_arrow.names, _folders(part.file)
            wanted = self._wanted(names, part.file)
            indexes = part.indexes or range(file.num_row_groups)
            counts = [file.metadata.row_group(index).num_rows for index in range(indexes.stop)]
            first, total = sum(counts[: indexes.start]), sum(counts[indexes.start :])
            inside, done = [name for name in wanted if name in names], 0

            def completed(batch: pa.RecordBatch) -> pa.RecordBatch:
                columns = {name: batch[name] for name in inside}
                for name in wanted.keys() - columns.keys():
                    text = pa.scalar(folders.get(name), pa.string())
                    columns[name] = pa.repeat(text.cast(self._folder_types[name]), len(batch))
                return pa.record_batch({new: columns[old] for old, new in wanted.items()})

            for index in filter(counts.__getitem__, indexes):
                for batch in map(completed, _group_batches(stored, file, index, inside)):
                    before, done = done, done + len(batch)
                    skipped = -before % part.stride
                    yield Chunk(
                        batch if part.stride == 1 else batch[skipped :: part.stride],
                        _places(part, first + before + skipped),
                        split.size_bytes * done // total - split.size_bytes * before // total,
                    )
            if not total:
                empty = completed(pa.RecordBatch.from_pylist([], file.schema_arrow))
                yield Chunk(empty, _places(part, first), split.size_bytes)


def parquet(
    paths: Paths, *, columns: Sequence[str] | None = None, partitions: bool = False
) -> Parquet:
    """Read Parquet files as dicts of all their columns, or of `columns`, in any letter case.

    With `partitions=True`, folders such as `year=2024` are columns too.
    """
    if columns is not None and (isinstance(columns, str) or not columns):
        raise UsageError(f'columns={columns!r} must be a list of names, such as ["city"].')
    if not isinstance(partitions, bool):
        raise UsageError(f"partitions={partitions!r} must be True or False.")
    return Parquet(paths, None if columns is None else tuple(columns), partitions)


def _folders(file: InputFile) -> dict[str, str | None]:
    found = _PARTITION.findall(file.name)
    return {unquote(name): None if text == _HIVE_NULL else unquote(text) for name, text in found}


def _are_integers(texts: set[str]) -> bool:
    """As in Spark, `month=07` is a number. Beside `month=7` it stays text, to keep them apart."""
    return all(map(_INTEGER.fullmatch, texts)) and len(set(map(int, texts))) == len(texts)


def _places(part: RowGroups, first: int) -> Place:
    return lambda index: f"{part.file.name}, row {first + index * part.stride + 1}"


def _parquet_file(stored: BinaryIO, file: InputFile) -> pq.ParquetFile:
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


def _group_batches(
    stored: BinaryIO, file: pq.ParquetFile, index: int, names: list[str]
) -> Iterator[pa.RecordBatch]:
    rows = _rows_at_once(stored, file, index, names)
    for batch in file.iter_batches(rows, [index], names, use_threads=False):
        step = -(-len(batch) // max(round(batch.get_total_buffer_size() / BLOCK_BYTES), 1))
        yield from (batch[start : start + step] for start in range(0, len(batch), step))


def _rows_at_once(stored: BinaryIO, file: pq.ParquetFile, index: int, names: list[str]) -> int:
    """Return how many rows make a block.

    The footer's sizes are of encoded data, in which a long string may stand once for a million
    rows. So the longest entry of each dictionary is looked up too. That costs no time that can be
    measured, and without it 60,000 rows of five 10 kB strings take 1.3 GB in place of 0.2.
    """
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    group = file.metadata.row_group(index)
    leaves = [group.column(leaf) for leaf in range(group.num_columns)]
    prefixes = tuple(f"{name}." for name in names)
    leaves = [leaf for leaf in leaves if f"{leaf.path_in_schema}.".startswith(prefixes)]
    usual_bytes = sum(max(leaf.total_uncompressed_size, 8 * leaf.num_values) for leaf in leaves)
    usual_bytes = max(usual_bytes, 8 * group.num_rows)
    rows: int = min(max(BLOCK_BYTES * group.num_rows // usual_bytes, 1), group.num_rows)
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


def _coded_leaves(array: pa.Array) -> Iterator[pa.Array]:
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        yield array
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _coded_leaves(field)
    elif array.type.num_fields:
        yield from _coded_leaves(array.values)
