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
from pathlib import Path
from typing import Any

import amr
from amr.jobs.builtins import sort

LINE_BYTES = 100


def _one_key(line: str) -> Any:
    yield "all", line


def _total_length(key: str, lines: Any) -> Any:
    yield key, sum(map(len, lines))


def _own_key(line: str) -> Any:
    yield line[:24], 1


CASES = {
    "sort, 2 GB": (sort, 20_000_000, {}),
    "one key, 1.5 GB": (amr.Job(map=_one_key, reduce=_total_length), 15_000_000, {}),
    "15 M distinct keys, combiner on": (
        amr.Job(map=_own_key, reduce=amr.Sum()),
        15_000_000,
        {"combine": "node"},
    ),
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


def measure(name: str, lines: int, folder: Path) -> tuple[float, float]:
    """Return the seconds, and the megabytes of the largest process, of one run."""
    command = [sys.executable, __file__, "--case", name, "--folder", str(folder)]
    # The input is made in another process too: a child's peak starts at its parent's.
    subprocess.run([*command, "--write", str(lines)], check=True)
    began_s = time.perf_counter()
    _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.executable, command), 0)
    seconds = time.perf_counter() - began_s
    if status:
        sys.exit(f"{name} failed.")
    counters = json.loads((folder / "out" / "_report.json").read_text())["counters"]
    if counters["reduce_input_records"] != lines:
        sys.exit(f"{name} lost records.")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    for internal, kind in (("--case", str), ("--folder", Path), ("--write", int)):
        parser.add_argument(internal, type=kind, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write:
        write_lines(given.folder / "in.txt", given.write)
    elif given.case:
        job, _, options = CASES[given.case]
        options = {"memory": "64MB", "mappers": 2, "reducers": 2, "overwrite": True, **options}
        amr.run_sync(job, given.folder / "in.txt", output=given.folder / "out", **options)
    else:
        print("| Job | Largest process | Seconds | At a tenth | Growth |\n|---|--:|--:|--:|--:|")
        for name, (_, lines, _) in CASES.items():
            with tempfile.TemporaryDirectory() as folder:
                (small_s, _), (large_s, megabytes) = (
                    measure(name, int(lines * given.scale * share), Path(folder))
                    for share in (0.1, 1)
                )
            times = f"{large_s:.1f} | {small_s:.1f} | {large_s / small_s:.1f}x"
            print(f"| {name} | {megabytes:.0f} MB | {times} |", flush=True)


if __name__ == "__main__":
    main()
