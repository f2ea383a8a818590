"""Time 100 small real-process job tests in a new project that installs amr from a wheel.

Usage: python scripts/kit_speed.py [--rounds 20]

Each round is a whole pytest process. The exit status is 1 if a test fails or a round is too slow.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

TESTS = 100
LIMIT_S = 10.0
SUITE = f"""
import os
from collections import Counter

import pytest

import amr


def words(line):
    amr.counter("pid", str(os.getpid())).increment()
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


JOBS = [amr.Job(map=words, reduce=amr.Sum()), amr.Job(map=words, combiner=total, reduce=total)]


@pytest.mark.parametrize("number", range({TESTS}))
def test_word_count(amr_engine, number):
    lines = [f"hello w{{n % 7}} w{{n * number}}" for n in range(100)]
    result = amr_engine.run_sync(JOBS[number % 2], amr.splits(lines[:50], lines[50:]))
    assert result.to_dict() == Counter(" ".join(lines).split())
    assert len(set(result.report["user_counters"]["pid"]) - {{str(os.getpid())}}) == 2
"""


def make_project(folder: Path) -> Path:
    """Build the wheel, install it beside pytest in a new environment, and return its Python."""
    repository = Path(__file__).resolve().parents[1]
    venv.create(folder / ".venv", with_pip=True)
    python = folder / ".venv" / "bin" / "python"
    pip = [python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, repository], check=True)
    subprocess.run([*pip, "install", *folder.glob("*.whl"), "pytest"], check=True)
    (folder / "test_jobs.py").write_text(SUITE)
    return python


def time_round(python: Path, folder: Path) -> float:
    """Return the seconds of one pytest run, in which every test must pass."""
    began_s = time.monotonic()
    command = [python, "-I", "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode or f"{TESTS} passed" not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return time.monotonic() - began_s


def main() -> int:
    """Run the rounds and print their times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    seconds = []
    with tempfile.TemporaryDirectory() as name:
        python = make_project(Path(name))
        for number in range(1, rounds + 1):
            seconds.append(time_round(python, Path(name)))
            print(f"round {number}: {TESTS} passed in {seconds[-1]:.2f} s", flush=True)
    print(
        f"{os.cpu_count()} cores: median {statistics.median(seconds):.2f} s, "
        f"slowest {max(seconds):.2f} s, limit {LIMIT_S:g} s"
    )
    return int(max(seconds) >= LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
