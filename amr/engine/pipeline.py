"""A whole run: resolve the options, plan the input, run each stage, commit the output."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

import aiofiles.threadpool

from amr.engine.executor import Executor
from amr.engine.inputs import Feed, open_input
from amr.engine.result import Result
from amr.engine.threads import in_thread
from amr.formats.files import Files
from amr.formats.spool import SpoolSink, SpoolSource, Written, records_of, splits_of
from amr.model.errors import AmrError, OutputError, UsageError
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.stores import Sink
from amr.records.pickling import shipped_classes
from amr.report.figures import build_report
from amr.tasks.shuffle.partitioner_names import check_partition
from amr.tasks.stage import Stage, Step

Plan = list[tuple[Job, Options]]


def resolve(job: Job, defaults: Mapping[str, Any], given: Mapping[str, Any]) -> Plan:
    """Return each job of a chain with its options: its own, then the run's, then the engine's."""
    if not isinstance(job, Job):
        raise UsageError(
            f"The first argument must be an amr.Job, as in amr.Job(map=f), not {job!r:.100}."
        )
    plan = []
    for one, own in job.stages():
        chosen = _overlaid(given, own)
        chosen["partition"] = chosen.get("partition") or one.partition or defaults.get("partition")
        options = Options.of(_overlaid(defaults, chosen))
        options.check_clock()
        check_partition(one.partition)
        check_partition(options.partition)
        if options.partition == "spread" and not one.can_combine:
            raise UsageError(
                'partition="spread" merges the shares of a hot key, so it needs an aggregator or a '
                'combiner. Without one, use partition="balanced".'
            )
        plan.append((one, options))
    if len({options.clock for _, options in plan}) > 1:
        raise UsageError('All jobs of a chain share one clock: give clock="virtual" to the run.')
    return plan


def _overlaid(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Return options laid over others. A cluster takes the place of `mappers` below it."""
    hidden = {"mappers"} if above.get("cluster") is not None else set()
    return {name: value for name, value in below.items() if name not in hidden} | dict(above)


def check_links(plan: Plan) -> None:
    """Refuse a link of a host that no job of the chain has."""
    hosts = {host for _, options in plan for host in options.hosts}
    for _, options in plan:
        for host in options.links.link_bytes_per_s if options.links else ():
            if host not in hosts:
                raise UsageError(
                    f"links names {host}, but the run has {options.mappers} mappers and "
                    f"{options.reducers} reducers, numbered from 0."
                )


async def run_plan(executor: Executor, plan: Plan, source: Any) -> Result:
    """Run the stages, and publish the output only if all of them succeed."""
    began_s = time.monotonic()
    feed = await open_input(source, *plan[0], executor.scratch)
    async with AsyncExitStack() as stack:
        if feed.later is not None:
            stack.push_async_callback(feed.later.aclose)
        output = _Output(plan[-1][1])
        stack.push_async_callback(output.abort_unless_finished)
        await output.begin(feed.paths)
        executor.watch(output.sink.leftovers() if output.sink else ())

        measured, trace = [], []
        receipts: list[Any] = []
        classes: tuple[type, ...] = ()
        for number, (job, options) in enumerate(plan):
            if number:
                feed = Feed(
                    SpoolSource(), splits_of(receipts, options.split_bytes, options.map_cores)
                )
            is_last = number == len(plan) - 1
            sink = output.sink if is_last and output.sink else SpoolSink(executor.scratch, number)
            stage = Stage(job, feed.source, sink, replace(options, output=None), executor.scratch)
            stage = replace(stage, earlier_classes=classes)
            if stage.needs_sample:
                await feed.draw_all()
            outcome = await executor.run_stage(stage, feed, number)
            receipts = [receipt for _, receipt in sorted(outcome.tally.receipts.items())]
            measured.append(outcome.measurements(job, options if is_last else stage.options))
            trace += sorted(outcome.tally.trace, key=_task_order)
            if not is_last:
                classes = await asyncio.to_thread(shipped_classes, stage)
        executor.check_finished()

        pairs = [] if output.sink else await _load(receipts)
        report = await asyncio.to_thread(build_report, measured, time.monotonic() - began_s)
        if output.sink:
            await output.finish(receipts, await asyncio.to_thread(report.to_json))
        return Result(output.sink.read_back() if output.sink else pairs, report, trace)


def _task_order(step: Step) -> tuple[str, int]:
    kind, _, number = step.task.partition("-")
    return kind, int(number)


class _Output:
    """The driver's calls to a sink. Each runs to its end, so cancelling leaves no half state."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._finished = False
        self.sink: Sink | None = None

    async def begin(self, inputs: Sequence[str]) -> None:
        given = self._options.output
        if given is not None:
            sink = Files(given) if isinstance(given, str | os.PathLike) else given

            def begin() -> None:
                self.sink = sink.begin(self._options.overwrite, inputs)

            await self._call("prepare", begin)

    async def finish(self, receipts: Sequence[Any], report_json: str) -> None:
        def finish() -> None:
            assert self.sink is not None
            self.sink.finish(receipts, report_json)
            self._finished = True

        await self._call("commit", finish)

    async def abort_unless_finished(self) -> None:
        if self.sink is not None and not self._finished:
            # The error that ended the run is the one to report.
            with suppress(AmrError):
                await self._call("abort", self.sink.abort)

    async def _call(self, step: str, function: Any) -> None:
        try:
            await in_thread(function)
        except AmrError:
            raise
        except Exception as error:
            name = type(self._options.output).__name__
            raise OutputError(f"{name}.{step}() raised {type(error).__name__}: {error}") from error


async def _load(parts: Sequence[Written]) -> list[tuple[Any, Any]]:
    pairs: list[tuple[Any, Any]] = []
    for part in parts:
        if part.block_bytes:
            # A cancel in the middle of `aiofiles.open` would leave the file open.
            with open(part.path, "rb") as opened:
                file = aiofiles.threadpool.wrap(opened)
                for size_bytes in part.block_bytes:
                    pairs += records_of(await file.read(size_bytes))
    return pairs
