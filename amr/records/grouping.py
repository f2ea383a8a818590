"""Brings equal keys together, by sorting or by hashing. Values keep their order within a key.

A probe of the keys picks the method. Sorting puts each key's values side by side. Hashing only
marks each value with its key's number, which is all that a kernel needs; the values are moved
later, and only if a caller asks for them side by side.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.records.arrays import BINARY, Array, Numbers, inverse_of, take
from amr.records.batch import Batch
from amr.records.keys.numbering import number_distinct
from amr.records.keys.ordering import sort_order, stable_order, starts_of
from amr.records.values.columns import Repeated, Values

_FEW_ROWS = 2048
_PROBE_ROWS = 1 << 15
_PROBE_BYTES = 1 << 21
_HASH_BELOW_DISTINCT_SHARE = 0.7
_LEAST_REPEATS = 4
_MOST_PROBED_PIECES = 64


@dataclass(frozen=True)
class Groups:
    """Distinct keys. Their values are either already side by side, or each marked with its key."""

    keys: Array
    originals: Array | None
    weights: Numbers
    values: Values
    combined: bool
    sorted_batch: Batch | None = None
    marks: Numbers | None = None
    counts: Numbers | None = None
    """How often each key is marked, if that is known."""

    @staticmethod
    def of_sorted(batch: Batch) -> Groups:
        """Wrap a batch whose keys are distinct and in order."""
        return Groups(
            batch.keys, batch.originals, batch.row_weights, batch.values, batch.combined, batch
        )

    def __len__(self) -> int:
        return len(self.keys)

    def codes(self) -> Numbers:
        """Return the number of each value's key."""
        if self.sorted_batch is None:
            assert self.marks is not None
            return self.marks
        return np.repeat(np.arange(len(self)), self.sorted_batch.row_sizes)

    def sizes(self) -> Numbers:
        """Return how many values each key has."""
        if self.sorted_batch is not None:
            return self.sorted_batch.row_sizes
        return (
            np.bincount(self.codes(), minlength=len(self)) if self.counts is None else self.counts
        )

    def arranged(self) -> Batch:
        """Return a batch with a row for each key."""
        if self.sorted_batch is not None:
            return self.sorted_batch
        values = self.values
        if not isinstance(values, Repeated):
            values = values.take(stable_order(self.codes()))
        return self.with_values(values, self.sizes(), self.combined)

    def in_order(self) -> Batch:
        """Return a batch with a row for each key, in key order."""
        if self.sorted_batch is not None:
            return self.sorted_batch
        order, _ = sort_order(self.keys)
        return replace(
            self,
            keys=take(self.keys, order),
            originals=None if self.originals is None else take(self.originals, order),
            weights=self.weights[order],
            marks=inverse_of(order)[self.codes()],
            counts=self.sizes()[order],
        ).arranged()

    def with_values(self, values: Values, sizes: Numbers | None, combined: bool) -> Batch:
        """Return the keys with other values."""
        return Batch(self.keys, values, self.originals, sizes, self.weights, combined)


def group(parts: list[Batch]) -> Groups:
    """Drain batches into groups, in any order. Hashing wins where keys repeat, else sorting."""
    if _repeats_often([part.keys for part in parts]):
        return hashed(parts)
    return Groups.of_sorted(sort(Batch.drain(parts)))


def in_key_order(parts: list[Batch]) -> Batch:
    """Drain batches into one with a row for each key, in key order.

    Many senders' tables repeat each other's keys, and hashing first leaves few keys to sort. It
    moves each value by itself, though, so rows that hold many are better sorted whole.
    """
    rows = sum(map(len, parts))
    if rows >= _LEAST_REPEATS * _PROBE_ROWS and sum(part.records for part in parts) < 2 * rows:
        return group(parts).in_order()
    return sort(Batch.drain(parts))


def _repeats_often(pieces: list[Array]) -> bool:
    keys = pa.chunked_array(pieces)
    head = keys[: min(_PROBE_ROWS, 2 + _PROBE_BYTES * len(keys) // max(1, keys.nbytes))]
    if _FEW_ROWS < len(head) == len(keys):  # To find out would take as long as to hash them.
        return True
    if len(pc.unique(head)) <= _HASH_BELOW_DISTINCT_SHARE * len(head):
        return True
    if len(keys) < _LEAST_REPEATS * _PROBE_ROWS:
        return False
    pieces = pieces[:: len(pieces) // _MOST_PROBED_PIECES + 1]
    stride = sum(map(len, pieces)) // _PROBE_ROWS + 1
    probe = pa.chunked_array([piece[::stride] for piece in pieces])
    # Among n rows drawn from k keys, about n * n / 2k are repeats.
    repeats = len(probe) - len(pc.unique(probe))
    return len(probe) ** 2 * _LEAST_REPEATS < 2 * repeats * len(keys)


def hashed(parts: list[Batch]) -> Groups:
    """Drain batches into groups by hashing. Their keys are never copied into one column."""
    keys, codes = number_distinct([part.keys for part in parts])
    batch = Batch.drain(parts, keys=pa.nulls(len(codes)))
    count, counts = len(keys), None
    if batch.sizes is None and batch.weights is None:
        weights = counts = np.bincount(codes, minlength=count)
    else:
        weights = np.bincount(codes, batch.row_weights, count).astype(np.int64)
    originals = None if batch.originals is None else _least(batch.originals, codes, count)
    marks = codes if batch.sizes is None else np.repeat(codes, batch.sizes)
    return Groups(
        keys, originals, weights, batch.values, batch.combined, marks=marks, counts=counts
    )


def sort(batch: Batch) -> Batch:
    """Return a row for each distinct key, in key order."""
    order, first = sort_order(batch.keys)
    if first.all():
        return batch.take(order)
    heads = np.flatnonzero(first)
    # Only the head of each group needs its key, so the other keys are never moved.
    rest = Batch(
        batch.keys,
        batch.values.take(batch.value_rows(order)),
        None if batch.originals is None else take(batch.originals, order),
        None if batch.sizes is None else batch.sizes[order],
        None if batch.weights is None else batch.weights[order],
        batch.combined,
    )
    return _merge_rows(rest, take(batch.keys, order[heads]), first, heads)


def merge_neighbours(batch: Batch) -> Batch:
    """Return a row for each distinct key of a batch that is already in order."""
    first = starts_of(batch.keys)
    heads = np.flatnonzero(first)
    return _merge_rows(batch, take(batch.keys, heads), first, heads)


def _merge_rows(batch: Batch, keys: Array, first: Numbers, heads: Numbers) -> Batch:
    originals = batch.originals
    if originals is not None:
        originals = _least(originals, np.cumsum(first) - 1, len(heads))
    edges = np.append(heads, len(batch))
    sizes = np.diff(edges if batch.sizes is None else batch.bounds[edges])
    weights = None if batch.weights is None else np.add.reduceat(batch.weights, heads)
    return replace(batch, keys=keys, originals=originals, sizes=sizes, weights=weights)


def _least(originals: Array, codes: Numbers, count: int) -> Array:
    """Return the least original of each group, so that arrival order never picks the key."""
    any_row = np.empty(count, np.int64)
    any_row[codes] = np.arange(len(codes))
    chosen = take(originals, any_row)
    lesser = pc.less(originals, take(chosen, codes)).to_numpy(zero_copy_only=False)
    if not lesser.any():
        return chosen
    least = chosen.to_pylist()
    for code, original in zip(
        codes[lesser].tolist(), originals.filter(lesser).to_pylist(), strict=True
    ):
        least[code] = min(least[code], original)
    return pa.array(least, BINARY)
