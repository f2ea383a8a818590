"""The process engine, and the two functions that make one for a single run."""

import asyncio
import errno
import importlib
import os
import resource
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import count
from typing import Any, Self

from amr.engine.base import BaseEngine
from amr.engine.executor import Emit, Executor, Outcome, shipped
from amr.engine.inputs import Feed
from amr.engine.pipeline import Plan
from amr.engine.result import Result
from amr.engine.threads import block_on
from amr.model.errors import UsageError
from amr.model.job import Job
from amr.runtime import messages as m
from amr.runtime.spawner_link import Session, Spawner
from amr.runtime.stage_driver import RunState, StageDriver
from amr.tasks.stage import Stage

_SPARE_DESCRIPTORS = 16


class Engine(BaseEngine):
    """Runs jobs in worker processes. After the first, its runs start in milliseconds.

    Use it in a `with` or `async with` block. It belongs to no event loop or thread, and its runs,
    which may overlap, share nothing. Keyword arguments are the defaults of its runs.
    """

    def __init__(self, **defaults: Any) -> None:
        super().__init__(**defaults)
        self._spawner: Spawner | None = None
        self._lock = threading.Lock()
        self._workers_wanted = 0

    def __enter__(self) -> Self:
        if self._spawner is not None:
            raise UsageError("This engine is already open.")
        _make_room(0)
        spawner = Spawner()
        spawner.start()
        self._spawner = spawner
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            spawner, self._spawner = self._spawner, None
        if spawner is not None:
            spawner.stop()

    @property
    def scratch(self) -> str:
        """A private folder that goes when the engine closes, or its process is killed."""
        return self._living_spawner().scratch

    @asynccontextmanager
    async def _executor(self, plan: Plan, emit: Emit | None) -> AsyncIterator[Executor]:
        with self._descriptors(max(len(options.hosts) for _, options in plan)):
            async with self._living_spawner().session() as session:
                yield _ProcessExecutor(session, plan, emit)

    def _living_spawner(self) -> Spawner:
        with self._lock:
            if self._spawner is None:
                raise UsageError(
                    "This engine is not open. Write: async with amr.Engine() as engine:"
                )
            if not self._spawner.is_alive:
                self._spawner.stop()
                self._spawner.start()
            return self._spawner

    @contextmanager
    def _descriptors(self, workers: int) -> Iterator[None]:
        wanted = workers + 4
        with self._lock:
            _make_room(self._workers_wanted + wanted)
            self._workers_wanted += wanted
        try:
            yield
        finally:
            with self._lock:
                self._workers_wanted -= wanted


class _ProcessExecutor(Executor):
    def __init__(self, session: Session, plan: Plan, emit: Emit | None) -> None:
        self.scratch = session.scratch
        self._run = RunState(session, emit, count(), time.monotonic(), [])
        self._faults: Counter[Any] = Counter()
        for _, options in plan:
            self._faults |= Counter(options.faults)

    async def run_stage(self, stage: Stage, feed: Feed, number: int) -> Outcome:
        def prepare() -> bytes:
            if stage.options.links is not None:
                importlib.import_module("amr.runtime.network_clock")  # It loads NumPy.
            return shipped(stage)

        pickled = await asyncio.to_thread(prepare)
        await self._run.session.ready()
        return await StageDriver(self._run, stage, pickled, feed, number).run()

    def watch(self, folders: Sequence[os.PathLike[str] | str]) -> None:
        for folder in folders:
            self._run.session.send(m.Own(os.path.abspath(folder)))

    def check_finished(self) -> None:
        for fault in self._faults - Counter(self._run.fired):
            raise UsageError(
                f"{fault} never fired: that worker does not exist, or had nothing to do in that step."
            )


def _make_room(wanted: int) -> None:
    """Make sure of a descriptor for each worker, raising the soft limit if that is allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        needed = len(os.listdir("/dev/fd")) + wanted + _SPARE_DESCRIPTORS
    except OSError as error:
        needed = (soft if error.errno == errno.EMFILE else 0) + wanted + _SPARE_DESCRIPTORS
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise UsageError(
            f"This run needs {needed} file descriptors, and the limit is {hard}. "
            "Use fewer mappers and reducers, or raise it with ulimit -n."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


async def run(job: Job, source: Any, /, **options: Any) -> Result:
    """Run a job over a source, on an engine of its own, and return its result."""
    async with Engine() as engine:
        return await engine.run(job, source, **options)


def run_sync(job: Job, source: Any, /, **options: Any) -> Result:
    """`run`, for code that has no event loop."""
    return block_on(partial(run, job, source, **options))
