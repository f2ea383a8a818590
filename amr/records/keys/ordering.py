"""A stable sort of byte strings, several times faster than Arrow's.

NumPy sorts plain 64-bit numbers with vector instructions. So each pass packs, for every key that is
still tied, its tie's number, the key's next bits and its position into one number, and sorts those.
Most keys are settled after one or two passes. Arrow sorts what is left after a few.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.records.arrays import Array, Numbers, data_of, inverse_of, offsets_of, take, words_at

_MOST_PASSES = 6
_FEW = 256
_BITS_PER_WORD = 56
"""A word that starts inside a byte has at least this many true bits."""


def sort_order(keys: Array) -> tuple[Numbers, Numbers]:
    """Return the rows in key order, and a mask of the places in it where a new key starts."""
    order = np.arange(len(keys))
    first = np.zeros(len(keys), bool)
    first[:1] = True
    tied = _sort_by_words(keys, order, first) if len(keys) > _FEW else order.copy()
    if len(tied):
        rest = take(keys, order[tied]) if len(keys) > _FEW else keys
        moves = pc.sort_indices(rest).to_numpy()
        order[tied] = order[tied][moves]
        first[tied] = starts_of(take(rest, moves))
    return order, first


def ranked(items: Array) -> tuple[Array, Numbers]:
    """Return the distinct strings or integers in order, and the place of each row's among them."""
    table = pc.dictionary_encode(items)
    distinct = table.dictionary
    order = distinct.to_numpy().argsort() if items.type == pa.int64() else sort_order(distinct)[0]
    return take(distinct, order), inverse_of(order).take(table.indices.to_numpy())


def starts_of(keys: Array) -> Numbers:
    """Return a mask of the keys that differ from the one before."""
    differs = pc.not_equal(keys[1:], keys[:-1]).to_numpy(zero_copy_only=False)
    return np.concatenate([[True], differs])


def stable_order(codes: Numbers) -> Numbers:
    """Return the stable order of small non-negative integers."""
    return _sort_with_positions(codes.astype(np.uint64), len(codes).bit_length())[1]


def _sort_with_positions(numbers: Numbers, position_bits: int) -> tuple[Numbers, Numbers]:
    numbers <<= np.uint64(position_bits)
    numbers |= np.arange(len(numbers), dtype=np.uint64)
    numbers.sort()
    positions = (numbers & np.uint64((1 << position_bits) - 1)).view(np.int64)
    numbers >>= np.uint64(position_bits)
    return numbers, positions


def _sort_by_words(keys: Array, order: Numbers, first: Numbers) -> Numbers:
    """Refine `order` and `first` in place, and return the places that are still tied."""
    offsets, data = offsets_of(keys), data_of(keys)
    # These describe the tied keys only, in their present order.
    places, rows, heads = order.copy(), order.copy(), first.copy()
    starts, lengths = offsets[:-1], np.diff(offsets)
    depth_bits = 0
    for _ in range(_MOST_PASSES):
        skipped, shift = divmod(depth_bits, 8)
        words = words_at(data, starts + skipped, lengths - skipped)
        words <<= np.uint64(shift)
        words >>= np.uint64(64 - _BITS_PER_WORD)
        varying = int(np.bitwise_or.reduce((words[1:] ^ words[:-1]) * ~heads[1:])).bit_length()
        depth_bits += _BITS_PER_WORD
        if varying:
            ties = int(np.count_nonzero(heads))
            position_bits = len(words).bit_length()
            used = min(varying, 64 - position_bits - (ties - 1).bit_length())
            depth_bits -= varying - used
            words >>= np.uint64(varying - used)
            words &= np.uint64((1 << used) - 1)
            if ties > 1:
                words |= (np.cumsum(heads, dtype=np.uint64) - np.uint64(1)) << np.uint64(used)
            words, moves = _sort_with_positions(words, position_bits)
            np.not_equal(words[1:], words[:-1], out=heads[1:])
            rows, lengths = rows[moves], lengths[moves]
            everything = slice(None) if len(places) == len(order) else places
            order[everything], first[everything] = rows, heads

        # A tie is open while a key goes on, or while zero padding hides unequal lengths.
        unsettled = (lengths[1:] > depth_bits // 8) | (lengths[1:] != lengths[:-1])
        unsettled &= ~heads[1:]
        if not unsettled.any():
            return places[:0]
        tie_of = np.cumsum(heads)
        is_open = np.zeros(tie_of[-1] + 1, bool)
        is_open[tie_of[1:][unsettled]] = True
        kept = np.flatnonzero(is_open[tie_of])
        if len(kept) < len(places):
            places, rows, heads, lengths = places[kept], rows[kept], heads[kept], lengths[kept]
        if len(places) <= _FEW:
            break
        starts = offsets[rows]
    return places
