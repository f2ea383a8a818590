"""Runs a job's combiner, its own or its aggregator's, and decides whether that pays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial, reduce
from operator import length_hint
from types import GeneratorType
from typing import Any

import numpy as np
import pyarrow.compute as pc

from amr.model.aggregators import Aggregator, state_of
from amr.model.checks import name_of
from amr.model.columns import Pairs, as_list
from amr.model.context import Pulse
from amr.model.copies import ATOMS, copy_of
from amr.model.errors import CombinerError
from amr.model.job import BlockReducer, Reducer
from amr.records.batch import Batch
from amr.records.grouping import Groups, sort
from amr.records.keys.canonical import BadKey, encode_key
from amr.records.values.columns import Values
from amr.tasks.calls.emitter import Emitter, as_pair, output_of
from amr.tasks.combine import kernels
from amr.tasks.combine.guard import Guard
from amr.tasks.failures import USER_FAILURES, blamed, blaming, short
from amr.tasks.stage import Stage, Tally
from amr.tasks.tracing import record_step

# What `combine="auto"` weighs, in seconds. They are constants so that counts alone decide.
_KERNEL_COST_PER_RECORD = 10e-9
_PYTHON_COST_PER_RECORD = 40e-9
_PYTHON_COST_PER_KEY = 700e-9
_SAVED_PER_RECORD = 80e-9
_COMPRESSED_SHARE = 0.25
_TOO_FEW_TO_JUDGE = 2000
_LEAST_REMOVED_SHARE = 0.02


class Combining:
    """Combines groups, on either side of the shuffle."""

    def __init__(self, stage: Stage, tally: Tally, pulse: Pulse) -> None:
        self._stage = stage
        self._tally = tally
        self._pulse = pulse
        self._emitter = Emitter("combine", pulse)
        self._guard = Guard(stage)

    def pays(self, groups: Groups, bytes_per_s: float | None) -> bool:
        """Whether to combine these groups, whose next step is a link of this rate."""
        options, records = self._stage.options, len(groups.values)
        if not self._stage.combines:
            return False
        if options.combine != "auto" or records < _TOO_FEW_TO_JUDGE:
            return True
        saved_s = _SAVED_PER_RECORD
        if bytes_per_s is not None:
            record_bytes = groups.values.bytes_before(records) / records
            if options.zstd_level is None:
                record_bytes += groups.keys.nbytes / len(groups)
            saved_s += record_bytes * (_COMPRESSED_SHARE if options.zstd_level else 1) / bytes_per_s
        if kernels.has_kernel(self._stage.job.reduce):
            cost_s = records * _KERNEL_COST_PER_RECORD
        else:
            cost_s = records * _PYTHON_COST_PER_RECORD + len(groups) * _PYTHON_COST_PER_KEY
        removed = records - len(groups)
        return removed > _LEAST_REMOVED_SHARE * records and removed * saved_s > cost_s

    def run(self, groups: Groups) -> Batch:
        """Return the keys, in the same order, with what the combiner made of their values.

        A `BlockReducer` gives them in key order, and may add keys of its own, as in Hadoop.
        """
        job = self._stage.job
        if isinstance(job.combiner, BlockReducer):
            return self._call_on_blocks(job.combiner, groups.in_order())
        if isinstance(job.reduce, Aggregator):
            combined = self.fold(job.reduce, groups, "combine")
        else:
            combined = self._call(job.combiner, arranged := groups.arranged())
            self._guard.inspect(arranged)
        if self._stage.options.trace:
            keys, before = groups.arranged().groups()
            for key, values, after in zip(keys, before, combined.groups()[1], strict=True):
                record_step(self._tally, "combine", key, values, [(key, v) for v in after])
        return combined

    def fold(self, aggregator: Aggregator, groups: Groups, phase: str) -> Batch:
        """Return one state for each key."""
        states = None
        if kernels.has_kernel(aggregator):
            marks = kernels.Marks(groups.codes(), groups.sizes())
            states = kernels.fold(aggregator, groups.values, marks, groups.combined)
        if states is None:

            def state(_: Any, values: Sequence[Any]) -> Any:
                if groups.combined:
                    return reduce(aggregator.merge, values)
                return state_of(aggregator, values)

            parts = [
                self._values(self.each_group(rows, state, phase), phase)
                for rows in groups.arranged().whole_row_blocks(self._stage.block_bytes)
            ]
            states = Values.concat(parts)
        return groups.with_values(states, None, combined=True)

    def each_group(
        self, batch: Batch, function: Callable[[Any, Sequence[Any]], Any], phase: str
    ) -> list[Any]:
        """Return `function(key, values)` for each row, naming the key if it fails."""
        keys, values = batch.groups()
        cursor = iter(keys)
        self._pulse.position = partial(length_hint, cursor)
        try:
            return [function(key, group) for key, group in zip(cursor, values, strict=True)]
        except USER_FAILURES as error:
            where = f"key {short(keys[len(keys) - length_hint(cursor) - 1])}"
            failure = Emitter(phase, self._pulse).failure(self._stage.job.combiner, where, error)
            raise failure from failure.__cause__
        finally:
            self._pulse.beats += 1

    def _call_on_blocks(self, combiner: BlockReducer, batch: Batch) -> Batch:
        blocks = sorted_pairs(batch, self._stage.block_bytes)
        sizes = np.zeros(len(batch), np.int64)
        parts = [replace(batch, values=Values.of([]), sizes=sizes, weights=batch.row_weights)]
        for block in blamed(partial(combiner.reduce_sorted, blocks), "combine failed"):
            part = Batch.of(block.keys, self._values(block.values, "combine"))
            parts.append(replace(part, weights=np.zeros(len(part), np.int64)))
        combined = sort(Batch.concat(parts))
        if self._stage.options.trace:
            before = dict(zip(*batch.groups(), strict=True))
            for key, after in zip(*combined.groups(), strict=True):
                pairs = [(key, value) for value in after]
                record_step(self._tally, "combine", key, before.get(key, ()), pairs)
        return combined

    def _call(self, combiner: Any, batch: Batch) -> Batch:
        if not isinstance(combiner, Reducer):
            return self._call_function(combiner, batch)
        with blaming("combine failed in setup()"):
            combiner = deepcopy(combiner)
            combiner.setup()
        combined = self._call_function(combiner.reduce, batch)
        return self._add_by_key(combined, self._emitter.clean_up(combiner))

    def _call_function(self, combiner: Callable[..., Any], batch: Batch) -> Batch:
        output: list[Any] = []

        def call(key: Any, values: Sequence[Any]) -> int:
            pairs = combiner(key, values)
            for pair in pairs if type(pairs) is GeneratorType else output_of(pairs):
                emitted, value = pair if type(pair) is tuple and len(pair) == 2 else as_pair(pair)
                if emitted is not key and not _same_key(emitted, key):
                    raise self._changed_key(f"{short(emitted)} for the key {short(key)}")
                output.append(value if type(value) in ATOMS else copy_of(value))
            return len(output)

        parts, sizes = [], []
        for rows in batch.whole_row_blocks(self._stage.block_bytes):
            sizes.append(np.diff(self.each_group(rows, call, "combine"), prepend=0))
            parts.append(self._values(output, "combine"))
            output.clear()
        values = Values.concat(parts)
        return replace(batch, values=values, sizes=np.concatenate(sizes), weights=batch.row_weights)

    def _add_by_key(self, batch: Batch, blocks: Iterable[Pairs]) -> Batch:
        """Add pairs that were emitted outside a call for one key to their keys' rows."""
        parts = [Batch.of(block.keys, self._values(block.values, "combine")) for block in blocks]
        if not parts:
            return batch
        extra = Batch.concat(parts)
        rows = pc.index_in(extra.keys, batch.keys)
        if rows.null_count:
            stranger = as_list(extra.user_keys())[pc.index(rows.is_null(), True).as_py()]
            raise self._changed_key(f"{short(stranger)}, which was not among its keys")
        marks = np.concatenate([np.repeat(np.arange(len(batch)), batch.row_sizes), rows.to_numpy()])
        values = Values.concat([batch.values, extra.values])
        return Groups(
            batch.keys, batch.originals, batch.row_weights, values, False, marks=marks
        ).arranged()

    def _values(self, column: Any, phase: str) -> Values:
        with blaming(f"{phase} made a value that cannot be pickled"):
            return Values.of(column)

    def _changed_key(self, what: str) -> CombinerError:
        return CombinerError(
            f"The combiner {name_of(self._stage.job.combiner)} emitted {what}.\n"
            "A combiner must keep the key, as in: yield key, sum(values). Change keys in the map."
        )


def sorted_pairs(batch: Batch, block_bytes: int) -> Iterator[Pairs]:
    """Yield the pairs of a batch as they are, each with its key."""
    for block in batch.expanded_blocks(block_bytes):
        yield Pairs(block.user_keys(), block.values.column())


def _same_key(a: Any, b: Any) -> bool:
    try:
        return encode_key(a) == encode_key(b)
    except BadKey:
        return False
