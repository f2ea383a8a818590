"""Each study runs at a tiny size, and writes its figure and its CSV."""

import asyncio
import csv
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import amr

FOLDER = Path(__file__).parents[2] / "examples" / "experiments"


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Import a study, with some of its constants replaced."""
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.chdir(tmp_path)

    def load(name, **constants):
        module = importlib.import_module(name)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        return module

    return load


def written(name, field, *settings):
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
    with open(f"{name}.csv", newline="") as file:
        return {tuple(r[s] for s in settings): float(r[field]) for r in csv.DictReader(file)}


def test_combining(study):
    combining = study("combining", HOSTS=(8,), CORES=2)
    combining.report(asyncio.run(combining.measure(0.01, 1)))
    crossing = written("combining", "cross_rack_bytes", "combine")
    assert crossing["rack",] < crossing["node",] < crossing["task",] < crossing["off",]


def test_skew(study):
    skew = study("skew", EXPONENTS=(1.5,), HOSTS=4, KEYS=100)
    skew.report(asyncio.run(skew.measure(0.01, 1)))
    imbalance = written("skew", "imbalance", "work", "remedy")
    sampling = written("skew", "sample_seconds", "work", "remedy")
    assert len(imbalance) == 15
    for work in ("Max()", "Python aggregator", "join"):
        assert imbalance[work, "spread"] < 1.25 < 1.5 < imbalance[work, "balanced"]
        assert sampling[work, "none"] == 0 < sampling[work, "spread"]


def test_stragglers(study):
    stragglers = study("stragglers", REDUCERS=8, SLOWDOWNS=(1, 1000), KILLED_AT=(0.1,))
    stragglers.report(*asyncio.run(stragglers.measure(0.01, 1)))
    seconds = written("stragglers", "seconds", "slowdown", "backups", "killed_at")
    assert seconds["1000", "False", "never"] > 5 * seconds["1000", "True", "never"]
    assert ("1", "True", "0.1") in seconds


def test_pairs_and_stripes_count_the_same(study):
    pairs_stripes = study("pairs_stripes")
    counts = {
        name: amr.run_sync(job, ["a b a"]).to_dict() for name, job in pairs_stripes.JOBS.items()
    }
    assert (
        counts["pairs"] == counts["pairs, Sum()"] == {("a", "b"): 2, ("b", "a"): 2, ("a", "a"): 2}
    )
    assert counts["stripes"] == {"a": {"a": 2, "b": 2}, "b": {"a": 2}}


def test_pairs_and_stripes_of_given_text(study):
    Path("text.txt").write_text("a b c\n" * 100)
    subprocess.run([sys.executable, FOLDER / "pairs_stripes.py", "text.txt"], check=True)
    records = written("pairs_stripes", "shuffle_records", "job", "combine")
    assert [records[job, "off"] for job in ("pairs", "stripes")] == [600, 300]
    assert [records[job, "task"] for job in ("pairs", "stripes")] == [6, 3]
