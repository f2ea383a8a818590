"""Finds where CSV records end without parsing their fields.

A quote opens a field only at the field's start, and a line end inside it ends no record. The
driver's cuts and the workers' blocks both come from here, so they cannot disagree.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from amr.formats.text.line_ends import after_last_line, count_lines
from amr.model.errors import InputError

_TAIL_BYTES = 2048


@dataclass(frozen=True)
class Dialect:
    """How a file separates its fields. If `spaced`, the spaces after a delimiter are not data."""

    delimiter: str
    quoted: bool = True
    spaced: bool = False

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        # The `|(?!)` keeps a possessive group right on Python before 3.11.5.
        delimiter = re.escape(self.delimiter.encode())
        opening = b' *+"' if self.spaced else b'"'
        quotes = rb'(?:%b[^"]*+(?:""[^"]*+|(?!))*+"|(?!%b))' % (opening, opening)
        field = (quotes if self.quoted else b"") + rb"[^%b\r\n]*+" % delimiter
        return re.compile(rb"(?>%b)(?:%b%b|(?!))*+(?:\r\n?|\n|\Z)" % (field, delimiter, field))

    def after_last_record(self, data: bytes) -> int:
        """Return where the last whole record ends, in data that starts with a record."""
        end = after_last_line(data)
        last_quote = data.rfind(b'"', 0, end) if self.quoted else -1
        if last_quote < 0:
            return end
        # A shortcut: if the last lines end outside quotes whether they start inside or outside
        # them, the lines before need not be scanned.
        start = after_last_line(data[: max(last_quote - _TAIL_BYTES, 0)])
        tail = data[start : data.find(b"\n", last_quote, end) + 1 or end]
        if start and all(self._closed_to(text) == len(text) for text in (tail, b'"' + tail)):
            return end
        return self._closed_to(data[:end])

    def records(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield each record and its first line's index. An unclosed quote runs to the end."""
        line, position = 0, 0
        if not (self.quoted and b'"' in data):
            yield from enumerate(data.splitlines(keepends=True))
            return
        while position < len(data):
            found = self._record.match(data, position)
            record = found[0] if found else data[position:]
            yield line, record
            line += count_lines(record)
            position += len(record)

    def is_blank(self, record: bytes, width: int) -> bool:
        """Return whether a record is an empty row. Spaces are data in a row of `width` fields."""
        delimiter = self.delimiter.encode()
        if record.strip(b" \t\r\n" + delimiter):
            return False
        is_row = record.count(delimiter) + 1 == width and not self.spaced
        return not is_row or not record.strip(b"\r\n" + delimiter)

    def fields(self, record: str) -> list[str]:
        """Parse one record, or raise `csv.Error` for a misplaced quote."""
        if not self.spaced and not (self.quoted and '"' in record):
            return record.rstrip("\r\n").split(self.delimiter)
        if len(record) > csv.field_size_limit():
            csv.field_size_limit(len(record))
        return next(self.rows([record]))

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        """Parse lines that have their line ends."""
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=True,
        )

    def is_regular(self, data: bytes) -> bool:
        """Return whether every quote wraps a whole field. Arrow reads others without complaint."""
        if not (self.quoted and b'"' in data):
            return True
        import numpy as np

        padded = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes = np.flatnonzero(padded == ord('"'))
        is_edge = np.zeros(256, bool)
        is_edge[list(b'"\r\n' + self.delimiter.encode())] = True
        opened, closed = is_edge[padded[quotes[::2] - 1]], is_edge[padded[quotes[1::2] + 1]]
        return len(opened) == len(closed) and bool(opened.all() and closed.all())

    def _closed_to(self, data: bytes) -> int:
        position, match = 0, self._record.match
        while position < len(data) and (found := match(data, position)):
            position = found.end()
        return position


def misplaced_quote(where: str) -> InputError:
    """Return the error for a record whose quotes do not wrap whole fields."""
    return InputError(
        f"{where} has a quote that is not closed at the end of its field.\n"
        "Double each quote inside a quoted field, or pass quoted=False if quotes are plain text."
    )
