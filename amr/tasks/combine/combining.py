"""How a stage reduces a key's values to fewer, on either side of the shuffle.

`combining_for` looks at the job once and picks the stage's strategy: `Folding` for an aggregator,
`Calling` for a combiner function or `Reducer`, and `Piping` for a `BlockReducer`. Callers then only
ask whether combining some groups `pays`, and `run` it.

What a combiner makes may be far larger than what it is given, such as a 16 kB sketch of one number.
So results come in blocks that are bounded by their own size, and the caller can ship or spill each
block before the next is made.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from operator import length_hint
from types import GeneratorType

import numpy as np
import pyarrow.compute as pc

from amr.model.aggregators import Aggregator, state_of
from amr.model.checks import name_of
from amr.model.columns import Column, Pairs, as_list
from amr.model.context import Pulse
from amr.model.errors import CombinerError
from amr.model.hooks import run_hook
from amr.model.job import BlockReducer, ReduceFunction, Reducer
from amr.records.arrays import Numbers
from amr.records.batch import Batch
from amr.records.grouping import Groups, sort
from amr.records.keys.canonical import BadKey, encode_key
from amr.records.keys.decoding import decode_keys
from amr.records.values.columns import Values
from amr.tasks.calls.emitter import Emitter, as_pair, output_of
from amr.tasks.calls.pausing import isolated
from amr.tasks.calls.snapshots import BLOCK_BYTES, Snapshots, Taken
from amr.tasks.combine import kernels
from amr.tasks.combine.guard import Guard
from amr.tasks.combine.thinning import thinned
from amr.tasks.failures import USER_FAILURES, blamed, blaming, short
from amr.tasks.stage import Stage, Tally
from amr.tasks.tracing import record_step

# What `combine="auto"` weighs. They are constants so that counts decide, and timings never do.
_KERNEL_S_PER_RECORD = 10e-9
_PYTHON_S_PER_RECORD = 40e-9
_PYTHON_S_PER_KEY = 700e-9
_SAVED_S_PER_RECORD = 80e-9
_COMPRESSED_SHARE = 0.25
_TOO_FEW_TO_JUDGE = 2000
_FEW = 20_000
"""Combining so few takes milliseconds, so the chance size of a mapper's share should not decide."""
_LEAST_REMOVED_SHARE = 0.02


