"""Measures the peak resident memory of any one process, and how time grows with the input.

Run as `python scripts/memory.py`. Each job runs with memory="64MB", at a tenth of its size and in
full. It needs about 8 GB of free disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, NamedTuple

import amr
from amr.jobs.builtins import sort

LINE_BYTES = 100
Pairs = Iterator[tuple[object, object]]


def _one_key(line: str) -> Pairs:
    yield "all", line


def _total_length(key: object, values: Sequence[Sized]) -> Pairs:
    yield 0, sum(map(len, values))


def _own_key(line: str) -> Pairs:
    yield line[:24], 1


def _ones(count: int) -> Pairs:
    for number in range(count):
        yield number, 1


class _Sketch(amr.Aggregator):
    """A state of 16 kB."""

    def start(self, value: int) -> bytes:
        return os.urandom(16_000)

    def merge(self, a: bytes, b: bytes) -> bytes:
        return a

    def finish(self, state: bytes) -> int:
        return len(state)


class _Page(amr.Count):
    """A result of 100 kB."""

    def finish(self, state: int) -> str:
        return str(state) * 100_000


def _few_keys(count: int) -> Pairs:
    for number in range(count):
        yield number % 1000, 1


def _large_values(count: int) -> Pairs:
    for number in range(count):
        yield number, os.urandom(1_000_000 if number % 50 == 25 else 1)


def _growing_values(count: int) -> Pairs:
    for number in range(-50_000, count):
        yield number, (number, ["x" * (2_000_000 if number >= 0 else 1)])


def _growing_keys(count: int) -> Pairs:
    for number in range(-50_000, count):
        yield str(number).ljust(200_000 if number >= 0 else 1), 1


def _growing_records(count: int) -> Iterator[str]:
    return (str(n).ljust(500_000 if n >= 0 else 1) for n in range(-50_000, count))


def _length(record: str) -> Pairs:
    yield len(record), 1


def _numbers(count: int) -> Pairs:
    for number in range(count):
        yield "all", number


def _spread(key: str, values: Sequence[int]) -> Pairs:
    yield key, sum(values[place] - values[0] for place in range(len(values)))


def _rows(count: int) -> Pairs:
    for number in range(count):
        yield "all", {"cents": 100, "note": str(number).ljust(1000)}


def _in_euros(key: str, rows: Sequence[dict[str, float]]) -> Pairs:
    for row in rows:
        row["cents"] /= 100
    assert {row["cents"] for row in rows} == {1}
    yield key, len(rows)


class Case(NamedTuple):
    """`records` makes the input for a size. With None, the input is a file of so many lines."""

    job: amr.Job
    size: int
    records: Callable[[int], Iterable[object]] | None = lambda size: [size]
    options: Mapping[str, Any] = {}
    more_pairs: int = 0
    """How many more pairs than `size` the map yields."""


CASES = {
    "sort, 2 GB": Case(sort, 20_000_000, None),
    "one key, 1.5 GB": Case(amr.Job(map=_one_key, reduce=_total_length), 15_000_000, None),
    "15 M distinct keys, combiner on": Case(
        amr.Job(map=_own_key, reduce=amr.Sum()), 15_000_000, None, {"combine": "node"}
    ),
    "50,000 states of 16 kB": Case(
        amr.Job(map=_ones, reduce=_Sketch()), 50_000, options={"combine": "node"}
    ),
    "the same, combined by the reducer": Case(amr.Job(map=_ones, reduce=_Sketch()), 50_000),
    "10,000 results of 100 kB": Case(amr.Job(map=_ones, reduce=_Page()), 10_000),
    "10 M pairs of one record that may be skipped": Case(
        amr.Job(map=_few_keys, reduce=amr.Sum()), 10_000_000, options={"skip_bad_records": 1}
    ),
    "every 50th value is 1 MB": Case(amr.Job(map=_large_values, reduce=_total_length), 50_000),
    "values grow to 2 MB": Case(
        amr.Job(map=_growing_values, reduce=_total_length), 500, more_pairs=50_000
    ),
    "keys grow to 200 kB": Case(
        amr.Job(map=_growing_keys, reduce=amr.Sum()), 4000, more_pairs=50_000
    ),
    "an iterable's records grow to 500 kB": Case(
        amr.Job(map=_length, reduce=amr.Sum()), 2000, _growing_records, more_pairs=50_000
    ),
    "indexing a group of 3 M numbers": Case(amr.Job(map=_numbers, reduce=_spread), 3_000_000),
    "changing a group of 500 MB": Case(amr.Job(map=_rows, reduce=_in_euros), 500_000),
}


def write_lines(path: Path, count: int) -> None:
    """Write random lines of letters."""
    import numpy as np

    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, count, 100_000):
            block = rng.integers(97, 123, (min(100_000, count - start), LINE_BYTES), np.uint8)
            block[:, -1] = ord("\n")
            file.write(block.data)


def measure(name: str, size: int, folder: Path) -> tuple[float, float]:
    """Return the seconds, and the megabytes of the largest process, of one run."""
    command = [sys.executable, __file__, "--case", name, f"--folder={folder}", f"--size={size}"]
    if CASES[name].records is None:
        # The input is made in another process too: a child's peak starts at its parent's.
        subprocess.run([*command, "--write"], check=True)
    began_s = time.perf_counter()
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, command), 0)
    seconds = time.perf_counter() - began_s
    if status:
        sys.exit(f"{name} failed.")
    counters = json.loads((folder / "out" / "_report.json").read_text())["counters"]
    removed = sum(
        counters[f"{side}_input_records"] - counters[f"{side}_output_records"]
        for side in ("combine", "reduce_combine")
    )
    if counters["reduce_input_records"] + removed != size + CASES[name].more_pairs:
        sys.exit(f"{name} lost records.")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "words", nargs="*", help="run only the jobs with one of these in their name"
    )
    parser.add_argument("--scale", type=float, default=1)
    for internal, kind in (("--case", str), ("--folder", Path), ("--size", int)):
        parser.add_argument(internal, type=kind, help=argparse.SUPPRESS)
    parser.add_argument("--write", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write:
        write_lines(given.folder / "in.txt", given.size)
    elif given.case:
        job, _, records, options, _ = CASES[given.case]
        options = {"memory": "64MB", "mappers": 2, "reducers": 2, "overwrite": True, **options}
        source = given.folder / "in.txt" if records is None else records(given.size)
        amr.run_sync(job, source, output=given.folder / "out", **options)
    else:
        print("| Job | Largest process | Seconds | At a tenth | Growth |\n|---|--:|--:|--:|--:|")
        for name, case in CASES.items():
            if given.words and not any(word in name for word in given.words):
                continue
            with tempfile.TemporaryDirectory() as folder:
                (small_s, _), (large_s, megabytes) = (
                    measure(name, int(case.size * given.scale * share), Path(folder))
                    for share in (0.1, 1)
                )
            times = f"{large_s:.1f} | {small_s:.1f} | {large_s / small_s:.1f}x"
            print(f"| {name} | {megabytes:.0f} MB | {times} |", flush=True)


if __name__ == "__main__":
    main()
