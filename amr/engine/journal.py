"""Keeps the record of a stage as it runs, and tells the run's watcher."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from amr.cluster.layout import HostId, Layout
from amr.engine.events import Event, Progress, TaskCommitted, TaskFailed, TaskStarted
from amr.engine.executor import Outcome, Watcher
from amr.model.settings.options import Options
from amr.model.stores import Split
from amr.report.measurements import AttemptRecord, Ending, LostWorker, Span, TransferRecord
from amr.schedule import events as e
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.orders import Done


class Journal:
    """The stage's `Outcome`, in the making. Times that it is given count from `zero_s`."""

    def __init__(
        self, options: Options, layout: Layout, watcher: Watcher, zero_s: float = 0.0
    ) -> None:
        self._options = options
        self._watcher = watcher
        self._zero_s = zero_s
        self._now_s = 0.0
        self._began_s: dict[Try, float] = {}
        self._ended_s: dict[Try, float] = {}
        self._backups: set[Try] = set()
        self._committed: Counter[Kind] = Counter()
        self._ahead: dict[Kind, set[Task]] = defaultdict(set)
        self._ahead_bytes = 0
        self.offered_bytes = self.wire_bytes = 0
        self.outcome = Outcome(layout)

    def record(self, event: e.Event, commands: Sequence[e.Command], now_s: float) -> None:
        """Note an event, and what the schedule made of it."""
        self._now_s = self.outcome.total_s = now_s - self._zero_s
        if isinstance(event, e.SplitsAdded):
            self.outcome.split_bytes += event.sizes
        elif isinstance(event, e.Finished):
            self._ended_s |= dict.fromkeys(event.order.tries, self._now_s)
        elif isinstance(event, e.Lost) and event.attempt is None and event.error is None:
            self.outcome.lost_workers.append(LostWorker(event.host, self._now_s, event.reason))
        for command in commands:
            match command:
                case e.Assign(host, tries=tries):
                    self._began_s |= dict.fromkeys(tries, self._now_s)
                    self._backups.update(tries if command.is_backup else ())
                    self._tell(TaskStarted, tries, host)
                case e.Commit(result=Done() as done):
                    self._commit(command, done)
                case e.Discard(host, failed, others, reason):
                    for one in (*others, *failed):
                        start_s = self._began_s.get(one, self._now_s)
                        span = Span(start_s, self._ended_s.get(one, self._now_s))
                        self._add(one, host, span, "failed" if one in failed else "discarded")
                    self._tell(TaskFailed, (*others, *failed), host, reason)

    def crossed(self, transfer: TransferRecord) -> None:
        """Note segments that have reached a reducer. Its times count from the stage's start."""
        self.outcome.transfers.append(transfer)
        if transfer.sender != transfer.receiver:
            self.wire_bytes += transfer.size_bytes

    def ran_ahead(self, task: Task, splits: Sequence[Split]) -> None:
        """Note a task that has really run, which on the virtual clock is before its time."""
        if task.kind is Kind.MAP and task not in self._ahead[task.kind]:
            self._ahead_bytes += splits[0].size_bytes
        self._ahead[task.kind].add(task)

    def progress(
        self, read_bytes: int, totals: tuple[int, int] | None, now_s: float | None = None
    ) -> None:
        """Tell the watcher how far the stage is. `totals` are the input's splits and bytes."""
        if self._watcher.emit is None:
            return
        splits, total_bytes = totals or (None, None)
        input_bytes = max(read_bytes, self._ahead_bytes, self.outcome.tally.counters["input_bytes"])
        self._watcher.emit(
            Progress(
                stage=self._watcher.stage_number,
                splits_done=self._done(Kind.MAP),
                splits_total=splits,
                input_bytes=min(input_bytes, total_bytes or input_bytes),
                input_bytes_total=total_bytes,
                offered_bytes=max(self.offered_bytes, self.wire_bytes),
                wire_bytes=self.wire_bytes,
                reducers_done=self._done(Kind.REDUCE),
                reducers_total=self._options.reducers,
                time_s=self._watcher.began_s + (now_s - self._zero_s if now_s else self._now_s),
            )
        )

    def _done(self, kind: Kind) -> int:
        return max(self._committed[kind], len(self._ahead[kind]))

    def _commit(self, commit: e.Commit, done: Done) -> None:
        self.outcome.commit(done.tally, self._options)
        self.outcome.system_s[commit.host] += done.system_s
        spans = {one: self._shifted(done.spans[one]) for one in commit.tries}
        last = max(spans, key=lambda one: spans[one].end_s)
        for one, span in spans.items():
            closing = self._shifted(done.closing) if done.closing and one is last else None
            self._add(one, commit.host, span, "committed", closing)
            self._committed[one.task.kind] += 1
        self._tell(TaskCommitted, commit.tries, commit.host)

    def _shifted(self, span: Span) -> Span:
        return span._replace(start_s=span.start_s - self._zero_s, end_s=span.end_s - self._zero_s)

    def _add(
        self, one: Try, host: HostId, span: Span, ending: Ending, closing: Span | None = None
    ) -> None:
        if one.task.kind is not Kind.SAMPLE or ending != "committed":
            record = AttemptRecord(one, host, span, ending, closing, one in self._backups)
            self.outcome.attempts.append(record)
        else:
            self.outcome.sample_s = span.own_s

    def _tell(
        self, event: Callable[..., Event], tries: Iterable[Try], host: HostId, *more: str
    ) -> None:
        if emit := self._watcher.emit:
            name, time_s = self.outcome.layout.names[host], self._watcher.began_s + self._now_s
            for task, nth in tries:
                if task.kind is not Kind.SAMPLE or event is TaskFailed:
                    emit(event(task.name, nth, name, time_s, *more))
