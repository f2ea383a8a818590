"""Numbers the distinct keys of a column, in about half the time that Arrow's hash table takes.

Arrow waits for one cache miss after another; a NumPy gather has many in flight. So short keys are
read as a few 64-bit words and looked up, a stretch at a time, in a table with one key to a slot.
The first key to reach a slot keeps it, which favours the frequent ones. Arrow numbers the rest.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.records.arrays import Array, Numbers, offsets_of, take, used_bytes

_STRETCH = 1 << 15
_FEW = 1 << 15
_MOST_WORDS = 4
_MOST_SLOT_BITS = 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def number_distinct(pieces: Sequence[Array]) -> tuple[Array, Numbers]:
    """Return the distinct keys of a column in pieces, and the position among them of each row's."""
    rows = sum(map(len, pieces))
    if rows < _FEW:
        return _by_arrow(pieces)
    lengths = np.sort(np.diff(offsets_of(next(_stretches(pieces)))))
    usual_bytes = lengths[len(lengths) * 9 // 10]
    if usual_bytes >= 8 * _MOST_WORDS:
        return _by_arrow(pieces)
    table = _Table(rows, int(usual_bytes) // 8 + 1)
    codes, homeless, first = np.empty(rows, np.intp), [], 0
    for keys in _stretches(pieces):
        found = codes[first : first + len(keys)] = table.look_up(keys)
        homeless.append(take(keys, np.flatnonzero(found < 0)))
        first += len(keys)
    others, more = _by_arrow(homeless)
    codes[codes < 0] = more + table.count
    return pa.concat_arrays([*table.keys, others]), codes


def _stretches(pieces: Sequence[Array]) -> Iterator[Array]:
    """Join small pieces and cut large ones, so that the work on each stays in the cache."""
    held, rows = [], 0
    for number, piece in enumerate(pieces, 1):
        held.append(piece)
        rows += len(piece)
        if rows >= _STRETCH // 2 or number == len(pieces):
            keys = held[0] if len(held) == 1 else pa.concat_arrays(held)
            cuts = max(1, round(rows / _STRETCH))
            yield from (keys[rows * n // cuts : rows * (n + 1) // cuts] for n in range(cuts))
            held, rows = [], 0


def _by_arrow(pieces: Sequence[Array]) -> tuple[Array, Numbers]:
    table = pc.dictionary_encode(pa.concat_arrays(pieces))
    return table.dictionary, table.indices.to_numpy().astype(np.intp)


class _Table:
    def __init__(self, rows: int, width: int) -> None:
        slot_bits = min(rows.bit_length(), _MOST_SLOT_BITS)
        self._shift = np.uint64(64 - slot_bits)
        self._slots = np.full(1 << slot_bits, -1, np.int32)
        room = min(rows, len(self._slots))
        self._words = np.empty((room, width), np.uint64)
        self._masks = (np.tri(8 * width + 1, 8 * width, -1, np.uint8) * 255).view("<u8")
        self.keys: list[Array] = []
        """The numbered keys, in pieces."""
        self.count = 0

    def look_up(self, keys: Array) -> Numbers:
        """Return the number of each key, or -1 if it is too long or another has its slot."""
        offsets = offsets_of(keys)
        starts, lengths = offsets[:-1], offsets[1:] - offsets[:-1]
        width = self._words.shape[1]
        padded = np.concatenate([used_bytes(keys), np.zeros(8 * width, np.uint8)])
        shape = (len(padded) - 8 * width + 1,)
        windows: Numbers = np.ndarray(shape, f"V{8 * width}", padded.data, strides=(1,))
        words = windows[starts - offsets[0]].view("<u8").reshape(-1, width)
        words &= self._masks.take(lengths, axis=0, mode="clip")
        # A key that fits leaves the last byte free for its length, so equal words mean equal keys.
        fits = lengths < 8 * width
        words[:, -1] |= lengths.view(np.uint64) << np.uint64(56)
        hashes = words[:, 0] * _MIXER
        for place in range(1, width):
            hashes ^= hashes >> np.uint64(32)
            hashes += words[:, place]
            hashes *= _MIXER
        slots = (hashes >> self._shift).view(np.int64)

        codes: Numbers = self._slots.take(slots).astype(np.intp)
        new = np.flatnonzero((codes < 0) & fits)
        if len(new):
            wanted = slots[new]
            self._slots[wanted] = new
            winners = new[self._slots[wanted] == new]
            numbers = slice(self.count, self.count + len(winners))
            self._slots[slots[winners]] = np.arange(numbers.start, numbers.stop)
            self.keys.append(take(keys, winners))
            self.count = numbers.stop
            self._words[numbers] = words.take(winners, axis=0)
            codes[new] = self._slots[wanted]
        words ^= self._words.take(codes, axis=0)
        for place in range(width):
            fits &= words[:, place] == 0
        codes[~fits] = -1
        return codes
