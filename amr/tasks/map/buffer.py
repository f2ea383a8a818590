"""Holds a map attempt's output within `memory`: raw pairs, and tables of combined ones.

`flushing` says when to act, and the stage's `Combining` says whether combining pays. Where a
kernel combines keys that repeat, a `RunningTable` takes most pairs before they get here.
"""

from amr.model.context import Pulse
from amr.records.batch import Batch
from amr.records.grouping import Groups, group, hashed
from amr.tasks.combine.combining import Combining, combining_for
from amr.tasks.map.flushing import FlushPolicy, Held
from amr.tasks.map.holding import HeldOutput
from amr.tasks.map.running_table import RunningTable
from amr.tasks.shuffle.output import ShuffleOutput
from amr.tasks.stage import Stage, Tally


class MapBuffer:
    """The map side's only buffer."""

    def __init__(
        self, stage: Stage, output: ShuffleOutput | HeldOutput, tally: Tally, pulse: Pulse
    ) -> None:
        self._stage = stage
        self._output = output
        self._counters = tally.counters
        self._pulse = pulse
        self._combining = combining_for(stage, tally, pulse) if stage.combines else None
        self._bytes_per_s = stage.link_bytes_per_s
        has_kernel = self._combining is not None and self._combining.has_kernel
        self._policy = FlushPolicy(
            limit_bytes=stage.buffer_bytes,
            # Held output is one split's, which is too short to pay for a running table.
            has_kernel=has_kernel and not isinstance(output, HeldOutput),
            ships_early=stage.options.combine == "auto" and self._bytes_per_s is not None,
        )
        self._running: RunningTable | None = None
        self._raw: list[Batch] = []
        self._tables: list[Batch] = []
        self._held = Held()
        self._windows = 0
        """How many windows the tables came from since they were last merged."""

    def add(self, batch: Batch) -> None:
        """Take some pairs."""
        running = self._running
        self._hold(running.add(batch) if running else [batch])
        if running and running.is_spent:
            self._retire_running()
        beside_bytes = self._running.size_bytes if self._running else 0
        if self._policy.groups(
            self._held._replace(table_bytes=self._held.table_bytes + beside_bytes)
        ):
            self._group_raw(may_start_running=True)
            self._make_room()

    def add_table(self, table: Batch) -> None:
        """Take pairs that have been combined once already."""
        self._tables.append(table)
        self._windows += 1
        self._held = self._held._replace(table_bytes=self._held.table_bytes + table.size_bytes)
        self._make_room()

    def end_split(self) -> None:
        """Ship what should not wait for the next split."""
        if self._stage.combines and not self._stage.pools_splits:
            self.flush()
        elif self._combining and self._policy.groups(self._held, split_ended=True):
            self._group_raw()

    def flush(self) -> None:
        """Ship everything."""
        self._retire_running()
        self._group_raw()
        self._merge_tables()
        self._ship_tables()

    def _hold(self, batches: list[Batch]) -> None:
        self._raw += batches
        size_bytes = sum(batch.size_bytes for batch in batches)
        self._held = self._held._replace(raw_bytes=self._held.raw_bytes + size_bytes)

    def _retire_running(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            self._hold(running.fold())
            if running.table is not None:
                self._counters["combine_input_records"] += int(running.table.row_weights.sum())
                self.add_table(running.table)

    def _make_room(self) -> None:
        if self._policy.merges(self._held):
            self._merge_tables()
            if self._policy.ships(self._held, merged=True):
                self._ship_tables()

    def _group_raw(self, may_start_running: bool = False) -> None:
        if not self._raw:
            return
        self._pulse.beats += 1
        if self._policy.is_full(self._held):
            Batch.compact(self._raw, self._stage.buffer_bytes)
        groups = group(self._raw)
        if self._combining and self._combining.pays(groups, self._bytes_per_s):
            self._counters["combine_input_records"] += len(groups.values)
            # Only a first window tells of all the keys. Later ones may be what was handed back.
            if may_start_running and not self._tables and self._running is None:
                self._running = RunningTable.after(groups, self._stage)
            size_bytes = self._combine(self._combining, groups)
        else:
            batch = groups.in_order()
            del groups
            self._output.ship(batch)
            size_bytes = batch.size_bytes
        self._held = self._held._replace(raw_bytes=0, grouped_bytes=size_bytes)

    def _merge_tables(self) -> None:
        if self._combining and self._windows > 1:
            parts = [table.without_empty_rows() for table in self._take_tables()]
            if any(map(len, parts)):
                self._combine(self._combining, hashed(parts))

    def _combine(self, combining: Combining, groups: Groups) -> int:
        """Add to the tables, and return how many bytes were added."""
        size_bytes = 0
        self._windows += 1
        for table in combining.run(groups):
            self._tables.append(table)
            size_bytes += table.size_bytes
            self._held = self._held._replace(table_bytes=self._held.table_bytes + table.size_bytes)
            if self._policy.ships(self._held):
                Batch.compact(self._tables, self._stage.buffer_bytes)
                self._ship_tables()
                self._windows = 1
        return size_bytes

    def _ship_tables(self) -> None:
        if self._tables:
            table = Batch.drain(self._take_tables())
            self._counters["combine_output_records"] += table.records
            self._output.ship_table(table)

    def _take_tables(self) -> list[Batch]:
        self._pulse.beats += 1
        tables, self._tables, self._windows = self._tables, [], 0
        self._held = self._held._replace(table_bytes=0)
        return tables
