"""Map output that is held between a split's task and its host's closing, on the virtual clock.

A real host would keep it in memory. Here the two may run in different processes, so it passes
through a file, and the time for that is left out of both.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import numpy as np

from amr.model.aggregators import Aggregator
from amr.records.batch import Batch
from amr.records.frames import Header, seal, unseal
from amr.records.grouping import sort
from amr.records.segment import decode_batch, encode_batch, plain_bytes
from amr.tasks.combine.kernels import has_kernel
from amr.tasks.failures import blaming
from amr.tasks.orders import HELD, Sketch
from amr.tasks.shuffle.hashing import key_hashes
from amr.tasks.shuffle.output import Send
from amr.tasks.stage import Stage

Uncharged = Callable[[], AbstractContextManager[None]]

_SKETCH_HASHES = 128
_TRIAL_BYTES = 1 << 14


@dataclass
class HeldOutput:
    """Takes the place of `ShuffleOutput`. Each batch becomes one segment of no partition."""

    stage: Stage
    send: Send
    uncharged: Uncharged
    tries_compression: bool
    _sketches: list[Sketch] = field(default_factory=list)

    def ship(self, batch: Batch) -> None:
        """Hold a combiner's table, or else rows that are distinct and in order."""
        with self.uncharged():
            if batch.records:
                self.send(HELD, seal(Header(), encode_batch(batch, None)))
                if self.stage.options.combine == "auto":
                    self._sketches.append(self._sketch_of(batch))

    def ship_table(self, table: Batch) -> None:
        """Hold a table as it is. It will be merged with others, so its order is of no use yet."""
        self.ship(table)

    def sketch(self) -> Sketch | None:
        """Return all that was held in brief, if `combine="auto"` needs that."""
        if not (parts := self._sketches):
            return None
        return parts[0]._replace(
            records=sum(part.records for part in parts),
            rows=sum(part.rows for part in parts),
            size_bytes=sum(part.size_bytes for part in parts),
            combined_bytes=sum(part.combined_bytes for part in parts),
            was_combined=all(part.was_combined for part in parts),
            hashes=np.concatenate([part.hashes for part in parts]),
            complete_to=min(part.complete_to for part in parts),
        )

    def _sketch_of(self, batch: Batch) -> Sketch:
        level, hashes = self.stage.options.zstd_level, key_hashes(batch.keys).astype(np.uint32)
        size_bytes, compressed_share = plain_bytes(batch), None
        key_share = 0.0  # Uncompressed, a key is sent again with each of its values.
        if level is not None:
            if self.tries_compression:
                trial = next(sort(replace(batch, weights=None)).blocks(_TRIAL_BYTES))
                compressed_share = len(encode_batch(trial, level)) / plain_bytes(trial)
            key_share = 1 - batch.values.bytes_before(batch.records) / batch.size_bytes
        complete_to = 2**32
        if len(hashes) > _SKETCH_HASHES:
            hashes = np.partition(hashes, _SKETCH_HASHES)[:_SKETCH_HASHES].copy()
            complete_to = int(hashes.max())
        kept = key_share + (1 - key_share) * len(batch) / batch.records
        reduce = self.stage.job.reduce
        return Sketch(
            records=batch.records,
            rows=min(len(batch), batch.records),
            size_bytes=size_bytes,
            combined_bytes=size_bytes * min(kept, 1),
            compressed_share=compressed_share,
            hashes=hashes,
            complete_to=complete_to,
            was_combined=batch.weights is not None,
            has_kernel=isinstance(reduce, Aggregator) and has_kernel(reduce),
        )


def held_batches(segments: Iterable[bytes], uncharged: Uncharged) -> Iterator[Batch]:
    """Undo `HeldOutput.ship`."""
    unread = iter(segments)
    while True:
        with uncharged(), blaming("combine could not load a value"):
            if (segment := next(unread, None)) is None:
                return
            batch = decode_batch(unseal(segment)[1])
        yield batch
