"""The map of the built-in `aggregate`: the key and the number of each row of a table.

A number's type depends on its own spelling and never on its neighbours, so integers stay exact and
no split size changes the answer. `_number` is the definition, and Arrow only speeds it up.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from amr.formats.csv.fields import with_point
from amr.formats.rows import columns_like, objects_of, resolve_column
from amr.model.batches import Place
from amr.model.columns import Column
from amr.model.context import set_aside
from amr.model.errors import InputError
from amr.model.job import BlockMapper
from amr.model.stores import Chunk
from amr.records.values.columns import Values, repeated
from amr.tasks.calls.batch_output import Output, read_output

_INTEGER = re.compile(r"[+-]?\d{1,4000}", re.ASCII)
_FLOAT = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.ASCII | re.I)
_NOT_AN_OBJECT = object()


@dataclass(frozen=True)
class KeyAndNumber(BlockMapper):
    """Maps Arrow batches, or lists of decoded JSON."""

    key: str
    value: str | None
    op: str
    decimal: str

    is_stateless = True

    def map_split(self, batches: Iterator[Chunk]) -> Iterator[Output]:  # type: ignore[override]
        """Yield the pairs of each chunk, still in columns."""
        for chunk in batches:
            keys = _column(chunk.records, self.key)
            values = self._values(chunk)
            is_json = isinstance(keys, list)
            has_odd_keys = is_json and {list, dict, object} & {*map(type, keys)}
            if has_odd_keys or isinstance(values, list):
                keys = keys if is_json else objects_of(keys)
                keys, numbers = self._row_by_row(keys, values, chunk.place)
                values = Values.of(numbers)
            output = (keys, values) if isinstance(keys, list) else read_output((keys, values))
            if output and len(keys):
                yield output

    def _values(self, chunk: Chunk) -> Column | Values:
        """Return the numbers, or a list of fields that must be looked at one by one."""
        if self.value is None:
            return Values.of(repeated(1, len(chunk.records)))
        column = _column(chunk.records, self.value)
        if isinstance(column, list):
            if self.op == "count":
                return Values.of([int(item is not None) for item in column])
            is_plain = {*map(type, column)} <= {int, float, type(None)}
            return Values.of(column) if is_plain else column
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if self.op == "count" or pa.types.is_boolean(column.type):
            return (column.is_valid() if self.op == "count" else column).cast(pa.int64())
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            with suppress(pa.ArrowInvalid):
                return _parsed_by_arrow(column.cast(pa.string()), self.decimal)
            return column.to_pylist()
        tests = [pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null]
        tests += [pa.types.is_temporal] * (self.op in ("min", "max"))
        if not any(test(column.type) for test in tests):
            raise InputError(
                f"{chunk.place(0)}: the column {self.value!r} holds {column.type}, which has no "
                f"{self.op}. Name a column of numbers."
            )
        return column

    def _row_by_row(
        self, keys: list[object], values: list[object] | Values, place: Place
    ) -> tuple[list[object], list[object]]:
        kept, numbers = [], list[object]()
        fields = values.to_list() if isinstance(values, Values) else values
        for index, (key, field) in enumerate(zip(keys, fields, strict=True)):
            try:
                if key is _NOT_AN_OBJECT:
                    example = f'{{"{self.key}": 1}}'
                    raise ValueError(f"the line is no object. Write one per line, as in {example}.")
                if isinstance(key, list | dict):
                    raise ValueError(f"{key!r:.80} cannot be a key. Group by text or numbers.")
                numbers.append(self._number(field))
                kept.append(key)
            except ValueError as error:
                set_aside(place(index), InputError(f"{place(index)}: {error}"))
        return kept, numbers

    def _number(self, field: object) -> float | None:
        """Return the number that a field spells, None if it is empty, or raise `ValueError`."""
        if field is None or isinstance(field, int | float):
            return int(field) if isinstance(field, bool) else field
        text = field.strip().replace("\N{MINUS SIGN}", "-") if isinstance(field, str) else "?"
        if not text:
            return None
        with suppress(ValueError):
            spelled = with_point(text) if self.decimal == "," else text
            if _FLOAT.fullmatch(spelled):
                return int(spelled) if _INTEGER.fullmatch(spelled) else float(spelled)
        fix = "Fix the field, or pass over such rows with --skip-bad-records N."
        if self.decimal == "." and _FLOAT.fullmatch(text.replace(",", ".")):
            fix = "If its comma is a decimal mark, add -p decimal=, and otherwise remove it."
        raise ValueError(f"{field!r:.80} in the column {self.value!r} is not a number.\n{fix}")


def _column(records: Column, name: str) -> Column:
    if not isinstance(records, list):
        return records[resolve_column(name, records.schema.names)]
    try:
        return [row[name] for row in records]
    except (KeyError, TypeError):
        return [_field(row, name) for row in records]


def _field(row: object, name: str) -> object:
    if type(row) is not dict:
        return _NOT_AN_OBJECT
    return row[name] if name in row else next(map(row.get, columns_like(name, row)), None)


def _parsed_by_arrow(texts: pa.Array, decimal: str) -> Values:
    """Return the numbers of a column of text, or raise `ArrowInvalid`."""
    raw = bytes(texts.buffers()[2] or b"")
    # Arrow takes "0x1F" and "nan(1)" for numbers.
    if any(map(raw.__contains__, b"xX(" + b"." * (decimal == ","))):
        raise pa.ArrowInvalid
    if decimal == ",":
        texts = pc.replace_substring(texts, ",", ".")
    unsigned = pc.ascii_ltrim(texts, "+-") if b"-" in raw or b"+" in raw else texts
    is_whole = pc.ascii_is_decimal(unsigned)
    if not is_whole.false_count or not is_whole.true_count:
        return Values.of(texts.cast(pa.float64() if is_whole.false_count else pa.int64()))
    integers, floats = pc.if_else(is_whole, texts, None), pc.if_else(is_whole, None, texts)
    return Values.mixed(integers.cast(pa.int64()), floats.cast(pa.float64()))
