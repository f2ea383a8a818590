"""Turns pairs into the lines of text, JSON Lines and CSV parts."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

from amr.formats.tables.names import KEY_AND_VALUE, ColumnNames
from amr.formats.text.spelling import content, holds_any, joined, json_texts, plain_texts
from amr.formats.values import Unwritable
from amr.model.columns import Pairs

if TYPE_CHECKING:
    import pyarrow as pa

_USE_JSON = 'Write with output=amr.Files(path, format="jsonl"), or "parquet" for bytes.'


@dataclass(frozen=True)
class LineFormat:
    """A format with its columns' names. It gives a part's `header`, lines and `footer`."""

    suffix: str
    lines: Callable[[Pairs, ColumnNames], memoryview]
    names: ColumnNames = KEY_AND_VALUE

    @property
    def header(self) -> bytes:
        """The first bytes of a part."""
        if self.lines is not csv_lines:
            return b""
        csv.writer(row := io.StringIO()).writerow(self.names.all)
        return row.getvalue().removesuffix("\r\n").encode() + b"\n"

    def encode(self, pairs: Pairs) -> memoryview:
        """Return the bytes of some pairs."""
        return self.lines(pairs, self.names)

    def footer(self) -> bytes:
        """Return the last bytes of a part."""
        return b""


class Verbatim(Pairs):
    """Keys that are finished lines, in `large_binary`. Text parts take them without a check."""


def text_lines(pairs: Pairs, _: ColumnNames = KEY_AND_VALUE) -> memoryview:
    """Return `key<TAB>value` lines, with the key alone where the value is None."""
    import pyarrow.compute as pc

    if isinstance(pairs, Verbatim):
        return content(joined(pairs.keys, b"\n"))
    keys, values = plain_texts(pairs.keys).fill_null(b"null"), plain_texts(pairs.values)
    for texts in (keys, values):
        if holds_any(texts, b"\n\r"):
            _refuse(texts, r"[\n\r]", "holds a line break, which would end its line")
    if values.null_count == len(values):
        return content(joined(keys, b"\n"))
    if holds_any(keys, b"\t"):
        _refuse(keys.filter(pc.is_valid(values)), r"\t", "holds a tab, which would end the key")
    if values.null_count:
        return content(joined(keys, joined(b"\t", values).fill_null(b""), b"\n"))
    return content(joined(keys, b"\t", values, b"\n"))


def json_lines(pairs: Pairs, names: ColumnNames) -> memoryview:
    """Return a JSON object for each pair."""
    pieces: list[pa.Array | bytes] = []
    for name, column in zip(names.all, names.columns(pairs.keys, pairs.values), strict=True):
        label = f"{', ' if pieces else '{'}{json.dumps(name, ensure_ascii=False)}: "
        pieces += [label.encode(), json_texts(column)]
    return content(joined(*pieces, b"}\n"))


def csv_lines(pairs: Pairs, names: ColumnNames) -> memoryview:
    """Return a row for each pair."""
    import pyarrow as pa
    import pyarrow.compute as pc

    columns = list(map(plain_texts, names.columns(pairs.keys, pairs.values)))
    if all(column.null_count for column in columns):
        # Bare commas would read as a blank row, so the first field of such a row is quoted.
        is_blank = reduce(pc.and_, map(pc.is_null, columns))
        columns[0] = pc.if_else(is_blank, pa.scalar(b"", columns[0].type), columns[0])
    pieces = [piece for column in columns for piece in (_csv_fields(column).fill_null(b""), b",")]
    return content(joined(*pieces[:-1], b"\n"))


LINE_FORMATS = {
    "text": LineFormat("", text_lines),
    "jsonl": LineFormat(".jsonl", json_lines),
    "csv": LineFormat(".csv", csv_lines),
}


def _refuse(texts: pa.Array, pattern: str, reason: str) -> None:
    import pyarrow.compute as pc

    if found := texts.filter(pc.match_substring_regex(texts, pattern))[:1].to_pylist():
        raise Unwritable(found[0].decode(errors="backslashreplace"), reason, _USE_JSON)


def _csv_fields(texts: pa.Array) -> pa.Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        texts.cast(pa.large_string())
    except pa.ArrowInvalid:
        odd = next(
            raw for raw in texts.to_pylist() if raw and raw.decode(errors="ignore").encode() != raw
        )
        raise Unwritable(odd, "is not UTF-8 text", 'Use format="parquet".') from None
    needs_quotes = pc.less(texts, pa.scalar(b"!", texts.type))  # Empty, or starts with a space.
    if holds_any(texts, b',"\r\n'):
        needs_quotes = pc.or_(needs_quotes, pc.match_substring_regex(texts, r'[,"\r\n]'))
    if not needs_quotes.true_count:
        return texts
    return pc.if_else(
        needs_quotes, joined(b'"', pc.replace_substring(texts, '"', '""'), b'"'), texts
    )
