"""Runs the stages of one run in worker processes, each stage in folders of its own."""

import asyncio
import importlib
import os
import random
from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path

from amr.engine.executor import Executor, Outcome, Watcher, shipped
from amr.engine.fault_plan import FaultPlan
from amr.engine.input.feed import Feed
from amr.engine.threads import in_thread
from amr.executors.processes.driver.spawner_link import Session
from amr.executors.processes.driver.stage_driver import StageDriver
from amr.executors.processes.driver.worker_pool import StagePaths, WorkerPool
from amr.executors.processes.protocol import messages as m
from amr.executors.processes.spawner.server import remove_folder
from amr.model.errors import writing_to
from amr.tasks.orders import RUN_NUMBERS
from amr.tasks.stage import Stage


class ProcessExecutor(Executor):
    """Holds what the stages of a run share."""

    def __init__(self, session: Session, faults: FaultPlan) -> None:
        self.scratch = session.scratch
        self._session = session
        self._faults = faults
        self._serials = count()

    async def run_stage(self, stage: Stage, feed: Feed, watcher: Watcher) -> Outcome:
        """Run every task. When this returns or raises, none of its workers is still writing."""
        session, number = self._session, watcher.stage_number
        scratch, sockets = (f"{root}/s{number}" for root in (session.scratch, session.sockets))
        paths = StagePaths(scratch, sockets, f"{scratch}/stage")
        make_pool = partial(
            WorkerPool,
            session=session,
            paths=paths,
            serials=self._serials,
            run=random.SystemRandom().choice(RUN_NUMBERS),
            timeout_s=stage.options.timeout_s,
        )
        if stage.options.clock == "real":
            await asyncio.to_thread(_prepare, stage, paths)
            await session.ready()
            outcome = await StageDriver(stage, feed, watcher, self._faults, make_pool).run()
        else:
            await asyncio.to_thread(importlib.import_module, "amr.executors.virtual.stage")
            from amr.executors.processes.driver.task_pool import TaskPool
            from amr.executors.virtual.stage import VirtualStage

            virtual = VirtualStage(stage, watcher, self._faults, scratch)
            await asyncio.to_thread(_prepare, virtual.for_workers, paths)
            await session.ready()
            pool = TaskPool(make_pool, virtual.folder)
            async with pool.workers.working():
                outcome = await virtual.run(feed, pool.run)
        # The inboxes would otherwise take room from the rest of a chain.
        await in_thread(remove_folder, scratch)
        return outcome

    def watch(self, folders: Sequence[os.PathLike[str] | str]) -> None:
        """Have the spawner remove these folders, even if the driver is killed."""
        for folder in folders:
            self._session.send(m.Own(os.path.abspath(folder)))

    def check_finished(self) -> None:
        """Raise if one of the `faults` never fired."""
        self._faults.check_all_fired()


def _prepare(stage: Stage, paths: StagePaths) -> None:
    if stage.options.links is not None:
        importlib.import_module("amr.executors.processes.driver.network_clock")  # It loads NumPy.
    pickled = shipped(stage)
    with writing_to(os.path.dirname(paths.scratch)):
        for folder in {paths.scratch, paths.sockets}:
            os.mkdir(folder, 0o700)
        # A file, so that a large job is not copied in the driver for each worker.
        Path(paths.stage_file).write_bytes(pickled)
