"""The canonical form of dates, datetimes and durations, a column at a time. See `canonical`."""

import numpy as np
import pyarrow as pa

from amr.records.arrays import Array, binary_from, used_bytes
from amr.records.keys import canonical as keys
from amr.records.values.codings import Coding, coded, decoded

_LETTERS = {Coding.of(*meaning): letter for letter, meaning in keys.PLAIN_MOMENTS.items()}
_WIDTH = 2 + keys.MOMENT_DIGITS + keys.NANOSECOND_DIGITS
_SHIFTS = range(7 * keys.MOMENT_DIGITS - 7, -1, -7)
_MIDDLE = 0x40
"""The first digit of zero, which sorts after the negative counts."""


def encode_moments(moments: list[object], kind: type) -> Array | None:
    """Encode keys of exactly this type, if all of them are plain and alike."""
    if not any(kind is coding.kind for coding in _LETTERS) or not keys.is_plain(moments[0]):
        return None
    if (found := coded(moments, kind)) is None or found[0] not in _LETTERS:
        return None
    counts = found[1].to_numpy()
    table = np.full((len(counts), _WIDTH), 0x80, np.uint8)
    table[:, :2] = keys.TEMPORAL[0], _LETTERS[found[0]][0]
    for place, shift in enumerate(_SHIFTS, 2):
        table[:, place] = (counts >> shift).astype(np.uint8) | 0x80
    table[:, 2] ^= _MIDDLE
    return binary_from(np.full(len(counts), _WIDTH), table)


def decode_moments(encoded: Array) -> list[object] | None:
    """Decode plain keys of one kind that count within 63 bits; return None for any others."""
    data = used_bytes(encoded)
    if len(data) != _WIDTH * len(encoded):
        return None
    table = data.reshape(-1, _WIDTH)
    meaning = keys.PLAIN_MOMENTS.get(bytes(table[0, 1:2]))
    counts = np.zeros(len(table), np.int64)
    for place, shift in enumerate(_SHIFTS, 2):
        counts |= (table[:, place] & 0x7F).astype(np.int64) << shift
    is_small = (table[:, 2] & 0x7F == _MIDDLE + (counts >> 63)).all() and counts.min() > -(2**63)
    if meaning is None or not is_small or (table[:, 1] != table[0, 1]).any():
        return None
    return decoded(Coding.of(*meaning), pa.array(counts))
