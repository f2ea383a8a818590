"""Uses one engine for a long time, and checks that it does not grow.

    python scripts/soak.py --runs 1000 --together 20 --mappers 32 --reducers 128

The runs in a row succeed, lose a worker, fail or are cancelled. Growth is counted from the end of
the first tenth of them, when everything has been imported. The exit status is 1 if a result is
wrong, or if the driver or the spawner has gained a descriptor, a file or more than 4 MB.
"""

import argparse
import asyncio
import gc
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from spawner_children import workers_of

import amr

MOST_GROWTH_MB = 4
SUMS = amr.Job(map=lambda number: [(number % 1000, number)], reduce=amr.Sum())


class Usage(NamedTuple):
    driver_mb: float
    spawner_mb: float
    driver_descriptors: int
    spawner_descriptors: int
    workers: int
    files: int


def measure(engine, label):
    gc.collect()
    driver = psutil.Process()
    (spawner,) = driver.children()
    usage = Usage(
        *(round(process.memory_info().rss / 1e6, 1) for process in (driver, spawner)),
        *(process.num_fds() for process in (driver, spawner)),
        len(workers_of(spawner)),
        len(list(Path(engine.scratch).rglob("*"))),
    )
    print(f"{label:<24}" + "".join(f"{figure:>21}" for figure in usage), flush=True)
    return usage


def has_grown(before, after):
    gained_mb = max(after.driver_mb - before.driver_mb, after.spawner_mb - before.spawner_mb)
    return gained_mb > MOST_GROWTH_MB or after[2:] != before[2:]


async def checked_run(engine, records, splits=1, **options):
    source = amr.splits(*(range(first, records, splits) for first in range(splits)))
    result = await engine.run(SUMS, source, **options)
    expected = Counter()
    for number in range(records):
        expected[number % 1000] += number
    if result.to_dict() != expected:
        sys.exit(f"wrong result with {options}")
    return result


async def varied_run(engine, number):
    match number % 10:
        case 0:
            await checked_run(engine, 2000, faults=[amr.testing.Kill("reducer-0")])
        case 1:
            await checked_run(engine, 2000, network="10MB/s")
        case 2:
            with suppress(amr.TaskError):
                await engine.run(SUMS, iter(["no number"]))
        case 3:
            with suppress(TimeoutError):
                await asyncio.wait_for(engine.run(SUMS, range(1 << 60)), 0.02)
        case _:
            await checked_run(engine, 2000 + number, splits=3)


async def soak(arguments):
    """Return whether anything grew."""
    print(" " * 24 + "".join(f"{name:>21}" for name in Usage._fields))
    async with amr.Engine(mappers=2, reducers=2) as engine:
        warm_up = max(10, arguments.runs // 10)
        for number in range(arguments.runs):
            await varied_run(engine, number)
            if number + 1 == warm_up:
                warm = measure(engine, f"{warm_up} in a row")
        grew = has_grown(warm, measure(engine, f"{arguments.runs} in a row"))

        rounds = []
        for turn in range(1, 4):
            await asyncio.gather(*(varied_run(engine, n) for n in range(arguments.together)))
            rounds.append(measure(engine, f"{arguments.together} at once, round {turn}"))
        grew |= has_grown(rounds[0], rounds[-1]) or rounds[-1][2:] != warm[2:]

        shape = {"mappers": arguments.mappers, "reducers": arguments.reducers}
        result = await checked_run(engine, 200_000, 2 * arguments.mappers, **shape)
        last = measure(engine, f"{arguments.mappers} x {arguments.reducers} workers")
        flows = sum(size > 0 for row in result.report["traffic"] for size in row)
        print(f"{flows} flows, {result.counters['failed_attempts']} failed attempts")
        return grew or last[2:] != warm[2:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in {"runs": 1000, "together": 20, "mappers": 32, "reducers": 128}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    if arguments.runs < 10:
        parser.error("--runs must be at least 10")
    grew = asyncio.run(soak(arguments))
    print("something grew" if grew else "nothing grew")
    return grew


if __name__ == "__main__":
    sys.exit(main())
