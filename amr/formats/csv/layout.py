"""Finds a CSV file's delimiter and header in its first rows, or says what is in doubt.

The header is the first row that has a name for every column, and the narrower rows above it are
titles. Only the shape of the rows and the names in `types=` choose it. Whether cells look like
names or numbers decides only if a doubtful choice is refused. Every split reads the same head of
the file, so all agree.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import dropwhile, zip_longest
from typing import NamedTuple

from amr.formats.csv.dialect import Dialect, misplaced_quote
from amr.formats.rows import refuse_repeats, resolve_columns
from amr.formats.storage.input_file import InputFile
from amr.formats.text.blocks import Span, read_blocks
from amr.formats.text.decoding import Encoding
from amr.formats.text.line_ends import first_line
from amr.model.errors import InputError

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 16
_HEAD_ROWS = 16
_MOST_WIDE_TITLES = 3
_NAME = re.compile(r"\W*[^\W\d]")
_NUMBER = re.compile(r"\W*(\d[\d\We]*|nan|inf)", re.IGNORECASE)
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"\x80-\xff])"?[,;]*(?:\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Reading:
    """What the user said about the files. `typed` are the names in `types=`."""

    delimiter: str | None
    columns: tuple[str, ...] | None
    typed: tuple[str, ...]
    encoding: Encoding
    skip_lines: int | None
    quoted: bool
    nulls: frozenset[str]
    decimal: str


@dataclass(frozen=True)
class Layout:
    """One file's form. Its usual row has `width` fields, of which those past `names` are empty."""

    dialect: Dialect
    names: tuple[str, ...]
    width: int
    data_start: int


class Head(NamedTuple):
    """The first lines of a file, and the byte and the line at which they start."""

    data: bytes
    offset: int
    line: int
    is_whole: bool = False
    """Whether the file ends here."""


class _Row(NamedTuple):
    line: int
    end: int
    raw: bytes
    cells: list[str]
    used: int
    """The number of cells, less the empty ones at the end."""
    after_blank: bool

    @property
    def is_comment(self) -> bool:
        """Whether it starts with "# ". A name or a value may start with "#" alone."""
        return self.raw.startswith(b"# ")


class _Table(NamedTuple):
    """The head as one delimiter cuts it. `rows` start with the header, if the file has one."""

    dialect: Dialect
    titles: list[_Row]
    rows: list[_Row]
    width: int
    is_named: bool
    """Whether the header holds the names in `types=`."""

    def rank(self) -> tuple[bool, bool, bool, int]:
        """Return a score for the delimiter. All that make every row fit, with no title, tie."""
        margin = self.margin()
        if margin == len(self.rows) and not self.titles:
            return self.is_named, True, True, 0
        return self.is_named, False, margin > 0 and self.has_plain_start(), margin

    def margin(self) -> int:
        """Return how many more rows fit the width than do not."""
        return sum(1 if row.used <= self.width <= len(row.cells) else -1 for row in self.rows)

    def has_plain_start(self) -> bool:
        """Whether the first row has the delimiter, or is a comment or a title above a gap."""
        first = (self.titles or self.rows)[0]
        if first.cells[1:] or self.is_named:
            return True
        are_comments = len(first.cells[0]) > 1 and all(r.raw[:1] == b"#" for r in self.titles)
        is_clean = self.margin() == len(self.rows)
        return bool(self.titles) and is_clean and (are_comments or self.is_after_blank())

    def is_after_blank(self) -> bool:
        """Whether an empty row lies above the header, and not between all rows."""
        return self.rows[0].after_blank and not all(row.after_blank for row in self.rows[1:2])


def plain_layout(head: Head, reading: Reading) -> Layout | None:
    """Return the layout that the first line alone gives, if no row that fits it could change it.

    Many small files mostly start with the same line, which is then looked at only once.
    """
    return _plain_layout(Head(first_line(head.data), head.offset, head.line), reading)


