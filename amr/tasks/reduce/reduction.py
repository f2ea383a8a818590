"""Turns whole groups into output, whichever form the job's reduce has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from amr.model.aggregators import Aggregator
from amr.model.columns import Pairs
from amr.model.context import Pulse
from amr.model.job import BlockReducer, JoinReducer, ReduceFunction
from amr.records.batch import Batch
from amr.records.grouping import Groups, merge_neighbours
from amr.tasks.calls.batch_output import as_pairs
from amr.tasks.calls.emitter import Emitter
from amr.tasks.calls.pausing import isolated
from amr.tasks.combine.combining import Folding, set_up, sorted_pairs
from amr.tasks.combine.guard import Guard
from amr.tasks.failures import blamed, short
from amr.tasks.reduce.batches import BatchReducer
from amr.tasks.reduce.joining import joined
from amr.tasks.reduce.paging import LargeGroup
from amr.tasks.stage import Stage, Tally
from amr.tasks.tracing import traced

Whole = Batch | LargeGroup


class Reduction:
    """Runs an aggregator, a function or a reducer class, or passes pairs on if there is none."""

    def __init__(self, stage: Stage, tally: Tally, pulse: Pulse) -> None:
        self._stage = stage
        self._tally = tally
        self._emitter = Emitter("reduce", pulse)
        self._pulse = pulse

    def run(self, groups: Iterable[Whole]) -> Iterator[Pairs]:
        """Yield the output for the groups of one partition."""
        return isolated(self._reduced(isolated(Guard(self._stage).watching(groups))))

    def _reduced(self, groups: Iterable[Whole]) -> Iterator[Pairs]:
        match self._stage.job.reduce:
            case None if (reduce_batches := self._stage.job.reduce_batches) is not None:
                memory_bytes = self._stage.options.memory_bytes
                batches = BatchReducer(reduce_batches, memory_bytes, self._tally)
                yield from self._each(groups, batches.reduce)
            case None:
                yield from self._each(groups, self._unchanged)
            case Aggregator() as aggregator:
                folding = Folding(aggregator, self._stage, self._tally, self._pulse, "reduce")
                yield from self._each(groups, partial(_aggregate, folding))
            case JoinReducer(keeps_left):
                yield from self._each(groups, partial(joined, self._stage, keeps_left))
            case BlockReducer() as program:
                blocks = self._each(groups, self._unchanged)
                yield from blamed(partial(program.reduce_sorted, blocks), "reduce failed")
            case reducer:
                function, last_pairs = set_up(reducer, "reduce", self._pulse)
                yield from self._each(groups, partial(self._call, function))
                last, is_traced = last_pairs(), self._stage.options.trace
                yield from traced(self._tally, "reduce", None, [], last) if is_traced else last

    def _each(
        self, groups: Iterable[Whole], reduce: Callable[[Whole], Iterable[Pairs]]
    ) -> Iterator[Pairs]:
        for whole in groups:
            if not self._stage.options.trace:
                yield from reduce(whole)
                continue
            for row, (key, values) in enumerate(zip(*_keys_and_values(whole), strict=True)):
                one = whole.slice(row, row + 1) if isinstance(whole, Batch) else whole
                yield from traced(self._tally, "reduce", key, values, reduce(one))

    def _unchanged(self, whole: Whole) -> Iterator[Pairs]:
        for batch in [whole] if isinstance(whole, Batch) else whole.pages():
            yield from sorted_pairs(batch, 2 * self._stage.block_bytes)

    def _call(self, function: ReduceFunction, whole: Whole) -> Iterator[Pairs]:
        keys, values = _keys_and_values(whole)
        outputs = self._emitter.run(function, lambda row: f"key {short(keys[row])}", keys, values)
        return map(as_pairs, outputs)


def _aggregate(folding: Folding, whole: Whole) -> Iterator[Pairs]:
    def fold(batch: Batch) -> Iterable[Batch]:
        is_folded = batch.combined and len(batch) == batch.records
        return [batch] if is_folded else folding.blocks(Groups.of_sorted(batch))

    if isinstance(whole, LargeGroup):
        partials: list[Batch] = []
        for page in whole.pages():
            partials += fold(page)
            # Merging only when the new states outweigh the total keeps a growing state linear.
            if sum(state.size_bytes for state in partials) >= 2 * partials[0].size_bytes:
                partials = list(fold(merge_neighbours(Batch.concat(partials))))
        whole = merge_neighbours(Batch.concat(partials))
    for states in fold(whole):
        yield from folding.finish(states)


def _keys_and_values(whole: Whole) -> tuple[list[object], Iterable[Sequence[object]]]:
    return whole.groups() if isinstance(whole, Batch) else ([whole.key], [whole.values])
