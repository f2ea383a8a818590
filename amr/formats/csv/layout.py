"""Works out a CSV file's delimiter and header from its first rows, or says what is in doubt.

Every split reads the same head of the file, so all come to the same layout.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from amr.formats.csv.dialect import Dialect
from amr.formats.rows import columns_like, refuse_repeats, resolve_column
from amr.formats.storage.input_file import InputFile
from amr.formats.text.blocks import LINE_END, Span, read_blocks
from amr.formats.text.decoding import Encoding
from amr.model.errors import InputError

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 16
_HEAD_ROWS = 24
_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"\x80-\xff])"?[,;]*(?:\r\n?|\n)', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+(]?[$€£]?\.?\d[\d\s.,:/TZeE+%$€£)-]*")
_NO_NUMBER = re.compile(r"\W*(|n/?a|nan|null|none|nil|inf|missing|unknown)\W*", re.IGNORECASE)
_MOST_TITLES = 3
_LEAST_ALIKE = 3


@dataclass(frozen=True)
class Reading:
    """What the user said about the files. `typed` are the names in `types=`."""

    delimiter: str | None
    columns: tuple[str, ...] | None
    typed: tuple[str, ...]
    encoding: Encoding
    skip_lines: int | None
    quoted: bool


@dataclass(frozen=True)
class Layout:
    """One file's form. Its usual row has `width` fields, of which those past `names` are empty."""

    dialect: Dialect
    names: tuple[str, ...]
    width: int
    data_start: int


class _Row(NamedTuple):
    line: int
    end: int
    raw: bytes
    cells: list[str]
    after_blank: bool

    @property
    def filled(self) -> int:
        if self.cells[-1].strip():
            return len(self.cells)
        return next((i + 1 for i in reversed(range(len(self.cells))) if self.cells[i].strip()), 0)

    def fits(self, width: int) -> bool:
        return len(self.cells) == width or self.filled <= width < len(self.cells)


@dataclass(frozen=True)
class _Guess:
    """The head of a file under one delimiter. `top` is the first row as wide as the table."""

    dialect: Dialect
    rows: list[_Row]
    top: int
    width: int

    @cached_property
    def merit(self) -> tuple[bool, bool, bool, int]:
        """In order: it makes a table, most rows fit, it needs no title, and the rows that fit."""
        fitting = sum(row.fits(self.width) for row in self.rows[self.top :])
        is_table = self.width > 1 and (not self.top or fitting > 1)
        return is_table, 2 * fitting > len(self.rows) - self.top, not self.top, fitting


def layout_of(file: InputFile, reading: Reading) -> Layout:
    """Return a file's layout, or raise `InputError`."""
    head, offset, line = _head(file, reading)
    delimiters = reading.delimiter or _DELIMITERS
    if reading.skip_lines is None and (hint := _EXCEL_HINT.match(head)):
        delimiters = reading.delimiter or hint[1].decode()
        head, offset, line = head[hint.end() :], offset + hint.end(), line + 1
    present = [mark for mark in delimiters if mark.encode() in head]
    guesses = [
        _guess(Dialect(mark, reading.quoted), head, offset, line, reading)
        for mark in present or delimiters[0]
    ]
    guess = max(guesses, key=lambda guess: guess.merit)
    if not guess.rows:
        return Layout(guess.dialect, (), 0, offset + len(head))
    if not guess.merit[0]:
        guess = _guess(Dialect(delimiters[0], reading.quoted), head, offset, line, reading)
        guess = replace(guess, top=0)
    elif len(tied := [g.dialect.delimiter for g in guesses if g.merit == guess.merit]) > 1:
        raise InputError(
            f"The fields of {file.name}, line {guess.rows[0].line}, may be parted by "
            f"{' or '.join(map(repr, tied))}.\nSay which, for example delimiter={tied[-1]!r}."
        )
    first = guess.rows[guess.top]
    where = f"{file.name}, line {first.line}"
    if reading.columns:
        names, data_start = list(reading.columns), offset
    else:
        names, data_start = _header(first, where, guess.dialect, reading), first.end
        if reading.skip_lines is None:
            _check_titles(guess, file.name, reading)
    spelled = {
        resolve_column(name, names, f"The header at {where}"): name for name in reading.typed
    }
    widths = Counter(len(row.cells) for row in guess.rows[guess.top :])
    width = max(len(names), widths.most_common(1)[0][0])
    return Layout(
        guess.dialect, tuple(spelled.get(name, name) for name in names), width, data_start
    )


