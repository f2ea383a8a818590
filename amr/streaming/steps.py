"""The mapper, combiner and reducer of a streaming job, as the engine calls them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from amr.formats.text.spelling import plain_texts
from amr.model.columns import Pairs
from amr.model.errors import UsageError
from amr.model.job import BlockMapper, BlockReducer
from amr.model.stores import Chunk
from amr.streaming.process.script import Script, task_scope
from amr.streaming.wire import Wire, lines_of

if TYPE_CHECKING:
    import pyarrow as pa

    from amr.streaming.key_fields import KeyOrder


@dataclass(frozen=True)
class StreamMapper(BlockMapper):
    """Pipes a split through a script or, with none, passes its records on."""

    script: Script | None
    stdin: Wire
    stdout: Wire
    ignore_key: bool | None
    """Whether the script gets values alone. With None, a key is left out if it is an offset."""
    order: KeyOrder | None

    def map_split(self, batches: Iterator[Chunk]) -> Iterator[Pairs]:
        """Yield the pairs of one split."""
        records = (chunk.records for chunk in batches)
        if self.script is None:
            blocks = map(_pairs_of, records)
        else:
            blocks = map(self.stdout.read, self.script.run(map(self._lines, records)))
        order = self.order if task_scope().stage.options.reducers else None
        for pairs in blocks:
            yield Pairs(order.encode(pairs.keys), pairs.values) if order else pairs

    def _lines(self, batch: pa.RecordBatch) -> memoryview:
        names = batch.schema.names
        if self.ignore_key or len(names) == 1 or (self.ignore_key is None and "line" in names):
            return lines_of(batch.column(len(names) - 1))
        return self.stdin.write(_pairs_of(batch))


@dataclass(frozen=True)
class StreamReducer(BlockReducer):
    """Pipes sorted pairs through a script, as a reducer or a combiner."""

    script: Script
    stdin: Wire
    stdout: Wire

    def reduce_sorted(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Yield what the script prints. With no input it still runs, but only its status counts."""
        first = next(blocks, None)
        feed = map(self.stdin.write, chain([] if first is None else [first], blocks))
        for data in self.script.run(feed, counts=first is not None):
            if first is not None:
                yield self.stdout.read(data)


class IdentityReducer(BlockReducer):
    """Passes pairs on. A combiner and a comparator each need some reducer after them."""

    def reduce_sorted(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Yield the pairs as they are."""
        return blocks


@dataclass(frozen=True)
class InKeyOrder(BlockReducer):
    """Shows a step the keys as the mapper printed them, in a job that has a comparator."""

    step: BlockReducer
    order: KeyOrder
    combines: bool

    def reduce_sorted(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Yield the step's pairs, ready to be sorted again if it is a combiner."""
        restored = (Pairs(self.order.decode(pairs.keys), pairs.values) for pairs in blocks)
        for pairs in self.step.reduce_sorted(restored):
            yield Pairs(self.order.encode(pairs.keys), pairs.values) if self.combines else pairs


def _pairs_of(batch: pa.RecordBatch) -> Pairs:
    names = batch.schema.names
    if names == ["offset", "line"]:
        return Pairs(batch["offset"], plain_texts(batch["line"]))
    if names == ["key", "value"]:
        return Pairs(plain_texts(batch["key"]), plain_texts(batch["value"]))
    raise UsageError(
        f"This streaming job needs (key, value) records, and its input has the columns {names}. "
        "Give it paths, pairs, or a mapper and lines."
    )
