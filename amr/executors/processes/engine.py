"""The process engine."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from amr.engine.base import BaseEngine
from amr.engine.executor import Executor
from amr.engine.fault_plan import FaultPlan
from amr.engine.pipeline import Plan
from amr.engine.threads import to_the_end
from amr.executors.processes.driver.descriptors import reserving
from amr.executors.processes.driver.executor import ProcessExecutor
from amr.executors.processes.driver.spawner_link import open_session
from amr.executors.processes.driver.stage_driver import process_layout
from amr.executors.processes.spawner.process import Spawner
from amr.model.errors import UsageError
from amr.model.settings.cores import usable_cores
from amr.model.settings.options import Options


class Engine(BaseEngine):
    """Runs jobs in worker processes. After the first, its runs start in milliseconds.

    Use it in a `with` or `async with` block. It belongs to no event loop or thread, and its runs,
    which may overlap, share nothing. Keyword arguments are the defaults of its runs.
    """

    def __init__(self, **defaults: object) -> None:
        super().__init__(**defaults)
        self._spawner: Spawner | None = None
        self._borrowed: Spawner | None = None
        self._lock = threading.Lock()
        self._run_ends: set[asyncio.Future[None]] = set()

    def __enter__(self) -> Self:
        if self._spawner is not None:
            raise UsageError("This engine is already open.")
        self._spawner = self._borrowed or Spawner.started()
        return self

    @classmethod
    def around(cls, spawner: Spawner) -> Self:
        """Return an engine that borrows a started spawner, and stops it only after a failure."""
        engine = cls()
        engine._borrowed = spawner
        return engine

    def __exit__(self, failure: object = None, *_: object) -> None:
        with self._lock:
            spawner, self._spawner = self._spawner, None
        if spawner is not None and (failure or spawner is not self._borrowed):
            spawner.stop()

    @property
    def scratch(self) -> str:
        """A private folder that goes when the engine closes, or its process is killed."""
        return self._living_spawner().scratch

    async def __aexit__(self, failure: object = None, *_: object) -> None:
        """Close, and wait for the runs on this loop, which that stops, to clear up."""
        loop = asyncio.get_running_loop()
        closing = loop.run_in_executor(None, self.__exit__, failure)
        ends = [end for end in self._run_ends.copy() if end.get_loop() is loop]
        await to_the_end(asyncio.gather(closing, *ends))

    @asynccontextmanager
    async def _executor(self, plan: Plan) -> AsyncIterator[Executor]:
        stages = [options for _, options in plan]
        faults = FaultPlan(stages)
        end = asyncio.get_running_loop().create_future()
        self._run_ends.add(end)
        try:
            with reserving(max(map(_processes, stages)) + 4):
                async with open_session(self._living_spawner()) as session:
                    yield ProcessExecutor(session, faults)
        finally:
            self._run_ends.remove(end)
            end.set_result(None)

    def _living_spawner(self) -> Spawner:
        with self._lock:
            if self._spawner is None:
                raise UsageError(
                    "This engine is not open. Write: async with amr.Engine() as engine:"
                )
            if not self._spawner.is_alive:
                self._spawner.stop()
                self._spawner = Spawner.started()
            return self._spawner


def _processes(options: Options) -> int:
    return len(process_layout(options).hosts) if options.clock == "real" else usable_cores()