@lru_cache(maxsize=64)
def _plain_layout(line: Head, reading: Reading) -> Layout | None:
    try:
        layout = layout_of(line, reading, "")
    except InputError:
        return None
    marks = sum(mark.encode() in line.data for mark in reading.delimiter or _DELIMITERS)
    is_full = 1 < layout.width == len(layout.names) and all(layout.names[1:])
    # Rows further down decide whether a "#" line is a comment, and what a last delimiter means.
    last = line.data.rstrip(b" \r\n")[-1:]
    needs_rows = line.data.startswith(b"#") or last == layout.dialect.delimiter.encode()
    return layout if is_full and marks == 1 and not (layout.dialect.spaced or needs_rows) else None


def layout_of(head: Head, reading: Reading, name: str) -> Layout:
    """Return the layout of the file with this head and name, or raise `InputError`."""
    delimiters = reading.delimiter or _DELIMITERS
    if reading.skip_lines is None and (hint := _EXCEL_HINT.match(head.data)):
        delimiters = reading.delimiter or hint[1].decode()
        head = Head(head.data[hint.end() :], head.offset + hint.end(), head.line + 1)
    table = _best_table(head, delimiters, reading, name)
    if not table.rows:
        return Layout(table.dialect, (), 0, head.offset + len(head.data))
    where = f"{name}, line {table.rows[0].line}"
    if reading.columns:
        names, data_start = list(reading.columns), head.offset
    else:
        if reading.skip_lines is None and not table.is_named:
            _check_comment(table.rows, where)
            _check_titles(table, name)
            _check_one_column(table, name, delimiters)
        names, data_start = _names(table, where, reading), table.rows[0].end
    spelled = resolve_columns(reading.typed, names, f"The header at {where}")
    width = max(len(names), _usual_length(table.rows))
    return Layout(table.dialect, tuple(map(spelled.get, names, names)), width, data_start)


def head_of(file: InputFile, reading: Reading) -> Head:
    """Return the first lines of a file, after those of `skip_lines`."""
    data, offset, line, to_skip = b"", 0, 1, reading.skip_lines or 0
    whole = Span(file, 0, file.size_bytes)
    blocks = read_blocks(whole, reading.encoding, block_bytes=_HEAD_BYTES, refuses_utf16=True)
    with closing(blocks):
        for block in blocks:
            data += block.data
            if line <= to_skip:
                skipped = data.splitlines(keepends=True)[: to_skip + 1 - line]
                data, line = data[sum(map(len, skipped)) :], line + len(skipped)
            offset = block.offset + len(block.data) - len(data)
            if len(data) >= _HEAD_BYTES // 2:
                if data.strip(b",;|\t\r\n "):
                    return Head(data, offset, line)
                to_skip = line - 1 + len(data.splitlines())  # Nothing but empty rows so far.
    return Head(data, offset, line, is_whole=True)


def _best_table(head: Head, delimiters: str, reading: Reading, name: str) -> _Table:
    tables = [
        _table(Dialect(mark, reading.quoted), head, reading)
        for mark in delimiters
        if mark == delimiters[0] or mark.encode() in head.data
    ]
    first = tables[0]
    is_one_column = all(len(row.cells) == 1 for row in first.titles + first.rows)
    # A title above "a;b" has the shape of one column whose cells hold a ";". That loses no row.
    tables = [
        table
        for table in tables
        if table.width > 1
        and (not table.titles or table.is_named or (len(table.rows) > 1 and table.margin() > 0))
        and (table.is_named or not first.is_named)
        and (not is_one_column or table.has_plain_start())
        and (table is first or not table.rows[1:] or any(row.cells[1:] for row in table.rows[1:]))
    ]
    if not tables:
        rows = first.titles + first.rows
        return first if first.is_named else first._replace(titles=[], rows=rows, width=1)
    best = max(tables, key=_Table.rank) if tables[1:] else tables[0]
    tied = [t.dialect.delimiter for t in tables if t is not best and t.rank() == best.rank()]
    if tied and (reading.columns or best.rows[1:]):  # A lone header has no record to misread.
        marks = " or ".join(map(repr, [best.dialect.delimiter, *tied]))
        raise InputError(
            f"The fields of {name}, line {best.rows[0].line}, may be separated by {marks}.\n"
            f"Say which, for example delimiter={tied[-1]!r}."
        )
    return best


