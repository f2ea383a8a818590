"""Hashes of canonical keys. They depend on the bytes alone, so every process agrees."""

import numpy as np
import xxhash

from amr.records.arrays import (
    Array,
    Numbers,
    data_of,
    lengths_of,
    offsets_of,
    take,
    used_bytes,
    words_at,
)

_LONGEST_BY_WORDS = 32
"""Past this many bytes, one xxh3 call for a key is cheaper than a pass for each of its words."""
_MIXERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))
_BLOCK_BYTES = 1 << 20


def key_hashes(keys: Array) -> Numbers:
    """Return 32 well-mixed bits for each key, as uint64."""
    offsets, data = offsets_of(keys), data_of(keys)
    starts, lengths = offsets[:-1], np.diff(offsets)
    hashes = _mix(words_at(data, starts, lengths) + lengths.view(np.uint64))
    is_long = lengths > _LONGEST_BY_WORDS
    rows = np.flatnonzero(~is_long & (lengths > 8))
    for depth in range(8, _LONGEST_BY_WORDS, 8):
        rows = rows[lengths[rows] > depth]
        hashes[rows] = _mix(
            hashes[rows] ^ words_at(data, starts[rows] + depth, lengths[rows] - depth)
        )
    rows = np.flatnonzero(is_long)
    for some in np.array_split(rows, 1 + int(lengths[rows].sum()) // _BLOCK_BYTES):
        long_keys = take(keys, some).to_pylist()
        hashes[some] = np.fromiter(map(xxhash.xxh3_64_intdigest, long_keys), np.uint64)
    return hashes >> np.uint64(32)


def java_hashes(strings: Array, seed: int | Numbers) -> Numbers:
    """Return `h = 31 * h + signed byte` over each string, from `seed`, as uint32."""
    lengths = lengths_of(strings)
    powers = np.full(lengths.max(initial=0) + 1, 31, np.uint32)
    powers[0] = 1
    powers = np.cumprod(powers, dtype=np.uint32)
    hashes: Numbers = powers[lengths] * np.asarray(seed, np.uint32)
    step = max(1, _BLOCK_BYTES * len(strings) // max(1, int(lengths.sum())))
    for first in range(0, len(strings), step):
        rows = slice(first, first + step)
        ends = np.cumsum(lengths[rows])
        terms = used_bytes(strings[rows]).view(np.int8).astype(np.uint32)
        terms *= powers[np.repeat(ends - 1, lengths[rows]) - np.arange(len(terms))]
        sums = np.zeros(len(terms) + 1, np.uint32)
        np.cumsum(terms, out=sums[1:])
        hashes[rows] += sums[ends] - sums[ends - lengths[rows]]
    return hashes


def _mix(words: Numbers) -> Numbers:
    for mixer in _MIXERS:
        words ^= words >> np.uint64(31)
        words *= mixer
    words ^= words >> np.uint64(31)
    return words
