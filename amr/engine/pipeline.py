"""A whole run: resolve the options, plan the input, run each stage, commit the output."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from amr.caller.feedback.relay import relaying
from amr.caller.task_state import CallerState
from amr.cluster.topology import MOST_FLOWS
from amr.engine.executor import Emit, Executor, Planner, Watcher
from amr.engine.input.feed import Feed, open_input
from amr.engine.outputs import Outputs
from amr.engine.result import Result
from amr.formats.spool import SpoolSource, Written, splits_of
from amr.formats.tables.stored import Block
from amr.model.errors import UsageError
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.settings.partitioner_names import check_partition
from amr.records.pickling import shipped_classes, unpack
from amr.report.figures import build_report
from amr.report.measurements import Measurements
from amr.schedule.tasks import Task
from amr.tasks.stage import Stage, Step

Plan = list[tuple[Job, Options]]


def resolve(job: Job, defaults: Mapping[str, object], given: Mapping[str, object]) -> Plan:
    """Return each job of a chain with its options: its own, then the run's, then the engine's.

    The run's `output` is in the first job's options. Later jobs have only their own.
    """
    if not isinstance(job, Job):
        raise UsageError(
            f"The first argument must be an amr.Job, as in amr.Job(map=f), not {job!r:.100}."
        )
    plan: Plan = []
    for one, own in job.stages():
        chosen = _overlaid(given, own)
        if plan:
            chosen["output"] = own.get("output")
            chosen["params"] = {**plan[0][1].params, **own.get("params", {})}
        chosen["partition"] = chosen.get("partition") or one.partition or defaults.get("partition")
        options = Options.of(_overlaid(defaults, chosen))
        options.check_clock()
        check_partition(one.partition)
        check_partition(options.partition)
        if options.partition == "spread" and not one.can_spread:
            raise UsageError(
                'partition="spread" merges the shares of a hot key, so it needs an aggregator or a '
                'combiner. Without one, use partition="balanced".'
            )
        plan.append((one, options))
    if len({options.clock for _, options in plan}) > 1:
        raise UsageError('All jobs of a chain share one clock: give clock="virtual" to the run.')
    return plan


def _overlaid(below: Mapping[str, object], above: Mapping[str, object]) -> dict[str, object]:
    """Return options laid over others. A cluster takes the place of `mappers` below it."""
    hidden = {"mappers"} if above.get("cluster") is not None else set()
    return {name: value for name, value in below.items() if name not in hidden} | dict(above)


def check_links(stages: Sequence[Options]) -> None:
    """Refuse too many flows, and a network that names a host which no job of the chain has."""
    hosts = dict.fromkeys(host for options in stages if options.links for host in options.hosts)
    for options in stages:
        senders, reducers = options.mappers, options.reducers
        if options.clock == "virtual" and senders * reducers > MOST_FLOWS:
            raise UsageError(
                f"{senders:,} hosts that each send to {reducers:,} reducers are past the limit of "
                f"{MOST_FLOWS:,} flows. Give reducers={MOST_FLOWS // senders} or fewer."
            )
        if network := options.links:
            network.check_hosts(hosts)


async def run_plan(executor: Executor, plan: Plan, source: object, emit: Emit | None) -> Result:
    """Run the stages, and publish the output only if all of them succeed."""
    began_s = time.monotonic()
    outputs = Outputs(plan)
    feed = await open_input(source, *plan[0], executor.scratch)
    async with AsyncExitStack() as stack:
        if feed.later is not None:
            stack.push_async_callback(feed.later.aclose)
        stack.push_async_callback(outputs.abort)
        executor.watch(await outputs.begin(feed.paths))

        measured: list[Measurements] = []
        trace: list[Step] = []
        receipts: list[Any] = []
        classes: tuple[type, ...] = ()
        for number, (job, options) in enumerate(plan):
            if number:
                feed = Feed(SpoolSource(), splits_of(receipts, options))
            is_last, output = number == len(plan) - 1, outputs.of(number)
            sink = outputs.sink(number, executor.scratch)
            stage = Stage(job, feed.source, sink, replace(options, output=None), executor.scratch)
            stage = replace(stage, earlier_classes=classes, caller=CallerState(number))
            watcher = Watcher(emit, number, sum(one.total_s for one in measured))
            stage_began_s = time.monotonic()
            with outputs.naming(number):
                if isinstance(job.map, Planner):
                    stage = await job.map.plan(stage, feed)
                if stage.needs_sample:
                    await feed.draw_all()
                async with relaying(executor.scratch):
                    outcome = await executor.run_stage(stage, feed, watcher)
            wall_s = time.monotonic() - stage_began_s
            receipts = [receipt for _, receipt in sorted(outcome.tally.receipts.items())]
            options = replace(stage.options, output=output)
            measured.append(outcome.measurements(stage, options, wall_s))
            trace += sorted(outcome.tally.trace, key=lambda step: Task.named(step.task))
            if is_last:
                executor.check_finished()
                blocks = await asyncio.to_thread(_load, receipts) if output is None else []
            else:
                classes = await asyncio.to_thread(shipped_classes, stage)
            if is_last or output is not None:
                report = await asyncio.to_thread(build_report, measured, time.monotonic() - began_s)
            if output is not None:
                with outputs.naming(number):
                    await outputs.finish(number, receipts, await asyncio.to_thread(report.to_json))
        return Result(blocks if output is None else output.read_back(), report, trace)


def _load(parts: Sequence[Written]) -> list[Block]:
    blocks: list[Block] = []
    for part in parts:
        if part.block_bytes:
            with open(part.path, "rb") as file:
                blocks += [unpack(file.read(size_bytes)) for size_bytes in part.block_bytes]
    return blocks
