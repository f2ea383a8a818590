"""Keeps the record of a stage as it runs, and tells the run's watcher."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from amr.engine.executor import Emit, Outcome
from amr.executors.processes.protocol import messages as m
from amr.model.events import Event, Progress, TaskCommitted, TaskFailed, TaskStarted
from amr.model.settings.options import Options
from amr.records.pickling import unpack
from amr.report.measurements import AttemptRecord, TransferRecord
from amr.schedule import events as d


class Journal:
    """The stage's `Outcome`, in the making."""

    def __init__(
        self, options: Options, number: int, emit: Emit | None, run_began_s: float
    ) -> None:
        self._options = options
        self._number = number
        self._emit = emit
        self._run_began_s = run_began_s
        self._began_s = time.monotonic()
        self._assigned_s: dict[tuple[str, int], float] = {}
        self._committed: Counter[str] = Counter()
        self._wire_bytes = 0
        self.offered_bytes = 0
        self.outcome = Outcome()

    def assigned(self, command: d.Assign) -> None:
        """Note that tasks were given out."""
        now_s = time.monotonic() - self._began_s
        self._assigned_s |= {task[:2]: now_s for task in command.tasks}
        self._tell(TaskStarted, command.tasks, command.worker)

    def committed(self, command: d.Commit, done: m.Done) -> None:
        """Count an attempt."""
        self.outcome.commit(unpack(done.pickled), self._options)
        for task, (start_s, end_s, *uses_s) in zip(command.tasks, done.spans, strict=True):
            span = (start_s - self._began_s, end_s - self._began_s)
            self.outcome.attempts.append(
                AttemptRecord(task.name, task.attempt, command.worker, *span, "committed", *uses_s)
            )
            self._committed[task.kind] += 1
        self._tell(TaskCommitted, command.tasks, command.worker)

    def discarded(self, command: d.Discard) -> None:
        """Note a failure."""
        now_s = time.monotonic() - self._began_s
        for task in (*command.others, command.culprit):
            outcome = "failed" if task is command.culprit else "discarded"
            start_s = self._assigned_s.get(task[:2], 0.0)
            self._assigned_s[task[:2]] = now_s
            self.outcome.attempts.append(
                AttemptRecord(task.name, task.attempt, command.worker, start_s, now_s, outcome)
            )
        self._tell(TaskFailed, (*command.others, command.culprit), command.worker, command.reason)

    def crossed(self, sender: str, segments: Iterable[Sequence[Any]]) -> None:
        """Note segments that went over a socket."""
        for partition, size_bytes, offered_s, released_s, received_s, cpu_s in segments:
            times = (
                offered_s - self._began_s,
                released_s - self._began_s,
                received_s - self._began_s,
            )
            self.outcome.transfers.append(
                TransferRecord(sender, f"reducer-{partition}", size_bytes, *times, cpu_s)
            )
            self._wire_bytes += size_bytes

    def progress(self, read_bytes: int, totals: tuple[int, int] | None) -> None:
        """Tell the watcher how far the stage is. `totals` are the input's splits and bytes."""
        if self._emit is None:
            return
        splits, total_bytes = totals or (None, None)
        input_bytes = max(read_bytes, self.outcome.tally.counters["input_bytes"])
        self._emit(
            Progress(
                self._number,
                self._committed["map"],
                splits,
                min(input_bytes, total_bytes or input_bytes),
                total_bytes,
                max(self.offered_bytes, self._wire_bytes),
                self._wire_bytes,
                self._committed["reduce"],
                self._options.reducers,
                self._run_time_s(),
            )
        )

    def end(self) -> Outcome:
        """Return the finished record."""
        self.outcome.total_s = time.monotonic() - self._began_s
        return self.outcome

    def _tell(
        self, event: Callable[..., Event], tasks: Iterable[d.Task], worker: str, *more: str
    ) -> None:
        if self._emit is not None:
            for task in tasks:
                if task.kind != "sample" or event is TaskFailed:
                    self._emit(event(task.name, task.attempt, worker, self._run_time_s(), *more))

    def _run_time_s(self) -> float:
        return time.monotonic() - self._run_began_s
