"""Runs random jobs while killing and freezing their workers, and checks every answer.

    python scripts/chaos.py --runs 300 --seed 0

A seed fixes each run's job, options and planned signals; where a signal lands is up to the machine.
Only workers of this script's own engine are signalled. The exit status is 1 if any run gave a
wrong result, hung, failed, or left a process or a file behind.
"""

import argparse
import asyncio
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop
from spawner_children import workers_of

import amr
from amr.model.settings.partitioner_names import FIXED, SAMPLED

HANG_S = 120
MOST_SIGNALS = 6


def key_of(number):
    return "hot" if number % 3 == 0 else f"key {number * 7919 % 1009}"


def keyed(line):
    number = int(line)
    amr.counter("chaos", "mapped").increment()
    yield key_of(number), number


def scattered(line):
    """Not deterministic: each attempt sends a record elsewhere."""
    amr.counter("chaos", "mapped").increment()
    yield f"key {random.randrange(500)}", int(line)


def listed(key, values):
    yield key, list(values)


def added(key, values):
    if key == "hot":
        time.sleep(0.01)  # The merge of "spread" is otherwise too short to be hit.
    yield key, sum(values)


def by_length(key, reducers):
    return len(key) % reducers


JOBS = {
    "sum": amr.Job(map=keyed, reduce=amr.Sum()),
    "combiner": amr.Job(map=keyed, combiner=added, reduce=added),
    "lists": amr.Job(map=keyed, reduce=listed),
    "scattered": amr.Job(map=scattered, reduce=listed),
    "map only": amr.Job(map=keyed),
    "chain": amr.Job(map=keyed).then(amr.Job(reduce=amr.Sum())),
}


@dataclass
class Case:
    """One run. `blows` holds, for each kind of task, (delay, signal) after the first one starts."""

    job: str
    records: int
    is_from_file: bool
    is_to_folder: bool
    options: dict
    blows: dict


def draw_case(rng, number):
    partitions = (*FIXED, *SAMPLED, "function")
    partition = partitions[number % len(partitions)]
    job = rng.choice(["sum", "combiner"] if partition == "spread" else list(JOBS))
    options = {
        "mappers": rng.randint(1, 3),
        "reducers": 0 if job == "map only" else rng.randint(2, 4),
        "partition": by_length if partition == "function" else partition,
        "combine": rng.choice(["off", "task", "node", "auto"]),
        "compression": rng.choice(["zstd", "none"]),
        "memory": rng.choice(["40kB", "100kB", "256MB"]),
        "network": rng.choice([None, "500kB/s", amr.Network("2MB/s", latency="2ms", racks=2)]),
        "split_size": rng.choice(["4kB", "20kB"]),
        "task_timeout": 2,
        "max_attempts": 3 * MOST_SIGNALS,
    }
    kinds = ["start", "map", "map", "reduce", "reduce"] + ["merge"] * 3 * (partition == "spread")
    blows = defaultdict(list)
    for kind in rng.choices(kinds, k=rng.randint(2, MOST_SIGNALS)):
        blow = signal.SIGSTOP if rng.random() < 0.03 else signal.SIGKILL
        blows[kind].append((rng.uniform(0, 0.01 if kind in ("merge", "reduce") else 0.06), blow))
    records = rng.randint(5000, 20_000)
    return Case(job, records, rng.random() < 0.5, rng.random() < 0.5, options, blows)


async def strike(spawner, rng, blows, totals):
    for delay_s, blow in blows:
        await asyncio.sleep(delay_s)
        if workers := spawner.children():
            with suppress(psutil.NoSuchProcess):
                rng.choice(workers).send_signal(blow)
                totals[f"signals: {blow.name}"] += 1


