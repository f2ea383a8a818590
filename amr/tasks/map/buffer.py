"""Holds a map attempt's output, within `memory`, and combines it while that pays.

Pairs gather until the buffer is full, and are then grouped. If combining them pays they become a
table, and otherwise they are shipped. Tables are merged when they fill half the buffer, and shipped
if that frees too little. While a kernel's tables stay small, or no key repeats, pairs are grouped
sooner, in memory that is used again and again. Where a kernel's keys repeat, a running table takes
the pairs first, and the buffer gets only those that it hands back.
"""

from amr.model.aggregators import Aggregator
from amr.model.context import Pulse
from amr.records.batch import Batch
from amr.records.grouping import Groups, group, hashed, sort
from amr.records.keys.numbering import KeyTable
from amr.tasks.combine.combining import Combining
from amr.tasks.combine.kernels import has_kernel
from amr.tasks.combine.running_table import RunningTable
from amr.tasks.shuffle.output import ShuffleOutput
from amr.tasks.stage import Stage, Tally

_EARLY_BYTES = 1 << 19
_LEAST_WINDOW_BYTES = 8 << 20
_WINDOW_PER_TABLE = 32
_ALL_DISTINCT_SHARE = 0.99
_WITNESSES = 16
_LEAST_RUNNING_BYTES = 16_000_000


class MapBuffer:
    """The map side's only buffer."""

    def __init__(self, stage: Stage, output: ShuffleOutput, tally: Tally, pulse: Pulse) -> None:
        self._stage = stage
        self._output = output
        self._counters = tally.counters
        self._pulse = pulse
        self._combining = Combining(stage, tally, pulse)
        self._raw: list[Batch] = []
        self._tables: list[Batch] = []
        self._running: RunningTable | None = None
        self._witnesses: list[bytes] = []
        self._raw_bytes = self._folded = 0
        self._window_bytes = stage.buffer_bytes
        if stage.combines and has_kernel(stage.job.reduce):
            self._window_bytes = _LEAST_WINDOW_BYTES
        network = stage.options.links
        self._may_ship_early = (
            stage.pools_splits and stage.options.combine == "auto" and bool(network)
        )
        self._bytes_per_s = None
        if network is not None:
            self._bytes_per_s = min(map(network.host_bytes_per_s, stage.options.hosts))

    def add(self, batch: Batch) -> None:
        """Take some pairs."""
        limit = room = self._stage.buffer_bytes
        if self._running is None:
            self._hold([batch])
        else:
            self._hold(self._running.add(batch))
            room -= self._running.size_bytes
            if self._running.is_spent:
                self._retire_running()
        if self._raw_bytes < min(self._window_bytes, room - self._table_bytes):
            return
        self._group_raw()
        if self._table_bytes > min(self._window_bytes, room // 2):
            self._retire_running()
            self._merge_tables()
            # Or tables that merging did not shrink would be merged again after every window.
            self._window_bytes = max(self._window_bytes, 4 * self._table_bytes)
            if self._table_bytes > limit // 3:
                self.flush()

    def end_split(self) -> None:
        """Pairs that will not be combined should not wait while a slow link stands idle."""
        if self._stage.combines and not self._stage.pools_splits:
            self.flush()
        elif self._may_ship_early and not self._tables and self._raw_bytes >= _EARLY_BYTES:
            self._group_raw()

    def flush(self) -> None:
        """Ship everything."""
        self._retire_running()
        self._group_raw(may_go_on=False)
        self._merge_tables()
        if self._tables:
            self._counters["combine_output_records"] += self._tables[0].records
            self._folded = 0
            self._output.ship(sort(self._tables.pop()))

    @property
    def _table_bytes(self) -> int:
        return sum(table.size_bytes for table in self._tables)

    def _hold(self, batches: list[Batch]) -> None:
        self._raw += batches
        self._raw_bytes += sum(batch.size_bytes for batch in batches)

    def _keep(self, table: Batch, records: int) -> None:
        self._counters["combine_input_records"] += records
        self._folded += records
        self._tables.append(table)

    def _start_running(self, groups: Groups) -> None:
        """Only the first table tells of all the keys. Later ones may be what was handed back."""
        aggregator, limit_bytes = self._stage.job.reduce, self._stage.buffer_bytes // 3
        if (
            isinstance(aggregator, Aggregator)
            and has_kernel(aggregator)
            and 2 * len(groups) < len(groups.values)
            and limit_bytes >= _LEAST_RUNNING_BYTES
            and not self._stage.options.trace
            and (keys := KeyTable.fitting(groups.keys))
        ):
            self._running = RunningTable(aggregator, keys, limit_bytes)

    def _retire_running(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            self._hold(running.fold())
            if running.table is not None:
                self._keep(running.table, int(running.table.row_weights.sum()))

    def _group_raw(self, may_go_on: bool = True) -> None:
        if not self._raw:
            return
        self._pulse.beats += 1
        self._raw_bytes = 0
        groups = group(self._raw)
        if self._combining.pays(groups, self._bytes_per_s):
            if not self._tables and may_go_on:
                self._start_running(groups)
            self._keep(table := self._combining.run(groups), len(groups.values))
            self._window_bytes = max(self._window_bytes, _WINDOW_PER_TABLE * table.size_bytes)
        else:
            batch = groups.in_order()
            del groups
            if self._window_bytes < self._stage.buffer_bytes and self._may_repeat(batch):
                self._window_bytes = self._stage.buffer_bytes
            self._output.ship(batch)

    def _may_repeat(self, batch: Batch) -> bool:
        """Whether a longer stretch of input might be worth combining, though this one was not."""
        if len(batch) < _ALL_DISTINCT_SHARE * batch.records:
            return True
        # Keys that come round in a long cycle repeat only from one stretch to another.
        if not self._witnesses:
            rows = range(0, len(batch), len(batch) // _WITNESSES + 1)
            self._witnesses = list(map(batch.key_at, rows))
            return False
        below = batch.rows_below
        return any(below(key) < below(key, inclusive=True) for key in self._witnesses)

    def _merge_tables(self) -> None:
        if len(self._tables) > 1:
            self._pulse.beats += 1
            # A probe sees only one table's distinct keys, but the shrinking tells of repeats.
            repeats = sum(map(len, self._tables)) < self._folded // 2
            merged = Batch.drain(self._tables).without_empty_rows()
            if len(merged):
                self._tables.append(self._combining.run((hashed if repeats else group)([merged])))
