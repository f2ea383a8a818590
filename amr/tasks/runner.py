"""Runs attempts. Every engine gives it the same orders, and differs only in three things:

where segments go (`send`), where they come from (`segments`), and the clock that times the work.
"""

import resource
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from amr.model.context import Pulse
from amr.records.frames import Header
from amr.records.pickling import pack, unpack
from amr.report.measurements import Reading, Span
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.clocks import Clocks
from amr.tasks.map.attempt import MapAttempt
from amr.tasks.map.holding import HeldOutput, Uncharged, held_batches
from amr.tasks.orders import Done, Handover, Order
from amr.tasks.reduce.attempt import run_combine, run_reduce
from amr.tasks.shuffle.output import ShuffleOutput
from amr.tasks.shuffle.partition import Partitioner, unplanned_partitioner
from amr.tasks.shuffle.sampling import plan_partitioner
from amr.tasks.stage import Stage, Tally

Segments = Callable[[Task, bool], Iterable[bytes]]
"""Gives a task's sealed segments in input order: with True, those that hold shares of hot keys."""

_SPLITS_PER_TRIAL = 16
"""Of so many held splits, one tries how well its output compresses."""


@dataclass
class _OpenAttempt:
    done: Done = field(default_factory=Done)
    mapping: MapAttempt | None = None
    held: HeldOutput | None = None


@dataclass
class AttemptRunner:
    """Runs one order at a time, on the calling thread."""

    stage: Stage
    run: int
    """Goes into every header, so that a segment of another run cannot pass for this one's."""
    send: Callable[[int, int, bytes], None]
    """Takes an attempt, a partition and a sealed segment. It may wait until there is room."""
    clock: Callable[[], Reading] = field(default_factory=Clocks)
    pulse: Pulse = field(default_factory=Pulse)
    before_task: Callable[[Task], None] = lambda _: None
    after_task: Callable[[Task], None] = lambda _: None
    uncharged: Uncharged = nullcontext
    """Stops the clock for a block of work that a real host would not have to do."""
    _open: dict[int, _OpenAttempt] = field(default_factory=dict)
    _partitioner: Partitioner | None = None
    _sent_bytes: int = 0

    def run_order(self, order: Order, segments: Segments = lambda *_: ()) -> Done | None:
        """Run an order's tasks. If it closes its attempt, return what that did."""
        since, system_s = self.clock(), _system_s()
        if order.partitioner is not None:
            self._partitioner = unpack(order.partitioner)
        attempt = self._open.setdefault(order.attempt, _OpenAttempt())
        done = attempt.done
        for position, one in enumerate(order.tries):
            self.before_task(one.task)
            self.pulse.beats += 1
            if one.task.kind is Kind.MAP:
                mapping = attempt.mapping = attempt.mapping or self._begin_map(order, attempt)
                mapping.run(one.task.number, one.nth, order.splits[position])
            else:
                self._run_whole(order, one, done, segments)
            done.spans[one], since = self._span(since)
            self.after_task(one.task)
        if order.handover in (Handover.SEND, Handover.COMBINE):
            held = held_batches(segments(Task(Kind.MAP, order.attempt), False), self.uncharged)
            attempt.mapping = self._begin_map(order, attempt)
            combines = order.handover is Handover.COMBINE
            attempt.mapping.take_over(order.attempt, order.splits[0], held, combines)
        if order.close and attempt.mapping is not None:
            attempt.mapping.close()
            done.closing, _ = self._span(since)
            done.sketch = attempt.held.sketch() if attempt.held else None
        done.system_s += _system_s() - system_s
        return self._open.pop(order.attempt).done if order.close else None

    def _begin_map(self, order: Order, attempt: _OpenAttempt) -> MapAttempt:
        stage, tally = self.stage, attempt.done.tally
        if order.handover is Handover.HOLD:
            attempt.held = HeldOutput(
                stage,
                partial(self._send, order.attempt),
                self.uncharged,
                not order.attempt % _SPLITS_PER_TRIAL,
            )
        elif order.handover is Handover.COMBINE:
            stage = self._always_combining
        first_split = order.tries[0].task.number if order.tries else order.attempt
        output = attempt.held or self._output(order, first_split, tally)
        return MapAttempt(stage, output, tally, self.pulse)

    def _run_whole(self, order: Order, one: Try, done: Done, segments: Segments) -> None:
        stage, pulse, (kind, number) = self.stage, self.pulse, one.task
        if kind is Kind.SAMPLE:
            done.partitioner = pack(plan_partitioner(stage, order.splits, pulse, one.nth))
        elif kind is Kind.REDUCE:
            done.tally = run_reduce(stage, number, one.nth, segments(one.task, False), pulse)
        else:
            output = self._output(order, number, done.tally)
            run_combine(stage, one, segments(one.task, True), output, done.tally, pulse)

    def _output(self, order: Order, task_number: int, tally: Tally) -> ShuffleOutput:
        header = Header(self.run, task_number, order.attempt)
        send = partial(self._send, order.attempt)
        return ShuffleOutput(self.stage, self._placing(), header, send, tally)

    @cached_property
    def _always_combining(self) -> Stage:
        """The driver has found that combining pays, where `combine="auto"` could not tell."""
        return replace(self.stage, options=replace(self.stage.options, combine="node"))

    def _placing(self) -> Partitioner:
        return self._partitioner or unplanned_partitioner(self.stage.options)

    def _send(self, number: int, partition: int, frame: bytes) -> None:
        self.pulse.beats += 1
        self._open[number].done.segments[partition] += 1
        self._sent_bytes += len(frame)
        self.send(number, partition, frame)

    def _span(self, since: Reading) -> tuple[Span, Reading]:
        now, sent_bytes, self._sent_bytes = self.clock(), self._sent_bytes, 0
        return Span.between(since, now, sent_bytes), now


def _system_s() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_stime
