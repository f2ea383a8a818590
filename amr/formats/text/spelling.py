"""How keys and values are spelled in text: plainly, or as JSON. Both work a column at a time."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from datetime import date, time
from enum import Enum
from typing import TYPE_CHECKING, Any

from amr.formats.text.limits import MOST_NESTING
from amr.formats.values import CONTAINERS, Unwritable, bounded_levels, simplified
from amr.model.columns import Column, as_list

if TYPE_CHECKING:
    import pyarrow as pa

    from amr.records.values.columns import Values

_NATIVE = frozenset({str, int})
_SCALARS = (str, int, float, type(None))
# A column is encoded as one JSON array, with this random text between its items to split it at.
_FENCE = os.urandom(8).hex()


def plain_texts(column: Column) -> pa.Array:
    """Return a column as Arrow `large_binary`, with a null for each None."""
    import pyarrow as pa

    from amr.records.values.columns import Values

    if isinstance(column, Values):
        pieces = None if column.native is not None else _json_pieces(column)
        return joined(*pieces) if pieces else plain_texts(column.column())
    if not isinstance(column, list) and not pa.types.is_floating(column.type):
        if column.type not in (pa.binary(), pa.large_binary()):
            column = column.cast(pa.large_string())
        return column.cast(pa.large_binary())
    items: Sequence[object] = as_list(column)
    kinds = set(map(type, items))
    if kinds == {tuple} and (flat := _flat_tuples(column)) and (pieces := _json_pieces(flat)):
        return joined(*pieces)
    if kinds <= {int, float}:
        items = list(map(repr, items))
    elif kinds <= {set, frozenset}:
        items = _lenient_json(list(map(simplified, items)))
    elif all(issubclass(kind, CONTAINERS) for kind in kinds):
        items = _lenient_json(items)
    elif not kinds <= {str, bytes, type(None)}:
        items = list(map(_plain, items))
    try:
        return pa.array(items, pa.large_binary())
    except UnicodeEncodeError as error:
        raise Unwritable(error.object, "is not valid Unicode", 'Use format="jsonl".') from None


def json_texts(column: Column) -> pa.Array:
    """Return a column as JSON, in Arrow `large_binary`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not isinstance(column, list):
        if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
            return plain_texts(column).fill_null(b"null")
        if pa.types.is_large_string(column.type) and _needs_no_escapes(
            texts := plain_texts(column)
        ):
            return joined(b'"', texts, b'"').fill_null(b"null")
    items = as_list(column)
    spelled = _dumps(items, _exact_stand_in, sort_keys=False)
    _check_exact(items)
    try:
        return pa.array(spelled, pa.large_binary())
    except UnicodeEncodeError:  # A lone surrogate becomes the escape that JSON has for it.
        escaped = [text.encode(errors="backslashreplace") for text in spelled]
        return pc.cast(pa.array(escaped), pa.large_binary())


def _flat_tuples(items: list[Any]) -> Values | None:
    """Return tuples as columns, if each field holds only texts or only integers."""
    from amr.records.values.columns import Values, split_fields
    from amr.records.values.plain import kind_of, native_array

    if not (_NATIVE.issuperset(map(type, items[0])) and (found := split_fields(items, tuple))):
        return None
    arrays = [native_array(field, kind_of(field)) for field in found[1]]
    return Values.record(list(map(Values.of, arrays))) if all(arrays) else None


