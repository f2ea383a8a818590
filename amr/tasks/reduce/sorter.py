"""Takes batches and gives them back in key order, within `memory`. Values keep their order.

A full buffer is combined if the job allows, and then written out as a sorted run. Arrow has no
k-way merge, so runs are merged a round at a time: load a block of each, cut them all at the least
last key, and sort what lies before the cut.

An aggregator's states cannot be sorted together with raw values. So from the first state on, the
sorter holds only states: it folds what it already has, and any raw values that come later.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from amr.model.context import Pulse
from amr.records.batch import Batch
from amr.records.frames import Header, unseal
from amr.records.grouping import Groups, in_key_order, sort
from amr.tasks.combine.combining import combining_for
from amr.tasks.reduce.spill import Place, SpillFile, opened
from amr.tasks.stage import Stage, Tally

_MOST_FAN_IN = 64
_LEAST_FAN_IN = 8


class _Sealed(NamedTuple):
    header: Header
    body: memoryview
    frame: bytes

    @property
    def stretch(self) -> tuple[int, int]:
        """Consecutive segments that have the same one form one sorted run."""
        return self.header.attempt, self.header.sorted_since


class _Run:
    """Sorted blocks on disk, and the rows of them that are loaded."""

    def __init__(self, file: SpillFile, blocks: Iterable[Batch] = ()) -> None:
        self._file = file
        self.unread: deque[Place] = deque(file.write(blocks))
        self.loaded: list[Batch] = []

    def load(self, size_bytes: int) -> None:
        while self.unread and sum(batch.size_bytes for batch in self.loaded) < size_bytes:
            self.loaded.append(self._file.read(self.unread.popleft()))

    def last_key(self) -> bytes:
        return self.loaded[-1].key_at(len(self.loaded[-1]) - 1)

    def take_below(self, key: bytes, inclusive: bool) -> list[Batch]:
        taken, left = [], []
        for batch in self.loaded:
            rows = batch.rows_below(key, inclusive=inclusive)
            taken += [batch.slice(0, rows)] if rows else []
            if rows < len(batch):
                left.append(batch.slice(rows, len(batch)) if rows else batch)
        self.loaded = left
        return taken


class Sorter:
    """Give it all input by `add`, or all by `add_sealed`. Reading `blocks` then empties it."""

    def __init__(self, stage: Stage, tally: Tally, pulse: Pulse) -> None:
        self._stage = stage
        self._counters = tally.counters
        self._pulse = pulse
        self._combining = combining_for(stage, tally, pulse)
        self._held: list[Batch] = []
        self._sealed: list[_Sealed] = []
        self._last_stretch: tuple[int, int] | None = None
        self._held_bytes = 0
        self._holds_states = False
        self._file: SpillFile | None = None
        self._runs: list[_Run] = []

    def add(self, batch: Batch) -> None:
        """Take a batch. Of equal keys, those added first come out first."""
        self._hold(batch)
        if self._held_bytes < self._stage.buffer_bytes:
            return
        groups = Groups.of_sorted(self._take_held())
        if self._stage.combines and self._combining and self._combining.pays(groups, None):
            self._hold_combined(groups)
            del groups
            if self._held and self._held_bytes >= self._stage.buffer_bytes // 4:
                self._spill(self._take_held())
        else:
            self._spill(groups.in_order())

    def add_sealed(self, segment: bytes) -> None:
        """Take a segment that will not be combined. It stays sealed for as long as it can."""
        self._pulse.beats += 1
        header, body = unseal(segment)
        self._sealed.append(_Sealed(header, body, segment))
        self._held_bytes += header.size_bytes
        if self._held_bytes >= self._stage.buffer_bytes:
            self._spill_sealed()

    def blocks(self) -> Iterator[Batch]:
        """Yield everything in key order. A key's values may go on in the next block."""
        if self._runs and self._sealed:
            self._spill_sealed()
        self._open_sealed()
        if self._held and not self._runs:
            yield from self._take_held().blocks(self._stage.block_bytes)
            return
        if self._held:
            self._spill(self._take_held())
        runs, self._runs, self._file = self._runs, [], None
        fitting = self._stage.options.memory_bytes // (2 * self._stage.block_bytes)
        fan_in = min(max(fitting, _LEAST_FAN_IN), _MOST_FAN_IN)
        while len(runs) > fan_in:
            runs = self._fewer(runs, fan_in)
        yield from self._merge(runs)

    def combine(self, groups: Groups) -> Iterator[Batch]:
        """Run the combiner on the reduce side, and count it."""
        assert self._combining is not None
        for block in self._combining.run(groups):
            # A Streaming combiner, which gives all in one block, may invent a key of another
            # partition. Then its input is passed on uncombined.
            if len(block) > len(groups):
                yield groups.in_order()
                return
            self._counters["reduce_combine_output_records"] += block.records
            if block.records:
                yield block.without_empty_rows()
        self._counters["reduce_combine_input_records"] += len(groups.values)

    def _open_sealed(self) -> None:
        self._held += opened((sealed[:2] for sealed in self._sealed), self._stage.block_bytes)
        self._sealed.clear()

    def _spill_sealed(self) -> None:
        """Sorted stretches become runs as they are, unless that would make many tiny runs."""
        stretches = {sealed.stretch for sealed in self._sealed}
        if self._held_bytes < len(stretches) * self._stage.block_bytes:
            self._open_sealed()
            self._spill(self._take_held())
            self._last_stretch = None
            return
        file = self._file = self._file or SpillFile(self._stage.scratch)
        for sealed in self._sealed:
            if sealed.stretch != self._last_stretch:
                self._runs.append(_Run(file))
            self._last_stretch = sealed.stretch
            self._runs[-1].unread.append(file.append(sealed.frame))
            self._counters["spilled_records"] += sealed.header.records
        self._sealed, self._held_bytes = [], 0

    def _hold(self, batch: Batch) -> None:
        self._pulse.beats += 1
        if batch.combined and not self._holds_states:
            self._holds_states = True
            for block in self.blocks():
                self._hold(block)
        if self._holds_states and not batch.combined:
            self._hold_combined(Groups.of_sorted(sort(batch)))
        else:
            self._held.append(batch)
            self._held_bytes += batch.size_bytes

    def _hold_combined(self, groups: Groups) -> None:
        for block in self.combine(groups):
            if self._held and self._held_bytes >= self._stage.buffer_bytes:
                self._spill(self._take_held())
            self._hold(block)

    def _take_held(self) -> Batch:
        if self._held_bytes >= self._stage.buffer_bytes:
            Batch.compact(self._held, self._stage.buffer_bytes)
        self._held_bytes = 0
        return self._sorted(self._held)

    def _sorted(self, batches: list[Batch]) -> Batch:
        self._pulse.beats += 1
        return in_key_order(batches)

    def _spill(self, batch: Batch) -> None:
        self._file = self._file or SpillFile(self._stage.scratch)
        self._runs.append(_Run(self._file, self._counted(batch.blocks(self._stage.block_bytes))))

    def _counted(self, blocks: Iterable[Batch]) -> Iterator[Batch]:
        for block in blocks:
            self._counters["spilled_records"] += block.records
            self._pulse.beats += 1
            yield block

    def _fewer(self, runs: list[_Run], fan_in: int) -> list[_Run]:
        """Merge neighbouring runs, but no more of them than it takes to leave `fan_in`."""
        file, merged = SpillFile(self._stage.scratch), list[_Run]()
        while len(runs) > 1 and (excess := len(merged) + len(runs) - fan_in) > 0:
            size = min(fan_in, excess + 1)
            merged.append(_Run(file, self._counted(self._merge(runs[:size]))))
            runs = runs[size:]
        return merged + runs

    def _merge(self, runs: list[_Run]) -> Iterator[Batch]:
        while runs := [run for run in runs if run.loaded or run.unread]:
            for run in runs:
                run.load(self._stage.block_bytes // 2)
            open_runs = [run for run in runs if run.unread]
            limiting = min(open_runs, key=_Run.last_key) if open_runs else runs[-1]
            cut = limiting.last_key() if open_runs else max(map(_Run.last_key, runs))
            # Values keep their order, so later runs hold back the cut key until the limiting run,
            # which may have more of it on disk, has given it all.
            last = runs.index(limiting)
            parts = [b for n, run in enumerate(runs) for b in run.take_below(cut, n <= last)]
            yield from self._sorted(parts).blocks(self._stage.block_bytes)
