"""What the timed Python processes have in common.

Each is called with ENGINE CASE INPUT OUTPUT. One that times itself says so in a line of JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

from scripts.benchmark.cases import CASES, Case
from scripts.benchmark.functions import Pair, as_text

Figures = dict[str, Any]


def serve(run: Callable[[str, Case, str, str], Figures | None]) -> None:
    """Run the case that the command line names, and print the figures that `run` returns."""
    engine, name, source, output = sys.argv[1:]
    print(json.dumps(run(engine, CASES[name], source, output) or {}))


def files_in(folder: str) -> list[str]:
    """Return the paths in a folder, in order."""
    return sorted(entry.path for entry in os.scandir(folder))


def write_lines(lines: Iterable[str], output: str, part: int = 0) -> None:
    """Write one part file."""
    os.makedirs(output, exist_ok=True)
    with open(f"{output}/part-{part:05}", "w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)


def in_memory(run: Callable[[list[str]], list[Pair]], source: str, output: str) -> Figures:
    """Time a call from a list of lines to a list of pairs, then save those for the check."""
    with open(files_in(source)[0], encoding="utf-8") as file:
        lines = file.read().splitlines()
    start_s = time.perf_counter()
    pairs = run(lines)
    seconds = time.perf_counter() - start_s
    write_lines(map(as_text, pairs), output)
    return {"seconds": seconds}
