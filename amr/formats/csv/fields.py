"""Parses a block of CSV into columns.

The Python forms are the definition. Arrow only speeds them up, and declines any block or column
that it might read differently.
"""

from __future__ import annotations

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING

from amr.formats.csv.dialect import misplaced_quote
from amr.formats.csv.layout import Layout, Reading
from amr.formats.declared import Converter, parser_of
from amr.formats.text.blocks import Block
from amr.formats.text.decoding import Encoding
from amr.formats.text.line_ends import count_lines, with_line_feeds
from amr.model.columns import Column, as_list
from amr.model.context import set_aside
from amr.model.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

_LEAST_ARROW_BYTES = 64 << 10  # Below this, starting Arrow's reader costs more than it saves.
THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?\s*")


def regular_columns(data: bytes, layout: Layout, encoding: Encoding) -> list[Column] | None:
    """Return a column of text for each name, or None unless all rows have the usual width."""
    parse = _parsed_at_once if len(data) < _LEAST_ARROW_BYTES else _parsed_by_arrow
    try:
        return parse(encoding.utf8(data), layout)
    except (ValueError, csv.Error):
        return None


def irregular_columns(
    block: Block, layout: Layout, encoding: Encoding
) -> tuple[list[Column], Callable[[], Sequence[int]]]:
    """Parse row by row, and set bad ones aside. Return the columns, and each row's line."""
    rows, width = _parsed_by_python(block, layout, encoding), len(layout.names)
    fields = list(zip(*rows.values(), strict=False)) or [()] * width
    return list(map(list, fields[:width])), lambda: list(rows)


def lines_of(block: Block, layout: Layout) -> list[int]:
    """Return the line of each row of a regular block."""
    return [line for line, _ in _records(block, layout)]


def with_nulls(column: Column, markers: frozenset[str]) -> Column:
    """Return a column of text with None for each marker."""
    if isinstance(column, list):
        return [None if text in markers else text for text in column]
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.if_else(pc.is_in(column, pa.array(markers, pa.string())), None, column)


def converted(
    column: Column, kind: Converter, reading: Reading, failed: dict[int, Exception]
) -> Column:
    """Return a column's typed values, in Arrow or as a list, noting the rows that `failed`."""
    has_commas = reading.decimal == "," and kind in (int, float, Decimal)
    if not isinstance(column, list):
        with suppress(ValueError):
            return _converted_by_arrow(column, kind, has_commas)
    elif kind in (int, float) and not has_commas:
        with suppress(ValueError, TypeError):
            return list(map(kind, column))
    parse, values = parser_of(kind), list[object]()
    for index, text in enumerate(as_list(column)):
        try:
            is_empty = not text or text.isspace()
            values.append(None if is_empty else parse(with_point(text) if has_commas else text))
        except Exception as error:
            failed[index] = error
            values.append(None)
    return values


def with_point(text: str) -> str:
    """Turn "1.234,5" into "1234.5". A dot that does not separate thousands is a `ValueError`."""
    if "." in text and not THOUSANDS.fullmatch(text):
        raise ValueError(text)
    return text.replace(".", "").replace(",", ".")


def _records(block: Block, layout: Layout) -> Iterator[tuple[int, bytes]]:
    records = layout.dialect.records(block.data)
    return (pair for pair in records if not layout.dialect.is_blank(pair[1], layout.width))


def _parsed_by_python(block: Block, layout: Layout, encoding: Encoding) -> dict[int, list[str]]:
    rows, dialect, width = {}, layout.dialect, len(layout.names)
    for line, raw in _records(block, layout):
        try:
            row = dialect.fields(raw.decode(encoding.of_blocks))
        except UnicodeDecodeError as cause:
            error = encoding.refusal(block.place(line), cause)
        except csv.Error:
            error = misplaced_quote(block.place(line))
            if count_lines(raw.rstrip()):  # It may have swallowed good rows.
                raise error from None
        else:
            if len(row) == width or (len(row) > width and not "".join(row[width:]).strip()):
                rows[line] = row
                continue
            error = InputError(
                f"{block.place(line)} has {len(row)} fields separated by {dialect.delimiter!r}, "
                f"not the {width} of {list(layout.names)!r:.200}: {row!r:.200}.\n"
                "Quote a field that holds the delimiter, or check delimiter= and skip_lines=."
            )
        set_aside(block.place(line), error)
    return rows


def _parsed_at_once(data: bytes, layout: Layout) -> list[Column] | None:
    dialect, width = layout.dialect, layout.width
    if width != len(layout.names) or not width or dialect.spaced:
        return None
    if dialect.quoted and b'"' in data:
        rows = dialect.rows(io.StringIO(data.decode(), newline=""))
        columns = list(map(list, zip(*rows, strict=True)))
    else:
        # With each line end as a field of its own, one split cuts every row.
        mark, text = dialect.delimiter, with_line_feeds(data).decode().removesuffix("\n") + "\n"
        cells = text.replace("\n", f"{mark}\n{mark}").split(mark)
        if cells[width :: width + 1] != ["\n"] * text.count("\n"):
            return None
        columns = [cells[index : -1 : width + 1] for index in range(width)]
    # An empty row, which is passed over, would leave an empty field in every column.
    return columns if len(columns) == width and any(map(all, columns)) else None


def _parsed_by_arrow(data: bytes, layout: Layout) -> list[Column] | None:
    import pyarrow as pa
    import pyarrow.csv

    dialect, names = layout.dialect, list(map(str, range(layout.width)))
    # Arrow drops a leading byte order mark, and before version 26 it loses rows that hold a NUL.
    if dialect.spaced or data.startswith(BOM_UTF8) or b"\0" in data or not dialect.is_regular(data):
        return None
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char='"' if dialect.quoted else False,
            newlines_in_values=dialect.quoted and b'"' in data,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string()), null_values=[]
        ),
    )
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    named, beyond = columns[: len(layout.names)], columns[len(layout.names) :]
    if any(_lengths(column).any() for column in beyond):
        return None
    # Arrow cannot tell an empty row, which is passed over, from a row of "" fields.
    is_empty = _lengths(named[0]) == 0
    for column in named[1:] if is_empty.any() else ():
        is_empty &= _lengths(column) == 0
    return None if is_empty.any() else named


def _lengths(column: pa.Array) -> NDArray[np.int32]:
    import numpy as np

    ends = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)
    return ends[1:] - ends[:-1]


def _converted_by_arrow(column: pa.Array, kind: Converter, has_commas: bool) -> pa.Array:
    """Return a column's typed values, or raise `ValueError` to leave it to Python."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if kind is str:
        return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
    # Arrow takes "0x1F" and "nan(1)" for numbers, and Python does not.
    odd = b"xX(." if has_commas else b"xX("
    if kind not in (int, float) or any(map(bytes(column.buffers()[2] or b"").__contains__, odd)):
        raise ValueError
    if not (lengths := _lengths(column)).all():
        column = pc.if_else(lengths > 0, column, None)
    column = pc.replace_substring(column, ",", ".") if has_commas else column
    return column.cast(pa.int64() if kind is int else pa.float64())
