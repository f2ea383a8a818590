"""The canonical form of keys, a column at a time. `keys` is the definition."""

from collections.abc import Callable, Hashable
from datetime import date
from enum import Enum
from operator import countOf, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.columns import Column, as_list
from amr.model.copies import is_named_tuple
from amr.records import keys as scalar
from amr.records.arrays import (
    BINARY,
    TEXT,
    Array,
    Numbers,
    data_of,
    drop_first_byte,
    interleave,
    join,
    offsets_of,
    take,
    used_bytes,
    words_at,
)
from amr.records.number_keys import decode_numbers, encode_numbers
from amr.records.pickling import pack, unpack
from amr.records.values import native_array

_Encoded = tuple[Array, Numbers | None]
"""Canonical keys, and a mask of those that need their original beside them."""

_FEW = 8
_DEEPEST_COLUMNS = 4


def encode_keys(keys: Column | tuple[Column, ...]) -> tuple[Array, Array | None]:
    """Return canonical keys and, if any needs one, originals. Several columns make tuple keys."""
    encoded, special = _encode_tuples(list(keys), 0) if type(keys) is tuple else _encode(keys, 0)
    if special is None or not special.any():
        return encoded, None
    objects = list(zip(*map(as_list, keys), strict=True)) if type(keys) is tuple else as_list(keys)
    flagged = zip(objects, special.tolist(), strict=True)
    if _equal_means_same(objects):
        packed = {key: pack(key) for key in set(objects)}
        return encoded, pa.array([packed[key] if flag else b"" for key, flag in flagged], BINARY)
    return encoded, pa.array([pack(key) if flag else b"" for key, flag in flagged], BINARY)


def canonical_keys(keys: Column) -> Array:
    """Return the canonical form alone, for keys that are only ever compared."""
    return _encode(keys, 0)[0]


def decode_keys(encoded: Array, originals: Array | None = None) -> Column:
    """Return the users' keys."""
    if originals is None:
        return _decode(encoded)
    special = np.diff(offsets_of(originals)) > 0
    plain = iter(as_list(_decode(encoded.filter(~special))))
    return [unpack(original) if original else next(plain) for original in originals.to_pylist()]


def escaped(items: Array) -> Array:
    """Apply `keys.escape` to a column."""
    if used_bytes(items).min(initial=2) > 1:
        return items
    return pc.replace_substring(pc.replace_substring(items, b"\1", b"\1\2"), b"\0", b"\1\1")


def unescaped(items: Array) -> Array:
    """Apply `keys.unescape` to a column."""
    if used_bytes(items).min(initial=2) > 1:
        return items
    return pc.replace_substring(pc.replace_substring(items, b"\1\1", b"\0"), b"\1\2", b"\1")


def tags_of(encoded: Array) -> Numbers:
    """Return each key's type tag: 0 for a string, and POSITIVE for any number."""
    offsets = offsets_of(encoded)
    tags = (words_at(data_of(encoded), offsets[:-1], np.diff(offsets)) >> 56).astype(np.uint8)
    tags[tags < scalar.NONE[0]] = 0
    tags[tags == scalar.NEGATIVE[0]] = scalar.POSITIVE[0]
    return tags


def _encode(keys: Column, depth: int) -> _Encoded:
    if not isinstance(keys, list):
        return _encode_array(keys)
    if len(keys) > _FEW and depth < _DEEPEST_COLUMNS:
        kind: Any = type(keys[0])
        if countOf(map(type, keys), kind) != len(keys):
            return _encode_by_class(keys, type, depth)
        if kind is tuple or (is_named_tuple(kind) and kind.__eq__ is tuple.__eq__):
            width = len(keys[0])
            if countOf(map(len, keys), width) != len(keys):
                return _encode_by_class(keys, len, depth)
            if 0 < width <= len(keys):
                columns = [list(map(itemgetter(place), keys)) for place in range(width)]
                encoded, special = _encode_tuples(columns, depth)
                return encoded, special if kind is tuple else np.ones(len(keys), bool)
        elif (array := native_array(keys, kind)) is not None:
            return _encode_array(array)
        elif _equal_means_same(keys):
            known = {key: scalar.encode_key(key) for key in set(keys)}
            return pa.array([known[key] for key in keys], BINARY), np.ones(len(keys), bool)
    encoded = pa.array([scalar.encode_key(key, depth) for key in keys], BINARY)
    return encoded, np.array([not scalar.is_plain(key) for key in keys], bool)


