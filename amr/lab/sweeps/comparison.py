"""Runs a job under every combination of some settings.

A sweep may be left alone for hours. So whatever can be checked is checked before the first run, and
however it ends, the runs that have finished are kept.
"""

import asyncio
import tempfile
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from amr.engine.base import BaseEngine
from amr.engine.executor import shipped
from amr.engine.fault_plan import FaultPlan
from amr.engine.input.feed import open_input
from amr.engine.input.tables import is_table, whole_table
from amr.engine.pipeline import Plan
from amr.engine.result import Result
from amr.engine.threads import in_user_thread
from amr.executors.processes.engine import Engine
from amr.executors.virtual.task_cache import remembering
from amr.formats.listed import Listed
from amr.formats.spool import SpoolSink, SpoolSource
from amr.formats.union import Union
from amr.lab.sweeps.grid import Setting, settings_of
from amr.lab.sweeps.labels import describe
from amr.lab.sweeps.outputs import first_difference
from amr.lab.sweeps.table import Comparison
from amr.model.checks import check_count
from amr.model.copies import copy_of
from amr.model.errors import AmrError, CombinerError, InputError, UsageError
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.stores import Source
from amr.report.report import Report
from amr.tasks.stage import Stage

Progress = Callable[[int, int], object]
Finished = tuple[Setting, Result]

_SOURCE_USED_UP = (
    "The source gave records to the first run and none to a later one. "
    "If it holds an iterator, give it a list instead."
)


async def compare(
    job: Job | Mapping[Any, Job],
    source: object,
    *,
    repeat: int = 1,
    check: bool = True,
    engine: BaseEngine | None = None,
    progress: Progress | None = None,
    **options: object,
) -> Comparison:
    """Run every combination of settings `repeat` times, and return the table of their figures.

    Any option given as a list or as `{label: value}` is varied, and so are `{label: job}` and
    `{label: source}`. Runs go one at a time, in rounds over all settings, on `engine` or on a warm
    one of their own. With `check`, all runs of one job and source must give the same output.
    `progress(done, total)` is called before the first run and after each. If a run fails, the
    error's `table` holds those that had finished.
    """
    sweep = Sweep(job, source, options, repeat, check)
    try:
        return await sweep.run(engine, progress)
    except BaseException as error:
        if table := sweep.table():
            error.table = table  # type: ignore[attr-defined]
            error.add_note(f"\nThese runs had finished, and are in this error's `table`:\n{table}")
        raise


class Sweep:
    """The settings of a comparison, and the reports of the runs that have finished."""

    def __init__(
        self,
        job: Job | Mapping[Any, Job],
        source: object,
        options: Mapping[str, object],
        repeat: int,
        check: bool,
    ) -> None:
        self._repeat, self._checks_output = check_count(repeat, "repeat", 1), check
        jobs = job if isinstance(job, Mapping) else {None: job}
        if strays := [given for given in jobs.values() if not isinstance(given, Job)]:
            raise UsageError(
                f"compare takes an amr.Job, or several as {{label: job}}, not {strays[0]!r:.80}."
            )
        self._jobs = {label: _without_outputs(given) for label, given in jobs.items()}
        self._sources = dict(source) if isinstance(source, Mapping) else {None: source}
        self._settings = settings_of({"job": job, "source": source, **options}, repeat)
        self._reports: list[list[Report]] = [[] for _ in self._settings]
        self._firsts: dict[tuple[object, object], Finished] = {}

    def table(self) -> Comparison | None:
        """Return the settings that have a finished run, if any has."""
        count = sum(map(bool, self._reports))
        varied = [setting.varied for setting in self._settings[:count]]
        return Comparison(varied, self._reports[:count]) if count else None

    async def run(self, engine: BaseEngine | None, progress: Progress | None) -> Comparison:
        """Check every setting, and then run the rounds."""
        if not isinstance(engine, BaseEngine | None):
            raise UsageError(f"engine={engine!r:.80} must be an engine, as in amr.Engine().")
        tell, total = progress or (lambda *_: None), self._repeat * len(self._settings)
        async with AsyncExitStack() as stack:
            runner = engine or Engine()
            await self._check_settings(runner)
            tell(0, total)
            if engine is None:
                await stack.enter_async_context(runner)
            if isinstance(runner, Engine):
                await _warm_up(runner)
            for round_number in range(self._repeat):
                # On the virtual clock, a round's settings share their tasks, and so their noise.
                with remembering(runner.scratch if isinstance(runner, Engine) else None):
                    for number, setting in enumerate(self._settings):
                        self._reports[number].append(await self._run_once(runner, setting))
                        tell(round_number * len(self._settings) + number + 1, total)
        return Comparison([setting.varied for setting in self._settings], self._reports)

    async def _run_once(self, engine: BaseEngine, setting: Setting) -> Report:
        job, source = setting.inputs
        with _naming(setting):
            result = await engine.run(self._jobs[job], self._sources[source], **setting.options)
        first = self._firsts.setdefault(setting.inputs, (setting, result))
        if _input_records(first[1]) and not _input_records(result):
            raise InputError(_SOURCE_USED_UP)
        if self._checks_output and first[1] is not result:
            await asyncio.to_thread(_check_output, first, (setting, result))
        return result.report

    async def _check_settings(self, engine: BaseEngine) -> None:
        """Raise what a run would raise before its first task, for every setting."""
        plans: dict[tuple[object, object], tuple[Setting, Plan]] = {}
        sent: dict[tuple[object, ...], tuple[Setting, Plan]] = {}
        for setting in self._settings:
            with _naming(setting):
                plan = engine._plan(self._jobs[setting.inputs[0]], setting.options)
                FaultPlan([options for _, options in plan])
            plans.setdefault(setting.inputs, (setting, plan))
            travelling = (id(setting.options.get(name)) for name in ("params", "partition"))
            sent.setdefault((setting.inputs[0], *travelling), (setting, plan))
        for label, source in self._sources.items():
            self._sources[label] = await _repeatable(source)
        # The first run finds its own mistakes at once.
        for setting, plan in list(sent.values())[1:]:
            for job, options in plan:
                stage = Stage(job, SpoolSource(), SpoolSink("", 0), options, None)
                with _naming(setting):
                    await asyncio.to_thread(shipped, stage)
        for (_, source), (setting, plan) in list(plans.items())[1:]:
            with _naming(setting):
                await _check_source(self._sources[source], *plan[0])


