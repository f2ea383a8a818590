"""NumPy views of Arrow arrays, and back, without copies."""

from itertools import groupby
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Array = Any
"""A `pyarrow.Array`. Strings and bytes always have 64-bit offsets, so no size overflows them."""
Numbers = npt.NDArray[Any]

BINARY = pa.large_binary()
TEXT = pa.large_string()

_LEADING_BYTES = np.array([(1 << 64) - (1 << 64 - 8 * count) for count in range(9)], np.uint64)


def offsets_of(array: Array) -> Numbers:
    """Return where each string or list starts in the data, and where the last one ends."""
    return np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, array.offset * 8)


def lengths_of(array: Array) -> Numbers:
    """Return the length of each string or list."""
    offsets = offsets_of(array)
    lengths: Numbers = offsets[1:] - offsets[:-1]
    return lengths


def is_list(array: Array) -> bool:
    """Whether each row is a list. Such an array has no nulls, though its items may."""
    return isinstance(array, pa.LargeListArray)


def byte_offsets_of(array: Array) -> Numbers | None:
    """Return a running total of the bytes in the rows, if rows vary in size."""
    if not is_list(array):
        return offsets_of(array) if array.type in (TEXT, BINARY) else None
    offsets, inner = offsets_of(array), byte_offsets_of(array.values)
    return 8 * offsets if inner is None else 8 * offsets + inner[offsets]


def data_of(array: Array) -> Numbers:
    """Return the whole data buffer, which `offsets_of` points into."""
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)


def bounds_of(sizes: Numbers) -> Numbers:
    """Return the offsets of consecutive pieces with these sizes."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, out=bounds[1:], dtype=np.int64)
    return bounds


def binary_from(lengths: Numbers, data: object, kind: object = BINARY) -> Array:
    """Return the byte strings, or the texts, with these lengths."""
    buffers = [None, pa.py_buffer(bounds_of(lengths)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(lengths), buffers)


def lists_from(lengths: Numbers, items: Array) -> Array:
    """Return the lists with these lengths."""
    return pa.LargeListArray.from_arrays(bounds_of(lengths), items)


def blanks(count: int) -> Array:
    """Return so many empty byte strings."""
    return pa.repeat(pa.scalar(b"", BINARY), count)


def words_at(data: Numbers, starts: Numbers, lengths: Numbers) -> Numbers:
    """Return eight bytes from each start as a big-endian number, with zeros past the length."""
    if len(data) < 8:
        data = np.concatenate([data, np.zeros(8, np.uint8)])
    last = len(data) - 8
    windows: Numbers = np.ndarray((last + 1,), "<u8", data.data, strides=(1,))
    words: Numbers = windows[np.minimum(starts, last)]
    words.byteswap(inplace=True)
    near_end = np.flatnonzero(starts > last)
    words[near_end] <<= ((starts[near_end] - last) * 8).astype(np.uint64)
    words &= _LEADING_BYTES.take(lengths, mode="clip")
    return words


def join(*parts: Array | bytes) -> Array:
    """Concatenate columns and constants, row by row."""
    pieces: list[Array] = []
    # Each piece costs the same for every row, however short, so neighbouring constants become one.
    for is_constant, run in groupby(parts, lambda part: isinstance(part, bytes)):
        some = list(run)
        pieces += [pa.scalar(b"".join(some), BINARY)] if is_constant else some
    return pc.binary_join_element_wise(*pieces, pa.scalar(b"", BINARY))


def used_bytes(array: Array) -> Numbers:
    """Return the bytes of just this array's strings."""
    offsets = offsets_of(array)
    return data_of(array)[offsets[0] : offsets[-1]]


def drop_first_byte(array: Array) -> Array:
    """Return each string without its tag."""
    return pc.binary_replace_slice(array, 0, 1, b"")


def take(array: Array, rows: Numbers) -> Array:
    """Return the rows at these positions, which must be in range."""
    return pc.take(array, rows, boundscheck=False)


def inverse_of(order: Numbers) -> Numbers:
    """Return the place of each row in an order of all rows."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def interleave(parts: list[Array], rows: list[Numbers]) -> Array:
    """Return one array in which each part stands at its rows."""
    return take(pa.concat_arrays(parts), inverse_of(np.concatenate(rows)))
