"""The engine that stays in one process, for debuggers and coverage."""

import asyncio
import tempfile
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import TypeVar

from amr.engine.base import BaseEngine
from amr.engine.executor import Executor, Outcome, Watcher, shipped
from amr.engine.fault_plan import FaultPlan
from amr.engine.input.feed import Feed
from amr.engine.pipeline import Plan
from amr.engine.threads import UserThread, to_the_end
from amr.model.context import Pulse
from amr.model.errors import TaskError, writing_to
from amr.model.settings.options import Options
from amr.tasks.stage import Stage

T = TypeVar("T")
_PATIENCE_S = 1.0


class InlineEngine(BaseEngine):
    """Runs the same tasks as `amr.Engine`, one after another, in the calling process.

    Under `run_sync` user code runs on the calling thread, and otherwise on a thread of the run's
    own. Each imaginary worker has its own copy of the job. It needs no `with` block.
    """

    def _refused_options(self, options: Options) -> tuple[str, ...]:
        on_the_real_clock = ("network", "faults") if options.clock == "real" else ()
        return *on_the_real_clock, "retry_on", "task_timeout"

    @asynccontextmanager
    async def _executor(self, plan: Plan) -> AsyncIterator[Executor]:
        with writing_to(tempfile.gettempdir()):
            folder = tempfile.TemporaryDirectory(prefix="amr-", ignore_cleanup_errors=True)
        thread = UserThread()
        try:
            yield _InlineExecutor(folder.name, thread, FaultPlan([options for _, options in plan]))
        finally:
            thread.close()
            await to_the_end(asyncio.to_thread(folder.cleanup))


class _Stopped(BaseException):
    """Unwinds a task whose run has ended."""


class _StoppablePulse(Pulse):
    """A thread cannot be killed, so a task is stopped at its next sign of progress."""

    stopped = False

    def __setattr__(self, name: str, value: object) -> None:
        if self.stopped:
            raise _Stopped
        super().__setattr__(name, value)


class _InlineExecutor(Executor):
    def __init__(self, scratch: str, thread: UserThread, faults: FaultPlan) -> None:
        self._faults = faults
        self.scratch = scratch
        self._thread = thread
        self._pulse = _StoppablePulse()
        self._working = threading.Lock()

    async def run_stage(self, stage: Stage, feed: Feed, watcher: Watcher) -> Outcome:
        await asyncio.to_thread(shipped, stage)  # What a worker could not be sent is refused.
        await asyncio.to_thread(import_module, "amr.executors.inline.executor")  # It loads Arrow.
        from amr.executors.inline.executor import InlineStage, run_virtual
        from amr.executors.virtual.stage import VirtualStage

        if stage.options.clock == "real":
            return await InlineStage(stage, watcher, self._pulse).run(feed, self._call)
        virtual = VirtualStage(stage, watcher, self._faults, self.scratch)
        return await run_virtual(virtual, feed, self._pulse, self._call)

    def check_finished(self) -> None:
        self._faults.check_all_fired()

    async def _call(self, work: Callable[[], T]) -> T:
        def guarded() -> T:
            try:
                # Dropping the traceback here closes the task's generators before the run ends.
                with self._working, suppress(_Stopped):
                    return work()
                raise TaskError("The run was cancelled.")
            except BaseException as error:
                # Such as pytest.fail(). It would end the thread, and the run would wait for ever.
                on_main = threading.current_thread() is threading.main_thread()
                if isinstance(error, Exception) or on_main:
                    raise
                raise TaskError(f"A task failed: {error!r}") from error

        try:
            return await self._thread.call(guarded)
        except asyncio.CancelledError:
            self._pulse.stopped = True
            await to_the_end(asyncio.to_thread(self._working.acquire, timeout=_PATIENCE_S))
            raise
