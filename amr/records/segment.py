"""Batches as bytes, many segments at a time.

A body is a layout and then the columns, one after another, with lengths in place of offsets and
integers as narrow as they fit, a byte plane at a time. On sorted keys that is half of what Arrow's
own format takes under zstd.

A wide cluster sends segments of a few dozen pairs, for which each call to NumPy or Arrow would cost
more than the data. So the columns of a batch are encoded once and each segment takes a slice of
them, and the slices of many segments are joined before they are decoded.
"""

import struct
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zstandard

from amr.records.arrays import (
    BINARY,
    TEXT,
    Array,
    Numbers,
    binary_from,
    bounds_of,
    data_of,
    is_list,
    lengths_of,
    lists_from,
    offsets_of,
)
from amr.records.batch import Batch
from amr.records.keys.ordering import stable_order
from amr.records.pickling import pack, unpack
from amr.records.values.columns import Values
from amr.records.values.plain import NATIVE_TYPES

Body = bytes | memoryview

_PLAIN, _ZSTD = b"\0", b"\1"
_COUNTS = struct.Struct("<IIIH")
"""Rows, values, and the lengths of the layout's two parts: its form and its ranges."""
_TYPES = [*NATIVE_TYPES.values(), *map(pa.large_list, NATIVE_TYPES.values())]
_OWN_TABLES_BYTES = 1024
_TRIAL_BYTES = 1 << 15
_WORTH_COMPRESSING = 0.95


def encode_segments(batch: Batch, cuts: Numbers, zstd_level: int | None) -> Iterator[bytes]:
    """Yield a body for the rows between each cut and the next."""
    writer, value_cuts = _Writer(), batch.values_before(cuts)
    writer.unless_ones(None if len(batch) == batch.records else batch.sizes, cuts)
    if batch.weights is not None:
        writer.integers(batch.weights, cuts)
    for array in (batch.keys, batch.originals):
        if array is not None:
            writer.array(array, cuts)
    for array in batch.values.arrays:
        writer.array(array, value_cuts)
    shape, ranges = batch.values.shape, msgpack.packb(writer.ranges)
    form = msgpack.packb(
        [
            batch.combined,
            batch.weights is not None,
            batch.originals is not None,
            shape if isinstance(shape, str) else pack(shape),
            [_TYPES.index(array.type) for array in batch.values.arrays],
        ]
    )
    heads = [
        _COUNTS.pack(rows, values, len(form), len(ranges)) + form + ranges
        for rows, values in zip(np.diff(cuts).tolist(), np.diff(value_cuts).tolist(), strict=True)
    ]
    compressor = None if zstd_level is None else zstandard.ZstdCompressor(zstd_level)
    for pieces in zip(heads, *writer.columns, strict=True):
        yield (compressor and _compressed(pieces, compressor)) or b"".join([_PLAIN, *pieces])


def encode_batch(batch: Batch, zstd_level: int | None) -> bytes:
    """Return the body of one segment that holds the whole batch."""
    return next(encode_segments(batch, np.array([0, len(batch)]), zstd_level))


def decode_segments(bodies: Iterable[Body]) -> list[Batch]:
    """Return the rows of segments in their order: a batch of values, one of states, or both."""
    decompress = zstandard.ZstdDecompressor().decompress
    readers: defaultdict[bytes, _Reader] = defaultdict(_Reader)
    for number, body in enumerate(bodies):
        raw = memoryview(decompress(body[1:])) if body[:1] == _ZSTD else memoryview(body)[1:]
        rows, values, form_bytes, range_bytes = _COUNTS.unpack_from(raw)
        middle = _COUNTS.size + form_bytes
        end = middle + range_bytes
        reader = readers[bytes(raw[_COUNTS.size : middle])]
        reader.raws.append(raw)
        reader.table.append([number, end, rows, values, *msgpack.unpackb(raw[middle:end])])
    parts = defaultdict(list)
    for form, reader in readers.items():
        batch, origins = reader.batch(form)
        parts[batch.combined].append((batch, origins))
    return [_interleaved(*zip(*alike, strict=True)) for alike in parts.values()]


