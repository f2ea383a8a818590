"""Numbers in two lanes, for the built-in `aggregate`: integers in `whole`, the rest in `other`.

A number's type depends on its own spelling and never on its neighbours, so integers stay exact and
no split size changes the answer. A batch has the columns `key`, `whole` and `other`.
"""

import json
import re
from contextlib import suppress
from functools import partial
from typing import Any

from amr.formats.csv.fields import THOUSANDS
from amr.model.aggregators import Aggregator, Fields

_spelled = partial(re.compile, flags=re.ASCII | re.IGNORECASE)
_INTEGER = _spelled(r"[+-]?\d{1,4000}")
_FLOATS = {
    mark: _spelled(rf"[+-]?((\d+[{mark}]\d*|[{mark}]\d+)(e[+-]?\d+)?|\d+e[+-]?\d+|nan|inf(inity)?)")
    for mark in ".,"
}


class TwoLanes(Fields):
    """Folds integers apart from other numbers, so that they stay exact and neither needs Python."""

    def __init__(self, op: Aggregator) -> None:
        super().__init__(whole=op, other=op)

    def finish(self, state: Any) -> Any:
        op = self.aggregators["whole"]
        return op.finish(op.merge(*state))


def pairs_of(batch: Any) -> tuple[Any, dict[str, Any]]:
    """Return the keys and the values of a batch."""
    keys, whole, other = (
        json.loads(f"[{','.join(column.to_pylist())}]") if name.endswith(".json") else column
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    )
    return keys, {"whole": whole, "other": other}


def number_in(value: Any, column: str | None, decimal: str) -> int | float | None:
    """Return the number that a field spells, None if it is empty, or raise `ValueError`."""
    if value is None or isinstance(value, int | float):
        return int(value) if isinstance(value, bool) else value
    text = value.strip().replace("\N{MINUS SIGN}", "-") if isinstance(value, str) else "?"
    if not text:
        return None
    if decimal == "," and THOUSANDS.fullmatch(text):
        text = text.replace(".", "")
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOATS[decimal].fullmatch(text):
        return float(text.replace(",", "."))
    fix = "Fix the field, or pass over such rows with --skip-bad-records N."
    if decimal == "." and _FLOATS[","].fullmatch(text):
        fix = (
            "If its comma is a decimal mark, add -p decimal=, and if it parts thousands, remove it."
        )
    raise ValueError(f"{value!r:.80} in the column {column!r} is not a number.\n{fix}")


def parsed_by_arrow(keys: Any, texts: Any, decimal: str) -> Any:
    """Return the batch for a column of text, or raise `ArrowInvalid`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    raw = bytes(texts.buffers()[2] or b"")
    # Arrow takes "0x1F" and "nan(1)" for numbers.
    if any(map(raw.__contains__, b"xX(" + b"." * (decimal == ","))):
        raise pa.ArrowInvalid
    if decimal == ",":
        texts = pc.replace_substring(texts, ",", ".")
    unsigned = pc.ascii_ltrim(texts, "+-") if b"-" in raw or b"+" in raw else texts
    is_whole = pc.ascii_is_decimal(unsigned)
    if not is_whole.false_count or not is_whole.true_count:
        return one_lane(keys, texts.cast(pa.float64() if is_whole.false_count else pa.int64()))
    is_whole = is_whole.fill_null(False)
    integers = texts.filter(is_whole).cast(pa.int64())
    whole = pc.replace_with_mask(pa.nulls(len(texts), pa.int64()), is_whole, integers)
    other = pc.if_else(is_whole, None, texts.cast(pa.float64()))
    return pa.record_batch({"key": keys, "whole": whole, "other": other})


def one_lane(keys: Any, values: Any) -> Any:
    """Return the batch for an Arrow column of one type."""
    import pyarrow as pa

    columns = {"whole": pa.nulls(len(keys), pa.int64()), "other": pa.nulls(len(keys), pa.float64())}
    lane = "whole" if pa.types.is_integer(values.type) else "other"
    return pa.record_batch({"key": keys} | columns | {lane: values})


def batch_of(keys: Any, values: list[Any]) -> Any:
    """Return the batch for Python's numbers. What Arrow cannot hold exactly is JSON text."""
    import pyarrow as pa

    lanes = (
        ("key", keys, None),
        ("whole", [value if type(value) is int else None for value in values], pa.int64()),
        ("other", [None if type(value) is int else value for value in values], pa.float64()),
    )
    columns = {}
    for name, column, kind in lanes:
        if isinstance(column, list) and (kind or len({*map(type, column)} - {type(None)}) <= 1):
            with suppress(OverflowError, UnicodeEncodeError):
                column = pa.array(column, kind)
        if isinstance(column, list):
            columns[f"{name}.json"] = pa.array(list(map(json.dumps, column)))
        else:
            columns[name] = column
    return pa.record_batch(columns)
