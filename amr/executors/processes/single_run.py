"""One run on an engine of its own. The engine is imported late, while its spawner is starting."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amr.engine.limits import naming_limits
from amr.executors.processes.spawner.reuse import lent_spawner

if TYPE_CHECKING:
    from amr.engine.result import Result
    from amr.model.job import Job


async def run(job: Job, source: object, **options: object) -> Result:
    """Run a job over a source, on an engine of its own, and return its result."""
    with naming_limits(), lent_spawner() as spawner:
        import asyncio
        import importlib

        await asyncio.to_thread(importlib.import_module, "amr.executors.processes.engine")
        from amr.executors.processes.engine import Engine

        async with Engine.around(spawner) as engine:
            return await engine.run(job, source, **options)


def run_sync(job: Job, source: object, **options: object) -> Result:
    """`run`, for code that has no event loop."""
    with naming_limits(), lent_spawner() as spawner:
        from amr.executors.processes.engine import Engine

        with Engine.around(spawner) as engine:
            return engine.run_sync(job, source, **options)
