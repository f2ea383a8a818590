"""The guide's experiments, on little input, show what the guide says that they show."""

import asyncio
import runpy
from pathlib import Path

import amr

FOLDER = Path(__file__).parents[2] / "examples" / "experiments"


def example(name):
    return runpy.run_path(str(FOLDER / f"{name}.py"))


def figures(experiment, field, *names):
    return {tuple(row[n] for n in names): row[field] for row in asyncio.run(experiment).rows}


def test_bandwidth():
    experiment = example("bandwidth")["experiment"](records=100_000, rates=["1Gbit/s"], repeat=1)
    wire = figures(experiment, "wire_bytes", "compression", "combine")
    assert wire["zstd", "node"] < wire["none", "node"] <= wire["none", "task"] < wire["none", "off"]


def test_skew():
    experiment = example("skew")["experiment"](records=8000, exponents=[2.0], repeat=1)
    imbalance = figures(experiment, "imbalance", "partition")
    assert imbalance["spread",] < 1.2 < 4.5 < imbalance["balanced",] <= imbalance["hash",]


def test_patents():
    patents = example("patents")
    rows = ['"PATENT","GYEAR","GDATE","APPYEAR","COUNTRY"', *patents["made_up_rows"](4000)]
    imbalance = figures(patents["experiment"](rows, 1, 0.01), "imbalance", "combine", "partition")
    assert imbalance["off", "spread"] < 1.2 < 5.5 < imbalance["off", "balanced"]


def test_pairs_and_stripes_count_the_same():
    script = example("pairs_stripes")
    expected = {("a", "b"): 2, ("b", "a"): 2, ("a", "a"): 2}
    for job in script["JOBS"].values():
        assert amr.run_sync(job, ["a b a"], mappers=1, reducers=1).to_dict() == expected
    reports = figures(script["experiment"](script["made_up_lines"](50), 1), "reports", "job")
    pairs, stripes = (runs[0]["counters"]["shuffle_records"] for runs in reports.values())
    assert stripes < pairs
