"""The canonical form of numbers, a column at a time. `canonical` is the definition."""

import numpy as np
import pyarrow as pa

from amr.records.arrays import Array, Numbers, binary_from, data_of, offsets_of, words_at
from amr.records.keys import canonical as keys

_SIGN = np.uint64(1 << 63)
_WIDTH = 1 + keys.FLOAT_DIGITS


def encode_numbers(numbers: Numbers) -> Array:
    """Encode float64 or int64 numbers."""
    floats = numbers.astype(np.float64)
    rest = None
    if numbers.dtype.kind == "i" and np.abs(floats).max(initial=0) >= keys.EXACT_INTS:
        floats = np.minimum(floats, np.nextafter(2.0**63, 0))
        floats = np.where(floats.astype(np.int64) > numbers, np.nextafter(floats, -np.inf), floats)
        rest = numbers - floats.astype(np.int64)
    negative = floats < 0
    bits = np.abs(floats).view(np.uint64)
    bits[np.isnan(floats)] = keys.NAN_BITS
    np.subtract(_SIGN, bits, out=bits, where=negative)

    lowest_bit = np.bitwise_count((bits - np.uint64(1)) & ~bits)
    lengths = (_WIDTH - lowest_bit // 7).astype(np.int64)
    if rest is not None:
        lengths[rest > 0] = _WIDTH + keys.REST_DIGITS
    width = int(lengths.max(initial=1))
    table = np.empty((len(bits), width), np.uint8)
    table[:, 0] = keys.POSITIVE[0] - negative
    for place in range(1, min(width, _WIDTH)):
        table[:, place] = (bits >> np.uint64(63 - 7 * place)).astype(np.uint8) | 0x80
    if rest is not None and width > _WIDTH:
        table[:, -2], table[:, -1] = rest >> 7 | 0x80, rest & 0x7F | 0x80
    kept = np.arange(width) < np.arange(width + 1)[:, None]
    return binary_from(lengths, table[kept.take(lengths, axis=0)])


def decode_numbers(encoded: Array) -> Array | None:
    """Decode numbers that are all int64 or all fractions; return None for any other mix."""
    offsets, data = offsets_of(encoded), data_of(encoded)
    starts, lengths = offsets[:-1], np.diff(offsets)
    head = words_at(data, starts + 1, lengths - 1)
    tail = words_at(data, starts + 9, lengths - 9)
    bits = _digit(tail, 0)
    for place in range(min(int(lengths.max()) - 1, 8)):
        bits |= _digit(head, place) << np.uint64(56 - 7 * place)
    np.negative(bits, out=bits, where=data[starts] == keys.NEGATIVE[0])
    floats = bits.view(np.float64)
    whole = np.isfinite(floats) & (floats == np.floor(floats))
    if not whole.any():
        return pa.array(floats)
    if not whole.all() or floats.min() < -(2.0**63) or floats.max() >= 2.0**63:
        return None
    rest = _digit(tail, 1) << np.uint64(7) | _digit(tail, 2)
    return pa.array(floats.astype(np.int64) + rest.astype(np.int64))


def _digit(words: Numbers, place: int) -> Numbers:
    return words >> np.uint64(56 - 8 * place) & np.uint64(0x7F)
