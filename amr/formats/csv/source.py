"""CSV files, a dict for each row.

A quoted field may hold a line end, so the driver finds the cuts in one quick pass over the quotes
(`dialect`). A worker finds the header and the delimiter in the file's head (`layout`), parses its
split into columns of text a block at a time, and then applies `nulls` and `types` (`fields`).
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from decimal import Decimal
from functools import partial
from itertools import compress, groupby
from typing import TYPE_CHECKING, NamedTuple

from amr.formats.csv import fields
from amr.formats.csv.layout import Head, Layout, Reading, head_of, layout_of, plain_layout
from amr.formats.declared import PLAIN_TYPES, Converter, SampledFiles, schema_of, unparsed
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.text.blocks import Block, Span, read_blocks
from amr.formats.text.decoding import Encoding
from amr.formats.text.limits import BLOCK_BYTES
from amr.formats.text.line_ends import count_lines
from amr.formats.text.source import LineSource
from amr.model.batches import Place, record_batch
from amr.model.columns import Column, as_list, rows_of
from amr.model.context import set_aside
from amr.model.errors import UsageError
from amr.model.stores import Chunk, Split

if TYPE_CHECKING:
    import pyarrow as pa


class _Parsed(NamedTuple):
    """A block's fields, as text. `lines` gives the line of each row, for errors."""

    block: Block
    columns: dict[str, Column]
    lines: Callable[[], Sequence[int]]


