"""Runs a job under every combination of some settings."""

import asyncio
import math
from collections.abc import AsyncIterable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from amr.engine.pipeline import resolve
from amr.engine.result import Result
from amr.engine.tables import is_table, whole_table
from amr.engine.threads import in_user_thread
from amr.executors.processes.engine import Engine
from amr.formats.listed import Listed
from amr.formats.union import Union
from amr.lab.sweeps.labels import describe
from amr.lab.sweeps.outputs import first_difference
from amr.lab.sweeps.table import Comparison
from amr.model.checks import check_count
from amr.model.copies import copy_of
from amr.model.errors import AmrError, CombinerError, InputError, UsageError
from amr.model.job import Job
from amr.model.settings.faults import Kill
from amr.model.stores import Source
from amr.report.report import Report

_MOST_RUNS = 100_000


async def compare(
    job: Job | Mapping[Any, Job],
    source: Any,
    *,
    repeat: int = 1,
    check: bool = True,
    engine: Any = None,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Comparison:
    """Run every combination of settings `repeat` times, and return the table of their figures.

    Any option given as a list is varied, and so are `{label: job}` and `{label: source}`. Runs go
    one at a time, in rounds over all settings, on `engine` or on a warm one of their own. With
    `check`, all runs of one job and source must give the same output. `progress(done, total)` is
    called before the first run and after each.
    """
    check_count(repeat, "repeat", 1)
    jobs = job if isinstance(job, Mapping) else {None: job}
    if strays := [given for given in jobs.values() if not isinstance(given, Job)]:
        raise UsageError(
            f"compare takes an amr.Job, or several as {{label: job}}, not {strays[0]!r:.80}."
        )
    jobs = {label: _without_outputs(given) for label, given in jobs.items()}
    varied = {
        name: list(given)
        for name, given in (("job", job), ("source", source))
        if isinstance(given, Mapping)
    } | {name: list(given) for name, given in options.items() if _is_varied(name, given)}
    settings = _settings(varied, options, repeat)
    for setting in settings:  # So that a mistake fails before the first run.
        with _naming(setting):
            resolve(jobs[setting.get("job")], {}, _options_of(setting, options))
    sources = {
        label: await _repeatable(given)
        for label, given in (source if isinstance(source, Mapping) else {None: source}).items()
    }

    reports: list[list[Report]] = [[] for _ in settings]
    firsts: dict[tuple[Any, Any], tuple[dict[str, Any], Result]] = {}
    tell = progress or (lambda done, total: None)
    tell(0, repeat * len(settings))
    async with AsyncExitStack() as stack:
        if engine is None:
            engine = await stack.enter_async_context(Engine())
        if isinstance(engine, Engine):
            await _warm_up(engine)
        for done, (_, index) in enumerate(product(range(repeat), range(len(settings))), 1):
            setting = settings[index]
            labels = setting.get("job"), setting.get("source")
            with _naming(setting):
                result = await engine.run(
                    jobs[labels[0]], sources[labels[1]], **_options_of(setting, options)
                )
            first = firsts.setdefault(labels, (setting, result))
            _check_input(first[1], result)
            if check and first[1] is not result:
                await asyncio.to_thread(_check_output, first, (setting, result))
            reports[index].append(result.report)
            tell(done, repeat * len(settings))
    return Comparison(settings, reports)


@contextmanager
def _naming(setting: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except AmrError as error:
        if setting:
            error.args = (f"{error}\nThe setting was: {describe(setting)}.",)
        raise


def _without_outputs(job: Job) -> Job:
    """The outputs that `then` gave would be written again by every run, and be timed with it."""
    followers = tuple((one, {**own, "output": None}) for one, own in job.followers)
    return replace(job, followers=followers) if followers else job


def _is_varied(name: str, given: Any) -> bool:
    # One value of `retry_on` or `faults` is itself a sequence; a list of those varies it.
    if isinstance(given, tuple):
        return name not in ("retry_on", "faults")
    return isinstance(given, list | range) and not any(isinstance(item, Kill) for item in given)


def _settings(
    varied: dict[str, list[Any]], options: dict[str, Any], repeat: int
) -> list[dict[str, Any]]:
    """Return every combination of the varied values."""
    if varied.get("faults") == []:
        del varied["faults"]
    if empty := [name for name, values in varied.items() if not values]:
        raise UsageError(f"{empty[0]} is empty, which leaves nothing to run. Give it a value.")
    if options.get("output") is not None:
        raise UsageError("compare keeps no output: leave output out, and use run to write one.")
    if (runs := repeat * math.prod(map(len, varied.values()))) > _MOST_RUNS:
        raise UsageError(f"That is {runs:,} runs, and compare takes {_MOST_RUNS:,}. Vary less.")
    return [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]


def _options_of(setting: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    return {name: setting.get(name, given) for name, given in options.items()}


async def _repeatable(source: Any) -> Any:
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
        return Listed(tuple([await _repeatable(task) for task in source.tasks]))
    if isinstance(source, AsyncIterable):
        return [copy_of(record) async for record in source]
    if isinstance(source, Iterable):
        return await asyncio.to_thread(lambda: [copy_of(record) for record in source])
    return source


async def _warm_up(engine: Engine) -> None:
    """Pay for starting the engine and for loading the network model outside of any timed run."""
    await engine.run(Job(), [(0, 0)], mappers=1, reducers=1, network="1Gbit/s", faults=())


def _check_input(first: Result, later: Result) -> None:
    before, now = (
        run.report["stages"][0]["counters"]["map_input_records"] for run in (first, later)
    )
    if before and not now:
        raise InputError(
            f"The source gave {before:,} records to the first run and none to a later one. "
            "If it holds an iterator, give it a list instead."
        )


def _check_output(*runs: tuple[dict[str, Any], Result]) -> None:
    difference = first_difference(runs[0][1].pairs, runs[1][1].pairs)
    if difference is None:
        return
    side, pair = difference
    has, lacks = runs[side][0], runs[1 - side][0]
    error = CombinerError if has.get("combine") != lacks.get("combine") else AmrError
    raise error(
        f"Two runs disagree on the output: one ({describe(has)}) gave the pair {pair!r:.200}, and "
        f"another ({describe(lacks)}) did not. Look for a combiner that changes the answer. If the "
        "job is meant to depend on its splits, its params or chance, turn the check off: "
        "check=False, or --no-check."
    )