def _table(dialect: Dialect, head: Head, reading: Reading) -> _Table:
    rows = list(_rows(dialect, head, reading.encoding))
    top, width, named = 0, len(reading.columns or ()), None
    if rows and not reading.columns:
        if reading.skip_lines is None:
            wide = [row for row in rows if len(row.cells) > 1 and not row.is_comment]
            length = _usual_length(wide or rows)
            width = max(row.used for row in rows if len(row.cells) == length)
            # pandas leaves the first column unnamed.
            full = (i for i, r in enumerate(rows) if r.used >= width and all(r.cells[1:width]))
            top = next((i for i in full if rows[i].used == width or not rows[i].is_comment), 0)
            named = _named_row(rows, top, reading.typed)
            top = top if named is None else named
        width = rows[top].used if named is not None else max(rows[top].used, width)
    elif not any(row.used <= width <= len(row.cells) for row in rows):
        width = 0
    if rows and not dialect.spaced and dialect.delimiter != " ":
        # Without a header to go by, only spaces in every row show that they are not data.
        telling = rows if reading.columns else [rows[top]]
        after = [cell for row in telling for cell in row.cells[1 : row.used]]
        if after and all(cell.startswith(" ") for cell in after):
            return _table(replace(dialect, spaced=True), head, reading)
    return _Table(dialect, rows[:top], rows[top:], width, named is not None)


def _rows(dialect: Dialect, head: Head, encoding: Encoding) -> Iterator[_Row]:
    """Yield the first rows. Titles without the delimiter, and comments, are not counted."""
    end, after_blank, is_padded, count = head.offset, False, False, 0
    for index, raw in dialect.records(head.data):
        end += len(raw)
        if not (is_blank := dialect.is_blank(raw, 0)):
            text = raw.decode(encoding.of_blocks, "replace")
            try:
                cells = dialect.fields(text)
            except csv.Error:
                if count and end == head.offset + len(head.data):
                    return  # The head may end inside a quoted field.
                cells = [text]
            used = len(cells)
            while used and not cells[used - 1].strip():
                used -= 1
            is_padded = is_padded or (len(cells) > 1 and not index)
            yield _Row(head.line + index, end, raw, cells, used, after_blank)
            count += (count > 0 or used > 1 or index > 100) and not raw.startswith(b"#")
            if count == _HEAD_ROWS:
                return
        # A spreadsheet pads an empty row with delimiters only if it pads the title too.
        after_blank = is_blank and (is_padded or raw[:1] in b"\r\n")


def _usual_length(rows: list[_Row]) -> int:
    lengths = [len(row.cells) for row in rows]
    return max(sorted(set(lengths), reverse=True), key=lengths.count)


def _named_row(rows: list[_Row], top: int, typed: tuple[str, ...]) -> int | None:
    """Return the row that holds all the names in `types=`. A title may be as wide as the table."""
    wanted = {name.strip().casefold() for name in typed}
    below = range(top, min(top + _MOST_WIDE_TITLES + 1, len(rows)))
    order: list[int] = [*below, *range(top)] if typed else []
    for index in order:
        cells = [cell.strip() for cell in rows[index].cells]
        # A single name could match a data row by chance, so there its letter case must match too.
        is_sure = index == top or len(typed) > 1 or typed[0] in cells
        if is_sure and wanted <= set(map(str.casefold, cells)):
            return index
    return None


