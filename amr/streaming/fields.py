"""Finds lines and fields in blocks of bytes, with no Python per line."""

import numpy as np
import pyarrow as pa

from amr.formats.text.line_ends import with_line_feeds
from amr.records.arrays import BINARY, Array, Numbers, take


class Lines:
    """A block of lines, each cut into fields at a separator. Positions are in the block."""

    def __init__(self, data: bytes, separator: bytes | None) -> None:
        data = with_line_feeds(data)
        self.data = data + b"\n" if data and not data.endswith(b"\n") else data
        marked, mark = self.data, separator or b"\n"
        if len(mark) > 1:
            # No line holds a CR, so one can stand where each long separator starts.
            marked, mark = marked.replace(mark, b"\r".ljust(len(mark))), b"\r"
        codes = np.frombuffer(marked, np.uint8)
        self._marks = np.flatnonzero((codes == ord("\n")) | (codes == ord(mark)))
        self._last_marks = np.flatnonzero(codes[self._marks] == ord("\n"))
        self._first_marks = _after(self._last_marks)
        self.ends = self._marks[self._last_marks]
        self.starts = _after(self.ends)

    @property
    def separators(self) -> Numbers:
        """How many separators each line has."""
        counts: Numbers = self._last_marks - self._first_marks
        return counts

    def field_ends(self, field: int | Numbers) -> Numbers:
        """Return where a field, counted from 1, ends; the line's end if it has fewer."""
        ends: Numbers = self._marks[np.minimum(self._first_marks + (field - 1), self._last_marks)]
        return ends


def cut(data: bytes | Numbers, starts: Numbers, ends: Numbers) -> Array:
    """Return these slices of the bytes, which must be in order and must not overlap."""
    # Every second string of this array is a slice, and the others are the gaps between them.
    edges = np.zeros(2 * len(starts) + 1, np.int64)
    edges[1::2], edges[2::2] = starts, ends
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
    return take(pa.Array.from_buffers(BINARY, len(edges) - 1, buffers), np.arange(1, len(edges), 2))


def keys_and_values(
    data: bytes, separator: bytes, key_fields: int, fewer_fields: int | None = None
) -> tuple[Array, Array]:
    """Cut lines after `key_fields` fields. A shorter line is all key, or cut at `fewer_fields`."""
    lines = Lines(data, separator)
    fields: int | Numbers = key_fields
    if fewer_fields is not None:
        fields = np.where(lines.separators >= key_fields, key_fields, fewer_fields)
    key_ends = lines.field_ends(fields)
    value_starts = np.minimum(key_ends + len(separator), lines.ends)
    return cut(lines.data, lines.starts, key_ends), cut(lines.data, value_starts, lines.ends)


def keys_alone(data: bytes) -> tuple[Array, Array]:
    """Return whole lines as keys, with None for their values."""
    lines = Lines(data, None)
    return cut(lines.data, lines.starts, lines.ends), pa.nulls(len(lines.ends))


def _after(ends: Numbers) -> Numbers:
    starts = np.zeros_like(ends)
    np.add(ends[:-1], 1, out=starts[1:])
    return starts
