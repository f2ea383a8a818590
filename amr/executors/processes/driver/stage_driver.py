"""The asyncio shell around the schedule: messages become events, and commands become messages."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from amr.engine.executor import Outcome
from amr.engine.inputs import Feed
from amr.executors.processes.driver.fault_plan import FaultPlan
from amr.executors.processes.driver.journal import Journal
from amr.executors.processes.driver.split_supply import Supply
from amr.executors.processes.driver.worker_pool import Heard, Process, Verdict, WorkerPool
from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.crash_note import read_crash_note
from amr.model.errors import ERRORS_BY_NAME, AmrError, WorkerLost
from amr.schedule import events as d
from amr.schedule.schedule import Phase, Policy, Schedule
from amr.tasks.stage import Stage

if TYPE_CHECKING:
    from amr.executors.processes.driver.network_clock import NetworkClock

_TICK_S = 0.1
_TICK = object()


class Site(NamedTuple):
    """Where a stage keeps its files and its sockets, and the file that holds it pickled."""

    scratch: str
    sockets: str
    stage_file: str


class StageDriver:
    """Runs one stage. Everything that happens goes through one queue, so nothing races."""

    def __init__(
        self,
        stage: Stage,
        feed: Feed,
        site: Site,
        hire: Callable[[Callable[[Any], None]], WorkerPool],
        journal: Journal,
        faults: FaultPlan,
    ) -> None:
        options = self._options = stage.options
        self._site = site
        self._journal = journal
        self._faults = faults
        self._id = int.from_bytes(os.urandom(2)) | 0x8000  # One width, so wire bytes repeat.
        self._queue: asyncio.Queue[Any] = asyncio.Queue()
        self._pool = hire(self._queue.put_nowait)
        self._supply = Supply(feed, self._queue.put_nowait)
        shape = (options.mappers, options.reducers, options.max_attempts)
        habits = (stage.pools_splits, stage.needs_sample, stage.merges, options.links is not None)
        self._schedule = Schedule(Policy(*shape, *habits))
        self._timeout_s = options.timeout_s
        self._tick_s = min(_TICK_S, self._timeout_s / 5)
        self._ticker: asyncio.TimerHandle
        self._clock: NetworkClock | None = None
        self._done: m.Done
        self._partitioner: m.UsePartitioner | None = None
        self._segments_due: Counter[str] = Counter()
        """How many segments of committed attempts each reducer must find in its inbox."""

    async def run(self) -> Outcome:
        """Run the stage to its end."""
        if (network := self._options.links) is not None:
            from amr.executors.processes.driver.network_clock import NetworkClock

            self._clock = NetworkClock(network, self._options.hosts, self._release)
        async with self._supply.drawing(), self._pool.working():
            self._await_tick()
            try:
                while self._schedule.phase is not Phase.OVER:
                    await self._consider(await self._queue.get())
                self._journal.progress(0, self._supply.totals)
                return self._journal.end()
            finally:
                self._ticker.cancel()
                if self._clock is not None:
                    self._clock.close()

    async def _consider(self, item: Any) -> None:
        if isinstance(item, Heard):
            await self._hear(*item)
        elif item is _TICK:
            await self._tick()
        elif isinstance(item, BaseException):
            raise item
        else:
            await self._handle(item)

    async def _hear(self, process: Process, message: Any) -> None:
        name = process.name
        if isinstance(message, m.Crossed):
            self._journal.crossed(name, message.segments)
        if self._pool.current.get(name) is not process:
            return
        match message:
            case m.Exited(_, how):
                await self._lose(process, process.verdict or Verdict(f"{name} {how}"))
            case _ if process.verdict is not None:
                pass
            case m.Beat(input_bytes):
                process.quiet_s, process.input_bytes = 0, input_bytes
            case m.Offer(segments) if self._clock is not None:
                self._journal.offered_bytes += sum(size_bytes for *_, size_bytes in segments)
                self._clock.offer(name, segments)
            case m.Idle():
                await self._handle(d.Ready(name))
            case m.Done(attempt, pickled):
                self._done = message
                if self._schedule.phase is Phase.SAMPLE:
                    self._partitioner = m.UsePartitioner(pickled)
                await self._handle(d.Finished(name, attempt))
            case m.Raised(kind, text, may_retry, phase, place):
                error = ERRORS_BY_NAME.get(kind, AmrError)(text).at(phase, place)
                if not may_retry:
                    raise error
                self._pool.condemn(process, Verdict(text.partition("\n")[0], error))

    def _await_tick(self) -> None:
        loop = asyncio.get_running_loop()
        self._ticker = loop.call_later(self._tick_s, self._queue.put_nowait, _TICK)

    def _beat_s(self, worker: str) -> float:
        """A mapper's beats carry its progress. A reducer's are needed only to tell a stall."""
        return (
            self._tick_s
            if worker.startswith("mapper")
            else max(self._tick_s, self._timeout_s / 100)
        )

    async def _tick(self) -> None:
        # Ticks are counted, not the clock read, so a busy caller's loop cannot look like a stall.
        self._await_tick()
        processes, timeout_s = self._pool.current.values(), self._timeout_s
        for process in processes:
            process.quiet_s += self._tick_s if process.pid else 0
            is_stalled = process.quiet_s > timeout_s + self._beat_s(process.name)
            if is_stalled and process.verdict is None:
                reason = f"{process.name} stalled: no progress within task_timeout={timeout_s:g} s"
                self._pool.condemn(process, Verdict(reason))
        self._journal.progress(sum(p.input_bytes for p in processes), self._supply.totals)
        if self._supply.is_stalled:
            await self._handle(d.InputStalled())

    async def _lose(self, process: Process, verdict: Verdict) -> None:
        running, during = await asyncio.to_thread(
            read_crash_note, self._site.scratch, process.serial
        )
        if during is not None:
            self._faults.fired(process.name, during)
        await self._handle(d.Lost(process.name, verdict.reason, running, verdict.error))

    async def _handle(self, event: d.Event) -> None:
        for command in self._schedule.handle(event):
            await self._obey(command)
        if self._schedule.wants_splits:
            self._supply.want()

    async def _obey(self, command: d.Command) -> None:
        match command:
            case d.Spawn(name):
                self._pool.spawn(name)
                steps = self._faults.steps(name, self._options)
                setup = m.Setup(name, self._id, *self._site, self._beat_s(name), steps)
                self._pool.send(name, setup)
            case d.Stop(name):
                self._pool.stop(name)
                if self._clock is not None:
                    self._clock.drop(name)
                is_past_map = self._schedule.phase in (Phase.MERGE, Phase.REDUCE)
                if name.startswith("mapper") and is_past_map:
                    self._faults.fired(name, "reduce")
            case d.Assign():
                self._journal.assigned(command)
                self._assign(command)
            case d.Commit(tasks=tasks):
                self._journal.committed(command, self._done)
                self._segments_due.update({f"reducer-{n}": sent for n, sent in self._done.segments})
                await self._supply.forget(tasks)
            case d.Discard():
                self._journal.discarded(command)
            case d.GiveUp(task, lost):
                raise self._last_error(task, lost)

    def _assign(self, order: d.Assign) -> None:
        name, tasks = order.worker, order.tasks
        process = self._pool.current[name]
        if self._partitioner is not None and not process.has_partitioner:
            process.has_partitioner = True
            self._pool.send(name, self._partitioner)
        reading = (list(order.inputs), self._segments_due[name], self._supply.pack(tasks))
        self._pool.send(name, m.Work(order.attempt, list(tasks), order.close, *reading))

    def _release(self, sender: str, tickets: list[int]) -> None:
        self._pool.send(sender, m.Release(tickets))

    def _last_error(self, task: d.Task, lost: d.Lost) -> AmrError:
        path = self._supply.splits[task.index].path if task.kind == "map" else None
        where = f"{task.name} ({path})" if path else task.name
        spent = f"{where} used up max_attempts={self._options.max_attempts}."
        if lost.error is not None:
            return type(lost.error)(f"{lost.error}\n{spent}")
        hint = " If it ran out of memory, lower memory or the number of workers."
        return WorkerLost(
            f"{spent} The last time, {lost.reason}.{hint if 'SIGKILL' in lost.reason else ''}"
        )
