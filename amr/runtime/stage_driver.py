"""The asyncio shell around the schedule: it turns messages into events, and commands into messages."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import aiofiles
import aiofiles.os

from amr.engine.executor import Emit, Outcome
from amr.engine.inputs import Feed, drawn_file
from amr.engine.threads import to_the_end
from amr.model.errors import ERRORS_BY_NAME, AmrError, UsageError, WorkerLost
from amr.model.faults import Kill
from amr.model.stores import Split
from amr.records.pickling import pack_input
from amr.runtime import decisions as d
from amr.runtime import messages as m
from amr.runtime.black_box import box_path, read_box
from amr.runtime.crew import Crew, Heard, Process
from amr.runtime.journal import Journal
from amr.runtime.schedule import Phase, Policy, Schedule
from amr.runtime.spawner_link import Session
from amr.tasks.stage import Stage

if TYPE_CHECKING:
    from amr.runtime.network_clock import NetworkClock

_TICK_S = 0.1
_INPUT_STALL_S = 1.0
_TICK = object()


@dataclass
class RunState:
    """What the stages of a run share."""

    session: Session
    emit: Emit | None
    serials: Iterator[int]
    began_s: float
    fired: list[Kill]


class StageDriver:
    """Runs one stage. Everything that happens goes through one queue, so nothing races."""

    def __init__(
        self, run: RunState, stage: Stage, shipped: bytes, feed: Feed, number: int
    ) -> None:
        options = self._options = stage.options
        self._run = run
        self._shipped = shipped
        self._feed = feed
        self._scratch = os.path.join(run.session.scratch, f"s{number}")
        self._sockets = os.path.join(run.session.sockets, f"s{number}")
        self._id = int.from_bytes(os.urandom(2))
        self._queue: asyncio.Queue[Any] = asyncio.Queue()
        self._crew = Crew(run.session, self._sockets, run.serials, self._queue.put_nowait)
        self._journal = Journal(options, number, run.emit, run.began_s)
        merges = stage.needs_sample and options.partition == "spread"
        shape = (options.mappers, options.reducers, options.max_attempts)
        self._schedule = Schedule(Policy(*shape, stage.pools_splits, stage.needs_sample, merges))
        self._tick_s = min(_TICK_S, options.timeout_s / 5)
        self._splits = list(feed.splits)
        self._totals: tuple[int, int] | None = None
        self._wanted = asyncio.Event()
        self._drawing_since_s: float | None = None
        self._clock: NetworkClock | None = None
        self._done: m.Done
        self._partitioner: m.UsePartitioner | None = None
        self._faults = list(options.faults)
        for fault in run.fired:
            with suppress(ValueError):
                self._faults.remove(fault)

    async def run(self) -> Outcome:
        """Run the stage to its end."""
        for folder in (self._scratch, self._sockets):
            os.makedirs(folder, 0o700, exist_ok=True)
        if (network := self._options.links) is not None:
            from amr.runtime.network_clock import NetworkClock

            self._clock = NetworkClock(network, self._options.hosts, self._release)
        async with self._crew.working(len(self._options.hosts)):
            helpers = [asyncio.create_task(work) for work in (self._draw(), self._keep_time())]
            try:
                while self._schedule.phase is not Phase.OVER:
                    await self._consider(await self._queue.get())
                self._journal.progress(0, self._totals)
                return self._journal.end()
            finally:
                if self._clock is not None:
                    self._clock.close()
                for helper in helpers:
                    helper.cancel()
                await to_the_end(asyncio.wait(helpers))

    async def _draw(self) -> None:
        later = self._feed.later
        self._queue.put_nowait(d.SplitsAdded([s.size_bytes for s in self._splits], later is None))
        try:
            while later is not None:
                await self._wanted.wait()
                self._drawing_since_s = time.monotonic()
                split = await anext(later, None)
                self._drawing_since_s = None
                self._wanted.clear()
                self._splits += [split] if split else []
                self._queue.put_nowait(
                    d.SplitsAdded([split.size_bytes] if split else [], not split)
                )
                later = later if split else None
        except Exception as error:
            self._queue.put_nowait(error)
        self._totals = len(self._splits), sum(split.size_bytes for split in self._splits)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(self._tick_s)
            self._queue.put_nowait(_TICK)

    async def _consider(self, item: Any) -> None:
        if isinstance(item, Heard):
            await self._hear(*item)
        elif item is _TICK:
            await self._tick()
        elif item is None:
            raise WorkerLost("The engine was closed, or the process that starts its workers died.")
        elif isinstance(item, Exception):
            raise item
        else:
            await self._handle(item)

    async def _hear(self, process: Process, message: Any) -> None:
        name = process.name
        if isinstance(message, m.Crossed):
            self._journal.crossed(name, message.segments)
        if self._crew.current.get(name) is not process:
            return
        match message:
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
            case m.Raised(kind, text, may_retry):
                error = ERRORS_BY_NAME.get(kind, AmrError)(text)
                if not may_retry:
                    raise error
                await self._lose(process, text.partition("\n")[0], error)
            case m.Exited(_, how):
                await self._lose(process, f"{name} {how}")

    async def _tick(self) -> None:
        # Ticks are counted, not the clock read, so a busy caller's loop cannot look like a stall.
        for process in list(self._crew.current.values()):
            process.quiet_s += self._tick_s if process.pid else 0
            if process.quiet_s > self._options.timeout_s + self._tick_s and self._queue.empty():
                limit = f"task_timeout={self._options.timeout_s:g} s"
                await self._lose(process, f"{process.name} stalled: no progress within {limit}")
                break
        if self._drawing_since_s and time.monotonic() > self._drawing_since_s + _INPUT_STALL_S:
            await self._handle(d.InputStalled())
        self._journal.progress(
            sum(p.input_bytes for p in self._crew.current.values()), self._totals
        )

    async def _lose(self, process: Process, reason: str, error: AmrError | None = None) -> None:
        running = during = None
        with suppress(FileNotFoundError):
            async with aiofiles.open(box_path(self._scratch, process.serial), "rb") as file:
                running, during = read_box(await file.read())
        if during is not None:
            self._fire(Kill(process.name, during))
        await self._handle(d.Lost(process.name, reason, running, error))

    async def _handle(self, event: d.Event) -> None:
        for command in self._schedule.handle(event):
            await self._obey(command)
        if self._schedule.wants_splits:
            self._wanted.set()

    async def _obey(self, command: d.Command) -> None:
        match command:
            case d.Spawn(name):
                self._crew.spawn(name)
                faults = [fault.during for fault in self._faults if fault.worker == name]
                places = (self._sockets, self._scratch)
                self._crew.send(
                    name, m.Setup(name, self._id, self._shipped, *places, self._tick_s, faults)
                )
            case d.Stop(name):
                self._crew.stop(name)
                if self._clock is not None:
                    self._clock.drop(name)
                if name.startswith("mapper") and self._schedule.phase is Phase.REDUCE:
                    self._fire(Kill(name, "reduce"))
            case d.Assign(name, attempt, tasks, close, inputs):
                self._journal.assigned(command)
                self._assign(
                    name, m.Work(attempt, list(tasks), close, list(inputs), self._pack(tasks))
                )
            case d.Commit(tasks=tasks):
                self._journal.committed(command, self._done)
                for task in tasks if self._feed.later else ():
                    if task.kind == "map" and (path := drawn_file(self._splits[task.index])):
                        with suppress(FileNotFoundError):
                            await aiofiles.os.remove(path)
            case d.Discard():
                self._journal.discarded(command)
            case d.GiveUp(task, lost):
                raise lost.error or WorkerLost(self._why_lost(task, lost))

    def _assign(self, name: str, work: m.Work) -> None:
        process = self._crew.current[name]
        if self._partitioner is not None and not process.has_partitioner:
            process.has_partitioner = True
            self._crew.send(name, self._partitioner)
        self._crew.send(name, work)

    def _pack(self, tasks: tuple[d.Task, ...]) -> bytes:
        splits: list[Split] = [self._splits[task.index] for task in tasks if task.kind == "map"]
        try:
            return pack_input(self._splits if tasks and tasks[0].kind == "sample" else splits)
        except Exception as error:
            raise UsageError(
                f"The source's splits cannot be sent to the workers: {error}."
            ) from error

    def _release(self, sender: str, tickets: list[int]) -> None:
        self._crew.send(sender, m.Release(tickets))

    def _fire(self, fault: Kill) -> None:
        if fault in self._faults:
            self._faults.remove(fault)
            self._run.fired.append(fault)

    def _why_lost(self, task: d.Task, lost: d.Lost) -> str:
        path = self._splits[task.index].path if task.kind == "map" else None
        hint = " If it ran out of memory, lower memory or the number of workers."
        return (
            f"{task.name}{f' ({path})' if path else ''} failed {self._options.max_attempts} times "
            f"(max_attempts). The last time, {lost.reason}.{hint if 'SIGKILL' in lost.reason else ''}"
        )
