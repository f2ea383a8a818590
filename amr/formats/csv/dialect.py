"""Finds where CSV records end without parsing their fields.

A quote opens a field only at the field's start, and a line end inside it ends no record. The
driver's cuts and the workers' blocks both come from here, so they cannot disagree.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from amr.formats.text.blocks import after_last_line, count_lines

_TAIL_BYTES = 2048


@dataclass(frozen=True)
class Dialect:
    """How a file parts its fields. In a `spaced` one, the spaces after a delimiter are not data."""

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
        # If the tail is closed whether or not it starts inside quotes, the rest need not be read.
        start = after_last_line(data[: max(last_quote - _TAIL_BYTES, 0)])
        tail = data[start : data.find(b"\n", last_quote, end) + 1 or end]
        if start and all(self._closed_to(text) == len(text) for text in (tail, b'"' + tail)):
            return end
        return self._closed_to(data[:end])

    def records(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield each record with the index of its first line. One left open runs to the end."""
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

    def is_blank(self, record: bytes) -> bool:
        """Return whether a record is empty, as a spreadsheet saves an empty row."""
        return not record.strip(self._blanks)

    @cached_property
    def _blanks(self) -> bytes:
        return b" \t\r\n" + self.delimiter.encode()

    def fields(self, record: str) -> list[str]:
        """Parse one record, or raise `csv.Error` for a misplaced quote."""
        if not self.spaced and not (self.quoted and '"' in record):
            return record.rstrip("\r\n").split(self.delimiter)
        if len(record) > csv.field_size_limit():
            csv.field_size_limit(len(record))
        return next(csv.reader([record], self._parsing))

    @cached_property
    def _parsing(self) -> Any:
        return csv.reader(
            (),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=True,
        ).dialect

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
