"""Reads a stretch of a text file as blocks of whole records.

A line belongs to the span in which its first byte lies, so any cut gives the same lines.
"""

from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from typing import BinaryIO

from amr.formats.storage.input_file import InputFile
from amr.formats.text.decoding import Encoding
from amr.formats.text.limits import BLOCK_BYTES, MOST_RECORD_BYTES
from amr.formats.text.line_ends import after_last_line, count_lines, first_line, with_line_feeds
from amr.model.context import beat, set_aside
from amr.model.errors import InputError
from amr.model.stores import Split

_SEARCH_BYTES = 1 << 14


@dataclass(frozen=True)
class Span:
    """The bytes from `start` up to `end` of a stored file."""

    file: InputFile
    start: int
    end: int

    @property
    def is_whole(self) -> bool:
        """Whether this is all of the file."""
        return self.end - self.start == self.file.size_bytes

    def split(self) -> Split:
        """Return the split that reads this span."""
        return Split(self, self.end - self.start, self.file.name)

    def splits(self, starts: Iterable[int]) -> list[Split]:
        """Return the splits that cover this span, given where all but the first start."""
        edges = pairwise([self.start, *starts, self.end])
        return [Span(self.file, start, end).split() for start, end in edges]


@dataclass
class Block:
    """Whole records, and their `offset` in the file's content."""

    data: bytes
    offset: int
    name: str
    lines_before: Callable[[], int]
    size_bytes: int = 0

    def place(self, line: int) -> str:
        """Name the line with this index in the block."""
        return f"{self.name}, line {self.lines_before() + line + 1}"

    def places(self, lines: Sequence[int]) -> Callable[[int], str]:
        """Return the `place` of a chunk whose records came from these lines."""
        return lambda index: self.place(lines[index] if lines else 0)

    def lines(self, encoding: Encoding) -> tuple[list[str], Sequence[int]]:
        """Return the lines that decode, and the index of each in the block."""
        try:
            lines = with_line_feeds(self.data).decode(encoding.of_blocks).split("\n")
        except UnicodeDecodeError:
            good = {}
            for index, line in enumerate(self.data.splitlines()):
                try:
                    good[index] = line.decode(encoding.of_blocks)
                except UnicodeDecodeError as error:
                    set_aside(self.place(index), encoding.refusal(self.place(index), error))
            return list(good.values()), list(good)
        if not lines[-1]:
            lines.pop()
        return lines, range(len(lines))


def whole(file: InputFile) -> Split:
    """Return the split that reads all of a file."""
    return Span(file, 0, file.size_bytes).split()


def read_blocks(
    span: Span,
    encoding: Encoding,
    *,
    after_last_record: Callable[[bytes], int] = after_last_line,
    skip_bytes: int = 0,
    block_bytes: int = BLOCK_BYTES,
    refuses_utf16: bool = False,
) -> Generator[Block, None, None]:
    """Yield at least one block, maybe empty. Their sizes add up to the span's.

    The first `skip_bytes` of the file, and a byte order mark, are left out. `refuses_utf16` applies
    only to a span that is the whole file. A file of several splits is checked when it is planned.
    """
    file, counted = span.file, span.start
    with file.open() as stored:
        if span.end - span.start < file.size_bytes:
            offset, end = _aligned(stored, span)
            read = _whole_lines if file.is_local else _stretch
            pieces, cuttable = read(stored, offset, end, block_bytes), True
        else:
            offset, (pieces, cuttable) = 0, file.content(stored, block_bytes)
            if encoding.transcoded:
                pieces, cuttable = encoding.transcode(pieces), False
        lines = 0

        def block(data: bytes) -> Block:
            nonlocal offset, lines
            before = partial(_lines_before, file, offset) if cuttable else partial(int, lines)
            made = Block(data, offset, file.name, before)
            offset += len(data)
            lines += 0 if cuttable else count_lines(data)
            return made

        held, wanted_bytes, ended = b"", block_bytes, False
        while not ended:
            held, ended = _filled(held, pieces, wanted_bytes)
            if refuses_utf16 and offset == 0 and span.is_whole:
                encoding.refuse_utf16(held, file.name)
            if offset == 0 and held.startswith(BOM_UTF8):
                skip_bytes = max(skip_bytes, len(BOM_UTF8))
            if offset < skip_bytes:
                # Whole lines only, so that a CRLF is never counted as two line ends.
                cut = min(skip_bytes - offset, len(held) if ended else after_last_line(held))
                held = held[len(block(held[:cut]).data) :]
            if len(held) > MOST_RECORD_BYTES and not after_last_record(held[:MOST_RECORD_BYTES]):
                raise _too_long(block(b"").place(0), held)
            cut = len(held) if ended else 0 if offset < skip_bytes else after_last_record(held)
            # Looking again only at twice the length keeps a long record linear.
            wanted_bytes = block_bytes if cut else min(2 * len(held), MOST_RECORD_BYTES + 1)
            if cut or ended:
                made, held = block(held[:cut]), held[cut:]
                reached = span.end if ended else min(stored.tell(), span.end)
                made.size_bytes, counted = reached - counted, reached
                yield made


