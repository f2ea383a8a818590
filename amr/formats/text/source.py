"""Text files, a record for each line."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource, spread
from amr.formats.text.blocks import Block, Span, read_blocks, whole
from amr.formats.text.decoding import START_BYTES, Encoding
from amr.formats.text.limits import BLOCK_BYTES
from amr.formats.text.line_ends import line_edges, with_line_feeds
from amr.model.errors import UsageError
from amr.model.stores import Chunk, Split

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray


class LineSource(FileSource):
    """Files of lines. Any byte may start a split, unless a subclass says otherwise."""

    binary = False

    def __init__(self, paths: Paths, encoding: str) -> None:
        super().__init__(paths)
        self.encoding = Encoding.named(encoding)

    def cut(self, file: InputFile, split_bytes: int) -> list[Split]:
        """Cut a whole file."""
        return self.recut(whole(file), split_bytes)

    def recut(self, split: Split, split_bytes: int) -> list[Split]:
        """Cut a span of a file."""
        span: Span = split.part
        if split.size_bytes <= split_bytes or not self._can_cut(span.file):
            return [split]
        return span.splits(self._split_starts(span, split_bytes))

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Return short spans from all over a split."""
        span: Span = split.part
        if split.size_bytes <= count * size_bytes or not self._can_cut(span.file):
            return [split]
        edges = self._probe_edges(span, size_bytes)
        chosen = spread(range(len(edges) - 1), count)
        return [Span(span.file, edges[index], edges[index + 1]).split() for index in chosen]

    def _read(self, span: Span, block_bytes: int = BLOCK_BYTES) -> Generator[Block]:
        return read_blocks(
            span, self.encoding, block_bytes=block_bytes, refuses_utf16=not self.binary
        )

    def _can_cut(self, file: InputFile) -> bool:
        return not self.encoding.transcoded and file.can_cut

    def _split_starts(self, span: Span, split_bytes: int) -> Iterable[int]:
        """Return where each split but the first starts."""
        if not self.binary and span.is_whole:
            with span.file.open() as stored:  # No task will read it whole, and so make this check.
                self.encoding.refuse_utf16(stored.read(START_BYTES), span.file.name)
        return range(span.start + split_bytes, span.end, split_bytes)

    def _probe_edges(self, span: Span, size_bytes: int) -> Sequence[int]:
        """Return positions about `size_bytes` apart, at which a probe may start or end."""
        return range(span.start, span.end + 1, size_bytes)


class Text(LineSource):
    """The source that `text` returns."""

    def __init__(self, paths: Paths, encoding: str | None, offsets: bool) -> None:
        super().__init__(paths, "utf-8" if encoding is None else encoding)
        self.binary = encoding is None
        self.offsets = offsets
        if offsets and self.encoding.transcoded:
            raise UsageError(f"offsets=True needs UTF-8 or a one-byte encoding, not {encoding!r}.")

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of lines, or of `(offset, line)`."""
        for block in self._read(split.part):
            records, kept = self._lines(block)
            if self.offsets:
                records = list(zip(_offsets(block, kept).tolist(), records, strict=True))
            yield Chunk(records, block.places(kept), block.size_bytes)

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with the column `line`, after `offset` if that was asked for."""
        import pyarrow as pa

        kind = pa.binary() if self.binary else pa.string()
        for block in self._read(split.part):
            try:
                column = _column(
                    block.data if self.binary else self.encoding.utf8(block.data), kind
                )
                kept: Sequence[int] = range(len(column))
            except UnicodeDecodeError:
                lines, kept = self._lines(block)
                column = pa.array(lines, kind)
            columns = {"offset": _offsets(block, kept)} if self.offsets else {}
            batch = pa.record_batch(columns | {"line": column})
            yield Chunk(batch, block.places(kept), block.size_bytes)

    def _lines(self, block: Block) -> tuple[Sequence[object], Sequence[int]]:
        if not self.binary:
            return block.lines(self.encoding)
        lines = block.data.splitlines()
        return lines, range(len(lines))


def text(paths: Paths, encoding: str | None = "utf-8", offsets: bool = False) -> Text:
    """Read files as lines, without their line ends.

    With `offsets=True` a record is `(byte offset, line)`. With `encoding=None` lines are bytes.
    """
    return Text(paths, encoding, offsets)


def _column(data: bytes, kind: pa.DataType) -> pa.Array:
    import numpy as np
    import pyarrow as pa

    data = with_line_feeds(data)
    if data and not data.endswith(b"\n"):
        data += b"\n"
    edges = line_edges(data)
    ends = (edges - np.arange(len(edges))).astype(np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(data.replace(b"\n", b""))]
    return pa.Array.from_buffers(kind, len(edges) - 1, buffers)


def _offsets(block: Block, kept: Sequence[int]) -> NDArray[np.int64]:
    starts = line_edges(block.data) + block.offset
    if block.offset == len(BOM_UTF8) and not block.lines_before():
        starts[0] = 0  # As in Hadoop, a byte order mark counts as part of the first line.
    return starts[: len(kept)] if isinstance(kept, range) else starts[list(kept)]