def decode_batch(body: Body) -> Batch:
    """Undo `encode_batch`."""
    return decode_segments([body])[0]


def plain_bytes(batch: Batch) -> int:
    """Return the size of the pairs if each carries its own key, and nothing is compressed."""
    size_bytes = 0
    for array in (batch.keys, batch.originals):
        if array is not None:
            lengths = lengths_of(array)
            size_bytes += int(lengths @ batch.row_sizes) + _range(lengths)[1] * batch.records
    return size_bytes + sum(map(_plain_bytes_of, batch.values.arrays))


def _plain_bytes_of(array: Array) -> int:
    if is_list(array) or array.type in (TEXT, BINARY):
        lengths = lengths_of(array)
        inner_bytes = _plain_bytes_of(array.flatten()) if is_list(array) else int(lengths.sum())
        return inner_bytes + _range(lengths)[1] * len(array)
    if array.type == pa.null():
        return 0
    return len(array) * (8 if array.type == pa.float64() else _range(_ints(array))[1])


def _interleaved(batches: Sequence[Batch], origins: Sequence[Numbers]) -> Batch:
    """Join batches, with their rows in the order of the segments that they came from."""
    if len(batches) == 1:
        return batches[0]
    return Batch.concat(batches).take(stable_order(np.concatenate(origins)))


_shape = lru_cache(maxsize=64)(unpack)


def _compressed(pieces: Sequence[Body], compressor: zstandard.ZstdCompressor) -> bytes | None:
    """Return the body under zstd, unless that is no smaller."""
    raw_bytes = sum(map(len, pieces))
    if raw_bytes <= 2 * _OWN_TABLES_BYTES:
        packed = [_ZSTD, compressor.compress(b"".join(pieces))]
    elif _compresses(max(pieces, key=len), raw_bytes):
        stream, packed = compressor.compressobj(raw_bytes), [_ZSTD]
        for piece in pieces:
            packed.append(stream.compress(piece))
            if len(piece) > _OWN_TABLES_BYTES:  # Each column gets entropy tables of its own.
                packed.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        packed.append(stream.flush())
    else:
        return None
    body = b"".join(packed)
    return body if len(body) <= raw_bytes else None


