"""The input of the built-in `aggregate`: CSV, JSON Lines and Parquet files, side by side."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from amr.formats.csv.source import csv
from amr.formats.jsonl.source import jsonl
from amr.formats.parquet.source import parquet
from amr.formats.rows import columns_like, resolve_column
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource
from amr.formats.suffixes import FORMAT_OF_SUFFIX
from amr.model.context import Context, Scope, entered
from amr.model.errors import InputError
from amr.model.stores import Chunk, Split

_CHUNKS_SEARCHED = 512  # 64 MiB of JSON Lines.


def format_of(file: InputFile) -> str:
    """Return "jsonl" or "parquet" if the file's suffix says so, and otherwise "csv"."""
    name = file.name.lower().removesuffix(f".{file.codec}")
    found = FORMAT_OF_SUFFIX.get(name.rpartition(".")[2], "csv")
    return "csv" if found == "amr" else found


class TableFiles(FileSource):
    """Some columns of files, each read as `format` or else as its suffix says."""

    def __init__(
        self,
        paths: Paths,
        *,
        names: list[str],
        format: str | None,
        encoding: str,
        partitions: bool,
        **csv_arguments: Any,
    ) -> None:
        super().__init__(paths)
        self._names, self._given_format = names, format
        self._parquet = parquet((), columns=names, partitions=partitions)
        self._readers: dict[str, FileSource] = {
            "csv": csv((), types=dict.fromkeys(names, str), encoding=encoding, **csv_arguments),
            "jsonl": jsonl((), encoding=encoding),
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
        return self._reader(split).recut(split, split_bytes)

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Sample a split as its format does."""
        return self._reader(split).probes(split, count, size_bytes)

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield the rows as dicts."""
        return self._reader(split).chunks(split)

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches, but JSON as lists: in a batch, integers among floats would be floats."""
        reader = self._reader(split)
        return reader.chunks(split) if reader is self._readers["jsonl"] else reader.batches(split)

    def _reader(self, split: Split) -> FileSource:
        return self._readers[self._format(split.part.file)]

    def _format(self, file: InputFile) -> str:
        return self._given_format or format_of(file)

    def _find_fields(self, splits: list[Split]) -> None:
        """An object may lack a field, so only a field that none has is a mistake."""
        missing, seen = self._names, dict[str, None]()
        chunks = (chunk for split in splits for chunk in self._readers["jsonl"].chunks(split))
        # Bad lines are the mappers' to report or to skip.
        with entered(Scope(Context({}, None, "plan", 1), may_skip=1 << 16)), suppress(InputError):
            for chunk in islice(chunks, max(_CHUNKS_SEARCHED, len(splits))):
                seen |= {name: None for row in chunk.records if type(row) is dict for name in row}
                if not (missing := [name for name in missing if not columns_like(name, seen)]):
                    return
        if seen:
            resolve_column(missing[0], list(seen), f"The input, from {splits[0].path} on,")