def _head(file: InputFile, reading: Reading) -> tuple[bytes, int, int]:
    """Return the first lines past those to skip, with their offset and line number."""
    head, offset, skipped = b"", 0, 0
    whole = Span(file, 0, file.size_bytes)
    with closing(read_blocks(whole, reading.encoding, block_bytes=_HEAD_BYTES)) as blocks:
        for block in blocks:
            start = 0
            for found in islice(LINE_END.finditer(block.data), (reading.skip_lines or 0) - skipped):
                start, skipped = found.end(), skipped + 1
            if skipped < (reading.skip_lines or 0):
                start = len(block.data)
            offset = offset if head else block.offset + start
            head += block.data[start:]
            if len(head) >= _HEAD_BYTES // 2 and block.data[start:].strip(b",;|\t\r\n "):
                break
    return head, offset, skipped + 1


def _guess(dialect: Dialect, head: bytes, offset: int, line: int, reading: Reading) -> _Guess:
    rows = list(islice(_rows(dialect, head, offset, line, reading.encoding), _HEAD_ROWS))
    top, width = 0, len(reading.columns or ())
    if rows and not reading.columns:
        if reading.skip_lines is None:
            filled = Counter(row.filled for row in rows)
            usual = max(filled, key=lambda count: (filled[count], count))
            # A spreadsheet pads a title with empty cells, and may leave most rows as sparse.
            usual = max(usual, min(max(filled), len(rows[0].cells), 2))
            top = next(index for index, row in enumerate(rows) if row.filled >= usual)
            top = _named_header(rows, top, reading)
        width = rows[top].filled
    elif not any(row.fits(width) for row in rows):
        width = 0
    guess = _Guess(dialect, rows, top, width)
    if rows and not dialect.spaced and dialect.delimiter != " ":
        # Without a header to go by, only spaces in every row show that they are not data.
        telling = rows if reading.columns else [rows[top]]
        after = [cell for row in telling for cell in row.cells[1 : row.filled]]
        if after and all(cell.startswith(" ") for cell in after):
            return _guess(replace(dialect, spaced=True), head, offset, line, reading)
    return guess


def _named_header(rows: list[_Row], top: int, reading: Reading) -> int:
    """Return the first row from `top` on that holds every name in `types`, or else `top`."""
    for index, row in enumerate(rows[top : top + _MOST_TITLES + 1], top):
        if index > top and any(map(_NUMBER.fullmatch, row.cells)):
            break  # A record, in which a mistyped name may stand by chance.
        if _has_names(row, reading):
            return index
    return top


def _has_names(row: _Row, reading: Reading) -> bool:
    return bool(reading.typed) and all(columns_like(name, row.cells) for name in reading.typed)


def _rows(
    dialect: Dialect, head: bytes, offset: int, line: int, encoding: Encoding
) -> Iterator[_Row]:
    after_blank = False
    for index, raw in dialect.records(head):
        offset += len(raw)
        if not (blank := dialect.is_blank(raw)):
            text = raw.decode(encoding.of_blocks, "replace")
            try:
                cells = dialect.fields(text)
            except csv.Error:
                cells = [text]
            yield _Row(line + index, offset, raw, cells, after_blank)
        after_blank = blank


def _header(row: _Row, where: str, dialect: Dialect, reading: Reading) -> list[str]:
    try:
        text = row.raw.decode(reading.encoding.of_blocks)
        if "\0" in text:  # UTF-16 without a byte order mark is valid UTF-8.
            raise UnicodeDecodeError("", row.raw, 0, 1, "")
        names = [cell.strip() for cell in dialect.fields(text)]
    except UnicodeDecodeError as error:
        raise reading.encoding.refusal(where, error) from None
    except csv.Error:
        raise misplaced_quote(where) from None
    if reading.skip_lines is None or len(names) - row.filled > 1:
        names = names[: max(row.filled, 1)]
    fix = f"Name the columns yourself with columns=[...], skip_lines={row.line}."
    refuse_repeats(names, f"The header at {where}", fix)
    return names


def misplaced_quote(where: str) -> InputError:
    """Return the error for a record whose quotes do not wrap whole fields."""
    return InputError(
        f"{where} has a quote that is not closed at the end of its field.\n"
        "Double each quote inside a quoted field, or pass quoted=False if quotes are plain text."
    )