async def run_case(engine, spawner, case, folder, rng, totals):
    """Return the result and its pairs."""
    source = lines = map(str, range(case.records))
    if case.is_from_file:
        source = folder / "input.txt"
        source.write_text("\n".join(lines))
    output = amr.Files(folder / "output", format="jsonl") if case.is_to_folder else None
    blows, strikes = dict(case.blows), []

    def begin(kind):
        strikes.append(asyncio.create_task(strike(spawner, rng, blows.pop(kind, ()), totals)))

    try:
        async with engine.start(JOBS[case.job], source, output=output, **case.options) as run:
            async for event in run.events():
                kind = event.task.partition("-")[0] if hasattr(event, "task") else None
                for due in {"start", kind} & blows.keys():
                    begin(due)
            result = await run.result()
    finally:
        for task in strikes:
            task.cancel()
    if output is None:
        return result, result.pairs
    parts = sorted((folder / "output").glob("part-*"))
    rows = [json.loads(line) for part in parts for line in part.read_text().splitlines()]
    return result, [(row["key"], row["value"]) for row in rows]


def is_right(case, result, pairs):
    """Compare with plain Python."""
    numbers, groups = list(range(case.records)), defaultdict(list)
    for number in numbers:
        groups[key_of(number)].append(number)
    first, last = (result.report["stages"][index]["counters"] for index in (0, -1))
    written = last["map_output_records" if case.job == "map only" else "reduce_output_records"]
    mapped = result.report["user_counters"]["chaos"]["mapped"]
    counts = (first["map_input_records"], first["map_output_records"], mapped, written)
    if counts != (case.records, case.records, case.records, len(pairs)):
        return False
    if case.job == "map only":
        return pairs == [(key_of(number), number) for number in numbers]
    if case.options["partition"] == "range" and pairs != sorted(pairs):
        return False
    if case.job == "scattered":
        is_whole = sorted(number for _, some in pairs for number in some) == numbers
        return is_whole and len(dict(pairs)) == len(pairs)
    finish = list if case.job == "lists" else sum
    return sorted(pairs) == sorted((key, finish(some)) for key, some in groups.items())


def count_coverage(case, result, totals):
    totals["runs that spilled"] += result.counters["spilled_records"] > 0
    totals["runs on throttled links"] += case.options["network"] is not None
    for stage in result.report["stages"]:
        for attempt in stage["attempts"]:
            if attempt["outcome"] == "failed":
                totals[f"failed attempts: {attempt['task'].partition('-')[0]}"] += 1


async def chaos(runs, seed, temporary):
    """Return the totals, and a line for each run that went wrong."""
    totals, problems = Counter(), []
    async with amr.Engine() as engine:
        (spawner,) = psutil.Process().children()
        await engine.run(JOBS["sum"], ["1"])
        at_rest = set(temporary.rglob("*"))
        for number in range(runs):
            rng = random.Random(f"{seed} {number}")
            case = draw_case(rng, number)
            with tempfile.TemporaryDirectory() as name:
                problem = None
                try:
                    async with asyncio.timeout(HANG_S):
                        outcome = await run_case(engine, spawner, case, Path(name), rng, totals)
                    count_coverage(case, outcome[0], totals)
                    problem = None if is_right(case, *outcome) else "wrong result"
                except (TimeoutError, amr.AmrError) as error:
                    problem = "hang" if isinstance(error, TimeoutError) else f"failed: {error}"
                strays = set(os.listdir(name)) - {"input.txt", "output"}
            if left := [*strays, *workers_of(spawner), *set(temporary.rglob("*")) - at_rest]:
                problem = f"left {left}"
            problems += [f"run {number}: {problem}\n  {case}"] if problem else []
    if left := [*psutil.Process().children(), *temporary.iterdir()]:
        problems.append(f"the engine left {left}")
    return totals, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--loop", choices=["asyncio", "uvloop"], default="uvloop")
    arguments = parser.parse_args()
    run = uvloop.run if arguments.loop == "uvloop" else asyncio.run
    with tempfile.TemporaryDirectory() as temporary:
        tempfile.tempdir = temporary
        totals, problems = run(chaos(arguments.runs, arguments.seed, Path(temporary)))
    for name, count in sorted(totals.items()):
        print(f"{name:<28}{count:>6}")
    print(*problems, f"{arguments.runs} runs, {len(problems)} problems", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