class Combining(ABC):
    """One way to combine. `phase` is what errors call it: "combine" or "reduce"."""

    has_kernel = False
    """Whether plain values are combined without calling Python for each key."""

    def __init__(self, stage: Stage, tally: Tally, pulse: Pulse, phase: str = "combine") -> None:
        self._stage = stage
        self._tally = tally
        self._pulse = pulse
        self._phase = phase
        self._emitter = Emitter(phase, pulse)
        self._partials = Snapshots(stage, "shuffle")

    def pays(self, groups: Groups, bytes_per_s: float | None) -> bool:
        """Whether to combine these groups, if they will next cross a link of this rate."""
        options, records = self._stage.options, len(groups.values)
        # On the virtual clock the driver has the last word, and sees all splits at once.
        if options.combine != "auto":
            return True
        if options.clock == "real" and records < _FEW:
            if 10 * len(groups) <= records:
                return True
            if records < _TOO_FEW_TO_JUDGE:
                return records < 100 or len(groups) < records
        saved_s = _SAVED_S_PER_RECORD
        if bytes_per_s is not None:
            record_bytes = groups.values.bytes_before(records) / records
            if options.zstd_level is None:
                record_bytes += groups.keys.nbytes / len(groups)
            saved_s += record_bytes * (_COMPRESSED_SHARE if options.zstd_level else 1) / bytes_per_s
        cost_s = records * _PYTHON_S_PER_RECORD + len(groups) * _PYTHON_S_PER_KEY
        if self.has_kernel:
            cost_s = records * _KERNEL_S_PER_RECORD
        removed = records - len(groups)
        return removed > _LEAST_REMOVED_SHARE * records and removed * saved_s > cost_s

    def run(self, groups: Groups) -> Iterator[Batch]:
        """Yield the keys with what the combiner made of their values, and trace the calls.

        Sorted groups give sorted blocks. A key may be in more than one, or have no values.
        """
        before = {}
        if self._stage.options.trace:
            given = groups.arranged()
            before = dict(zip(given.keys.to_pylist(), given.groups()[1], strict=True))
        for block in isolated(self.blocks(groups)):
            if self._stage.options.trace:
                for name, key, after in zip(block.keys.to_pylist(), *block.groups(), strict=True):
                    pairs = [(key, value) for value in after]
                    record_step(self._tally, "combine", key, before.pop(name, ()), pairs)
            yield block

    @abstractmethod
    def blocks(self, groups: Groups) -> Iterator[Batch]:
        """Like `run`, without the trace."""

    def _each_key(
        self,
        batch: Batch,
        results_of: Callable[[object, Sequence[object]], Iterable[object]],
        snapshots: Snapshots,
    ) -> Iterator[tuple[Batch, Taken, Numbers]]:
        """Call Python for each row. Yield some rows, all their results, and how many each has."""
        for rows in batch.whole_row_blocks(self._stage.block_bytes):
            keys, groups = rows.groups()
            cursor, start = iter(keys), 0
            self._pulse.position = partial(length_hint, cursor)
            while start < len(rows):
                snapshots.begin(min(BLOCK_BYTES, 4 * self._stage.block_bytes))
                results, ends, scalars = [], [0], snapshots.scalars
                try:
                    for key, values in zip(cursor, groups, strict=True):
                        for result in results_of(key, values):
                            is_scalar = type(result) in scalars
                            results.append(result if is_scalar else snapshots.take(result))
                        ends.append(len(results))
                        if snapshots.room_bytes < 0:
                            break
                except USER_FAILURES as error:
                    where = f"key {short(keys[start + len(ends) - 1])}"
                    failure = self._emitter.failure(self._stage.job.combiner, where, error)
                    raise failure from failure.__cause__
                self._pulse.beats += 1
                stop = start + len(ends) - 1
                yield rows.slice(start, stop), snapshots.column(results), np.diff(ends)
                start = stop

    def _values(self, column: Column) -> Values:
        with blaming(f"{self._phase} made a value that cannot be pickled"):
            return Values.of(column)

    def _weightless(self, pairs: Pairs) -> Batch:
        """Return a combiner's own pairs, which stand for no records of the map."""
        batch = Batch.of(pairs.keys, self._values(pairs.values))
        return replace(batch, weights=np.zeros(len(batch), np.int64))


class Folding(Combining):
    """Folds values into one state for each key: by a kernel if it can, or else in Python."""

    def __init__(
        self, aggregator: Aggregator, stage: Stage, tally: Tally, pulse: Pulse, phase: str
    ) -> None:
        super().__init__(stage, tally, pulse, phase)
        self._aggregator = aggregator
        self._results = Snapshots(stage, "sink")
        self.has_kernel = kernels.has_kernel(aggregator)

    def blocks(self, groups: Groups) -> Iterator[Batch]:
        aggregator = self._aggregator
        if self.has_kernel:
            marks = kernels.Marks(groups.codes(), groups.sizes())
            states = kernels.fold(aggregator, groups.values, marks, groups.combined)
            if states is not None:
                yield groups.with_values(states, None, combined=True)
                return
        fold = (
            partial(reduce, aggregator.merge) if groups.combined else partial(state_of, aggregator)
        )
        batch = thinned(aggregator, groups).arranged()
        blocks = self._each_key(batch, lambda _, some: [fold(some)], self._partials)
        for rows, folded, _ in blocks:
            yield replace(rows.with_values(self._values(folded), None), combined=True)

    def finish(self, states: Batch) -> Iterator[Pairs]:
        """Yield the results for keys that have one state each."""
        results, finish = kernels.finish(self._aggregator, states.values), self._aggregator.finish
        if results is not None:
            yield Pairs(decode_keys(states.keys, states.originals), results)
            return
        for rows, results, _ in self._each_key(
            states, lambda _, one: [finish(one[0])], self._results
        ):
            yield Pairs(rows.user_keys(), results)


