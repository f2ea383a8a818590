"""Parses a block of CSV into columns.

The Python forms are the definition. Arrow only speeds them up, and declines any block or column
that it might read differently.
"""

import csv
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time
from functools import cache
from typing import Any

from amr.formats.csv.dialect import misplaced_quote
from amr.formats.csv.layout import Layout
from amr.formats.text.blocks import Block, count_lines
from amr.formats.text.decoding import Encoding
from amr.model.context import set_aside
from amr.model.errors import InputError

Converter = Callable[[str], Any]

_LEAST_ARROW_BYTES = 4096  # Below this, starting Arrow's reader costs more than it saves.
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)


def _truth(text: str) -> bool:
    return _TRUTHS[text.strip().lower()]


def _whole(text: str) -> int:
    # pandas writes "3.0" once a column has a gap. "3.000" may be three thousand, and is refused.
    return int(text.strip().removesuffix(".0"))


# Called on text, these types would fail or, like bool("false"), give the wrong answer.
_PARSERS: dict[Any, Converter] = {
    int: _whole,
    bool: _truth,
    bytes: str.encode,
    date: lambda text: date.fromisoformat(text.strip()),
    datetime: lambda text: datetime.fromisoformat(text.strip()),
    time: lambda text: time.fromisoformat(text.strip()),
}


def string_columns(
    block: Block, layout: Layout, encoding: Encoding
) -> tuple[list[Any], Callable[[], Sequence[int]]]:
    """Return an Arrow column for each name, and a function that gives each row's line."""
    import pyarrow as pa

    if (columns := _parsed_by_arrow(block.data, layout, encoding)) is not None:
        return columns, cache(lambda: [line for line, _ in _records(block, layout)])
    rows, width = _parsed_by_python(block, layout, encoding), len(layout.names)
    fields = list(zip(*rows.values(), strict=False)) or [()] * width
    columns = [pa.array(field, pa.string()) for field in fields[:width]]
    lines = list(rows)
    return columns, lambda: lines


def converted(column: Any, kind: Converter, failed: dict[int, Exception]) -> Any:
    """Return a column's typed values, in Arrow or as a list, noting the rows that `failed`."""
    if (fast := _converted_by_arrow(column, kind)) is not None:
        return fast
    parse, values = _PARSERS.get(kind, kind), []
    for index, text in enumerate(column.to_pylist()):
        try:
            values.append(parse(text) if text.strip() else None)
        except Exception as error:
            failed[index] = error
            values.append(None)
    return values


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


def _parsed_by_arrow(data: bytes, layout: Layout, encoding: Encoding) -> list[Any] | None:
    import pyarrow as pa
    import pyarrow.csv

    dialect, names = layout.dialect, list(map(str, range(layout.width)))
    if len(data) < _LEAST_ARROW_BYTES or dialect.spaced:
        return None
    # Arrow drops a leading byte order mark, and before version 26 it loses rows that hold a NUL.
    if data.startswith(BOM_UTF8) or b"\0" in data or not dialect.is_regular(data):
        return None
    try:
        data = encoding.utf8(data)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=dialect.quoted and b'"' in data,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string()), null_values=[]
            ),
        )
    except (pa.ArrowInvalid, UnicodeDecodeError):
        return None
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    named, beyond = columns[: len(layout.names)], columns[len(layout.names) :]
    if any(_lengths(column).any() for column in beyond):
        return None
    # Arrow cannot tell an empty row, which is passed over, from a row of "" fields.
    is_empty = _lengths(named[0]) == 0
    for column in named[1:] if is_empty.any() else ():
        is_empty &= _lengths(column) == 0
    return None if is_empty.any() else named


def _lengths(column: Any) -> Any:
    import numpy as np

    return np.diff(np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset))


def _converted_by_arrow(column: Any, kind: Converter) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if kind is str:
        return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
    if kind not in (int, float):
        return None
    # Arrow takes "0x1F" and "nan(1)" for numbers, and Python does not.
    if any(map(bytes(column.buffers()[2] or b"").__contains__, b"xX(")):
        return None
    if not (lengths := _lengths(column)).all():
        column = pc.if_else(lengths > 0, column, None)
    try:
        return column.cast(pa.int64() if kind is int else pa.float64())
    except pa.ArrowInvalid:
        return None