def _filled(held: bytes, pieces: Iterator[bytes], wanted_bytes: int) -> tuple[bytes, bool]:
    """Add at least one piece, up to a length, and say whether the pieces have run out."""
    parts, size_bytes = [held] if held else [], len(held)
    for piece in pieces:
        parts.append(piece)
        size_bytes += len(piece)
        if size_bytes >= wanted_bytes:
            return b"".join(parts), False
    return b"".join(parts), True


def _stretch(stored: BinaryIO, start: int, end: int, size: int) -> Iterator[bytes]:
    stored.seek(start)
    while start < end and (piece := stored.read(min(size, end - start))):
        start += len(piece)
        yield piece


def _whole_lines(stored: BinaryIO, start: int, end: int, size: int) -> Iterator[bytes]:
    """Like `_stretch`, but a piece goes on to a line's end. It can then be a block, uncopied."""
    while start < end:
        stop = min(_line_start(stored, min(start + size, end), start + 2 * size), end)
        yield from _stretch(stored, start, stop, stop - start)
        start = stop


def _aligned(stored: BinaryIO, span: Span) -> tuple[int, int]:
    """Return where the span's first line starts and its last one ends."""
    start = _line_start(stored, span.start, span.end)
    if start >= span.end:
        return start, start
    return start, _line_start(stored, span.end, span.end + MOST_RECORD_BYTES + 1)


def _line_start(stored: BinaryIO, position: int, limit: int) -> int:
    """Return the first line start from `position` on, or give up somewhere past `limit`."""
    data, wanted_bytes = b"", _SEARCH_BYTES
    while position and not after_last_line(data):
        start = position - 1 + len(data)
        more = b"".join(_stretch(stored, start, min(start + wanted_bytes, limit + 1), wanted_bytes))
        if not more:
            break
        data, wanted_bytes = data + more, 2 * wanted_bytes
    return position and position - 1 + len(first_line(data))


def _lines_before(file: InputFile, offset: int) -> int:
    """Count the lines before a line start, from the nearest known one."""
    known = _known_starts(file)
    index = bisect_right(known, offset, key=lambda entry: entry[0])
    start, lines = known[index - 1]
    if start < offset:
        # The first line starts at 0 even if its text starts after a byte order mark.
        for block in read_blocks(Span(file, start if lines else 0, offset), Encoding()):
            lines += count_lines(block.data[: offset - block.offset])
            beat()
        known.insert(index, (offset, lines))
    return lines


@lru_cache(maxsize=16)
def _known_starts(_: InputFile) -> list[tuple[int, int]]:
    return [(0, 0)]


def _too_long(place: str, data: bytes) -> InputError:
    cause = "a quote that is never closed" if after_last_line(data) else "missing line ends"
    return InputError(
        f"The record at {place} is longer than the limit of {MOST_RECORD_BYTES >> 20} MiB.\n"
        f"Look for {cause}, or read the file with an amr.Source of your own."
    )