def _equal_means_same(keys: list[Any]) -> bool:
    kinds = set(map(type, keys))
    return len(kinds) == 1 and (kinds <= {bool, date} or issubclass(kinds.pop(), Enum))


def _encode_by_class(keys: list[Any], class_of: Callable[[Any], Hashable], depth: int) -> _Encoded:
    classes = list(map(class_of, keys))
    numbers = {name: number for number, name in enumerate(set(classes))}
    codes = np.fromiter(map(numbers.__getitem__, classes), np.int64, len(keys))
    rows = [np.flatnonzero(codes == number) for number in numbers.values()]
    objects = np.fromiter(keys, object, len(keys))
    parts, special = [], np.zeros(len(keys), bool)
    for chosen in rows:
        encoded, flags = _encode(objects[chosen].tolist(), depth)
        parts.append(encoded)
        special[chosen] = False if flags is None else flags
    return interleave(parts, rows), special


def _encode_tuples(columns: list[Column], depth: int) -> _Encoded:
    items = [_encode(column, depth + 1) for column in columns]
    parts = [part for encoded, _ in items for part in (escaped(encoded), b"\0")]
    flags = [special for _, special in items if special is not None]
    return join(scalar.TUPLE, *parts), np.logical_or.reduce(flags) if flags else None


def _encode_array(array: Array) -> _Encoded:
    if array.type == pa.null():
        return pa.repeat(pa.scalar(scalar.NONE, BINARY), len(array)), None
    special = None
    if array.type == TEXT:
        encoded = array.view(BINARY)
    elif array.type == BINARY:
        encoded = join(scalar.BYTES, array)
    else:
        numbers = (array.cast(pa.int64()) if array.type == pa.bool_() else array).fill_null(0)
        numbers = numbers.to_numpy()
        encoded = encode_numbers(numbers)
        if array.type != pa.int64():
            special = np.isfinite(numbers) & (numbers == np.floor(numbers))
        if array.null_count:
            encoded = pc.if_else(array.is_valid(), encoded, None)
            if special is not None:
                special &= array.is_valid().to_numpy(zero_copy_only=False)
    return (encoded.fill_null(scalar.NONE) if array.null_count else encoded), special


def _decode(encoded: Array) -> Column:
    if len(encoded) > _FEW:
        tags = tags_of(encoded)
        if tags.min() != tags.max():
            objects = {
                tag: iter(as_list(_decode(encoded.filter(tags == tag))))
                for tag in set(tags.tolist())
            }
            return [next(objects[tag]) for tag in tags.tolist()]
        column = _decode_one_type(encoded, bytes(tags[:1]))
        if column is not None:
            return column
    return [scalar.decode_key(key) for key in encoded.to_pylist()]


def _decode_one_type(encoded: Array, tag: bytes) -> Column | None:
    if tag == b"\0":
        try:
            return encoded.cast(TEXT)
        except pa.ArrowInvalid:  # A lone surrogate.
            return None
    if tag == scalar.POSITIVE:
        return decode_numbers(encoded)
    if tag == scalar.BYTES:
        return drop_first_byte(encoded)
    if tag == scalar.TUPLE:
        items = pc.split_pattern(drop_first_byte(encoded), b"\0")
        starts = items.offsets.to_numpy()
        widths = np.diff(starts) - 1
        if 0 < widths.min() == widths.max() <= len(encoded):
            columns = [take(items.values, starts[:-1] + place) for place in range(widths[0])]
            return list(zip(*[as_list(_decode(unescaped(c))) for c in columns], strict=True))
    return None
