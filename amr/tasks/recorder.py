"""Runs tasks for the virtual clock: keeps their segments in a file, and measures what they cost.

A task costs what it would on a warm host with a core to itself. That is its CPU time or, if that is
longer, the time that it took less the time that it waited for one of this machine's cores. Where
child processes did the work, only CPU time counts, theirs included.
"""

import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from operator import add, sub
from typing import BinaryIO

import numpy as np

from amr.model.context import Pulse
from amr.model.errors import writing_to
from amr.records.frames import FrameFile, unseal
from amr.records.pickling import pack
from amr.report.measurements import Reading, Span
from amr.schedule.tasks import Kind
from amr.tasks.clocks import Clocks
from amr.tasks.failures import blaming
from amr.tasks.heap import Heap
from amr.tasks.orders import RUN_NUMBERS, Handover
from amr.tasks.recordings import SEGMENT, Place, Recording, Request
from amr.tasks.runner import AttemptRunner
from amr.tasks.stage import Stage

_BUSY_CHILDREN_SHARE = 0.25
_HEAP_PER_INPUT_BYTE = 30


class Recorder:
    """One worker's part in a stage. Close it when the stage ends."""

    def __init__(
        self, load: Callable[[], Stage], folder: str, pulse: Pulse, cpu_s: Callable[[], float]
    ) -> None:
        """`load` gives a fresh copy of the stage."""
        self._load = load
        self._pulse = pulse
        self._folder = folder
        with writing_to(folder):
            self._descriptor, self._path = tempfile.mkstemp(prefix="segments-", dir=folder)
        self._frames = FrameFile(self._descriptor)
        self._clocks = Clocks(cpu_s=lambda: cpu_s() + _children_cpu_s())
        self._left_out = Reading(0.0, 0.0)
        self._is_paused = False
        self._sent: list[tuple[int, int, int, int, bool, bool, float]] = []
        self._runner: AttemptRunner | None = None
        self._is_reducer = False
        self._heap = Heap()

    def close(self) -> None:
        """Close the file. It stays, for other workers to read."""
        os.close(self._descriptor)

    def run(self, request: Request) -> Recording:
        """Run one whole attempt."""
        runner = self._runner_for(request)
        self._touch_heap(request, runner.stage)
        order, children_s, began = request.order, _children_cpu_s(), self._clocks()
        self._sent, self._left_out = [], Reading(0.0, 0.0)
        done = runner.run_order(order, lambda *_: _read(request.inputs))
        assert done is not None
        is_cpu_only = _children_computed(_children_cpu_s() - children_s, began, self._clocks())
        task, closing = next(iter(done.spans.values()), None), done.closing
        counters = done.tally.counters
        if task and closing and order.handover is Handover.HOLD:
            task, closing = task.then(closing), None
            del counters["combine_output_records"]  # It is counted when it leaves the host.

        def cost(span: Span | None) -> tuple[float, float] | None:
            if span is None:
                return None
            return span.cpu_s if is_cpu_only else span.own_s, span.cpu_s

        with blaming("a receipt or a traced value cannot be pickled"):
            tally = pack(done.tally)
        return Recording(
            name=os.urandom(12),
            position=order.attempt,
            task=cost(task),
            closing=cost(closing),
            path=self._path,
            segments=np.array([_timed(row, task, closing) for row in self._sent], SEGMENT),
            mapped_records=counters["map_input_records"],
            combined_records=counters["combine_input_records"]
            + counters["reduce_combine_input_records"],
            tally=tally,
            partitioner=done.partitioner,
            sketch=done.sketch,
        )

    @contextmanager
    def uncharged(self) -> Iterator[None]:
        """Stop the task's clocks for this block."""
        if self._is_paused:
            yield
            return
        self._is_paused, before = True, self._clocks()
        try:
            yield
        finally:
            self._left_out = Reading(*map(add, self._left_out, map(sub, self._clocks(), before)))
            self._is_paused = False

    def _runner_for(self, request: Request) -> AttemptRunner:
        """Reducers get a fresh copy of the job, so that they cannot see what a map has changed."""
        is_reducer = any(one.task.kind in (Kind.MERGE, Kind.REDUCE) for one in request.order.tries)
        if self._runner is None or is_reducer != self._is_reducer:
            self._is_reducer = is_reducer
            self._runner = AttemptRunner(
                self._load(),
                RUN_NUMBERS[0],
                self._send,
                self._clock,
                self._pulse,
                uncharged=self.uncharged,
            )
        return self._runner

    def _touch_heap(self, request: Request, stage: Stage) -> None:
        """Keep a fresh process's page faults out of the task's cost."""
        input_bytes = sum(size for *_, size in request.inputs)
        input_bytes += max((split.size_bytes for split in request.order.splits), default=0)
        self._heap.touch(min(_HEAP_PER_INPUT_BYTE * input_bytes, stage.buffer_bytes))

    def _clock(self) -> Reading:
        return Reading(*map(sub, self._clocks(), self._left_out))

    def _send(self, _: int, partition: int, frame: bytes) -> None:
        header = unseal(frame)[0]
        with writing_to(self._folder):
            offset, size = self._frames.append(frame)
        now_s = time.monotonic() - self._left_out.now_s
        self._sent.append((partition, offset, size, header.records, header.shared, False, now_s))


def _timed(
    row: tuple[int, int, int, int, bool, bool, float], task: Span | None, closing: Span | None
) -> tuple[object, ...]:
    """Turn the time at which a segment was sent into a share of the try, or of the closing."""
    now_s = row[-1]
    span = closing if closing and now_s >= closing.start_s else task
    assert span is not None
    share = (now_s - span.start_s) / max(span.end_s - span.start_s, 1e-9)
    return *row[:-2], span is closing, min(max(share, 0.0), 1.0)


def _read(places: Sequence[Place]) -> Iterator[bytes]:
    # Neighbours are mostly in different files, but there are only as many files as workers.
    with ExitStack() as stack:

        @cache
        def opened(path: str) -> BinaryIO:
            return stack.enter_context(open(path, "rb", buffering=0))

        for path, offset, size in places:
            yield os.pread(opened(path).fileno(), size, offset)


def _children_computed(children_s: float, began: Reading, ended: Reading) -> bool:
    """Whether a task's time went to child processes that computed, and not to ones that slept.

    Their waits for a core are not known, so they are taken to be like the task's own.
    """
    span = Span.between(began, ended)
    crowding = 1 + span.queued_s / max(span.cpu_s - children_s, 1e-6)
    return children_s * crowding > _BUSY_CHILDREN_SHARE * (span.end_s - span.start_s)


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
