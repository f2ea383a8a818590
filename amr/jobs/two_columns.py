"""Reads the key and the number of each row of a table, for the built-in `aggregate`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from amr.formats.csv.source import csv
from amr.formats.jsonl.source import jsonl
from amr.formats.parquet.source import parquet
from amr.formats.rows import columns_like, resolve_column
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource
from amr.jobs import lanes
from amr.model.batches import ColumnTypes, Place
from amr.model.context import Context, Scope, entered, set_aside
from amr.model.errors import InputError
from amr.model.stores import Chunk, Split

_FORMATS = {
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
    "parquet": "parquet",
    "pq": "parquet",
}
_CHUNKS_SEARCHED = 64
_NOT_AN_OBJECT = object()


@dataclass(frozen=True)
class Query:
    """The arguments of `aggregate`."""

    key: str
    value: str | None
    op: str
    format: str | None
    decimal: str
    encoding: str
    partitions: bool
    csv_arguments: Mapping[str, Any]

    @property
    def names(self) -> list[str]:
        """The columns to read."""
        return [self.key] if self.value is None else [self.key, self.value]


class TwoColumns(FileSource):
    """CSV, JSON Lines or Parquet files, as the batches of `lanes`."""

    def __init__(self, paths: Paths, query: Query) -> None:
        super().__init__(paths)
        self._query = query
        # Two spellings of one column must be asked for once.
        names = [query.key] if columns_like(query.names[-1], [query.key]) else query.names
        self._parquet = parquet((), columns=names, partitions=query.partitions)
        self._readers: dict[str, FileSource] = {
            "csv": csv(
                (), types=dict.fromkeys(names, str), encoding=query.encoding, **query.csv_arguments
            ),
            "jsonl": jsonl((), encoding=query.encoding),
            "parquet": self._parquet,
        }

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """List the files and cut them."""
        splits = super().plan(split_bytes, mappers)
        self._find_fields([split for split in splits if self._format(split.part.file) == "jsonl"])
        self._parquet.name_folders(split.part.file for split in splits)
        return splits

    def cut(self, file: InputFile, split_bytes: int) -> list[Split]:
        """Cut a file as its format does."""
        return list(self._readers[self._format(file)].cut(file, split_bytes))

    def recut(self, split: Split, split_bytes: int) -> list[Split]:
        """Cut a split as its format does."""
        return self._readers[self._format(split.part.file)].recut(split, split_bytes)

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Sample a split as its format does."""
        return self._readers[self._format(split.part.file)].probes(split, count, size_bytes)

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield the rows of `batches` as dicts."""
        return (replace(chunk, records=chunk.records.to_pylist()) for chunk in self.batches(split))

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield each row's key and number."""
        format = self._format(split.part.file)
        reader = self._readers[format]
        read, narrow = reader.batches, self._of_table
        if format == "jsonl":  # Its batches would turn the integers of a mixed field into floats.
            read, narrow = reader.chunks, self._of_objects
        for chunk in read(split):
            batch = (
                narrow(chunk.records, chunk.place) if len(chunk.records) else lanes.batch_of([], [])
            )
            yield replace(chunk, records=batch)

    def note_types(self, split: Split, batch: Any, seen: ColumnTypes, member: str = "") -> None:
        """Allow any types: `aggregate` gives the same answer for each."""

    def _format(self, file: InputFile) -> str:
        name = file.name.lower().removesuffix(f".{file.codec}")
        return self._query.format or _FORMATS.get(name.rpartition(".")[2], "csv")

    def _find_fields(self, splits: list[Split]) -> None:
        """An object may lack a field, so only a field that none has is a mistake."""
        missing, seen = self._query.names, dict[str, None]()
        chunks = (chunk for split in splits for chunk in self._readers["jsonl"].chunks(split))
        # Bad lines are the mappers' to report or to skip.
        with entered(Scope(Context({}, None, "plan", 1), may_skip=1 << 16)), suppress(InputError):
            for chunk in islice(chunks, max(_CHUNKS_SEARCHED, len(splits))):
                seen |= {name: None for row in chunk.records if type(row) is dict for name in row}
                if not (missing := [name for name in missing if not columns_like(name, seen)]):
                    return
        if seen:
            resolve_column(missing[0], list(seen), f"The input, from {splits[0].path} on,")

    def _of_objects(self, rows: list[Any], place: Place) -> Any:
        try:
            keys, *values = ([row[name] for row in rows] for name in self._query.names)
        except (KeyError, TypeError):
            keys, *values = ([_field(row, name) for row in rows] for name in self._query.names)
        return self._singly(keys, values[0] if values else [1] * len(keys), place)

    def _of_table(self, batch: Any, place: Place, /) -> Any:
        import pyarrow as pa

        query, names = self._query, batch.schema.names
        keys, values = (batch[resolve_column(query.names[at], names)] for at in (0, -1))
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if query.value is None:
            values = pa.repeat(1, len(keys))
        elif query.op == "count":
            values = values.is_valid().cast(pa.int64())
        elif pa.types.is_boolean(values.type):
            values = values.cast(pa.int64())
        elif values.type in (pa.string(), pa.large_string(), pa.string_view()):
            with suppress(pa.ArrowInvalid):
                return lanes.parsed_by_arrow(keys, values.cast(pa.string()), query.decimal)
            return self._singly(keys, values.to_pylist(), place)
        elif not self._takes(values.type):
            raise InputError(
                f"{place(0)}: the column {query.value!r} holds {values.type}, which has no "
                f"{query.op}. Name a column of numbers."
            )
        return lanes.one_lane(keys, values)

    def _takes(self, kind: Any) -> bool:
        from pyarrow import types

        tests = [types.is_integer, types.is_floating, types.is_decimal, types.is_null]
        if self._query.op in ("min", "max"):
            tests.append(types.is_temporal)
        return any(test(kind) for test in tests)

    def _singly(self, keys: Any, values: list[Any], place: Place) -> Any:
        """Check and convert each row. `keys` is an Arrow array, or a list of decoded JSON."""
        query, is_json = self._query, isinstance(keys, list)
        if query.op == "count":
            values = [0 if value is None else 1 for value in values]
        plain_keys = not is_json or {*map(type, keys)} <= {str, int, float, bool, type(None)}
        if plain_keys and {*map(type, values)} <= {int, float, type(None)}:
            return lanes.batch_of(keys, values)
        kept, numbers = [], []
        for index, value in enumerate(values):
            try:
                if not plain_keys:
                    _check_key(keys[index], query)
                numbers.append(lanes.number_in(value, query.value, query.decimal))
                kept.append(index)
            except ValueError as error:
                set_aside(place(index), InputError(f"{place(index)}: {error}"))
        if len(kept) < len(keys):
            keys = (
                [keys[index] for index in kept] if is_json else keys.take(kept or [0])[: len(kept)]
            )
        return lanes.batch_of(keys, numbers)


def _field(row: Any, name: str) -> Any:
    if type(row) is not dict:
        return _NOT_AN_OBJECT
    return row[name] if name in row else next(map(row.get, columns_like(name, row)), None)


def _check_key(key: Any, query: Query) -> None:
    if key is _NOT_AN_OBJECT:
        raise ValueError(f'the line is no object. Write one per line, as in {{"{query.key}": 1}}.')
    if isinstance(key, list | dict):
        raise ValueError(f"{key!r:.80} cannot be a key. Group by a field of text or numbers.")
