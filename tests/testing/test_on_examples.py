import random
import runpy
from pathlib import Path

import pytest

import amr
from amr.testing import check_job

EXAMPLES = Path(__file__).parents[2] / "examples"
RNG = random.Random(3)


def some(make):
    return [make(RNG.randrange(6), RNG.randrange(300)) for _ in range(25)]


TEXT = some(lambda a, b: f"the w{a} of w{b % 20}")
WEATHER = some(lambda a, b: f"{'0' * 15}{1900 + a}{'0' * 68}{b - 100:+05d}1")
PATENTS = some(lambda a, b: f"{b % 9};;;;c{a}")
CITATIONS = some(lambda a, b: f"{b};{a}")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)

    def load(name):
        file, _, attribute = name.partition(":")
        return runpy.run_path(str(EXAMPLES / f"{file}.py"))[attribute or "job"]

    return load


@pytest.mark.parametrize(
    ("name", "records"),
    [
        ("word_count", TEXT),
        ("inverted_index", TEXT),
        ("cooccurrence:pairs", TEXT),
        ("cooccurrence:stripes", TEXT),
        ("top_words:exact", TEXT),
        ("max_temperature", WEATHER),
        ("mean_temperature", WEATHER),
        ("mean_temperature:short", WEATHER),
        ("record_quality", WEATHER),
        ("patents_by_country", PATENTS),
        ("join", amr.union(patents=PATENTS, citations=CITATIONS)),
        ("sessions", some(lambda a, b: {"user": a, "time": 30 * b})),
        ("sqlite_store", some(lambda a, b: {"customer": a, "cents": b})),
        ("pagerank:graph", some(lambda a, b: f"{a} {b % 9}")),
        ("pagerank:step", [(n, (1 / (n + 1), RNG.sample(range(9), 3))) for n in range(9)]),
    ],
)
def test_an_example_passes(example, name, records):
    assert check_job(example(name), records, params={"base": 0.15}).is_whole_input


def test_the_example_that_depends_on_its_splits_does_not(example):
    with pytest.raises(amr.CombinerError, match="in several splits"):
        check_job(example("top_words:approximate"), TEXT, params={"top": 3})
