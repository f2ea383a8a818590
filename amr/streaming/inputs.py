"""Hadoop's input formats: which files they read, how they cut them, and their records."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from typing import Self

from amr.formats.storage.input_file import InputFile, look_ahead
from amr.formats.storage.listing import list_files
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import split_size
from amr.formats.text.blocks import Span, read_blocks, whole
from amr.formats.text.source import Text
from amr.model.errors import InputError, UsageError
from amr.model.stores import Chunk, Split, numbered
from amr.streaming.globs import HadoopGlobs
from amr.streaming.properties import Properties, class_name

_FORMATS = ("TextInputFormat", "KeyValueTextInputFormat", "NLineInputFormat")
_BLOCK_BYTES = 128 << 20
_UNREADABLE = (".snappy", ".lz4", ".lzo", ".lzo_deflate")


@dataclass(frozen=True)
class InputFormat:
    """A job's `read`: it turns paths into a source."""

    offsets: bool
    """Whether lines come with their offsets."""
    key_separator: bytes | None = None
    lines_per_map: int | None = None
    delimiter: bytes | None = None
    maps: int | None = None
    least_split_bytes: int = 0

    @classmethod
    def of(cls, given: str, properties: Properties, offsets: bool) -> Self:
        """Return the format with this class name."""
        if (name := class_name(given)) not in _FORMATS:
            raise UsageError(f"-inputformat {given} is not supported. Use {', '.join(_FORMATS)}.")
        if name == "NLineInputFormat":
            lines = properties.number("mapreduce.input.lineinputformat.linespermap", 1, 1)
            return cls(offsets, lines_per_map=lines)
        sized = cls(
            offsets,
            maps=properties.number("mapreduce.job.maps", 0) or None,
            least_split_bytes=properties.number("mapreduce.input.fileinputformat.split.minsize", 0),
        )
        if name == "TextInputFormat":
            delimiter = properties.values.get("textinputformat.record.delimiter", "")
            return replace(sized, delimiter=os.fsencode(delimiter) or None)
        separator = properties.separator(
            "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
        )
        return replace(sized, offsets=False, key_separator=separator[:1])

    def __call__(self, paths: Paths) -> "HadoopInput":
        """Return the source that reads these paths, globs and folders."""
        return HadoopInput(paths, self)


class HadoopInput(Text):
    """Files read as bytes, in one of Hadoop's input formats."""

    def __init__(self, paths: Paths, form: InputFormat) -> None:
        super().__init__(paths, None, form.offsets)
        self._form = form

    def files(self) -> list[InputFile]:
        """Return the files to read, or raise `InputError`."""
        files = list_files(self.paths, HadoopGlobs())
        for file in files:
            if file.name.endswith(_UNREADABLE):
                raise InputError(f"amr cannot decompress {file.name}. Use gzip, bzip2 or zstd.")
            if self._form.lines_per_map and not self._can_cut(file):
                raise InputError(f"NLineInputFormat cannot cut {file.name}. Give it a plain file.")
        return files

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """Cut the files by `split_size`, else by the job's number of maps, else as amr does."""
        files, form = self.files(), self._form
        total_bytes = sum(file.size_bytes for file in files)
        if split_bytes is None:
            goal = form.maps and min(-(-total_bytes // form.maps), _BLOCK_BYTES)
            split_bytes = max(split_size(goal, total_bytes, mappers), form.least_split_bytes)
        look_ahead(files, split_bytes)
        return [split for file in files for split in self.cut(file, split_bytes)]

    def cut(self, file: InputFile, split_bytes: int) -> list[Split]:
        """Return the splits of one file."""
        if self._form.delimiter:
            return [whole(file)]
        if not (count := self._form.lines_per_map):
            return super().cut(file, split_bytes)
        span = Span(file, 0, file.size_bytes)
        starts = chain.from_iterable(
            accumulate(map(len, block.data.splitlines(True)[:-1]), initial=block.offset)
            for block in read_blocks(span, self.encoding)
            if block.data
        )
        return span.splits(islice(starts, count, None, count)) if file.size_bytes else []

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Return parts that stand for a split. Only line ends can be found from the middle."""
        return [split] if self._form.delimiter else super().probes(split, count, size_bytes)

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield the columns `key` and `value`, or `line` and maybe `offset` before it."""
        if self._form.delimiter:
            return self._delimited(split, self._form.delimiter)
        if self._form.key_separator:
            return self._keyed(split, self._form.key_separator)
        return super().batches(split)

    def _keyed(self, split: Split, separator: bytes) -> Iterator[Chunk]:
        import pyarrow as pa

        from amr.streaming.fields import keys_and_values

        for block in read_blocks(split.part, self.encoding):
            batch = pa.record_batch(
                list(keys_and_values(block.data, separator, 1)), ["key", "value"]
            )
            yield Chunk(batch, block.place, block.size_bytes)

    def _delimited(self, split: Split, delimiter: bytes) -> Iterator[Chunk]:
        import pyarrow as pa

        def after_last(data: bytes) -> int:
            return len(data) - len(data.split(delimiter)[-1])

        first = 1
        for block in read_blocks(split.part, self.encoding, after_last_record=after_last):
            records = block.data.split(delimiter)
            if not records[-1]:
                records.pop()
            columns = {"line": pa.array(records, pa.large_binary())}
            if self.offsets:
                steps = (len(record) + len(delimiter) for record in records)
                offsets = list(accumulate(steps, initial=block.offset))[:-1]
                columns = {"offset": pa.array(offsets, pa.int64())} | columns
            yield Chunk(pa.record_batch(columns), numbered(block.name, first), block.size_bytes)
            first += len(records)
