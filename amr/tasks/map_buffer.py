"""Holds a map attempt's output, within `memory`, and combines it while that pays.

Pairs gather until the buffer is full, and are then grouped. If combining them pays they become a
table, and otherwise they are shipped. Tables are merged when they fill half the buffer, and shipped
if that frees too little. While a kernel's tables stay small, or no key repeats, pairs are grouped
sooner, in memory that is used again and again.
"""

from amr.model.context import Pulse
from amr.records.batch import Batch
from amr.records.grouping import group, hashed, sort
from amr.tasks.combining import Combining
from amr.tasks.kernels import has_kernel
from amr.tasks.shuffle_output import ShuffleOutput
from amr.tasks.stage import Stage, Tally

_EARLY_BYTES = 1 << 19
_LEAST_WINDOW_BYTES = 8 << 20
_WINDOW_PER_TABLE = 32
_ALL_DISTINCT_SHARE = 0.99
_WITNESSES = 16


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
        self._raw.append(batch)
        self._raw_bytes += batch.size_bytes
        limit = self._stage.buffer_bytes
        if self._raw_bytes < min(self._window_bytes, limit - self._table_bytes):
            return
        self._group_raw()
        if self._table_bytes > min(self._window_bytes, limit // 2):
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
        self._group_raw()
        self._merge_tables()
        if self._tables:
            self._counters["combine_output_records"] += self._tables[0].records
            self._folded = 0
            self._output.ship(sort(self._tables.pop()))

    @property
    def _table_bytes(self) -> int:
        return sum(table.size_bytes for table in self._tables)

    def _group_raw(self) -> None:
        if not self._raw:
            return
        self._pulse.beats += 1
        self._raw_bytes = 0
        groups = group(self._raw)
        if self._combining.pays(groups, self._bytes_per_s):
            self._counters["combine_input_records"] += len(groups.values)
            self._folded += len(groups.values)
            self._tables.append(table := self._combining.run(groups))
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
