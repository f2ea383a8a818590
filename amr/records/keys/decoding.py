"""Decodes keys a column at a time. It must give what `canonical` and `originals` give for one."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.columns import Column, as_list, assembled
from amr.records.arrays import (
    TEXT,
    Array,
    Numbers,
    data_of,
    drop_first_byte,
    offsets_of,
    take,
    used_bytes,
    words_at,
)
from amr.records.keys import canonical as scalar
from amr.records.keys.moments import decode_moments
from amr.records.keys.numbers import decode_numbers
from amr.records.keys.ordering import stable_order
from amr.records.keys.originals import decode_key, shape_in
from amr.records.values.columns import Values

_FEW = 8
_ROWS_PER_SHAPE = 64


def decode_keys(encoded: Array, originals: Array | None = None) -> Column | Values:
    """Return the users' keys. Tuples of native items stay in columns."""
    if originals is None:
        return _decode_plain(encoded)
    table = pc.dictionary_encode(originals)
    counts = np.bincount(codes := table.indices.to_numpy())
    # Rows that share an original with many others are decoded together, and the rest one by one.
    codes = np.where(counts[codes] < _ROWS_PER_SHAPE, len(counts), codes)

    def decode(rows: Numbers) -> Column:
        if codes[rows[0]] < len(counts):
            return _decode_alike(take(encoded, rows), originals[rows[0]].as_py())
        return list(map(decode_key, *(take(a, rows).to_pylist() for a in (encoded, originals))))

    return _by_code(codes, decode)


def unescaped(items: Array) -> Array:
    """Apply `canonical.unescape` to a column."""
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


def _by_code(codes: Numbers, decode: Callable[[Numbers], Column]) -> list[object]:
    """Decode the rows of each code together, and return all of them in their places."""
    order, keys = stable_order(codes), np.empty(len(codes), object)
    for rows in filter(len, np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)):
        keys[rows] = np.fromiter(as_list(decode(rows)), object, len(rows))
    return list(keys.tolist())


def _decode_alike(encoded: Array, original: bytes) -> Column:
    if not original:
        return _decode_plain(encoded)
    if (shape := shape_in(original)) is None:
        return [decode_key(b"", original)] * len(encoded)
    kind, originals = shape
    items = _items(encoded) or []
    items = items[len(items) - len(originals) :]
    columns = list(map(as_list, map(_decode_alike, items, originals)))
    return assembled(kind, scalar.compared_fields(kind), columns, len(encoded))


def _decode_plain(encoded: Array) -> Column:
    if len(encoded) > _FEW:
        tags = tags_of(encoded)
        if tags.min() != tags.max():
            return _by_code(tags, lambda rows: _decode_plain(take(encoded, rows)))
        column = _decode_one_type(encoded, bytes(tags[:1]))
        if column is not None:
            return column
    return list(map(scalar.decode_plain, encoded.to_pylist()))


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
    if tag == scalar.TEMPORAL:
        return decode_moments(encoded)
    if tag == scalar.TUPLE and encoded[0].as_py().count(b"\0") <= len(encoded):
        columns = list(map(_decode_plain, _items(encoded) or ()))
        if columns and not any(isinstance(column, list) for column in columns):
            return Values.record(list(map(Values.of, columns)))
        return list(zip(*map(as_list, columns), strict=True)) or None
    return None


def _items(encoded: Array) -> list[Array] | None:
    """Return the canonical items of tuples or dataclasses as columns, if all have as many."""
    items = pc.split_pattern(drop_first_byte(encoded), b"\0")
    starts = items.offsets.to_numpy()
    widths = np.diff(starts) - 1
    if widths.min() != widths.max():
        return None
    return [unescaped(take(items.values, starts[:-1] + place)) for place in range(widths[0])]