def _json_pieces(values: Values) -> list[pa.Array | bytes] | None:
    """Return what to join for the JSON of texts and integers, and of tuples and sets of them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from amr.records.arrays import TEXT, lengths_of, lists_from
    from amr.records.values.columns import NATIVE, SETS, Record

    if isinstance(values.shape, Record) and values.shape.kind is tuple:
        pieces: list[pa.Array | bytes] = []
        for field in values.fields():
            if not (own := _json_pieces(field)):
                return None
            pieces += [b", " if pieces else b"[", *own]
        return [*pieces, b"]"]
    if values.shape not in (NATIVE, SETS):
        return None
    array = values.arrays[0]
    items = array.flatten() if values.shape == SETS else array
    if items.null_count or items.type not in (TEXT, pa.int64()):
        return None
    texts, quote = plain_texts(items), b'"' * (items.type == TEXT)
    if quote and not _needs_no_escapes(texts):
        return None
    if values.shape == NATIVE:
        return [quote, texts, quote]
    between = pa.scalar(quote + b", " + quote, texts.type)
    return [
        b"[" + quote,
        pc.binary_join(lists_from(lengths_of(array), texts), between),
        quote + b"]",
    ]


def _needs_no_escapes(texts: pa.Array) -> bool:
    from amr.records.arrays import used_bytes

    return used_bytes(texts).min(initial=32) >= 32 and not holds_any(texts, b'"\\')


def joined(*columns: pa.Array | bytes) -> pa.Array:
    """Join `large_binary` columns and constant bytes, row by row."""
    from amr.records.arrays import join  # The driver must not load Arrow.

    return join(*columns)


def content(texts: pa.Array) -> memoryview:
    """Return the bytes of a `large_binary` column, end to end, without a copy."""
    from amr.records.arrays import used_bytes

    return used_bytes(texts).data


def holds_any(texts: pa.Array, characters: bytes) -> bool:
    """Return whether any of these bytes is in a `large_binary` column."""
    return any(map(bytes(content(texts)).__contains__, characters))


def _dumps(
    items: Sequence[object], stand_in: Callable[[object], object], sort_keys: bool
) -> list[str]:
    fenced: list[object] = [_FENCE] * (2 * len(items))
    fenced[::2] = items
    try:
        # A value that holds itself ends in a RecursionError, so the slow check for one is off.
        text = json.dumps(
            fenced, ensure_ascii=False, check_circular=False, default=stand_in, sort_keys=sort_keys
        )
    except (TypeError, ValueError, RecursionError) as error:
        if len(items) > 1:
            return [_dumps([item], stand_in, sort_keys)[0] for item in items]
        fix = "Emit it as text or as a flat list."
        raise Unwritable(items[0], f"has no JSON form: {error}", fix) from None
    return f"{text[1:-1]}, ".split(f', "{_FENCE}", ')[:-1]


def _plain(item: object) -> str | bytes | None:
    item = simplified(item)
    if isinstance(item, Enum):
        return _plain(item.value) if isinstance(item, _SCALARS) else item.name
    if item is None or isinstance(item, str | bytes):
        return item
    if isinstance(item, bytearray):
        return bytes(item)
    if isinstance(item, (*CONTAINERS, bool)):
        return _lenient_json([item])[0]
    if isinstance(item, date | time):
        return item.isoformat()
    if (text := str(item)) == object.__repr__(item):
        raise Unwritable(item, "has no text form", "Emit text, or give its class a __str__.")
    return text


def _lenient_json(items: Sequence[object]) -> list[str]:
    """Spell containers as JSON. Dicts are sorted, so that the order of merging does not show."""
    if sum(_odd_names(dicts) for _, dicts in bounded_levels(items, MOST_NESTING)):
        items = list(map(_with_text_names, items))
    return _dumps(items, _lenient_stand_in, sort_keys=True)


def _lenient_stand_in(item: object) -> object:
    if (simple := simplified(item)) is not item:
        return _with_text_names(simple)
    return repr(item) if isinstance(item, bytes | bytearray) else _plain(item)


def _with_text_names(item: object) -> object:
    if isinstance(item, list | tuple):
        return list(map(_with_text_names, item))
    if not isinstance(item, dict):
        return item
    named = {
        "null" if name is None else _lenient_name(name): _with_text_names(value)
        for name, value in item.items()
    }
    if len(named) < len(item):
        raise Unwritable(item, "has two keys that read the same", "Emit list(value.items()).")
    return named


def _lenient_name(name: object) -> str | bytes | None:
    return repr(name) if isinstance(name, bytes) else _plain(name)


def _exact_stand_in(item: object) -> object:
    if (simple := simplified(item)) is item:
        fix = 'Use format="parquet" for bytes, dates and decimals, or emit it as text.'
        raise Unwritable(item, f"is a {type(item).__name__}, which JSON cannot hold", fix)
    _check_exact([simple])
    return simple


def _check_exact(items: Sequence[object]) -> None:
    for _, dicts in bounded_levels(items, MOST_NESTING):
        if _odd_names(dicts):
            odd = next(item for item in dicts if _odd_names([item]))
            fix = "Emit list(value.items()), or make its keys strings."
            raise Unwritable(odd, "has a key that is not a string, which JSON cannot hold", fix)


def _odd_names(dicts: Sequence[dict[object, object]]) -> bool:
    return not all(issubclass(kind, str) for kind in set(map(type, set().union(*dicts))))
