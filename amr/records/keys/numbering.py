"""Numbers the distinct keys of a column, in about half the time that Arrow's hash table takes.

Arrow waits for one cache miss after another; a NumPy gather has many in flight. So short keys are
read as a few 64-bit words and looked up, a stretch at a time, in a table with one key to a slot.
The first key to reach a slot keeps it, which favours the frequent ones. Arrow numbers the rest.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.records.arrays import Array, Numbers, blanks, lengths_of, offsets_of, take, used_bytes

_STRETCH = 1 << 15
_FEW = 1 << 15
_WIDTHS = (1, 2, 4, 4)
"""The words for keys of under 8, 16, 24 and 32 bytes. A row of flags must be one NumPy integer."""
_EMPTY = -1
_MOST_SLOT_BITS = 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def number_distinct(pieces: Sequence[Array]) -> tuple[Array, Numbers]:
    """Return the distinct keys of a column in pieces, and the position among them of each row's."""
    rows = sum(map(len, pieces))
    table = KeyTable.fitting(next(_stretches(pieces)), rows) if rows >= _FEW else None
    if table is None:
        return _by_arrow(pa.concat_arrays(pieces))
    codes, places, unplaced = table.number(pieces)
    others, more = _by_arrow(unplaced)
    codes[places] = more + table.count
    return pa.concat_arrays([table.distinct(), others]), codes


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


def _by_arrow(keys: Array) -> tuple[Array, Numbers]:
    table = pc.dictionary_encode(keys)
    return table.dictionary, table.indices.to_numpy().astype(np.intp)


class KeyTable:
    """Gives each key that finds a slot the next number, for good."""

    def __init__(self, most_keys: int, width: int) -> None:
        slot_bits = min(most_keys.bit_length(), _MOST_SLOT_BITS)
        self._shift = np.uint64(64 - slot_bits)
        self._slots = np.full(1 << slot_bits, _EMPTY, np.int32)
        self._words = np.empty((len(self._slots) + 1, width), np.uint64)
        self._words[_EMPTY] = ~np.uint64(0)  # No key has that length.
        self._masks = (np.tri(8 * width + 1, 8 * width, -1, np.uint8) * 255).view("<u8")
        self._masks[-1] = 0
        self._keys = [blanks(0)]
        self.count = 0

    @staticmethod
    def fitting(sample: Array, most_keys: int = 1 << _MOST_SLOT_BITS) -> "KeyTable | None":
        """Return a table for keys like these, or None if they are too long."""
        lengths = np.sort(lengths_of(sample))
        words = lengths[len(lengths) * 9 // 10] // 8
        return KeyTable(most_keys, _WIDTHS[words]) if words < len(_WIDTHS) else None

    @property
    def size_bytes(self) -> int:
        """The memory in use, apart from that of `distinct`."""
        return self._slots.nbytes + self._words[: self.count].nbytes

    def distinct(self) -> Array:
        """Return the keys, in the order of their numbers."""
        self._keys = [pa.concat_arrays(self._keys)]
        return self._keys[0]

    def number(self, pieces: Sequence[Array]) -> tuple[Numbers, Numbers, Array]:
        """Return each row's number, and the rows and keys that are too long or find no slot."""
        codes, places, unplaced, first = np.empty(sum(map(len, pieces)), np.intp), [], [], 0
        for keys in _stretches(pieces):
            missed = self._look_up(keys, codes[first : first + len(keys)])
            unplaced.append(take(keys, missed))
            places.append(missed + first)
            first += len(keys)
        return codes, np.concatenate(places), pa.concat_arrays(unplaced)

    def _look_up(self, keys: Array, codes: Numbers) -> Numbers:
        words, lengths = self._as_words(keys)
        slots = self._slots_of(words)
        codes[:] = self._slots.take(slots)
        missed = self._unlike(words, codes)
        new = missed[(codes[missed] == _EMPTY) & (lengths[missed] < 8 * words.shape[1])]
        if not len(new):
            return missed
        wanted = slots[new]
        self._slots[wanted] = new
        winners = new[self._slots[wanted] == new]
        numbers = slice(self.count, self.count + len(winners))
        self._slots[slots[winners]] = np.arange(numbers.start, numbers.stop)
        self._words[numbers] = words.take(winners, axis=0)
        self._keys.append(take(keys, winners))
        self.count = numbers.stop
        codes[new] = self._slots[wanted]
        return missed[self._unlike(words.take(missed, axis=0), codes[missed])]

    def _as_words(self, keys: Array) -> tuple[Numbers, Numbers]:
        """The last byte is the length, so keys that fit are equal just when their words are."""
        offsets, size = offsets_of(keys), 8 * self._words.shape[1]
        lengths = np.minimum(offsets[1:] - offsets[:-1], size)
        padded = np.concatenate([used_bytes(keys), np.zeros(size, np.uint8)])
        windows: Numbers = np.ndarray(len(padded) - size + 1, f"V{size}", padded.data, strides=(1,))
        words = windows[offsets[:-1] - offsets[0]].view("<u8").reshape(-1, size // 8)
        words &= self._masks.take(lengths, axis=0)
        words.view(np.uint8)[:, -1] = lengths
        return words, lengths

    def _slots_of(self, words: Numbers) -> Numbers:
        hashes: Numbers = words[:, 0] * _MIXER
        for place in range(1, words.shape[1]):
            hashes ^= hashes >> np.uint64(32)
            hashes += words[:, place]
            hashes *= _MIXER
        hashes >>= self._shift
        return hashes.view(np.int64)

    def _unlike(self, words: Numbers, codes: Numbers) -> Numbers:
        """Return the rows whose words are not those of the key with their number."""
        differs = words != self._words.take(codes, axis=0)
        return np.flatnonzero(differs.view(f"u{words.shape[1]}")[:, 0] != 0)