class Calling(Combining):
    """Calls a function, or a fresh copy of a `Reducer`, for each key."""

    def __init__(
        self, combiner: ReduceFunction | Reducer, stage: Stage, tally: Tally, pulse: Pulse
    ) -> None:
        super().__init__(stage, tally, pulse)
        self._combiner = combiner
        self._guard = Guard(stage)

    def blocks(self, groups: Groups) -> Iterator[Batch]:
        batch = groups.arranged()
        function, last_pairs = set_up(self._combiner, self._phase, self._pulse)

        def results_of(key: object, values: Sequence[object]) -> Iterator[object]:
            pairs = function(key, values)
            for pair in pairs if type(pairs) is GeneratorType else output_of(pairs):
                emitted, value = pair if type(pair) is tuple and len(pair) == 2 else as_pair(pair)
                if emitted is not key and not _same_key(emitted, key):
                    raise self._changed_key(f"{short(emitted)} for the key {short(key)}")
                yield value

        for rows, results, sizes in self._each_key(batch, results_of, self._partials):
            yield rows.with_values(self._values(results), sizes)
        for extra in map(self._weightless, last_pairs()):
            if (row := pc.index(pc.is_in(extra.keys, batch.keys), False).as_py()) >= 0:
                stranger = as_list(extra.user_keys())[row]
                raise self._changed_key(f"{short(stranger)}, which was not among its keys")
            yield sort(extra)
        self._guard.inspect(batch)

    def _changed_key(self, what: str) -> CombinerError:
        return CombinerError(
            f"The combiner {name_of(self._combiner)} emitted {what}.\n"
            "A combiner must keep the key, as in: yield key, sum(values). Change keys in the map."
        )


class Piping(Combining):
    """Gives all pairs, in key order, to a `BlockReducer`. As in Hadoop, it may add keys."""

    def __init__(self, combiner: BlockReducer, stage: Stage, tally: Tally, pulse: Pulse) -> None:
        super().__init__(stage, tally, pulse)
        self._combiner = combiner

    def blocks(self, groups: Groups) -> Iterator[Batch]:
        batch = groups.in_order()
        given = sorted_pairs(batch, self._stage.block_bytes)
        output = blamed(partial(self._combiner.reduce_sorted, given), "combine failed")
        # The keys without their values keep count of the records that each stands for.
        counts = batch.with_values(Values.of([]), np.zeros(len(batch), np.int64))
        yield sort(Batch.concat([counts, *map(self._weightless, output)]))


def combining_for(stage: Stage, tally: Tally, pulse: Pulse) -> Combining | None:
    """Return the job's way to combine, if it has one. Hot keys need it even with combining off."""
    job = stage.job
    if isinstance(job.reduce, Aggregator):
        return Folding(job.reduce, stage, tally, pulse, "combine")
    if job.combiner is None:
        return None
    if isinstance(job.combiner, BlockReducer):
        return Piping(job.combiner, stage, tally, pulse)
    return Calling(job.combiner, stage, tally, pulse)


def set_up(
    reducer: ReduceFunction | Reducer, phase: str, pulse: Pulse
) -> tuple[ReduceFunction, Callable[[], Iterable[Pairs]]]:
    """Return what to call for each key, and what to call after the last for any more pairs."""
    if not isinstance(reducer, Reducer):
        return reducer, tuple
    with blaming(f"{phase} failed in setup()"):
        reducer = deepcopy(reducer)
        run_hook(reducer, "setup")
    return reducer.reduce, partial(Emitter(phase, pulse).clean_up, reducer)


def sorted_pairs(batch: Batch, block_bytes: int) -> Iterator[Pairs]:
    """Yield the pairs of a batch as they are, each with its key."""
    for block in batch.expanded_blocks(block_bytes):
        yield Pairs(block.user_keys(), block.values.column())


def _same_key(a: object, b: object) -> bool:
    try:
        return encode_key(a) == encode_key(b)
    except BadKey:
        return False
