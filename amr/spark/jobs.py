"""Runs a Spark action beside the caller's loop, so that it can be watched and cancelled."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TYPE_CHECKING, Any

from amr.engine.threads import to_the_end
from amr.model.errors import AmrError
from amr.spark.failures import from_spark

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext, SparkStageInfo

_POLL_S = 0.2
_KILL_PATIENCE_S = 10
_LOSER_PATIENCE_S = 150
"""By default, Spark gives up on a silent executor after 120 s."""


async def collect(
    rdd: RDD, watch: Callable[[list[SparkStageInfo]], None] | None = None
) -> list[Any]:
    """Return an RDD's records. `watch` is given the `SparkStageInfo` of each stage now and then."""
    context, group = rdd.context, f"amr-{os.urandom(8).hex()}"
    done: Future[list[Any]] = Future()
    done.set_running_or_notify_cancel()

    def act() -> None:
        try:
            context.setJobGroup(group, "amr")  # It holds for this thread only.
            done.set_result(rdd.collect())
        except Exception as error:
            done.set_exception(error if isinstance(error, AmrError) else from_spark(error))

    Thread(target=act, name="amr on Spark", daemon=True).start()
    finished = asyncio.wrap_future(done)
    finished.add_done_callback(lambda _: finished.cancelled() or finished.exception())
    try:
        while not finished.done():
            await asyncio.wait([finished], timeout=_POLL_S if watch else None)
            if watch:
                watch(await asyncio.to_thread(_stages, context, group))
        records = finished.result()
        # An attempt that lost a race runs on until Spark has killed it, and may be writing.
        due_s = time.monotonic() + _LOSER_PATIENCE_S
        while await asyncio.to_thread(_is_busy, context, group) and time.monotonic() < due_s:
            await asyncio.sleep(_POLL_S / 10)
        return records
    except BaseException:
        await to_the_end(asyncio.to_thread(_stop, context, group, done))
        raise


def _stages(context: SparkContext, group: str) -> list[SparkStageInfo]:
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    numbers = sorted(number for job in jobs for number in job.stageIds)
    return list(filter(None, map(tracker.getStageInfo, numbers)))


def _is_busy(context: SparkContext, group: str) -> bool:
    """Spark's tracker lags. Its count of tasks holds once it shows that the job is over."""
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    is_running = any(job.status == "RUNNING" for job in jobs)
    return is_running or any(stage.numActiveTasks for stage in _stages(context, group))


def _stop(context: SparkContext, group: str, done: Future[list[Any]]) -> None:
    """Cancel the job, which may not have been submitted yet, and wait for its tasks to end."""
    due_s = time.monotonic() + _KILL_PATIENCE_S
    try:
        while not done.done() and time.monotonic() < due_s:
            context.cancelJobGroup(group)
            wait([done], _POLL_S)
        while _is_busy(context, group) and time.monotonic() < due_s:
            time.sleep(_POLL_S / 4)
    except Exception:  # A session that has stopped has no tasks left.
        return
