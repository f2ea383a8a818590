"""Pairs with Zipf-distributed keys, made in the workers.

Record n uses draw n of a generator that can jump, so no split size changes the records.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

from amr.formats.storage.splitting import BlockSource, split_size, spread
from amr.formats.text.limits import BLOCK_BYTES, MOST_RECORD_BYTES
from amr.model.errors import UsageError
from amr.model.stores import Chunk, Split, numbered

_KEY_BYTES = 16
_TABLED_KEYS = 4096
_MOST_EXACT = 2**53


@dataclass(frozen=True)
class Zipf(BlockSource):
    """The source that `zipf` returns. The `part` of a split is a range of record numbers."""

    records: int
    keys: int
    exponent: float
    value_bytes: int
    seed: int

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
            keys, values = chunk.records.columns
            values = values.to_pylist() if self.value_bytes else [1] * len(keys)
            pairs = list(zip(keys.to_pylist(), values, strict=True))
            yield Chunk(pairs, chunk.place, chunk.size_bytes)

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with the columns `key` and `value`."""
        import pyarrow as pa
        import pyarrow.compute as pc

        for numbers in self._cut(split.part, BLOCK_BYTES):
            ranks = pa.array(self._ranks(numbers)).cast(pa.string())
            keys = pc.binary_replace_slice(ranks, 0, 0, "key-")
            batch = pa.record_batch({"key": keys, "value": self._values(numbers)})
            yield Chunk(batch, numbered("zipf", numbers.start + 1), self._split(numbers).size_bytes)

    def _cut(self, numbers: range, size_bytes: int) -> list[range]:
        step = max(size_bytes // self._record_bytes, 1)
        return [numbers[start : start + step] for start in range(0, len(numbers), step)]

    def _split(self, numbers: range) -> Split:
        return Split(numbers, len(numbers) * self._record_bytes)

    def _bits(self, stream: int, drawn: int) -> Any:
        import numpy as np

        return np.random.PCG64([self.seed, stream]).advance(drawn)

    def _ranks(self, numbers: range) -> Any:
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

    def _values(self, numbers: range) -> Any:
        import numpy as np
        import pyarrow as pa

        if not self.value_bytes:
            return np.ones(len(numbers), np.int64)
        words = -(-self.value_bytes // 8)
        drawn = self._bits(1, numbers.start * words).random_raw((len(numbers), words))
        data = pa.py_buffer(drawn.view(np.uint8)[:, : self.value_bytes].tobytes())
        fixed = pa.Array.from_buffers(pa.binary(self.value_bytes), len(numbers), [None, data])
        return fixed.cast(pa.binary())


def zipf(
    records: int, keys: int, exponent: float = 1.0, value_bytes: int = 0, seed: int = 0
) -> Zipf:
    """Make `records` pairs whose keys, "key-0" (the hottest) and on, follow Zipf's law.

    The key of rank r has the weight `(r + 1) ** -exponent`, so 0 is uniform. The value is 1, or
    `value_bytes` random bytes.
    """
    if not isinstance(exponent, Real) or not 0 <= exponent <= 50:
        raise UsageError(f"zipf's exponent={exponent!r} must be a number from 0 to 50.")
    return Zipf(
        _whole("records", records, 0, _MOST_EXACT),
        _whole("keys", keys, 1, _MOST_EXACT),
        float(exponent),
        _whole("value_bytes", value_bytes, 0, MOST_RECORD_BYTES),
        _whole("seed", seed, 0, 2**64),
    )


def _whole(name: str, value: Any, least: int, most: int) -> int:
    is_number = isinstance(value, Real)
    if not (is_number and least <= value <= most and value % 1 == 0):
        raise UsageError(f"zipf's {name}={value!r} must be a whole number, {least} to {most:,}.")
    return int(value)
