"""Carries out the driver's orders on a worker's main thread, and times them."""

import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from operator import add, sub
from typing import Any

from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.crash_note import CrashNote
from amr.executors.processes.worker.core_queue import CoreQueue
from amr.executors.processes.worker.inbox import Inbox
from amr.executors.processes.worker.outbox import Outbox, Wiring
from amr.model.context import Pulse
from amr.records.frames import Header
from amr.records.pickling import pack, unpack
from amr.schedule.events import Task
from amr.tasks.failures import blaming
from amr.tasks.map.attempt import MapAttempt
from amr.tasks.reduce.attempt import run_merge, run_reduce
from amr.tasks.shuffle.partition import unplanned_partitioner
from amr.tasks.shuffle.sampling import plan_partitioner
from amr.tasks.stage import Stage


class TaskRunner:
    """Runs one attempt at a time. Its segments may still be leaving when the next one starts."""

    def __init__(
        self,
        stage: Stage,
        run: int,
        wiring: Wiring,
        outbox: Outbox,
        inbox: Inbox | None,
        box: CrashNote,
        pulse: Pulse,
    ) -> None:
        self._stage = stage
        self._run = run
        self._wiring = wiring
        self._outbox = outbox
        self._inbox = inbox
        self._box = box
        self._pulse = pulse
        self._partitioner = unplanned_partitioner(stage.options)
        self._mapping: MapAttempt | None = None
        self._spans: list[list[float]] = []
        self._sent: Counter[int] = Counter()
        self._queue = CoreQueue()
        self._cpu_at_start_s = time.process_time()
        self._clocks_s = self._read_clocks()

    def obey(self, order: m.Work | m.UsePartitioner) -> None:
        """Do what the driver says."""
        if isinstance(order, m.UsePartitioner):
            self._partitioner = unpack(order.pickled)
            return
        tasks = [Task(*task) for task in order.tasks]
        self._clocks_s = self._read_clocks()
        if not tasks or tasks[0].kind == "map":
            result = self._map(order, tasks)
        else:
            self._begin(tasks[0])
            result = self._run_whole(order, tasks[0])
            self._charge()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        if order.close:
            with blaming("a receipt or a traced value cannot be pickled"):
                done = m.Done(order.attempt, pack(result), self._spans, [*self._sent.items()])
            self._spans, self._sent = [], Counter()
            self._outbox.after(order.attempt, partial(self._wiring.tell, done))
        self._wiring.loop.call_soon_threadsafe(self._wiring.tell, m.Idle())

    def _map(self, order: m.Work, tasks: list[Task]) -> Any:
        if self._mapping is None:
            header = Header(self._run, tasks[0].index, order.attempt)
            send = partial(self._send, order.attempt)
            self._mapping = MapAttempt(self._stage, self._partitioner, header, send, self._pulse)
        for task, split in zip(tasks, unpack(order.splits), strict=True):
            self._begin(task)
            self._mapping.run(task.index, task.attempt, split)
            self._charge()
            self._wiring.trip("map")
        if not order.close:
            return None
        mapping, self._mapping = self._mapping, None
        tally = mapping.close()
        self._charge()
        return tally

    def _run_whole(self, order: m.Work, task: Task) -> Any:
        stage, pulse = self._stage, self._pulse
        if task.kind == "sample":
            return plan_partitioner(stage, unpack(order.splits), pulse, task.attempt)
        assert self._inbox is not None
        segments = self._inbox.segments(set(order.inputs), order.segments, task.kind == "merge")
        if task.kind == "merge":
            header, send = (
                Header(self._run, task.index, order.attempt),
                partial(self._send, order.attempt),
            )
            return run_merge(stage, self._partitioner, task[1:], segments, header, send, pulse)
        tally = run_reduce(stage, task.index, task.attempt, segments, pulse)
        self._wiring.trip("reduce")
        return tally

    def _send(self, attempt: int, partition: int, frame: bytes) -> None:
        self._pulse.beats += 1
        self._sent[partition] += 1
        self._outbox.put(attempt, partition, frame, time.process_time() - self._cpu_at_start_s)

    def _begin(self, task: Task) -> None:
        self._box.note_task(task.name)
        self._pulse.beats += 1
        self._spans.append([self._clocks_s[0], 0.0, 0.0, 0.0, 0.0])

    def _charge(self) -> None:
        """Add the time since the last reading to the latest task."""
        before_s, self._clocks_s = self._clocks_s, self._read_clocks()
        span = self._spans[-1]
        span[1] = self._clocks_s[0]
        span[2:] = map(add, span[2:], map(sub, self._clocks_s[1:], before_s[1:]))

    def _read_clocks(self) -> tuple[float, ...]:
        return time.monotonic(), time.process_time(), self._outbox.blocked_s, self._queue.waited_s