def _check_titles(guess: _Guess, name: str, reading: Reading) -> None:
    """Pass over the rows above the table only if the row below them is plainly its header."""
    rows, top = guess.rows, guess.top
    if _has_names(rows[top], reading):
        return
    rival = _rival(rows, top, guess.dialect)
    if not rival and (not top or _heads(rows[top:])):
        return
    first, other = rows[0], rows[rival or top]
    one_column = ", or delimiter=',' for a file of one column"
    raise InputError(
        f"The header of {name} may be line {first.line} ({first.filled} fields) or line "
        f"{other.line} ({other.filled} fields parted by {guess.dialect.delimiter!r}).\n"
        f"Pass skip_lines={other.line - 1} to pass over a title, skip_lines=0 if there is none"
        f"{one_column if first.filled == 1 and guess.dialect.delimiter != ',' else ''}."
    )


def _rival(rows: list[_Row], top: int, dialect: Dialect) -> int | None:
    """Return a later row that looks like the header: a title can be as wide as the table."""
    if rows[top].cells == ["key", "value"]:  # A job's output, whose keys may be of mixed types.
        return None
    for index in range(top + 1, min(top + _MOST_TITLES + 1, len(rows))):
        row, below = rows[index], rows[index:]
        if any(map(_NUMBER.fullmatch, row.cells)):
            break
        # A first record with "n/a" for its number is no header.
        is_names = len(below) > 2 and not any(map(_NO_NUMBER.fullmatch, row.cells[: row.filled]))
        if (is_names or _set_off(below)) and _above_numbers(below):
            return index
    index = top + 1
    while index < len(rows) and rows[index].cells[0].endswith(":"):  # As in "Date:,2024-01-31".
        index += 1
    below = rows[index:]
    is_rival = len(below) > 1 and _may_head_text(below) and _is_title(rows[top], below, dialect)
    return index if is_rival else None


def _may_head_text(rows: list[_Row]) -> bool:
    """Return whether the first row has different words, none of which comes again in its column."""
    names = [cell.strip() for cell in rows[0].cells[: rows[0].filled]]
    return (
        len(set(names)) == len(names) >= max(2, *(row.filled for row in rows))
        and not any(_NUMBER.fullmatch(name) or _NO_NUMBER.fullmatch(name) for name in names)
        and not any(name in _column(rows[1:], index) for index, name in enumerate(names))
    )


def _is_title(row: _Row, table: list[_Row], dialect: Dialect) -> bool:
    """Look for what tells a title from a header where no column of numbers does."""
    cells = [cell.strip() for cell in row.cells[: row.filled]]
    if not cells[0][:1].isalpha():
        return False
    is_labelled = ": " in f"{cells[0]} " and ":" not in cells[-1]
    if is_labelled or any(map(_NUMBER.fullmatch, cells)):
        return True
    # In a sentence a space follows the comma, as it does in no row of the table.
    is_prose = len({cell[:1].isupper() for cell in cells}) > 1 or " " in "".join(cells)
    spaced = f"{dialect.delimiter} ".encode()
    if dialect.spaced and is_prose and not any(spaced in other.raw for other in table[:2]):
        return True
    odd_names = 0
    for index, name in enumerate(table[0].cells):
        forms = list(map(_form, _column(table[1:], index)))
        is_alike = len(forms) >= _LEAST_ALIKE and len(set(forms)) == 1
        odd_names += is_alike and _form(name.strip()) != forms[0]
    return not cells[0].islower() and odd_names > max(1, table[0].filled // 2)


def _form(text: str) -> tuple[bool, ...]:
    return text[:1].isupper(), text.isupper(), "@" in text, any(map(str.isdigit, text))


def _column(rows: list[_Row], index: int) -> list[str]:
    return [text for row in rows for cell in row.cells[index : index + 1] if (text := cell.strip())]


def _heads(rows: list[_Row]) -> bool:
    cells = rows[0].cells
    return _above_numbers(rows) or (_set_off(rows) and not any(map(_NUMBER.fullmatch, cells)))


def _set_off(rows: list[_Row]) -> bool:
    return rows[0].after_blank and len(rows) > 1 and not rows[1].after_blank


def _above_numbers(rows: list[_Row]) -> bool:
    """Return whether the first row has no number, and names a column of them."""
    if any(map(_NUMBER.fullmatch, rows[0].cells)):
        return False
    for index, name in enumerate(rows[0].cells):
        below = _column(rows[1:], index)
        if name.strip() and below and all(map(_NUMBER.fullmatch, below)):
            return True
    return False