class Csv(LineSource, SampledFiles):
    """The source that `csv` returns."""

    takes_types = True

    def __init__(self, paths: Paths, reading: Reading, types: dict[str, Converter]) -> None:
        super().__init__(paths, reading.encoding.name)
        self.reading = reading
        self.types = types

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of dicts."""
        return map(self._dicts, self._parsed(split.part, BLOCK_BYTES))

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with a column for each field."""
        import pyarrow as pa

        for parsed in self._parsed(split.part, BLOCK_BYTES):
            for name, texts in parsed.columns.items():
                parsed.columns[name] = pa.array(texts, pa.string())
            columns, place = self._typed(parsed)
            for name, column in columns.items():
                if isinstance(column, list):
                    usual = pa.schema([self.usual().field(name)])
                    columns[name] = record_batch([{name: v} for v in column], place, usual)[0]
            yield Chunk(pa.record_batch(columns), place, parsed.block.size_bytes)

    def _sample_schema(self) -> pa.Schema:
        def first_chunk(file: InputFile, size_bytes: int) -> Chunk:
            with closing(self._parsed(Span(file, 0, file.size_bytes), size_bytes)) as blocks:
                parsed = next(blocks)
            typed = {name: texts for name, texts in parsed.columns.items() if name in self.types}
            return self._dicts(parsed._replace(columns=typed))

        is_plain = all(kind in PLAIN_TYPES for kind in self.types.values())
        return schema_of(self.types) if is_plain else self._schema_of(first_chunk, self.types)

    def _can_cut(self, file: InputFile) -> bool:
        # The pass would download a remote file in the driver, before any work could start.
        return file.is_local and super()._can_cut(file)

    def _split_starts(self, span: Span, split_bytes: int) -> Iterator[int]:
        # Blocks end a little short of their size, so each split is made of several.
        starts = self._record_starts(span, min(max(split_bytes // 8, 1), BLOCK_BYTES))
        by_split = groupby(starts, lambda start: (start - span.start) // split_bytes)
        return (next(own) for number, own in by_split if number)

    def _probe_edges(self, span: Span, size_bytes: int) -> list[int]:
        return [*self._record_starts(span, size_bytes), span.end]

    def _record_starts(self, span: Span, block_bytes: int) -> Iterator[int]:
        layout = layout_of(head_of(span.file, self.reading), self.reading, span.file.name)
        return (block.offset for block in self._blocks(span, layout, block_bytes) if block.data)

    def _blocks(self, span: Span, layout: Layout, block_bytes: int) -> Iterator[Block]:
        return read_blocks(
            span,
            self.reading.encoding,
            after_last_record=layout.dialect.after_last_record,
            skip_bytes=layout.data_start,
            block_bytes=block_bytes,
        )

    def _parsed(self, span: Span, block_bytes: int) -> Generator[_Parsed]:
        file, encoding = span.file, self.reading.encoding
        head = head_of(file, self.reading)
        # A small file has now been read whole, and is not read again.
        is_read = head.is_whole and span.is_whole
        if is_read and (layout := plain_layout(head, self.reading)):
            block = _below_header(head, layout, file)
            if columns := fields.regular_columns(block.data, layout, encoding):
                named = dict(zip(layout.names, columns, strict=True))
                yield _Parsed(block, named, partial(fields.lines_of, block, layout))
                return
        layout = layout_of(head, self.reading, file.name)
        rest = self._blocks(span, layout, block_bytes)
        for block in [_below_header(head, layout, file)] if is_read else rest:
            lines: Callable[[], Sequence[int]] = partial(fields.lines_of, block, layout)
            if not (columns := fields.regular_columns(block.data, layout, encoding)):
                columns, lines = fields.irregular_columns(block, layout, encoding)
            yield _Parsed(block, dict(zip(layout.names, columns, strict=True)), lines)

    def _dicts(self, parsed: _Parsed) -> Chunk:
        columns, place = self._typed(parsed)
        count = len(next(iter(columns.values()), ()))
        rows = rows_of(list(columns), map(as_list, columns.values()), count)
        return Chunk(rows, place, parsed.block.size_bytes)

    def _typed(self, parsed: _Parsed) -> tuple[dict[str, Column], Place]:
        """Apply `nulls` and `types`, and set aside each row that has a field of another type."""
        block, columns, find_lines = parsed
        lines = list[int]()

        def place(index: int) -> str:
            if not lines:
                lines.extend(find_lines())
            return block.places(lines)(index)

        if markers := self.reading.nulls:
            columns = {name: fields.with_nulls(texts, markers) for name, texts in columns.items()}
        errors: dict[int, tuple[str, str, Exception]] = {}
        for name in filter(self.types.__contains__, columns):
            texts, failed = columns[name], dict[int, Exception]()
            columns[name] = fields.converted(texts, self.types[name], self.reading, failed)
            texts = as_list(texts) if failed else texts
            errors = {at: (name, texts[at], cause) for at, cause in failed.items()} | errors
        for index, (name, text, cause) in sorted(errors.items()):
            kind = self.types[name]
            fix = _option_for(text, kind, self.reading)
            set_aside(place(index), unparsed(place(index), name, text, kind, cause, fix))
        if errors:
            good = [index not in errors for index in range(len(lines))]
            lines[:] = compress(lines, good)
            for name, own in columns.items():
                is_list = isinstance(own, list)
                columns[name] = list(compress(own, good)) if is_list else own.filter(good)
        return columns, place


def _below_header(head: Head, layout: Layout, file: InputFile) -> Block:
    """Return the records of a file that ends within its head."""
    start = layout.data_start - head.offset

    def lines_before() -> int:
        return head.line - 1 + count_lines(head.data[:start])

    return Block(head.data[start:], layout.data_start, file.name, lines_before, file.size_bytes)


def _option_for(text: str, kind: Converter, reading: Reading) -> str:
    """Name the option under which a refused field would be read, if there is one."""
    if not any(map(str.isdigit, text)):
        return f"If it marks a missing value, pass nulls={[*sorted(reading.nulls), text]!r:.200}.\n"
    if kind in (float, Decimal) and reading.decimal == ".":
        with suppress(ValueError):
            float(fields.with_point(text))
            return 'If its comma is a decimal mark, pass decimal=",".\n'
    return ""


def csv(
    paths: Paths,
    delimiter: str | None = None,
    columns: Sequence[str] | None = None,
    types: Mapping[str, Converter] | None = None,
    *,
    encoding: str = "utf-8",
    skip_lines: int | None = None,
    quoted: bool = True,
    nulls: Collection[str] = (),
    decimal: str = ".",
) -> Csv:
    """Read CSV files as dicts of strings.

    With no `delimiter`, it is whichever of comma, semicolon, tab and bar each file uses. `columns`
    names the fields of files with no header. `types` maps a column, in any letter case, to a type
    or a function of its text; an empty field there is None. `skip_lines` is the number of lines
    above the header. With `quoted=False`, quotes are plain text. A field that is one of `nulls` is
    None. With `decimal=","`, typed numbers are spelled as in "1.234,5".
    """
    if delimiter is not None and not _is_delimiter(delimiter):
        raise UsageError(f'delimiter={delimiter!r} must be one ASCII character, such as "\\t".')
    if columns is not None and not _are_names(columns):
        raise UsageError(f'columns={columns!r} must be distinct names, such as ["city", "year"].')
    types = {} if types is None else types
    if not isinstance(types, Mapping) or not all(
        isinstance(name, str) and callable(kind) for name, kind in types.items()
    ):
        raise UsageError(f'types={types!r} must map names to types, such as {{"year": int}}.')
    if skip_lines is not None and not (isinstance(skip_lines, int) and skip_lines >= 0):
        raise UsageError(f"skip_lines={skip_lines!r} must be a number of lines.")
    markers = [nulls] if isinstance(nulls, str) else nulls
    if not isinstance(markers, Collection) or not all(isinstance(text, str) for text in markers):
        raise UsageError(f'nulls={nulls!r} must be a list of markers, such as ["NA", "-"].')
    if decimal not in (".", ","):
        raise UsageError(f'decimal={decimal!r} must be "." or ",".')
    reading = Reading(
        delimiter=delimiter,
        columns=None if columns is None else tuple(columns),
        typed=tuple(types),
        encoding=Encoding.named(encoding),
        skip_lines=skip_lines,
        quoted=quoted,
        nulls=frozenset(markers),
        decimal=decimal,
    )
    return Csv(paths, reading, dict(types))


def _is_delimiter(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\r\n\0'


def _are_names(names: object) -> bool:
    if isinstance(names, str) or not isinstance(names, Sequence):
        return False
    return all(isinstance(name, str) for name in names) and 0 < len(set(names)) == len(names)
