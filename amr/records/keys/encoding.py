"""Encodes keys a column at a time. It must give what `canonical` and `originals` give for one.

Keys of one type are encoded with array operations, and tuples and dataclasses a field at a time.
A mixed column is first split by type. Whatever is left is encoded one key at a time.
"""

import dataclasses
from collections.abc import Callable, Hashable
from enum import Enum
from operator import attrgetter, countOf
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.columns import Column, fields_of
from amr.model.copies import is_named_tuple, is_plain_dataclass
from amr.records.arrays import BINARY, TEXT, Array, blanks, interleave, join, take, used_bytes
from amr.records.keys import canonical as scalar
from amr.records.keys.moments import encode_moments
from amr.records.keys.numbers import encode_numbers
from amr.records.keys.originals import original_of, shell_of
from amr.records.values.plain import native_array

_Encoded = tuple[Array, Array | None]
"""Canonical keys and, if any needs one, originals."""

_FEW = 8
_DEEPEST_COLUMNS = 4


def encode_keys(keys: Column | tuple[Column, ...]) -> _Encoded:
    """Return canonical keys and originals. Several columns make tuple keys."""
    encoder = _Encoder(exact=True)
    return encoder.records(tuple, list(keys)) if type(keys) is tuple else encoder.column(keys)


def canonical_keys(keys: Column) -> Array:
    """Return the canonical form alone, for keys that are only ever compared."""
    return _Encoder(exact=False).column(keys)[0]


def escaped(items: Array) -> Array:
    """Apply `canonical.escape` to a column."""
    if used_bytes(items).min(initial=2) > 1:
        return items
    return pc.replace_substring(pc.replace_substring(items, b"\1", b"\1\2"), b"\0", b"\1\1")


@dataclasses.dataclass(frozen=True)
class _Encoder:
    exact: bool
    """Whether originals are wanted."""
    depth: int = 0

    def column(self, keys: Column) -> _Encoded:
        if not isinstance(keys, list):
            return self._array(keys)
        if len(keys) > _FEW and self.depth < _DEEPEST_COLUMNS:
            kind = type(keys[0])
            if countOf(map(type, keys), kind) != len(keys):
                return self._by_class(keys, type)
            if (encoded := self._one_type(keys, kind)) is not None:
                return encoded
        return self._each(keys)

    def records(self, kind: type, columns: list[Column], head: bytes = scalar.TUPLE) -> _Encoded:
        """Encode the keys whose items are these columns."""
        items = list(map(_Encoder(self.exact, self.depth + 1).column, columns))
        encoded = _joined(head, [canonical for canonical, _ in items])
        if not self.exact or (kind is tuple and all(inner is None for _, inner in items)):
            return encoded, None
        opening = scalar.TUPLE + scalar.joined_items([shell_of(kind)])
        inners = [blanks(len(encoded)) if inner is None else inner for _, inner in items]
        originals = _joined(opening, inners)
        if kind is tuple:
            is_plain = pc.equal(pc.binary_length(originals), len(opening) + len(inners))
            originals = pc.if_else(is_plain, pa.scalar(b"", BINARY), originals)
        return encoded, originals

    def _one_type(self, keys: list[Any], kind: Any) -> _Encoded | None:
        if (array := native_array(keys, kind)) is not None:
            return self._array(array)
        if kind is tuple or (is_named_tuple(kind) and kind.__eq__ is tuple.__eq__):
            width = len(keys[0])
            if countOf(map(len, keys), width) != len(keys):
                return self._by_class(keys, len)
            if 0 < width <= len(keys):
                rows = keys if kind is tuple else map(tuple.__iter__, keys)
                return self.records(kind, fields_of(rows, width))
        elif issubclass(kind, Enum):
            _, firsts, codes = np.unique(np.fromiter(map(id, keys), np.int64), True, True)
            encoded, originals = self._each([keys[row] for row in firsts])
            return take(encoded, codes), None if originals is None else take(originals, codes)
        elif kind is UUID:
            return join(
                scalar.UUID, pa.array([key.bytes for key in keys], BINARY)
            ), self._originals(keys)
        elif dataclasses.is_dataclass(kind):
            return self._dataclasses(keys, kind)
        elif (array := encode_moments(keys, kind)) is not None:
            return array, None
        return None

    def _dataclasses(self, keys: list[Any], kind: Any) -> _Encoded | None:
        first, names = scalar.encode_key(keys[0], self.depth), scalar.compared_fields(kind)
        if not (names and first.startswith(scalar.DATACLASS)):
            return None
        columns = [list(map(attrgetter(name), keys)) for name in names]
        head = first[: first.index(b"\0") + 1]
        if is_plain_dataclass(kind) and countOf(map(tuple, map(vars, keys)), names) == len(keys):
            return self.records(kind, columns, head)
        return _Encoder(False, self.depth).records(kind, columns, head)[0], self._originals(keys)

    def _by_class(self, keys: list[Any], class_of: Callable[[Any], Hashable]) -> _Encoded:
        classes = list(map(class_of, keys))
        numbers = {name: number for number, name in enumerate(set(classes))}
        codes = np.fromiter(map(numbers.__getitem__, classes), np.int64, len(keys))
        rows = [np.flatnonzero(codes == number) for number in numbers.values()]
        objects = np.fromiter(keys, object, len(keys))
        parts = [self.column(objects[chosen].tolist()) for chosen in rows]
        encoded = interleave([canonical for canonical, _ in parts], rows)
        if all(originals is None for _, originals in parts):
            return encoded, None
        return encoded, interleave([blanks(len(c)) if o is None else o for c, o in parts], rows)

    def _each(self, keys: list[object]) -> _Encoded:
        encoded = pa.array([scalar.encode_key(key, self.depth) for key in keys], BINARY)
        return encoded, self._originals(keys)

    def _originals(self, keys: list[object]) -> Array | None:
        originals = list(map(original_of, keys)) if self.exact else []
        return pa.array(originals, BINARY) if any(originals) else None

    def _array(self, array: Array) -> _Encoded:
        if array.type == pa.null():
            return pa.repeat(pa.scalar(scalar.NONE, BINARY), len(array)), None
        originals = None
        if array.type == TEXT:
            encoded = array.view(BINARY)
        elif array.type == BINARY:
            encoded = join(scalar.BYTES, array)
        else:
            numbers = (array.cast(pa.int64()) if array.type == pa.bool_() else array).fill_null(0)
            numbers = numbers.to_numpy()
            encoded = encode_numbers(numbers)
            if array.null_count:
                encoded = pc.if_else(array.is_valid(), encoded, None)
            if self.exact and array.type != pa.int64() and (numbers == np.floor(numbers)).any():
                originals = self._of_distinct(array)
        return (encoded.fill_null(scalar.NONE) if array.null_count else encoded), originals

    def _of_distinct(self, array: Array) -> Array | None:
        """Return the originals of floats or bools. Only their bits tell 0.0 from -0.0."""
        bits = array.view(pa.int64()) if array.type == pa.float64() else array
        table = pc.dictionary_encode(bits, null_encoding="encode")
        originals = self._originals(table.dictionary.view(array.type).to_pylist())
        return None if originals is None else take(originals, table.indices)


def _joined(head: bytes, items: list[Array]) -> Array:
    return join(head, *[part for item in items for part in (escaped(item), b"\0")])
