"""Measures what each of the spawner's tunings saves, and what the caller's state costs a run.

python -m scripts.worker_tuning
"""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np

import amr
from amr.model.settings.options import Options
from amr.records.pickling import receive, release, ship
from amr.tasks.stage import Stage

_ROUNDS = 9
_SETTINGS = {
    "as it is": {},
    "without huge pages": {"NUMPY_MADVISE_HUGEPAGE": "0"},
    "without the Zen 4 path": {"NPY_DISABLE_CPU_FEATURES": ""},
}


def _words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


_WORD_COUNT = amr.Job(map=_words, reduce=amr.Sum())


def _tunings(folder: Path) -> None:
    rows = np.random.default_rng(0).zipf(1.2, (1_000_000, 12)) % 200_000
    text = folder / "words.txt"
    text.write_text("\n".join(" ".join(f"w{n}" for n in row) for row in rows.tolist()))
    cases = {
        "word count": (_WORD_COUNT, text),
        "sum": (amr.Job(reduce=amr.Sum()), amr.zipf(4_000_000, 1_000_000)),
        "sort": (amr.Job(map=lambda line: [(line, None)], partition="range"), text),
    }
    with ExitStack() as stack:
        engines = {}
        for name, environ in _SETTINGS.items():
            with patch.dict(os.environ, environ):
                engines[name] = stack.enter_context(amr.Engine())
        for case, (job, source) in cases.items():
            cpu_s: dict[str, list[float]] = {name: [] for name in engines}
            for name in random.sample([*engines] * _ROUNDS, len(engines) * _ROUNDS):
                result = engines[name].run_sync(job, source, output=folder / "out", overwrite=True)
                cpu_s[name].append(sum(one["cpu_seconds"] for one in result.report["attempts"]))
            for name, times in cpu_s.items():
                print(f"{case}, {name}: {statistics.median(times):.3f} s of CPU in tasks")


def _caller_state(folder: Path) -> None:
    stage = Stage(_WORD_COUNT, amr.text(folder), amr.Files(folder), Options(), str(folder))
    shipped = ship(stage)

    def load() -> None:
        receive(shipped)
        release()

    def enter() -> None:
        with stage.caller.in_task("map-0"):
            pass

    steps = {"the driver": lambda: ship(stage), "each worker": load, "each task": enter}
    for name, step in steps.items():
        start_s = time.process_time()
        for _ in range(100):
            step()
        each_ms = (time.process_time() - start_s) * 10
        print(f"the job and its caller's state, in {name}: {each_ms:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        _caller_state(Path(temporary))
        _tunings(Path(temporary))
