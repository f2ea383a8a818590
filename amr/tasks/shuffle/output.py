"""Cuts sorted batches into the segments that go to each reducer.

The rows are lined up by partition, and the line is cut into blocks. A block may hold part of one
partition or hundreds of small ones. It is encoded once, and each partition's stretch is a segment.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import zstandard

from amr.model.errors import TaskError
from amr.model.job import JoinReducer
from amr.records.arrays import Numbers, bounds_of, offsets_of, take
from amr.records.batch import Batch
from amr.records.frames import Header, seal
from amr.records.grouping import sort
from amr.records.keys.ordering import stable_order
from amr.records.segment import encode_segments, plain_bytes
from amr.tasks.shuffle.partition import Partitioner
from amr.tasks.shuffle.sides import one_side
from amr.tasks.stage import Stage, Tally

Send = Callable[[int, bytes], None]
"""Takes a partition and a sealed segment. It may wait until there is room for it."""

MOST_PAIR_BYTES = 256_000_000
_TRIED_BYTES = 1 << 13
_BLOCKS_PER_COPY = 3.9
"""Just short of whole blocks, so that no sliver is left over."""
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
            self._share(batch.take(shared))
            batch = batch.take(np.delete(np.arange(len(batch)), shared))
        if len(batch):
            self._send_rows(*self._counted(batch, self._partitions(batch)), shared=False)

    def ship_table(self, table: Batch) -> None:
        """Send a combiner's table, whose rows are in any order."""
        self.ship(sort(table))

    def forward(self, batch: Batch, *, counted: bool) -> None:
        """Send rows that were combined on their way to their keys' own reducers."""
        if len(batch):
            rows = batch, self._partitions(batch)
            self._send_rows(*(self._counted(*rows) if counted else rows), shared=False)

    def _share(self, hot: Batch) -> None:
        """Deal out the values of hot keys. A join's right records go to every reducer instead."""
        if isinstance(self._stage.job.reduce, JoinReducer):
            hot, right = one_side(hot, True), one_side(hot, False).without_empty_rows()
            for partition in range(self._stage.options.reducers if len(right) else 0):
                self._send_rows(*self._counted(right, np.full(len(right), partition)), shared=False)
        self._send_rows(*self._counted(*self._dealt(hot)), shared=self._stage.merges)

    def _partitions(self, batch: Batch) -> Numbers:
        return self._partitioner.assign(batch, self._stage.options.reducers)

    def _dealt(self, hot: Batch) -> tuple[Batch, Numbers]:
        """Give each reducer an equal stretch of every row's values, and the odd ones in turn."""
        reducers, sizes = self._stage.options.reducers, hot.row_sizes
        before = hot.bounds[:-1] + self._header.attempt + self._tally.counters["shuffle_records"]
        turns = (np.arange(reducers) - before[:, None]) % reducers
        shares = sizes[:, None] // reducers + (turns < sizes[:, None] % reducers)
        rows, partitions = np.nonzero(shares)
        ends, shares = shares.cumsum(axis=1)[rows, partitions], shares[rows, partitions]
        weights = np.diff(hot.row_weights[rows] * [ends - shares, ends] // sizes[rows], axis=0)[0]
        originals = None if hot.originals is None else take(hot.originals, rows)
        dealt = Batch(take(hot.keys, rows), hot.values, originals, shares, weights, hot.combined)
        return dealt, partitions

    def _counted(self, batch: Batch, partitions: Numbers) -> tuple[Batch, Numbers]:
        tally = self._tally
        for counter, amounts in ((tally.sent, batch.sizes), (tally.emitted, batch.row_weights)):
            totals = np.bincount(partitions, amounts).astype(np.int64)
            used = np.flatnonzero(totals)
            counter.update(dict(zip(used.tolist(), totals[used].tolist(), strict=True)))
        tally.counters["shuffle_records"] += batch.records
        return batch, partitions

    def _send_rows(self, batch: Batch, partitions: Numbers, shared: bool) -> None:
        if not batch.records:
            return
        if batch.sizes is not None and not batch.sizes.all():
            batch, partitions = batch.without_empty_rows(), partitions[batch.row_sizes > 0]
        batch = replace(batch, weights=None)
        self._tally.counters["shuffle_raw_bytes"] += plain_bytes(batch)
        self._header = self._header._replace(shared=shared, sorted_since=self._header.sequence)
        # Each attempt starts elsewhere, so that senders do not all queue for one reducer.
        reducers = self._stage.options.reducers
        turns = (partitions - self._header.attempt) % reducers
        records = np.bincount(turns, batch.sizes).astype(np.int64)
        used = np.flatnonzero(records)
        owners, starts = (used + self._header.attempt) % reducers, bounds_of(records[used])[:-1]
        for block in self._blocks(batch, turns):
            first, stop = starts.searchsorted([1, block.records]) - [1, 0]
            cuts = block.bounds.searchsorted(np.append(starts[first:stop], block.records))
            self._send_block(block, cuts, owners[first:stop].tolist())
            starts -= block.records

    def _blocks(self, batch: Batch, turns: Numbers) -> Iterator[Batch]:
        """Yield the rows in the order of their turns, copying only some blocks at a time."""
        order, block_bytes = stable_order(turns), self._stage.block_bytes
        step = max(1, int(_BLOCKS_PER_COPY * block_bytes * len(batch) / batch.size_bytes))
        for start in range(0, len(batch), step):
            rows = order[start : start + step]
            is_range = (np.diff(rows) == 1).all()
            part = batch.slice(int(rows[0]), int(rows[-1]) + 1) if is_range else batch.take(rows)
            is_plain = self._stage.options.zstd_level is None
            yield from (part.expanded_blocks if is_plain else part.blocks)(block_bytes)

    def _send_block(self, block: Batch, cuts: Numbers, partitions: list[int]) -> None:
        """Send the rows between each cut and the next to one partition."""
        if block.size_bytes > MOST_PAIR_BYTES + self._stage.block_bytes:
            raise TaskError(
                f"One pair takes {block.size_bytes:,} bytes, past the limit of 256 MB. "
                "Emit it in pieces, or emit the name of a file that holds it."
            )
        run, task, attempt, sequence, shared, since, *_ = self._header
        self._header = self._header._replace(sequence=sequence + len(partitions))
        segments = zip(
            partitions,
            encode_segments(block, cuts, self._stage.options.zstd_level),
            np.diff(block.values_before(cuts)).tolist(),
            block.bytes_between(cuts).tolist(),
            strict=True,
        )
        for number, (partition, body, records, size_bytes) in enumerate(segments, sequence):
            header = Header(run, task, attempt, number, shared, since, records, size_bytes)
            frame = seal(header, body)
            if number == sequence and self._stage.options.zstd_level is None:
                self._try_zstd(frame, block.size_bytes)
            self._send(partition, frame)

    def _try_zstd(self, frame: bytes, block_bytes: int) -> None:
        """Compress a little of a block, so that the report advises zstd only where it helps."""
        middle = len(frame) // 2
        piece = frame[max(0, middle - _TRIED_BYTES // 2) : middle + _TRIED_BYTES // 2]
        ratio = len(zstandard.compress(piece, 1)) / len(piece)
        self._tally.counters["tried_plain_bytes"] += block_bytes
        self._tally.counters["tried_zstd_bytes"] += int(ratio * block_bytes)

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
