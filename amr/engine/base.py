"""The methods that every engine has."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Self

from amr.engine.events import Event, Progress
from amr.engine.executor import Emit, Executor
from amr.engine.limits import naming_limits
from amr.engine.pipeline import Plan, check_links, resolve, run_plan
from amr.engine.result import Result
from amr.engine.threads import block_on, in_thread, to_the_end
from amr.model.errors import UsageError
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.settings.partitioner_names import check_partition


class Run:
    """A run in progress, from `engine.start`."""

    def __init__(self) -> None:
        self._unread: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._was_asked = False
        self._task: asyncio.Future[Result]

    async def events(self) -> AsyncIterator[Event]:
        """Yield each event once, until the run ends. `result` then says how it ended."""
        while self._unread or not self._task.done():
            if self._unread:
                yield self._unread.popleft()
            else:
                self._changed.clear()
                await self._changed.wait()

    async def result(self) -> Result:
        """Wait for the result, or raise the run's error."""
        await asyncio.wait([self._task])
        self._was_asked = True
        return self._task.result()

    def cancel(self) -> None:
        """Stop the run. Leaving its block does the same."""
        self._task.cancel()

    def _begin(self, work: Callable[[Emit], Awaitable[Result]]) -> None:
        self._task = asyncio.ensure_future(work(self._emit))
        self._task.add_done_callback(lambda _: self._changed.set())

    def _emit(self, event: Event) -> None:
        if isinstance(event, Progress) and self._unread and isinstance(self._unread[-1], Progress):
            self._unread.pop()
        self._unread.append(event)
        self._changed.set()

    async def _end(self) -> None:
        self.cancel()
        await to_the_end(asyncio.gather(self._task, return_exceptions=True))


class BaseEngine(ABC):
    """Runs jobs. Its keyword arguments are the defaults of its runs."""

    def __init__(self, **defaults: object) -> None:
        check_partition(Options.of(defaults).partition)
        self._defaults = defaults

    async def run(self, job: Job, source: object, **options: object) -> Result:
        """Run a job over a source and return its result."""
        return await self._run(self._plan(job, options), source, None)

    def run_sync(self, job: Job, source: object, **options: object) -> Result:
        """`run`, for code that has no event loop."""
        with naming_limits():
            return block_on(partial(self.run, job, source, **options))

    @asynccontextmanager
    async def start(self, job: Job, source: object, **options: object) -> AsyncIterator[Run]:
        """Start a run and watch it.

        Leaving the block stops the run if it is still going. If it has failed and `result` was
        never called, leaving raises its error.
        """
        run = Run()
        run._begin(partial(self._run, self._plan(job, options), source))
        try:
            yield run
            if run._task.done() and not run._task.cancelled() and not run._was_asked:
                run._task.result()
        finally:
            await run._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027
        pass

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.__exit__)

    def _refused_options(self, options: Options) -> tuple[str, ...]:
        """Return the options that this engine can honour only at their defaults."""
        return ()

    @abstractmethod
    def _executor(self, plan: Plan) -> AbstractAsyncContextManager[Executor]:
        """Return the block that owns one run's workers and scratch folder."""

    def _plan(self, job: Job, given: dict[str, object]) -> Plan:
        plan = resolve(job, self._defaults, given)
        check_links([options for _, options in plan])
        for _, options in plan:
            for name in self._refused_options(options):
                if options.to_dict()[name] != Options().to_dict()[name]:
                    raise UsageError(
                        f"{type(self).__name__} cannot honour the option {name}: "
                        "leave it out, or use amr.Engine."
                    )
        return plan

    async def _run(self, plan: Plan, source: object, emit: Emit | None) -> Result:
        with naming_limits():
            async with self._executor(plan) as executor:
                return await run_plan(executor, plan, source, emit)
