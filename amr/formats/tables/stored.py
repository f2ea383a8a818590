"""A task's output on its way to the driver or to the next job, still in columns.

The driver of a plain run loads no Arrow. So a column of one plain type travels as the bytes of its
Arrow buffers, which become a list with the standard library alone, or an array without a copy.
Tuples and dicts of one shape travel as a column for each field, and all else as a list.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from amr.model.columns import Column, assembled

if TYPE_CHECKING:
    import pyarrow as pa

_NUMBER_CODES = {"int64": "q", "double": "d"}
_TEXT, _BYTES = "large_string", "large_binary"
_PLAIN_TYPES = (*_NUMBER_CODES, "bool", _TEXT, _BYTES)
_MOST_FIELDS = 256
_LEAST_ROWS = 64
"""A shorter list is quicker to pickle as it is."""


@dataclass(frozen=True)
class Buffers:
    """An Arrow array of a plain type, with no offset. `nulls` is its validity bitmap, or empty."""

    type_name: str
    length: int
    nulls: bytes
    data: tuple[bytes, ...]

    def to_arrow(self) -> pa.Array:
        """Return the array."""
        import pyarrow as pa

        buffers = [pa.py_buffer(self.nulls) if self.nulls else None, *map(pa.py_buffer, self.data)]
        return pa.Array.from_buffers(pa.type_for_alias(self.type_name), self.length, buffers)

    def to_list(self) -> list[object]:
        """Return the objects."""
        items = self._items()
        if not self.nulls:
            return items
        valid = self._bits(self.nulls)
        return [item if is_valid else None for item, is_valid in zip(items, valid, strict=True)]

    def _items(self) -> list[Any]:
        if code := _NUMBER_CODES.get(self.type_name):
            return list(memoryview(self.data[0][: 8 * self.length]).cast(code))  # type: ignore[call-overload]
        if self.type_name not in (_TEXT, _BYTES):
            return self._bits(self.data[0])
        spans = pairwise(memoryview(self.data[0][: 8 * self.length + 8]).cast("q"))
        data = self.data[1]
        if self.type_name == _BYTES:
            return [data[start:stop] for start, stop in spans]
        if data.isascii():
            text = data.decode()
            return [text[start:stop] for start, stop in spans]
        # Only the bytes behind a null can be other than UTF-8.
        return [data[start:stop].decode(errors="replace") for start, stop in spans]

    def _bits(self, bitmap: bytes) -> list[bool]:
        digits = f"{int.from_bytes(bitmap, 'little'):0{self.length}b}"
        return [digit == "1" for digit in digits[: -self.length - 1 : -1]]


@dataclass(frozen=True)
class Fields:
    """Tuples of one length, or dicts with the same `names` in the same order."""

    kind: type
    names: tuple[str, ...]
    length: int
    columns: list[Stored]

    def to_list(self) -> list[object]:
        """Return the tuples or dicts."""
        return assembled(self.kind, self.names, list(map(objects_in, self.columns)), self.length)


@dataclass(frozen=True)
class Pickles:
    """Values that were pickled one by one as they were yielded. It serves as a `Column` too."""

    items: list[bytes]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice) -> Pickles:
        return Pickles(self.items[rows])

    def to_list(self) -> list[object]:
        """Return the objects."""
        return list(map(pickle.loads, self.items))

    to_pylist = to_list


Stored = Buffers | Fields | Pickles | list[object]
Block = tuple[Stored, Stored]
"""Keys and their values."""


def stored(column: Column, depth: int = 0) -> Stored:
    """Return a column in the form that travels. Runs in a worker."""

    from amr.records.values.columns import split_fields
    from amr.records.values.plain import kind_of, native_array

    if not isinstance(column, list):
        return column if isinstance(column, Pickles) else _buffers(column)
    if len(column) < _LEAST_ROWS:
        return column
    kind = kind_of(column)
    if kind in (tuple, dict) and not depth:
        if not (found := split_fields(column, kind, _MOST_FIELDS)):
            return column
        return Fields(kind, found[0], len(column), [stored(field, 1) for field in found[1]])
    array: pa.Array | None = native_array(column, kind)
    return column if array is None else _buffers(array)


def objects_in(column: Stored) -> list[object]:
    """Return the user's objects."""
    return column if isinstance(column, list) else column.to_list()


def column_in(column: Column | Stored) -> Column:
    """Return a column as tasks and sinks take it."""
    if isinstance(column, Buffers):
        return column.to_arrow()
    return column.to_list() if isinstance(column, Fields | Pickles) else column


def pairs_in(block: Block) -> Iterator[tuple[object, object]]:
    """Return the pairs of a block."""
    return zip(*map(objects_in, block), strict=True)


def _buffers(array: pa.Array) -> Stored:
    import pyarrow as pa

    if array.null_count == len(array) or str(array.type) not in _PLAIN_TYPES:
        items: list[object] = array.to_pylist()
        return items
    # The copy starts at offset 0, and leaves behind the rest of an array that this is a slice of.
    nulls, *data = pa.concat_arrays([array]).buffers()
    return Buffers(
        str(array.type),
        len(array),
        nulls.to_pybytes() if array.null_count else b"",
        tuple(buffer.to_pybytes() for buffer in data),
    )
