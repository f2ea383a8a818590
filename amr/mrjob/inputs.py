"""Reads files as mrjob's local runner does: as lines of bytes, or whole for `mapper_raw`."""

from codecs import BOM_UTF8
from collections.abc import Iterator

from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource
from amr.formats.text.blocks import Span, read_blocks, whole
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

    def _split_starts(self, span: Span, split_bytes: int) -> Iterator[int]:
        """Cut just after line feeds, so that no split starts after a CR inside a line."""
        position = span.start + split_bytes
        with span.file.open() as file:
            while position < span.end:
                file.seek(position)
                piece, feed, _ = file.read(_SEARCH_BYTES).partition(b"\n")
                position += len(piece) + len(feed)
                if feed and position < span.end:
                    yield position
                    position += split_bytes
                elif not piece:
                    return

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
