"""The cases on amr: through `map` or `map_batches`, sync, async or on a warm engine."""

import time
from functools import partial, reduce
from importlib import import_module
from typing import Any

import amr
from scripts.benchmark import functions as f
from scripts.benchmark.cases import THROTTLED_LINK, WORKERS, Case, Fold, Step
from scripts.benchmark.child import Figures, in_memory, serve, write_lines

_WARM_RUNS = 21


class Spread(f.Spread, amr.Aggregator):
    """The shared custom aggregator, as amr takes it."""


def _words(batch: Any) -> tuple[Any, int]:
    # Imported here, in the workers, so that the driver does not pay for it.
    import pyarrow.compute as pc

    return pc.list_flatten(pc.ascii_split_whitespace(batch["line"])), 1


def _readings(batch: Any) -> tuple[Any, Any]:
    return batch["key"], batch["value"]


def _medians(batch: Any) -> tuple[Any, Any]:
    """Sort all groups at once, as numbers that hold the group above the value."""
    import numpy as np

    values = batch["values"].flatten().to_numpy()
    sizes = batch["values"].value_lengths().to_numpy()
    floors = np.arange(len(sizes)) * (np.ptp(values) + 1)
    ordered = np.sort(values + np.repeat(floors, sizes))
    return batch["key"], ordered[np.cumsum(sizes) - 1 - sizes // 2] - floors


def _lines(batch: Any) -> tuple[Any, None]:
    return batch["line"], None


def _batch_job(case: Case) -> amr.Job:
    assert case.data is not None
    columns = None if case.data.format == "csv" else ["key", "value"]
    read = partial(amr.csv, delimiter=",", columns=columns)
    match case.workload:
        case "wordcount":
            return amr.Job(map_batches=_words, reduce=amr.Sum())
        case "mean":
            floats = partial(read, types={"value": float})
            return amr.Job(read=floats, map_batches=_readings, reduce=amr.Mean())
        case "median":
            integers = partial(read, types={"value": int})
            return amr.Job(read=integers, map_batches=_readings, reduce_batches=_medians)
    return amr.Job(map_batches=_lines)


def _step_job(step: Step) -> amr.Job:
    reducer: Any = Spread() if isinstance(step.reduce, Fold) else step.reduce
    if isinstance(reducer, str):
        reducer = {"sum": amr.Sum(), "mean": amr.Mean()}[reducer]
    return amr.Job(map=step.map, reduce=reducer, combiner=step.combiner, order_by=step.order_by)


def _source(case: Case, folder: str) -> Any:
    assert case.data is not None
    if case.job:
        return [f"{folder}/patents", f"{folder}/citations"] if case.name == "join" else folder
    if case.workload == "join":
        return amr.union(
            users=amr.text(f"{folder}/users.txt"), sales=amr.text(f"{folder}/sales.txt")
        )
    if case.data.format == "parquet":
        return amr.parquet(folder, columns=["user", "price"])  # As its peers do.
    if case.data.kind == "sales" and case.data.format != "txt":
        return getattr(amr, case.data.format)(folder)
    return folder


async def _warm(job: amr.Job, source: Any, options: dict[str, Any]) -> Figures:
    import shutil

    times_s = []
    async with amr.Engine(mappers=WORKERS, reducers=WORKERS) as engine:
        await engine.run(job, source, **options)
        for _ in range(_WARM_RUNS):
            shutil.rmtree(options["output"].path)
            start_s = time.perf_counter()
            await engine.run(job, source, **options)
            times_s.append(time.perf_counter() - start_s)
    return {"seconds": sorted(times_s)[_WARM_RUNS // 2]}


def _pagerank(case: Case, folder: str, output: str) -> None:
    """The example's jobs, in a plain loop. No page of the generated graph lacks links."""
    import pagerank

    run_sync = partial(amr.run_sync, mappers=WORKERS, reducers=WORKERS)
    pages = run_sync(pagerank.graph, folder).pairs
    for _ in range(case.rounds):
        pages = run_sync(pagerank.step, pages, params={"base": 1 - pagerank.DAMPING}).pairs
    write_lines((f"{name}\t{rank}" for name, (rank, _) in pages), output)


def run(engine: str, case: Case, folder: str, output: str) -> Figures | None:
    """Run one case in the way that `engine` names."""
    if case.rounds:
        _pagerank(case, folder, output)
        return None
    if case.job:
        module, _, name = case.job.partition(":")
        job = getattr(import_module(module), name)
    elif engine in ("amr-batches", "amr-async"):
        job = _batch_job(case)
    else:
        job = reduce(amr.Job.then, map(_step_job, case.steps))
    mappers = 1 if engine == "amr-single" else WORKERS
    options = {"mappers": mappers, "reducers": case.reducers, **case.options}
    if engine == "amr-throttled":
        options["network"] = THROTTLED_LINK
    if case.output == "memory":
        call = partial(amr.run_sync, job, **options)
        return in_memory(lambda lines: call(lines).pairs, folder, output)
    options["output"] = amr.Files(output, format=case.output)
    source = _source(case, folder)
    if engine not in ("amr-warm", "amr-async"):
        amr.run_sync(job, source, **options)
        return None
    import asyncio  # A script that calls `run_sync` does not load it.

    if engine == "amr-warm":
        return asyncio.run(_warm(job, source, options))
    asyncio.run(amr.run(job, source, **options))
    return None


if __name__ == "__main__":
    serve(run)
