"""A batch as bytes.

Columns go one after another, with lengths in place of offsets and integers as narrow as they fit,
a byte plane at a time. On sorted keys that is half of what Arrow's own format takes under zstd.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import zstandard

from amr.records.arrays import BINARY, TEXT, Array, Numbers, binary_from, offsets_of, used_bytes
from amr.records.batch import Batch
from amr.records.pickling import pack, unpack
from amr.records.values.columns import NATIVE_TYPES, Values

_PLAIN, _ZSTD = b"\0", b"\1"
_LAYOUT_LENGTH = struct.Struct("<I")
_TYPES = list(NATIVE_TYPES.values())
_TRIAL_BYTES = 1 << 15
_WORTH_COMPRESSING = 0.95


def encode_batch(batch: Batch, zstd_level: int | None) -> tuple[bytes, int]:
    """Return a segment's body, and its size before compression."""
    writer = _Writer()
    columns = [batch.keys, batch.originals, *batch.values.arrays]
    sizes = None if len(batch) == batch.records else batch.sizes
    shape = batch.values.shape
    layout = msgpack.packb(
        [
            batch.combined,
            shape if isinstance(shape, str) else pack(shape),
            [None if n is None else writer.integers(n) for n in (sizes, batch.weights)],
            [None if array is None else writer.array(array) for array in columns],
        ]
    )
    pieces = [_LAYOUT_LENGTH.pack(len(layout)) + layout, *writer.pieces]
    raw_bytes = sum(map(len, pieces))
    if zstd_level is not None and _compresses(max(pieces, key=len), raw_bytes):
        stream = zstandard.ZstdCompressor(zstd_level).compressobj(raw_bytes)
        packed = [_ZSTD]
        for piece in pieces:
            packed.append(stream.compress(piece))
            if len(piece) > 1024:
                # Each column gets entropy tables of its own.
                packed.append(stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        packed.append(stream.flush())
        if sum(map(len, packed)) <= raw_bytes:
            return b"".join(packed), raw_bytes + 1
    return b"".join([_PLAIN, *pieces]), raw_bytes + 1


def decode_batch(body: bytes | memoryview) -> Batch:
    """Undo `encode_batch`."""
    raw = memoryview(body)[1:]
    if body[:1] == _ZSTD:
        raw = memoryview(zstandard.decompress(raw))
    reader = _Reader(raw)
    (layout_bytes,) = _LAYOUT_LENGTH.unpack(reader.raw(_LAYOUT_LENGTH.size))
    combined, shape, counts, columns = msgpack.unpackb(reader.raw(layout_bytes))
    sizes, weights = (None if n is None else reader.integers(*n) for n in counts)
    keys, originals, *arrays = (None if c is None else reader.array(*c) for c in columns)
    values = Values(shape if isinstance(shape, str) else _shape(shape), tuple(arrays))
    return Batch(keys, values, originals, sizes, weights, combined)


_shape = lru_cache(maxsize=64)(unpack)


def _compresses(largest: Any, raw_bytes: int) -> bool:
    """Try a little of a column that is most of the segment, to spare data that cannot shrink."""
    if len(largest) < max(4 * _TRIAL_BYTES, _WORTH_COMPRESSING * raw_bytes):
        return True
    trials = list(_trials(largest))
    packed_bytes = sum(len(zstandard.compress(trial, 1)) for trial in trials)
    return packed_bytes < _WORTH_COMPRESSING * sum(map(len, trials))


def _trials(piece: Any) -> Iterator[Any]:
    for start in (0, len(piece) // 2):
        yield piece[start : start + _TRIAL_BYTES]


class _Writer:
    def __init__(self) -> None:
        self.pieces: list[Any] = []

    def integers(self, numbers: Numbers) -> list[int]:
        least = int(numbers.min())
        width = max(1, ((int(numbers.max()) - least).bit_length() + 7) // 8)
        planes = (numbers - least).astype("<i8", copy=False).view(np.uint8).reshape(-1, 8)
        self.pieces += [np.ascontiguousarray(planes[:, place]).data for place in range(width)]
        return [len(numbers), least, width]

    def array(self, array: Array) -> list[Any]:
        kind, count, has_nulls = array.type, len(array), array.null_count > 0
        details = None
        if kind != pa.null():
            if has_nulls:
                self.pieces.append(
                    np.packbits(array.is_valid().to_numpy(zero_copy_only=False)).data
                )
            if kind in (TEXT, BINARY):
                details = self.integers(np.diff(offsets_of(array)))
                self.pieces.append(used_bytes(array).data)
            elif kind == pa.float64():
                self.pieces.append(array.fill_null(0).to_numpy().view(np.uint8).data)
            else:
                details = self.integers(array.cast(pa.int64()).fill_null(0).to_numpy())
        return [_TYPES.index(kind), count, has_nulls, details]


class _Reader:
    def __init__(self, raw: memoryview) -> None:
        self._rest = raw

    def raw(self, size_bytes: int) -> memoryview:
        piece, self._rest = self._rest[:size_bytes], self._rest[size_bytes:]
        return piece

    def integers(self, count: int, least: int, width: int) -> Numbers:
        numbers = np.frombuffer(self.raw(count), np.uint8).astype("<i8")
        planes = numbers.view(np.uint8).reshape(-1, 8)
        for place in range(1, width):
            planes[:, place] = np.frombuffer(self.raw(count), np.uint8)
        numbers += least
        return numbers

    def array(self, type_number: int, count: int, has_nulls: bool, details: list[int]) -> Array:
        kind = _TYPES[type_number]
        if kind == pa.null():
            return pa.nulls(count)
        valid = self.raw((count + 7) // 8) if has_nulls else None
        if kind in (TEXT, BINARY):
            lengths = self.integers(*details)
            array = binary_from(lengths, self.raw(int(lengths.sum())), kind)
        elif kind == pa.float64():
            array = pa.array(np.frombuffer(self.raw(8 * count), np.float64).copy())
        else:
            array = pa.array(self.integers(*details)).cast(kind)
        if valid is None:
            return array
        return pc.if_else(
            np.unpackbits(np.frombuffer(valid, np.uint8), count=count) > 0, array, None
        )
