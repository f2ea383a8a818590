"""A state for each frequent key, into which a kernel folds one window of pairs after another.

Keys keep their numbers, so none is copied or hashed again to merge one window with the next. A key
that finds no slot never does, and its pairs are handed back.
It saves word count a tenth of its time.
"""

import numpy as np

from amr.model.aggregators import Aggregator
from amr.records.batch import Batch
from amr.records.grouping import Groups
from amr.records.keys.numbering import KeyTable
from amr.records.values.columns import Values
from amr.tasks.combine import kernels
from amr.tasks.stage import Stage

_LEAST_LIMIT_BYTES = 16_000_000
_LEAST_WINDOW_BYTES = 4 << 20
_WINDOW_PER_TABLE = 3
"""A fold also takes time for each key of the table."""


class RunningTable:
    """Takes pairs until `is_spent`. It holds about twice `limit_bytes` at most."""

    def __init__(self, aggregator: Aggregator, keys: KeyTable, limit_bytes: int) -> None:
        self._aggregator = aggregator
        self._keys = keys
        self._limit_bytes = limit_bytes
        self._window: list[Batch] = []
        self._held_bytes = 0
        self.table: Batch | None = None
        """The keys, in the order of their numbers, and their states."""
        self.is_spent = False

    @staticmethod
    def after(groups: Groups, stage: Stage) -> "RunningTable | None":
        """Return a table for the pairs that follow a first window, if its keys repeated."""
        aggregator, limit_bytes = stage.job.reduce, stage.buffer_bytes // 3
        if (
            isinstance(aggregator, Aggregator)
            and kernels.has_kernel(aggregator)
            and 2 * len(groups) < len(groups.values)
            and limit_bytes >= _LEAST_LIMIT_BYTES
            and not stage.options.trace
            and (keys := KeyTable.fitting(groups.keys))
        ):
            return RunningTable(aggregator, keys, limit_bytes)
        return None

    @property
    def size_bytes(self) -> int:
        """About how much memory it takes."""
        return self._held_bytes + self._table_bytes + self._keys.size_bytes

    @property
    def _table_bytes(self) -> int:
        return 0 if self.table is None else self.table.size_bytes

    def add(self, batch: Batch) -> list[Batch]:
        """Take some pairs, and return any that will not be folded."""
        self._window.append(batch)
        self._held_bytes += batch.size_bytes
        window_bytes = max(_LEAST_WINDOW_BYTES, _WINDOW_PER_TABLE * self._table_bytes)
        return [] if self._held_bytes < min(window_bytes, self._limit_bytes) else self.fold()

    def fold(self) -> list[Batch]:
        """Fold the pairs that wait, and return any that will not be."""
        window, self._window, self._held_bytes = self._window, [], 0
        if not window:
            return []
        rest = None if any(part.originals is not None for part in window) else self._fold(window)
        self.is_spent |= rest is None or self.size_bytes > self._limit_bytes
        return window if rest is None else [rest] if len(rest) else []

    def _fold(self, window: list[Batch]) -> Batch | None:
        codes, rows, unplaced = self._keys.number([part.keys for part in window])
        values, count = Values.concat([part.values for part in window]), self._keys.count
        codes[rows] = count
        weights = np.bincount(codes, minlength=count + 1)
        states = kernels.fold(self._aggregator, values, kernels.Marks(codes, weights), False)
        if states is None:
            return None
        marks = np.flatnonzero(weights[:count])
        states = states.take(marks)
        if self.table is not None:
            weights[: len(self.table)] += self.table.row_weights
            marks = np.concatenate([np.arange(len(self.table)), marks])
            both = Values.concat([self.table.values, states])
            states = kernels.fold(self._aggregator, both, kernels.Marks.of(marks, count), True)
            if states is None:
                return None
        if count:
            self.table = Batch(self._keys.distinct(), states, None, None, weights[:count], True)
        self.is_spent = 2 * len(rows) > len(codes)
        return Batch(unplaced, values.take(rows))
