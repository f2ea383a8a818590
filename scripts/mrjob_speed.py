"""Runs the examples that ship with mrjob under its local runner and under `amr mrjob`.

It checks that the outputs agree, and times whole processes: by the clock, and by the CPU time of
all their children. The runners take turns, and each figure is a median. The input is the files
given with --text, repeated up to the size, or else made-up text. `mr_phone_to_url` needs the
package warcio, and is left out without it.
"""

import argparse
import compileall
import json
import math
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from itertools import accumulate, cycle
from pathlib import Path
from statistics import median

Lines = list[bytes]
ENOUGH_S = 60
"""An example is not run again once it has taken this long."""


def same_lines(theirs: Lines, ours: Lines) -> bool:
    """mrjob prints its parts in the order in which the folder lists them."""
    return sorted(theirs) == sorted(ours)


def same_total(theirs: Lines, ours: Lines) -> bool:
    """The job prints a line for each map task."""
    return len({sum(int(line.split(b"\t")[1]) for line in lines) for lines in (theirs, ours)}) == 1


def same_count(theirs: Lines, ours: Lines) -> bool:
    """The job draws a random sample."""
    return len(theirs) == len(ours)


def same_but_for_rounding(theirs: Lines, ours: Lines) -> bool:
    """The job walks sets, and adds floats in the order in which mrjob lists its parts."""

    def close(a: object, b: object) -> bool:
        if isinstance(a, dict) and isinstance(b, dict):
            return a.keys() == b.keys() and all(close(a[name], b[name]) for name in a)
        if isinstance(a, float) and isinstance(b, float):
            return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9)
        return a == b

    def parsed(lines: Lines) -> dict[bytes, object]:
        return {key: json.loads(value) for key, value in (line.split(b"\t") for line in lines)}

    return len(theirs) == len(ours) and close(parsed(theirs), parsed(ours))


EXAMPLES: dict[str, tuple[str, Callable[[Lines, Lines], bool]]] = {
    "mr_word_freq_count": ("text.txt", same_lines),
    "mr_most_used_word": ("text.txt", same_lines),
    "mr_next_word_stats": ("text.txt", same_lines),
    "mr_words_containing_u_freq_count": ("text.txt", same_lines),
    "mr_nick_nack": ("text.txt", same_lines),
    "mr_nick_nack_input_format": ("text.txt", same_lines),
    "mr_count_lines_by_file": ("text.txt", same_lines),
    "mr_count_lines_right": ("text.txt", same_lines),
    "mr_count_lines_wrong": ("text.txt", same_total),
    "mr_wc": ("text.txt", same_lines),
    "mr_grep": ("-e the text.txt", same_lines),
    "mr_log_sampler": ("--sample-size 1000 text.txt", same_count),
    "mr_phone_to_url": ("*.wet", same_lines),
    "mr_text_classifier": ("doc*.txt", same_but_for_rounding),
}


def made_up_text(size_bytes: int) -> bytes:
    """Return lines of words whose frequencies follow Zipf's law."""
    rng = random.Random(1)
    words = ["the"] + [
        "".join(rng.choices("etaoinshrdlucmfw", k=rng.randint(2, 7))) for _ in range(30_000)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    lines = (rng.choices(words, cum_weights=weights, k=10) for _ in range(size_bytes // 50))
    return "".join(" ".join(line) + "\n" for line in lines).encode()


def write_inputs(folder: Path, text: bytes, size_bytes: int, documents: int = 20) -> None:
    """Write the text whole, as documents with categories, and as pages with phone numbers."""
    text = (text * -(-size_bytes // len(text)))[:size_bytes].rpartition(b"\n")[0] + b"\n"
    (folder / "text.txt").write_bytes(text)
    lines, rng = text.splitlines(keepends=True), random.Random(2)
    share = -(-len(lines) // documents)
    for number, category in zip(range(documents), cycle(["old", "not_old"])):
        own = lines[number * share : (number + 1) * share]
        (folder / f"doc{number}-{category}.txt").write_bytes(b"".join(own))
        with open(folder / f"{number}.wet", "wb") as file:
            for start in range(0, len(own), 50):
                page = b"".join(own[start : start + 50]) + b"call 612-555-%04d" % rng.randrange(999)
                file.write(
                    b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Type: text/plain\r\n"
                    b"WARC-Target-URI: http://site%d.example/%d\r\nContent-Length: %d\r\n\r\n"
                    b"%b\r\n\r\n" % (rng.randrange(200), start, len(page), page)
                )


def measured(command: list[str], folder: Path) -> tuple[Lines, float, float]:
    """Return a command's output, its seconds and its CPU seconds."""
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    began_s = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True)
    seconds = time.monotonic() - began_s
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr.decode()}")
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s
    return done.stdout.splitlines(), seconds, cpu_s


def compared(
    words: list[str], folder: Path, agree: Callable[[Lines, Lines], bool], runs: int
) -> tuple[bool, str]:
    """Return whether the outputs of every run agree, and the figures for the table."""
    is_same, began_s = True, time.monotonic()
    times: list[tuple[float, ...]] = []
    while not times or (len(times) < runs and time.monotonic() - began_s < ENOUGH_S):
        theirs = measured([sys.executable, *words, "-r", "local", "--no-bootstrap-mrjob"], folder)
        ours = measured([sys.executable, "-m", "amr", "mrjob", *words], folder)
        is_same &= bool(theirs[0]) and agree(theirs[0], ours[0])
        times.append((theirs[1], ours[1], theirs[2], ours[2]))
    medians = list(map(median, zip(*times, strict=True)))
    cells = (f"{a:.2f} | {b:.2f} | {a / b:.1f}" for a, b in (medians[:2], medians[2:]))
    return is_same, f"{' | '.join(cells)} | {len(times)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", help=f"default: {', '.join(EXAMPLES)}")
    parser.add_argument("--megabytes", type=float, default=20)
    parser.add_argument("--text", nargs="+", type=Path, default=[], help="UTF-8 files")
    parser.add_argument("--runs", type=int, default=5, help=f"fewer after {ENOUGH_S} s")
    args = parser.parse_args()
    names = args.examples or [n for n in EXAMPLES if "phone" not in n or find_spec("warcio")]
    spec, own = find_spec("mrjob"), find_spec("amr")
    assert spec and spec.origin and own and own.origin, 'pip install ".[mrjob]"'
    for origin in (spec.origin, own.origin):  # As pip does. A clone may have no bytecode.
        compileall.compile_dir(Path(origin).parent, quiet=2)
    size_bytes, status = int(args.megabytes * 1e6), 0
    text = b"".join(map(Path.read_bytes, args.text)) or made_up_text(size_bytes)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"{args.megabytes:g} MB on {cores} of {os.cpu_count()} cores\n")
    print("| Example | mrjob, s | amr, s | Ratio | mrjob, CPU s | amr, CPU s | Ratio ", end="")
    print("| Runs | Output |\n|---|--:|--:|--:|--:|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as temporary:
        write_inputs(folder := Path(temporary), text, size_bytes)
        for name in names:
            given, agree = EXAMPLES[name]
            words = [str(Path(spec.origin).parent / "examples" / f"{name}.py"), "-q", "--no-conf"]
            for word in given.split():
                words += sorted(path.name for path in folder.glob(word)) or [word]
            is_same, row = compared(words, folder, agree, args.runs)
            status |= not is_same
            print(f"| `{name}` | {row} | {'same' if is_same else 'DIFFERS'} |", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
