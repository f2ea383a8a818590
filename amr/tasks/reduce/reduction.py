"""Turns whole groups into output, whichever form the job's reduce has."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from amr.model.aggregators import Aggregator
from amr.model.columns import Pairs
from amr.model.context import Pulse
from amr.model.job import BlockReducer, Reducer
from amr.records.batch import Batch
from amr.records.grouping import Groups, merge_neighbours
from amr.tasks.calls.batch_output import as_pairs
from amr.tasks.calls.emitter import Emitter
from amr.tasks.combine import kernels
from amr.tasks.combine.combining import Combining, sorted_pairs
from amr.tasks.combine.guard import Guard
from amr.tasks.failures import blamed, blaming, short
from amr.tasks.reduce.paging import LargeGroup
from amr.tasks.stage import Stage, Tally
from amr.tasks.tracing import traced

Whole = Batch | LargeGroup


class Reduction:
    """The one face of aggregators, functions, `Reducer` classes and no reducer at all."""

    def __init__(self, stage: Stage, tally: Tally, pulse: Pulse) -> None:
        self._stage = stage
        self._tally = tally
        self._emitter = Emitter("reduce", pulse)
        self._combining = Combining(stage, tally, pulse)

    def run(self, groups: Iterable[Whole]) -> Iterator[Pairs]:
        """Yield the output for the groups of one partition."""
        reduce = self._stage.job.reduce
        groups = Guard(self._stage).watching(groups)
        if reduce is None:
            yield from self._each(groups, self._unchanged)
        elif isinstance(reduce, Aggregator):
            yield from self._each(groups, partial(self._aggregate, reduce))
        elif isinstance(reduce, BlockReducer):
            blocks = self._each(groups, self._unchanged)
            yield from blamed(partial(reduce.reduce_sorted, blocks), "reduce failed")
        elif isinstance(reduce, Reducer):
            with blaming("reduce failed in setup()"):
                reducer = deepcopy(reduce)
                reducer.setup()
            yield from self._each(groups, partial(self._call, reducer.reduce))
            last = self._emitter.clean_up(reducer)
            yield from (
                traced(self._tally, "reduce", None, [], last) if self._stage.options.trace else last
            )
        else:
            yield from self._each(groups, partial(self._call, reduce))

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

    def _call(self, function: Callable[..., Any], whole: Whole) -> Iterator[Pairs]:
        keys, values = _keys_and_values(whole)
        outputs = self._emitter.run(function, lambda row: f"key {short(keys[row])}", keys, values)
        return map(as_pairs, outputs)

    def _aggregate(self, aggregator: Aggregator, whole: Whole) -> Iterator[Pairs]:
        def fold(batch: Batch) -> Batch:
            if batch.combined and len(batch) == batch.records:
                return batch
            return self._combining.fold(aggregator, Groups.of_sorted(batch), "reduce")

        if isinstance(whole, LargeGroup):
            partial_states: list[Batch] = []
            for page in whole.pages():
                partial_states.append(fold(page))
                # Merging when the newcomers outweigh the total keeps a growing state linear.
                if sum(s.size_bytes for s in partial_states) >= 2 * partial_states[0].size_bytes:
                    partial_states = [fold(merge_neighbours(Batch.concat(partial_states)))]
            whole = merge_neighbours(Batch.concat(partial_states))
        states = fold(whole)
        results = kernels.finish(aggregator, states.values)
        if results is None:
            finish = aggregator.finish
            results = self._combining.each_group(states, lambda _, one: finish(one[0]), "reduce")
        yield Pairs(states.user_keys(), results)


def _keys_and_values(whole: Whole) -> tuple[list[Any], Iterable[Sequence[Any]]]:
    return whole.groups() if isinstance(whole, Batch) else ([whole.key], [whole.values])
