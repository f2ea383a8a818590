"""Reads files as mrjob's local runner does: as lines of bytes, or whole for `mapper_raw`."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource
from amr.formats.text.blocks import Span, can_cut, read_blocks, whole
from amr.formats.text.source import LineSource
from amr.model.stores import Chunk, Split

_SEARCH_BYTES = 1 << 14


class LineFiles(LineSource):
    """Lines that end only at LF. Unlike in `amr.text`, a CR and a byte order mark stay."""

    def __init__(self, paths: Paths) -> None:
        super().__init__(paths, "utf-8")

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """Cut a third as many splits as usual: each task runs its own init methods and combiner."""
        return super().plan(split_bytes, -(-mappers // 3))

    def recut(self, split: Split, split_bytes: int) -> list[Split]:
        """Cut just after line feeds, so that no split starts after a CR inside a line."""
        span: Span = split.part
        if split.size_bytes <= split_bytes or not can_cut(span.file, self.encoding):
            return [split]
        starts, start = [], span.start
        with span.file.open() as file:
            while (start := _line_start(file, start + split_bytes, span.end)) < span.end:
                starts.append(start)
        return span.splits(starts)

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of lines."""
        is_first = split.part.start == 0
        for block in read_blocks(split.part, self.encoding, after_last_record=after_last_feed):
            had_mark = is_first and block.offset == len(BOM_UTF8)
            is_first = False
            lines = split_lines(BOM_UTF8 + block.data if had_mark else block.data)
            yield Chunk(lines, block.place, block.size_bytes)


class WholeFiles(FileSource):
    """A map task for each file, whose one record is the file."""

    def cut(self, file: InputFile, split_bytes: int) -> list[Split]:
        """Return one split."""
        return [whole(file)]

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield the file."""
        yield Chunk([split.part.file], lambda _: str(split.path), split.size_bytes)


def after_last_feed(data: bytes) -> int:
    """Return where the last whole line ends."""
    return data.rfind(b"\n") + 1


def split_lines(data: bytes) -> list[bytes]:
    """Return lines without their LF."""
    return data.removesuffix(b"\n").split(b"\n") if data else []


def _line_start(file: BinaryIO, position: int, end: int) -> int:
    if position >= end:
        return end
    file.seek(position)
    for piece in iter(partial(file.read, _SEARCH_BYTES), b""):
        if b"\n" in piece:
            return position + piece.index(b"\n") + 1
        position += len(piece)
    return end
