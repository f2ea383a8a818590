"""Pairs in their one form after the map.

A `Batch` has a row for each key, and the values of all rows one after another in a single column.
With keys [a, b] and sizes [2, 1], values [1, 5, 7] mean a: (1, 5) and b: (7,). Straight from the
map every row has one value, and a key may repeat. `grouping` then makes the keys distinct.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from amr.model.columns import Column, as_list
from amr.records.arrays import Array, Numbers, blanks, bounds_of, offsets_of, take
from amr.records.keys.decoding import decode_keys
from amr.records.keys.encoding import encode_keys
from amr.records.values.columns import Values, column_of

_BYTES_PER_KEY = 24
"""An offset, and a share of the index arrays that sorting needs."""
_LEAST_COMPACTED_BYTES = 4 << 20
_LARGEST_ON_HEAP_BYTES = 32 << 20


@dataclass(frozen=True)
class Batch:
    """Rows of a canonical key and its values, which stand one after another in `values`."""

    keys: Array
    values: Values
    originals: Array | None = None
    """What `originals` needs to give each key back; empty bytes for a plain key."""
    sizes: Numbers | None = None
    """Values per row; None when each has one."""
    weights: Numbers | None = None
    """Records that each row stood for before combining; None when that is its size."""
    combined: bool = False
    """Whether the values are an aggregator's states."""

    @staticmethod
    def of(keys: Column | tuple[Column, ...], values: Values) -> Batch:
        """Return a batch with a row for each pair."""
        encoded, originals = encode_keys(keys)
        return Batch(encoded, values, originals)

    @staticmethod
    def concat(parts: Sequence[Batch], keys: Array | None = None) -> Batch:
        """Return the rows of batches that agree on `combined`, with their own or other keys."""
        if len(parts) == 1:
            return parts[0]
        originals = sizes = weights = None
        if any(part.originals is not None for part in parts):
            originals = pa.concat_arrays([part.row_originals for part in parts])
        if any(part.sizes is not None for part in parts):
            sizes = np.concatenate([part.row_sizes for part in parts])
        if any(part.weights is not None for part in parts):
            weights = np.concatenate([part.row_weights for part in parts])
        if keys is None:
            keys = pa.concat_arrays([part.keys for part in parts])
        values = Values.concat([part.values for part in parts])
        return Batch(keys, values, originals, sizes, weights, parts[0].combined)

    @staticmethod
    def drain(parts: list[Batch], keys: Array | None = None) -> Batch:
        """Return the batches as one, and let go of them so that they are not held twice."""
        whole = Batch.concat(parts, keys)
        parts.clear()
        return whole

    @staticmethod
    def compact(parts: list[Batch], buffer_bytes: int) -> None:
        """Join the parts of a full buffer in place, and give the gaps in the heap to the system.

        Columns are seldom the same size twice, so a heap that kept its gaps would grow with each
        buffer. A tiny buffer is not worth the page faults, and a large one is kept off the heap.
        """
        if _LEAST_COMPACTED_BYTES < buffer_bytes < _LARGEST_ON_HEAP_BYTES:
            pa.system_memory_pool().release_unused()
            parts.append(Batch.drain(parts))
            pa.system_memory_pool().release_unused()

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def records(self) -> int:
        """The number of values."""
        return len(self.values)

    @property
    def row_sizes(self) -> Numbers:
        """`sizes`, with the default filled in where it is None."""
        return np.ones(len(self), np.int64) if self.sizes is None else self.sizes

    @property
    def row_weights(self) -> Numbers:
        """`weights`, with the default filled in where it is None."""
        return self.row_sizes if self.weights is None else self.weights

    @property
    def row_originals(self) -> Array:
        """`originals`, with the default filled in where it is None."""
        return blanks(len(self)) if self.originals is None else self.originals

    @cached_property
    def bounds(self) -> Numbers:
        """Where each row's values start, and where the last row's end."""
        return np.arange(len(self) + 1) if self.sizes is None else bounds_of(self.sizes)

    @property
    def size_bytes(self) -> int:
        """About how much memory the batch takes."""
        key_bytes: int = _BYTES_PER_KEY * len(self.keys) + self.keys.total_values_length
        if self.originals is not None:
            key_bytes += self.originals.total_values_length
        return key_bytes + self.values.bytes_before(len(self.values))

    def values_before(self, rows: Numbers) -> Numbers:
        """Return where the values of each of these rows start."""
        return rows if self.sizes is None else self.bounds[rows]

    def bytes_between(self, cuts: Numbers) -> Numbers:
        """Return the `size_bytes` of the rows between each cut and the next."""
        key_bytes = sum((offsets[cuts] for offsets in self._key_offsets), _BYTES_PER_KEY * cuts)
        return np.diff(key_bytes + self.values.bytes_before_each(self.values_before(cuts)))

    def key_at(self, row: int) -> bytes:
        """Return one canonical key."""
        key: bytes = self.keys[row].as_py()
        return key

    def rows_below(self, key: bytes, *, inclusive: bool = False) -> int:
        """Return how many rows of a sorted batch come before a key."""
        search = bisect_right if inclusive else bisect_left
        return search(range(len(self)), key, key=self.key_at)

    def user_keys(self) -> Column:
        """Return the keys as the user's objects."""
        return column_of(decode_keys(self.keys, self.originals))

    def groups(self) -> tuple[list[object], Iterator[tuple[object, ...]]]:
        """Return the user's keys, and the values of each."""
        values, bounds = tuple(self.values.to_list()), self.bounds.tolist()
        return as_list(self.user_keys()), map(values.__getitem__, map(slice, bounds, bounds[1:]))

    def value_rows(self, rows: Numbers) -> Numbers:
        """Return the positions of these rows' values."""
        if self.sizes is None:
            return rows
        sizes = self.sizes[rows]
        bounds = bounds_of(sizes)
        positions: Numbers = np.repeat(self.bounds[rows] - bounds[:-1], sizes)
        positions += np.arange(bounds[-1])
        return positions

    def take(self, rows: Numbers) -> Batch:
        """Return the rows at these positions."""
        return Batch(
            take(self.keys, rows),
            self.values.take(self.value_rows(rows)),
            None if self.originals is None else take(self.originals, rows),
            None if self.sizes is None else self.sizes[rows],
            None if self.weights is None else self.weights[rows],
            self.combined,
        )

    def slice(self, start: int, stop: int) -> Batch:
        """Return a range of rows, without a copy."""
        first, last = (start, stop) if self.sizes is None else self.bounds[[start, stop]].tolist()
        return Batch(
            self.keys[start:stop],
            self.values.slice(first, last),
            None if self.originals is None else self.originals[start:stop],
            None if self.sizes is None else self.sizes[start:stop],
            None if self.weights is None else self.weights[start:stop],
            self.combined,
        )

    def with_values(self, values: Values, sizes: Numbers | None) -> Batch:
        """Return the rows with other values, which stand for the same records of the map."""
        return replace(self, values=values, sizes=sizes, weights=self.row_weights)

    def without_empty_rows(self) -> Batch:
        """Drop the keys whose combiner emitted nothing."""
        if self.sizes is None or self.sizes.all():
            return self
        return self.take(np.flatnonzero(self.sizes))

    def expanded(self) -> Batch:
        """Return the same pairs with a row for each."""
        if self.sizes is None:
            return self
        rows = np.repeat(np.arange(len(self)), self.sizes)
        originals = None if self.originals is None else take(self.originals, rows)
        return Batch(take(self.keys, rows), self.values, originals, combined=self.combined)

    def blocks(self, size_bytes: int) -> Iterator[Batch]:
        """Cut into pieces of about this size. A key's values may go on in the next piece."""
        if self.size_bytes <= size_bytes:
            yield from [self] if self.records else []
            return
        start = 0
        while start < self.records:
            goal = self._bytes_before(start) + size_bytes
            stop = bisect_left(range(self.records), goal, start + 1, key=self._bytes_before)
            yield self._value_slice(start, stop)
            start = stop

    def whole_row_blocks(self, size_bytes: int) -> Iterator[Batch]:
        """Cut into pieces of about this size, between rows."""
        start = 0
        while start < len(self):
            goal = self._bytes_before_row(start) + size_bytes
            stop = bisect_left(range(len(self)), goal, start + 1, key=self._bytes_before_row)
            yield self.slice(start, stop)
            start = stop

    def expanded_blocks(self, size_bytes: int) -> Iterator[Batch]:
        """Cut into pieces of about this size that have a row for each pair."""
        for block in self.blocks(size_bytes):
            if len(block) == block.records:
                yield replace(block, sizes=None, weights=None)
                continue
            key_bytes = sum(
                int(np.diff(offsets) @ block.row_sizes) for offsets in block._key_offsets
            )
            step = max(1, block.records * size_bytes // max(size_bytes, key_bytes))
            for start in range(0, block.records, step):
                yield block._value_slice(start, min(start + step, block.records)).expanded()

    def _value_slice(self, start: int, stop: int) -> Batch:
        """Return a range of values with their keys. A cut row's weight stays with its start."""
        if self.sizes is None:
            return self.slice(start, stop)
        first, last = self._row_of(start), self._row_of(stop - 1) + 1
        rows = self.slice(first, last)
        weights = rows.weights
        if weights is not None and self.bounds[first] < start:
            weights = np.concatenate([[0], weights[1:]])
        sizes = np.diff(self.bounds[first : last + 1].clip(start, stop))
        return replace(rows, values=self.values.slice(start, stop), sizes=sizes, weights=weights)

    def _row_of(self, value: int) -> int:
        return value if self.sizes is None else int(self.bounds.searchsorted(value, "right")) - 1

    def _bytes_before(self, value: int) -> int:
        return self._key_bytes_before(self._row_of(value)) + self.values.bytes_before(value)

    def _bytes_before_row(self, row: int) -> int:
        return self._key_bytes_before(row) + self.values.bytes_before(int(self.bounds[row]))

    def _key_bytes_before(self, row: int) -> int:
        return _BYTES_PER_KEY * row + sum(int(o[row] - o[0]) for o in self._key_offsets)

    @cached_property
    def _key_offsets(self) -> list[Numbers]:
        return [offsets_of(array) for array in (self.keys, self.originals) if array is not None]
