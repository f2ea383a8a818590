"""Turns pairs into the lines of text, JSON Lines and CSV parts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from amr.formats.text.spelling import (
    Unwritable,
    content,
    holds_any,
    joined,
    json_texts,
    plain_texts,
)
from amr.model.columns import Pairs

if TYPE_CHECKING:
    import pyarrow as pa

_USE_JSON = 'Write with output=amr.Files(path, format="jsonl"), or "parquet" for bytes.'


@dataclass(frozen=True)
class LineFormat:
    """A part's suffix, its first bytes, and the function that gives the bytes of some pairs."""

    suffix: str
    header: bytes
    encode: Callable[[Pairs], memoryview]


class Verbatim(Pairs):
    """Keys that are finished lines, in `large_binary`. Text parts take them without a check."""


def text_lines(pairs: Pairs) -> memoryview:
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


def json_lines(pairs: Pairs) -> memoryview:
    """Return a JSON object for each pair."""
    keys, values = json_texts(pairs.keys), json_texts(pairs.values)
    return content(joined(b'{"key": ', keys, b', "value": ', values, b"}\n"))


def csv_lines(pairs: Pairs) -> memoryview:
    """Return a row for each pair."""
    # A bare comma would read as a blank row, so an empty key is always quoted.
    keys = _csv_fields(plain_texts(pairs.keys).fill_null(b""))
    values = _csv_fields(plain_texts(pairs.values)).fill_null(b"")
    return content(joined(keys, b",", values, b"\n"))


LINE_FORMATS = {
    "text": LineFormat("", b"", text_lines),
    "jsonl": LineFormat(".jsonl", b"", json_lines),
    "csv": LineFormat(".csv", b"key,value\n", csv_lines),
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