def _check_titles(table: _Table, name: str) -> None:
    """Refuse a title that may as well be a header that lacks some names, as R writes them."""
    if table.is_after_blank():
        return
    for row in table.titles:
        names = sum(1 for cell in row.cells if cell.strip())
        is_bare_line = not (row.cells[1:] or row.raw.startswith(b'"') or table.dialect.spaced)
        is_wide = 2 * names > table.width or names + 1 == table.width or row.used >= table.width
        if is_wide and not is_bare_line and not row.raw.startswith(b"#"):
            raise InputError(
                f"{name}, line {row.line}, names {names} of {table.width} columns, so it may "
                f"be the header or a title.\nPass skip_lines={table.rows[0].line - 1} if it is a "
                f"title. If it is the header, name all {table.width} columns with columns=[...], "
                f"skip_lines={row.line}."
            )


def _check_comment(rows: list[_Row], where: str) -> None:
    """Refuse a header that may as well be a comment. NumPy and others start theirs with "#"."""
    first, below = rows[0], list(dropwhile(lambda row: row.raw.startswith(b"#"), rows))
    is_row_number = first.cells[0] == "#" and not any(r.is_comment for r in rows[1:2])
    if not below or below[0] is first or is_row_number:
        return
    has_other_header = _is_above_numbers(below) and not any(map(_NUMBER.fullmatch, below[0].cells))
    if has_other_header or (first.raw[1:2] in b" #" and not _is_above_numbers(rows)):
        raise InputError(
            f"{where} starts with '#', so it may be a comment or the header.\n"
            f"Pass skip_lines={below[0].line - 1} if line {below[0].line} is the header, "
            f"or skip_lines={first.line - 1} if line {first.line} is."
        )


def _check_one_column(table: _Table, name: str, delimiters: str) -> None:
    """Refuse a title that may as well be the header of one column, with values such as 1,5."""
    titles = [row for row in table.titles if not row.is_comment]
    if not titles or titles[0].cells[1:] or _is_above_numbers(table.rows):
        return
    header, mark = table.rows[0], table.dialect.delimiter
    # Semicolons and bars often separate the items of a list within one value.
    may_be_list = mark in ";|" and mark != delimiters and not titles[1:]
    is_marked_title = table.is_after_blank() or all(row.raw.startswith(b"#") for row in titles)
    # Values such as "Doe,Jane" have two parts. Rows that all have three or more are a table.
    may_be_value = table.width == 2 and (may_be_list or (mark == "," and not is_marked_title))
    if may_be_value or not any(map(_NAME.match, header.cells)):
        raise InputError(
            f"{name}, line {titles[0].line}, may be a title, or the header of one column with "
            f"values such as {mark.join(header.cells)!r:.100}.\nPass skip_lines={header.line - 1} "
            f"if it is a title. For one column, pass a delimiter that the file lacks, such as "
            f"delimiter={';' if mark == ',' else ','!r}."
        )


def _is_above_numbers(rows: list[_Row]) -> bool:
    """Whether the first row has a name above a column that is mostly numbers."""
    return any(
        _NAME.match(top)
        and 2 * sum(map(bool, map(_NUMBER.fullmatch, cells))) > sum(map(bool, cells))
        for top, *cells in zip_longest(*(row.cells for row in rows), fillvalue="")
    )


def _names(table: _Table, where: str, reading: Reading) -> list[str]:
    row = table.rows[0]
    try:
        text = row.raw.decode(reading.encoding.of_blocks)
        names = [cell.strip() for cell in table.dialect.fields(text)]
    except UnicodeDecodeError as error:
        raise reading.encoding.refusal(where, error) from None
    except csv.Error:
        raise misplaced_quote(where) from None
    # An empty last name is a column only if skip_lines= points at the header, or records use it.
    is_column = reading.skip_lines is not None or any(r.used > row.used for r in table.rows)
    if not (is_column and len(names) == row.used + 1):
        names = names[: max(row.used, 1)]
    fix = f"Name the columns yourself with columns=[...], skip_lines={row.line}."
    refuse_repeats(names, f"The header at {where}", fix)
    return names
