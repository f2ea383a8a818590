"""The engine that stays in one process, for debuggers and coverage."""

import asyncio
import tempfile
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import aiofiles.os

from amr.engine.base import BaseEngine
from amr.engine.executor import Emit, Executor, Outcome, shipped
from amr.engine.inputs import Feed, drawn_file
from amr.engine.pipeline import Plan
from amr.engine.threads import UserThread, to_the_end
from amr.model.context import Pulse
from amr.model.errors import TaskError, writing_to
from amr.model.events import Progress, TaskCommitted, TaskStarted
from amr.model.stores import Split
from amr.tasks.stage import Stage

if TYPE_CHECKING:
    from amr.executors.inline.executor import Rehearsal

_PATIENCE_S = 1.0


class InlineEngine(BaseEngine):
    """Runs the same tasks as `amr.Engine`, one after another, in the calling process.

    Under `run_sync` user code runs on the calling thread, and otherwise on a thread of the run's
    own. Each imaginary worker has its own copy of the job. It needs no `with` block.
    """

    refused_options = ("network", "faults", "retry_on", "task_timeout")

    @asynccontextmanager
    async def _executor(self, plan: Plan, emit: Emit | None) -> AsyncIterator[Executor]:
        with writing_to(tempfile.gettempdir()):
            folder = tempfile.TemporaryDirectory(prefix="amr-", ignore_cleanup_errors=True)
        thread = UserThread()
        try:
            yield _InlineExecutor(folder.name, thread, emit or (lambda _: None))
        finally:
            thread.close()
            await to_the_end(asyncio.to_thread(folder.cleanup))


class _Stopped(BaseException):
    """Unwinds a task whose run has ended."""


class _StoppablePulse(Pulse):
    """A thread cannot be killed, so a task is stopped at its next sign of progress."""

    stopped = False

    def __setattr__(self, name: str, value: Any) -> None:
        if self.stopped:
            raise _Stopped
        super().__setattr__(name, value)


class _InlineExecutor(Executor):
    def __init__(self, scratch: str, thread: UserThread, emit: Emit) -> None:
        self.scratch = scratch
        self._thread = thread
        self._emit = emit
        self._began_s = time.monotonic()
        self._pulse = _StoppablePulse()
        self._working = threading.Lock()

    async def run_stage(self, stage: Stage, feed: Feed, number: int) -> Outcome:
        await asyncio.to_thread(shipped, stage)  # What a worker could not be sent is refused.
        module = await asyncio.to_thread(
            import_module, "amr.executors.inline.executor"
        )  # It loads Arrow.
        with module.Rehearsal(stage, self._pulse) as rehearsal:
            try:
                await self._play(rehearsal, stage, feed, number)
            except asyncio.CancelledError:
                self._pulse.stopped = True
                await to_the_end(asyncio.to_thread(self._working.acquire, timeout=_PATIENCE_S))
                raise
            outcome: Outcome = rehearsal.outcome
        return outcome

    async def _play(self, rehearsal: "Rehearsal", stage: Stage, feed: Feed, number: int) -> None:
        options, outcome = stage.options, rehearsal.outcome
        done: Counter[str] = Counter()
        known = feed.later is None
        splits_total = len(feed.splits) if known else None
        bytes_total = sum(split.size_bytes for split in feed.splits) if known else None

        async def task(kind: str, work: Callable[..., None], *more: Any) -> None:
            index = done[kind]
            who = f"{kind}-{index}", 1, rehearsal.worker_of(kind, index)
            self._emit(TaskStarted(*who, self._now_s()))
            await self._call(partial(work, index, *more))
            self._emit(TaskCommitted(*who, self._now_s()))
            done[kind] += 1
            wire_bytes = rehearsal.wire_bytes
            read = done["map"], splits_total, outcome.tally.counters["input_bytes"], bytes_total
            reduced = done["reduce"], options.reducers
            self._emit(Progress(number, *read, wire_bytes, wire_bytes, *reduced, self._now_s()))

        if stage.needs_sample:
            await self._call(partial(rehearsal.sample, feed.splits))
        async for split in _all_splits(feed):
            await task("map", rehearsal.map, split)
            if not known and (path := drawn_file(split)):
                await aiofiles.os.remove(path)
        await self._call(rehearsal.end_maps)
        for kind, work in rehearsal.after_maps().items():
            for _ in range(options.reducers):
                await task(kind, work)

    async def _call(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                with self._working:
                    work()
            except _Stopped:
                pass
            except BaseException as error:
                # Such as pytest.fail(). It would end the thread, and the run would wait for ever.
                on_main = threading.current_thread() is threading.main_thread()
                if isinstance(error, Exception) or on_main:
                    raise
                raise TaskError(f"A task failed: {error!r}") from error

        await self._thread.call(guarded)

    def _now_s(self) -> float:
        return time.monotonic() - self._began_s


async def _all_splits(feed: Feed) -> AsyncIterator[Split]:
    for split in feed.splits:
        yield split
    if feed.later is not None:
        async for split in feed.later:
            yield split
