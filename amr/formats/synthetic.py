"""Pairs with Zipf-distributed keys, made in the workers.

Record n uses draw n of a generator that can jump, so no split size changes the records. Spelling a
key costs more than drawing it, so the names of the hottest keys are spelled once and looked up.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING

from amr.formats.storage.splitting import BlockSource, split_size, spread
from amr.formats.text.limits import BLOCK_BYTES, MOST_RECORD_BYTES
from amr.model.errors import UsageError
from amr.model.stores import Chunk, Split, numbered

if TYPE_CHECKING:  # The driver plans splits, and loads neither library.
    import numpy as np
    import pyarrow as pa

    from amr.records.arrays import Numbers

_KEY_BYTES = 16
_TABLED_KEYS = 4096
_NAMED_KEYS = 1 << 15
_MOST_EXACT = 2**53


@dataclass(frozen=True)
class Zipf(BlockSource):
    """The source that `zipf` returns. The `part` of a split is a range of record numbers."""

    records: int
    keys: int
    exponent: float
    value_bytes: int
    seed: int
    rename: bool
    value_range: tuple[int, int] | None

    has_pair_columns = True

    @property
    def _record_bytes(self) -> int:
        return _KEY_BYTES + self.value_bytes

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """Cut the record numbers into ranges."""
        size_bytes = split_size(split_bytes, self.records * self._record_bytes, mappers)
        return list(map(self._split, self._cut(range(self.records), size_bytes)))

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Return short ranges from all over a split."""
        return list(map(self._split, spread(self._cut(split.part, size_bytes), count)))

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of `(key, value)`."""
        for chunk in self.batches(split):
            keys, values = (column.to_numpy(False).tolist() for column in chunk.records.columns)
            yield Chunk(list(zip(keys, values, strict=True)), chunk.place, chunk.size_bytes)

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with the columns `key` and `value`."""
        import pyarrow as pa

        for numbers in self._cut(split.part, BLOCK_BYTES):
            batch = pa.record_batch({"key": self._keys(numbers), "value": self._values(numbers)})
            yield Chunk(batch, numbered("zipf", numbers.start + 1), self._split(numbers).size_bytes)

    def _cut(self, numbers: range, size_bytes: int) -> list[range]:
        step = max(size_bytes // self._record_bytes, 1)
        return [numbers[start : start + step] for start in range(0, len(numbers), step)]

    def _split(self, numbers: range) -> Split:
        return Split(numbers, len(numbers) * self._record_bytes)

    def _bits(self, stream: int, drawn: int) -> np.random.BitGenerator:
        import numpy as np

        return np.random.PCG64([self.seed, stream]).advance(drawn)

    def _keys(self, numbers: range) -> pa.Array:
        import numpy as np
        import pyarrow as pa

        ranks, names = self._ranks(numbers), _hot_names(self)
        if len(far := np.flatnonzero(ranks >= len(names))):
            rare = self._names(ranks[far])
            ranks[far] = len(names) + np.arange(len(far))
            names = pa.concat_arrays([names, rare])
        return names.take(ranks)

    def _names(self, ranks: Numbers) -> pa.Array:
        import pyarrow as pa
        import pyarrow.compute as pc

        numbers = pa.array(self._shuffled(ranks) if self.rename else ranks)
        return pc.binary_replace_slice(numbers.cast(pa.string()), 0, 0, "key-")

    def _shuffled(self, ranks: Numbers) -> Numbers:
        """Permute `range(keys)` by the seed, with no table.

        Each step below can be undone, so together they permute the numbers of so many bits. One
        that lands past the keys goes through again.
        """
        import numpy as np

        bits = self.keys.bit_length()
        numbers, rows = ranks.astype(np.uint64), np.arange(len(ranks))
        steps = self._bits(2, 0).random_raw((4, 2))
        while len(rows):
            mixed = numbers[rows]
            for factor, shift in steps:
                mixed = (mixed * (factor | np.uint64(1)) + shift) & np.uint64(2**bits - 1)
                mixed ^= mixed >> np.uint64(bits // 2 + 1)
            numbers[rows] = mixed
            rows = rows[mixed >= self.keys]
        return numbers

    def _ranks(self, numbers: range) -> Numbers:
        """Invert the distribution: by table for the hot keys, and by its integral for the rest.

        Past the table the integral is within 1e-7 of a key's weight, and needs no memory per key.
        """
        import numpy as np

        tabled = min(self.keys, _TABLED_KEYS)
        table = np.cumsum(np.arange(1.0, tabled + 1) ** -self.exponent)
        edge, power = tabled + 0.5, 1 - self.exponent
        scale, width = edge**power, math.log((self.keys + 0.5) / edge)
        tail = scale * math.expm1(power * width) / power if power else width
        draws = np.random.Generator(self._bits(0, numbers.start)).random(len(numbers))
        draws *= table[-1] + tail
        ranks = np.searchsorted(table, draws, side="right")
        far = np.flatnonzero(ranks == tabled)
        mass = (draws[far] - table[-1]) / scale
        logs = np.log1p(np.maximum(mass * power, 2**-53 - 1)) / power if power else mass
        ranks[far] = np.minimum(edge * np.exp(logs) - 0.5, self.keys - 1)
        return ranks

    def _values(self, numbers: range) -> pa.Array:
        import numpy as np
        import pyarrow as pa

        if self.value_range:
            low, high = self.value_range
            offsets = self._bits(1, numbers.start).random_raw(len(numbers)) % (high - low + 1)
            return pa.array(offsets.view(np.int64) + low)
        if not self.value_bytes:
            return pa.array(np.ones(len(numbers), np.int64))
        words = -(-self.value_bytes // 8)
        drawn = self._bits(1, numbers.start * words).random_raw((len(numbers), words))
        data = pa.py_buffer(drawn.view(np.uint8)[:, : self.value_bytes].tobytes())
        fixed = pa.Array.from_buffers(pa.binary(self.value_bytes), len(numbers), [None, data])
        return fixed.cast(pa.binary())


@lru_cache(4)
def _hot_names(source: Zipf) -> pa.Array:
    import numpy as np

    return source._names(np.arange(min(source.keys, source.records, _NAMED_KEYS)))


def zipf(
    records: int,
    keys: int,
    exponent: float = 1.0,
    value_bytes: int = 0,
    seed: int = 0,
    rename: bool = False,
    value_range: tuple[int, int] | None = None,
) -> Zipf:
    """Make `records` pairs whose keys, "key-0" (the hottest) and on, follow Zipf's law.

    The key of rank r has the weight `(r + 1) ** -exponent`, so 0 is uniform. With `rename`, the
    seed also shuffles which name has which rank. The value is 1, or `value_bytes` random bytes, or
    a random integer in `value_range=(low, high)`, both ends included.
    """
    if not isinstance(exponent, Real) or not 0 <= exponent <= 50:
        raise UsageError(f"zipf's exponent={exponent!r} must be a number from 0 to 50.")
    if not isinstance(rename, bool):
        raise UsageError(f"zipf's rename={rename!r} must be True or False.")
    if value_range is not None:
        if not isinstance(value_range, Sequence) or len(value_range) != 2:
            raise UsageError(f"zipf's value_range={value_range!r} must be as in (-50, 50).")
        if value_bytes:
            raise UsageError(
                "zipf's values are bytes or integers: give value_bytes or value_range."
            )
        low = _whole("value_range[0]", value_range[0], -_MOST_EXACT, _MOST_EXACT)
        value_range = low, _whole("value_range[1]", value_range[1], low, _MOST_EXACT)
    return Zipf(
        records=_whole("records", records, 0, _MOST_EXACT),
        keys=_whole("keys", keys, 1, _MOST_EXACT),
        exponent=float(exponent),
        value_bytes=_whole("value_bytes", value_bytes, 0, MOST_RECORD_BYTES),
        seed=_whole("seed", seed, 0, 2**64),
        rename=rename,
        value_range=value_range,
    )


def _whole(name: str, value: float, least: int, most: int) -> int:
    is_number = isinstance(value, Real)
    if not (is_number and least <= value <= most and value % 1 == 0):
        raise UsageError(f"zipf's {name}={value!r} must be a whole number, {least:,} to {most:,}.")
    return int(value)