def _compresses(largest: Body, raw_bytes: int) -> bool:
    """Try a little of a column that is most of the segment, to spare data that cannot shrink."""
    if len(largest) < max(4 * _TRIAL_BYTES, _WORTH_COMPRESSING * raw_bytes):
        return True
    trials = [largest[start : start + _TRIAL_BYTES] for start in (0, len(largest) // 2)]
    packed_bytes = sum(len(zstandard.compress(trial, 1)) for trial in trials)
    return packed_bytes < _WORTH_COMPRESSING * sum(map(len, trials))


def _range(numbers: Numbers) -> tuple[int, int]:
    """Return the least number, and the bytes that it takes to count from there to any other."""
    least = int(numbers.min())
    return least, max(1, ((int(numbers.max()) - least).bit_length() + 7) // 8)


def _ints(array: Array) -> Numbers:
    array = array if array.type == pa.int64() else array.cast(pa.int64())
    numbers: Numbers = (array.fill_null(0) if array.null_count else array).to_numpy()
    return numbers


def _totals(lengths: Numbers, counts: Numbers) -> Numbers:
    """Add up the lengths of each segment, which has so many of them."""
    totals: Numbers = np.add.reduceat(lengths, bounds_of(counts)[:-1])
    return totals


class _Writer:
    """Gathers, for each plane of bytes, every segment's slice of it."""

    def __init__(self) -> None:
        self.columns: list[list[memoryview]] = []
        self.ranges: list[int] = []

    def raw(self, data: Numbers, cuts: Numbers) -> None:
        view = data.data
        self.columns.append([view[start:stop] for start, stop in pairwise(cuts.tolist())])

    def integers(self, numbers: Numbers, cuts: Numbers) -> None:
        least, width = _range(numbers)
        self.ranges += least, width
        planes = (numbers - least).astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)
        for place in range(width):
            self.raw(np.ascontiguousarray(planes[:, place]), cuts)

    def unless_ones(self, numbers: Numbers | None, cuts: Numbers) -> None:
        """None stands for ones, which take no bytes and leave the form as it is."""
        if numbers is None:
            self.ranges += 1, 0
        else:
            self.integers(numbers, cuts)

    def array(self, array: Array, cuts: Numbers) -> None:
        if array.type == pa.null():
            return
        if is_list(array):
            offsets = offsets_of(array)
            self.integers(lengths_of(array), cuts)
            self.array(array.flatten(), offsets[cuts] - offsets[0])
            return
        self.unless_ones(_ints(array.is_valid()) if array.null_count else None, cuts)
        if array.type in (TEXT, BINARY):
            offsets = offsets_of(array)
            self.integers(np.diff(offsets), cuts)
            self.raw(data_of(array), offsets[cuts])
        elif array.type == pa.float64():
            floats = array.fill_null(0) if array.null_count else array
            self.raw(floats.to_numpy().view(np.uint8), 8 * cuts)
        else:
            self.integers(_ints(array), cuts)


class _Reader:
    """Reads segments of one form side by side. Its counts and places have an entry for each."""

    def __init__(self) -> None:
        self.raws: list[memoryview] = []
        self.table: list[list[int]] = []

    def batch(self, form: bytes) -> tuple[Batch, Numbers]:
        """Return all the rows, and the number of the segment that each came from."""
        combined, has_weights, has_originals, shape, types = msgpack.unpackb(form)
        numbers, self._places, rows, counts, *ranges = np.array(self.table, np.int64).T
        self._ranges = deque(zip(ranges[::2], ranges[1::2], strict=True))
        sizes = self._unless_ones(rows)
        weights = self._integers(rows) if has_weights else None
        keys = self._array(BINARY, rows)
        originals = self._array(BINARY, rows) if has_originals else None
        arrays = tuple(self._array(_TYPES[number], counts) for number in types)
        values = Values(shape if isinstance(shape, str) else _shape(shape), arrays)
        return Batch(keys, values, originals, sizes, weights, combined), np.repeat(numbers, rows)

    def _raw(self, sizes: Numbers) -> Numbers:
        starts, self._places = self._places, self._places + sizes
        spans = zip(self.raws, starts.tolist(), self._places.tolist(), strict=True)
        pieces = [raw[start:stop] for raw, start, stop in spans]
        return np.frombuffer(pieces[0] if len(pieces) == 1 else b"".join(pieces), np.uint8)

    def _integers(self, counts: Numbers) -> Numbers:
        leasts, widths = self._ranges.popleft()
        numbers = np.zeros(counts.sum(), "<i8")
        planes = numbers.view(np.uint8).reshape(-1, 8)
        for place in range(widths.max()):
            is_wide = widths > place
            chosen = slice(None) if is_wide.all() else np.repeat(is_wide, counts)
            planes[chosen, place] = self._raw(counts * is_wide)
        numbers += leasts if len(leasts) == 1 else np.repeat(leasts, counts)
        return numbers

    def _unless_ones(self, counts: Numbers) -> Numbers | None:
        leasts, widths = self._ranges[0]
        if widths.any() or (leasts != 1).any():
            return self._integers(counts)
        self._ranges.popleft()
        return None

    def _array(self, kind: pa.DataType, counts: Numbers) -> Array:
        if kind == pa.null():
            return pa.nulls(counts.sum())
        if isinstance(kind, pa.LargeListType):
            lengths = self._integers(counts)
            return lists_from(lengths, self._array(kind.value_type, _totals(lengths, counts)))
        valid = self._unless_ones(counts)
        if kind in (TEXT, BINARY):
            lengths = self._integers(counts)
            array = binary_from(lengths, self._raw(_totals(lengths, counts)), kind)
        elif kind == pa.float64():
            array = pa.array(self._raw(8 * counts).view(np.float64).copy())
        else:
            array = pa.array(self._integers(counts))
            array = array if kind == pa.int64() else array.cast(kind)
        return array if valid is None else pc.if_else(valid > 0, array, None)
