"""Turns a split into pairs, whichever form the job's map has.

A function or a `Mapper` is called for each record by an `Emitter`, and an async one through
`AsyncCalls`. `map_batches` gets an Arrow batch at a time, and a `BlockMapper` the whole split.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from copy import deepcopy
from functools import partial
from operator import attrgetter
from typing import Any

import pyarrow as pa

from amr.model.columns import as_list
from amr.model.context import Pulse, current_scope, set_aside
from amr.model.copies import copy_of
from amr.model.errors import TaskError
from amr.model.hooks import finish_hook
from amr.model.job import BlockMapper, Mapper
from amr.model.stores import Chunk, Split
from amr.tasks.calls.awaiting import AsyncCalls
from amr.tasks.calls.batch_output import Output, as_pairs, read_output
from amr.tasks.calls.emitter import Emitter
from amr.tasks.failures import blamed, blaming
from amr.tasks.stage import Stage, Tally
from amr.tasks.tracing import traced


class Mapping:
    """Runs the map over splits, one after another."""

    def __init__(self, stage: Stage, tally: Tally, pulse: Pulse) -> None:
        self._stage = stage
        self._tally = tally
        self._pulse = pulse
        self._emitter = Emitter("map", pulse)
        self._chunk: Chunk | None = None
        self._map_batches = stage.job.map_batches
        if stage.job.map is None and stage.source.has_pair_columns and not stage.options.trace:
            self._map_batches = self._map_batches or attrgetter("columns")
        self._is_async = stage.job.maps_async
        self._is_columnar = self._map_batches is not None or stage.job.maps_columns

    def near(self) -> str:
        """Say roughly where the latest pairs came from."""
        return "the input" if self._chunk is None else f"{self._chunk.place(0)} or soon after"

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield a split's input in the form that the map takes."""
        source = self._stage.source
        read = partial(source.batches if self._is_columnar else source.chunks, split)
        for chunk in blamed(read, f"reading {split.path or 'the input'} failed"):
            self._tally.counters["input_bytes"] += chunk.size_bytes
            self._tally.counters["map_input_records"] += len(chunk.records)
            if len(chunk.records):
                if self._stage.job.map_batches is not None:
                    source.note_types(split, chunk.records, self._tally.column_types)
                self._chunk = chunk
                yield chunk
            self._pulse.input_bytes += chunk.size_bytes
            self._pulse.beats += 1

    def run(self, chunks: Iterator[Chunk]) -> Iterator[Output]:
        """Yield the output for the chunks of one split."""
        job = self._stage.job
        if self._map_batches is not None:
            for chunk in chunks:
                yield from self._map_batch(self._map_batches, chunk.records, chunk.place, 0)
        elif (
            isinstance(job.map, BlockMapper) and job.map.is_stateless and self._stage.options.trace
        ):
            for chunk in chunks:
                outputs = blamed(partial(job.map.map_split, iter([chunk])), "map failed")
                yield from self._traced(as_list(chunk.records), outputs)
        elif isinstance(job.map, BlockMapper):
            yield from blamed(partial(job.map.map_split, chunks), "map failed")
            if scope := current_scope():
                self._tally.counters.update(scope.totals)
        elif self._is_async:
            yield from self._map_async(job.map, chunks)
        elif isinstance(job.map, Mapper):
            with blaming("map failed in setup()"):
                mapper = deepcopy(job.map)
                first = mapper.setup()
            if isinstance(first, Generator):
                pairs = self._emitter.run(setup, lambda _: "setup()", [first])
                yield from self._traced([], pairs)
            else:
                finish_hook(mapper, "setup", first)
            for chunk in chunks:
                yield from self._map_records(mapper.map, chunk)
            yield from self._traced([], self._emitter.clean_up(mapper))
        else:
            for chunk in chunks:
                yield from self._map_records(job.map, chunk)

    def _map_async(self, given: Any, chunks: Iterator[Chunk]) -> Iterator[Output]:
        def hook(name: str) -> Iterable[Output]:
            if not isinstance(mapper, Mapper):
                return ()
            method = getattr(mapper, name)
            calls.start(method)
            return self._traced(
                [], self._emitter.run(calls.replay(method), lambda _: f"{name}()", [None])
            )

        with blaming("map failed in setup()"):
            mapper = deepcopy(given) if isinstance(given, Mapper) else given
        function = mapper.map if isinstance(mapper, Mapper) else mapper
        with AsyncCalls(self._stage, self._pulse) as calls:
            yield from hook("setup")
            for chunk in calls.started(function, chunks):
                self._chunk = chunk  # Reading is ahead of it.
                yield from self._map_records(calls.replay(function), chunk)
            yield from hook("cleanup")

    def _map_records(
        self, function: Callable[[object], object] | None, chunk: Chunk
    ) -> Iterator[Output]:
        options = self._stage.options
        run = self._emitter.run_skipping if options.skip_bad_records else self._emitter.run
        if not options.trace:
            yield from run(function, chunk.place, chunk.records)
            return
        for index, record in enumerate(chunk.records):
            place = partial(_shifted, chunk.place, index)
            yield from self._traced([copy_of(record)], run(function, place, [record]))

    def _map_batch(
        self,
        function: Callable[[object], object],
        batch: pa.RecordBatch,
        place: Callable[[int], str],
        first: int,
    ) -> Iterator[Output]:
        counters = self._tally.user_counters
        before = dict(counters) if self._stage.options.skip_bad_records else {}
        try:
            with blaming(lambda: f"map_batches failed on the batch from {place(first)}"):
                output = read_output(function(batch))
        except TaskError as error:
            if not self._stage.options.skip_bad_records:
                raise
            if len(batch) == 1:
                set_aside(place(first), error)
                return
            counters.clear()  # The halves count these rows again.
            counters.update(before)
            # Halving finds the bad rows and keeps all the others.
            half = len(batch) // 2
            yield from self._map_batch(function, batch[:half], place, first)
            yield from self._map_batch(function, batch[half:], place, first + half)
            return
        if output is not None and self._stage.options.trace:
            yield from self._traced(batch.to_pylist(), [output])
        elif output is not None:
            yield output

    def _traced(self, records: list[object], blocks: Iterable[Output]) -> Iterable[Output]:
        if not self._stage.options.trace:
            return blocks
        return traced(self._tally, "map", None, records, map(as_pairs, blocks))


def setup(pairs: Iterable[object]) -> Iterable[object]:
    """Stands for a `setup` that has begun to yield. Errors show this name."""
    return pairs


def _shifted(place: Callable[[int], str], first: int, index: int) -> str:
    return place(first + index)