@contextmanager
def _naming(setting: Setting) -> Iterator[None]:
    try:
        yield
    except AmrError as error:
        if setting.varied:
            error.args = (f"{error}\nThe setting was: {describe(setting.varied)}.",)
        raise


def _without_outputs(job: Job) -> Job:
    """The outputs that `then` gave would be written again by every run, and be timed with it."""
    followers = tuple((one, {**own, "output": None}) for one, own in job.followers)
    return replace(job, followers=followers) if followers else job


async def _repeatable(source: object) -> object:
    """Return a source that gives the same records each time. An iterator is read into a list."""
    if isinstance(source, Source | Result):
        return source
    if is_table(source):
        return await in_user_thread(partial(whole_table, source))
    if isinstance(source, Collection):
        return source
    if isinstance(source, Union):
        return Union({name: await _repeatable(inner) for name, inner in source.inputs.items()})
    if isinstance(source, Listed):
        return Listed(tuple([cast(Iterable[object], await _repeatable(t)) for t in source.tasks]))
    if isinstance(source, AsyncIterable):
        return [copy_of(record) async for record in source]
    if isinstance(source, Iterable):
        return await asyncio.to_thread(lambda: [copy_of(record) for record in source])
    return source


async def _check_source(source: object, job: Job, options: Options) -> None:
    """Plan an input, so that a missing file is refused. The second look finds a used-up source."""
    has_splits = []
    for _ in range(2):
        with tempfile.TemporaryDirectory(prefix="amr-") as scratch:
            feed = await open_input(source, job, options, scratch)
            has_splits.append(bool(feed.splits))
            if feed.later is not None:
                await feed.later.aclose()
    if has_splits == [True, False]:
        raise InputError(_SOURCE_USED_UP)


async def _warm_up(engine: Engine) -> None:
    """Pay for starting the engine and for loading the network model outside of any timed run."""
    # Every option is given, since the engine's defaults may not suit this job.
    options = vars(Options(mappers=1, reducers=1, network="1Gbit/s", partition="hash"))
    await engine.run(Job(), [(0, 0)], **options)


def _input_records(result: Result) -> int:
    return int(result.report["stages"][0]["counters"]["map_input_records"])


def _check_output(*runs: Finished) -> None:
    difference = first_difference(runs[0][1].pairs, runs[1][1].pairs)
    if difference is None:
        return
    side, pair = difference
    has, lacks = runs[side][0].varied, runs[1 - side][0].varied
    error = CombinerError if has.get("combine") != lacks.get("combine") else AmrError
    raise error(
        f"Two runs disagree on the output: one ({describe(has)}) gave the pair {pair!r:.200}, and "
        f"another ({describe(lacks)}) did not. Look for a combiner that changes the answer. If the "
        "job is meant to depend on its splits, its params or chance, turn the check off: "
        "check=False, or --no-check."
    )
