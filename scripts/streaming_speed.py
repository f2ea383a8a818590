"""Times `amr streaming` against a shell pipeline and mrjob's local runner, with the same scripts.

    python scripts/streaming_speed.py [--scale 0.1]

Each figure is one whole process, start-up included, and each output is compared with the
pipeline's. No runner gets a combiner. A run of mrjob that passes --cutoff is stopped.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from amr.model.settings.cores import usable_cores

FULL_BYTES = 200_000_000

WORDS = """\
import sys
for line in sys.stdin:
    for word in line.split():
        sys.stdout.write(f"{word}\\t1\\n")
"""
COUNTS = """\
import sys
last, total = None, 0
for line in sys.stdin:
    word, count = line.split("\\t")
    if word != last:
        if last is not None:
            print(f"{last}\\t{total}")
        last, total = word, 0
    total += int(count)
if last is not None:
    print(f"{last}\\t{total}")
"""
SALES = 'BEGIN { FS = "," } { print $1 "\\t" $3 }'
TOTALS = """\
$1 != last { if (NR > 1) print last "\\t" total; last = $1; total = 0 }
{ total += $2 }
END { if (NR) print last "\\t" total }
"""
MRJOB = """\
from mrjob.job import MRJob
from mrjob.step import MRStep

class Commands(MRJob):
    def steps(self):
        return [MRStep(mapper_cmd={mapper!r}, reducer_cmd={reducer!r})]

if __name__ == "__main__":
    Commands.run()
"""


def text_lines(rng):
    """Yield blocks of lines of twelve words, drawn by Zipf's law from 300,000."""
    letters = rng.integers(ord("a"), ord("z") + 1, (300_000, 10), np.uint8)
    words = [bytes(row[: rng.integers(3, 11)]) for row in letters]
    shares = np.cumsum(1 / np.arange(1, len(words) + 1))
    while True:
        rows = shares.searchsorted(rng.random((10_000, 12)) * shares[-1]).tolist()
        yield b"".join(b" ".join(map(words.__getitem__, row)) + b"\n" for row in rows)


def sales_lines(rng):
    """Yield blocks of user,item,price rows, with a million users."""
    while True:
        rows = rng.integers(0, [1_000_000, 50_000, 10_000], (40_000, 3)).tolist()
        yield b"".join(b"u%d,item%d,%d\n" % tuple(row) for row in rows)


CASES = {
    "word count, Python": (text_lines, shlex.quote(sys.executable), WORDS, COUNTS),
    "sum by key, awk": (sales_lines, "awk -f", SALES, TOTALS),
}


def timed(command, folder, limit_s=None):
    """Return the seconds that a command takes, or None if it passes the limit."""
    environment = os.environ | {"LC_ALL": "C", "TMPDIR": str(folder)}
    environment.pop("PYTHONUNBUFFERED", None)
    began_s = time.monotonic()
    process = subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, start_new_session=True
    )
    try:
        log = process.communicate(timeout=limit_s)[1]
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{log.decode(errors='replace')[-2000:]}")
    return time.monotonic() - began_s


def lines_in(folder):
    """Return the lines of all parts, in order."""
    return sorted(line for part in folder.glob("part-*") for line in part.read_bytes().splitlines())


def runners(folder, mapper, reducer):
    """Yield each runner's name and command. All write to the folder `out`."""
    pipeline = f"mkdir out; {mapper} <input | LC_ALL=C sort | {reducer} >out/part-00000"
    yield "mapper, sort, reducer", ["bash", "-o", "pipefail", "-c", pipeline]
    amr = [sys.executable, "-m", "amr", "streaming"]
    amr += ["-input", "input", "-output", "out", "-mapper", mapper, "-reducer", reducer]
    for reducers in sorted({1, usable_cores()}):
        yield f"amr, -numReduceTasks {reducers}", [*amr, "-numReduceTasks", str(reducers)]
    if find_spec("mrjob"):
        (folder / "commands.py").write_text(MRJOB.format(mapper=mapper, reducer=reducer))
        flags = ["-r", "local", "-q", "--no-conf", "--no-bootstrap-mrjob", "-o", "out"]
        yield "mrjob -r local", [sys.executable, "commands.py", *flags, "input"]


def measure(case, folder, size_bytes, cutoff_s):
    """Print a row for each runner."""
    blocks, interpreter, *scripts = CASES[case]
    with (folder / "input").open("wb") as file:
        for block in blocks(np.random.default_rng(7)):
            if file.write(block) and file.tell() >= size_bytes:
                break
    commands = []
    for name, script in zip(("map", "reduce"), scripts, strict=True):
        (folder / name).write_text(script)
        commands.append(f"{interpreter} {shlex.quote(str(folder / name))}")
    expected = pipeline_s = None
    for number, (name, command) in enumerate(runners(folder, *commands)):
        seconds = timed(command, folder, cutoff_s if name.startswith("mrjob") else None)
        if seconds is None:
            print(f"| {case} | {name} | over {cutoff_s:g} | over {cutoff_s / pipeline_s:.2f} |")
            continue
        lines = lines_in((folder / "out").rename(folder / f"out{number}"))
        expected, pipeline_s = expected or lines, pipeline_s or seconds
        if not lines or lines != expected:
            sys.exit(f"{case}: the output of {name} is not the pipeline's.")
        print(f"| {case} | {name} | {seconds:.1f} | {seconds / pipeline_s:.2f} |", flush=True)


def main():
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1, help="the share of 200 MB to use")
    parser.add_argument("--cutoff", type=float, default=55, help="seconds allowed to mrjob")
    given = parser.parse_args()
    print(f"{FULL_BYTES * given.scale / 1e6:g} MB, {usable_cores()} cores\n")
    print("| Job | Runner | Seconds | Against the pipeline |\n|---|---|--:|--:|")
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            measure(case, Path(folder), FULL_BYTES * given.scale, given.cutoff)


if __name__ == "__main__":
    main()
