"""Cuts sorted batches into the segments that go to each reducer."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from amr.model.errors import TaskError
from amr.records.arrays import Numbers, bounds_of, offsets_of, take
from amr.records.batch import Batch
from amr.records.frames import Header, seal
from amr.records.keys.ordering import stable_order
from amr.records.segment import encode_batch
from amr.tasks.shuffle.partition import Partitioner
from amr.tasks.stage import Stage, Tally

Send = Callable[[int, bytes], None]
"""Takes a partition and a sealed segment. It may wait until there is room for it."""

MOST_PAIR_BYTES = 256_000_000
_HOT_KEYS_PER_FLUSH = 256
_MOST_HOT_KEY_BYTES = 4096


class ShuffleOutput:
    """The segments of one attempt, numbered in the order in which they are sent."""

    def __init__(
        self, stage: Stage, partitioner: Partitioner, header: Header, send: Send, tally: Tally
    ) -> None:
        self._stage = stage
        self._partitioner = partitioner
        self._header = header
        self._send = send
        self._tally = tally

    def ship(self, batch: Batch) -> None:
        """Send mapped rows, which are distinct and in order, and count them."""
        self._count_hot_keys(batch)
        shared = self._partitioner.shared_rows(batch)
        if len(shared):
            self._deal(batch.take(shared))
            batch = batch.take(np.delete(np.arange(len(batch)), shared))
        for partition, part in self._parts(batch):
            self._count(partition, part)
            self._send_part(partition, part, shared=False)

    def forward(self, batch: Batch) -> None:
        """Send a reducer's combined share of the hot keys to the keys' own reducers."""
        for partition, part in self._parts(batch):
            self._send_part(partition, part, shared=False)

    def _parts(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        reducers = self._stage.options.reducers
        if not len(batch):
            return
        partitions = self._partitioner.assign(batch, reducers)
        bounds = bounds_of(np.bincount(partitions, minlength=reducers)).tolist()
        order = None if (partitions[1:] >= partitions[:-1]).all() else stable_order(partitions)
        # Each attempt starts elsewhere, so that senders do not all queue for one reducer.
        for turn in range(reducers):
            partition = (turn + self._header.attempt) % reducers
            start, stop = bounds[partition : partition + 2]
            if start < stop:
                yield (
                    partition,
                    batch.slice(start, stop) if order is None else batch.take(order[start:stop]),
                )

    def _deal(self, hot: Batch) -> None:
        """Give each reducer an equal stretch of every row's values, and the odd ones in turn."""
        reducers, sizes = self._stage.options.reducers, hot.row_sizes
        before = hot.bounds[:-1] + self._header.attempt + self._tally.counters["shuffle_records"]
        dealt = np.zeros_like(sizes)
        for partition in range(reducers):
            shares = sizes // reducers + ((partition - before) % reducers < sizes % reducers)
            positions = np.repeat(hot.bounds[:-1] + dealt - bounds_of(shares)[:-1], shares)
            values = hot.values.take(positions + np.arange(len(positions)))
            weights = np.diff(
                hot.row_weights * [dealt, dealt + shares] // np.maximum(sizes, 1), axis=0
            )
            part = replace(hot, values=values, sizes=shares, weights=weights[0])
            self._count(partition, part)
            self._send_part(partition, part, shared=True)
            dealt += shares

    def _count(self, partition: int, part: Batch) -> None:
        self._tally.sent[partition] += part.records
        self._tally.emitted[partition] += int(part.row_weights.sum())
        self._tally.counters["shuffle_records"] += part.records

    def _send_part(self, partition: int, part: Batch, shared: bool) -> None:
        level = self._stage.options.zstd_level
        part = replace(part.without_empty_rows(), weights=None)
        cut = part.expanded_blocks if level is None else part.blocks
        self._header = self._header._replace(shared=shared, sorted_since=self._header.sequence)
        for block in cut(self._stage.block_bytes):
            if block.size_bytes > MOST_PAIR_BYTES + self._stage.block_bytes:
                raise TaskError(
                    f"One pair takes {block.size_bytes:,} bytes, past the limit of 256 MB. "
                    "Emit it in pieces, or emit the name of a file that holds it."
                )
            body, raw_bytes = encode_batch(block, level)
            self._tally.counters["shuffle_raw_bytes"] += raw_bytes
            header = self._header._replace(records=block.records, size_bytes=block.size_bytes)
            self._send(partition, seal(header, body))
            self._header = self._header._replace(sequence=self._header.sequence + 1)

    def _count_hot_keys(self, batch: Batch) -> None:
        weights = batch.row_weights
        rows = heaviest_rows(weights, _HOT_KEYS_PER_FLUSH)
        offsets = offsets_of(batch.keys)
        rows = rows[offsets[rows + 1] - offsets[rows] <= _MOST_HOT_KEY_BYTES]
        keys = take(batch.keys, rows).to_pylist()
        originals = (
            [b""] * len(keys)
            if batch.originals is None
            else take(batch.originals, rows).to_pylist()
        )
        named = zip(zip(keys, originals, strict=True), weights[rows].tolist(), strict=True)
        self._tally.count_hot_keys(dict(named))


def heaviest_rows(weights: Numbers, count: int) -> Numbers:
    """Return the rows of the largest weights, in no order."""
    if len(weights) <= count:
        return np.arange(len(weights))
    # Most keys have the least weight, and selection is slow on so many ties.
    rows = np.flatnonzero(weights > weights.min())
    if len(rows) < count:
        return np.union1d(rows, np.arange(count - len(rows)))
    return rows[np.argpartition(weights[rows], -count)[-count:]]
