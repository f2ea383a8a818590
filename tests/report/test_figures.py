import itertools
import random
import subprocess
import sys
from collections import namedtuple

import pytest

from amr.jobs.builtins import sort, wordcount
from amr.model.job import Job
from amr.model.settings.network import Network
from amr.model.settings.options import Options
from amr.report import timing
from amr.report.measurements import COUNTERS, Span, TransferRecord
from amr.report.skew import floor, imbalance
from amr.schedule.tasks import Kind
from tests.support.measured import attempt, blank, measured, report_of


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(timing, "usable_cores", lambda: 2)


def test_figures_of_a_known_run():
    report = report_of(measured(network="100kB/s"))
    assert report["seconds"] == pytest.approx(
        {"total": 7.5, "map": 1, "shuffle": 6, "sort": 0.1, "reduce": 0.2, "shuffle_bound": 6}
        | {"wall": 7.5}
    )
    assert list(report["counters"]) == list(COUNTERS)
    assert report["counters"]["shuffle_wire_bytes"] == 800_000
    assert report["traffic"] == [[300_000, 100_000]] * 2
    assert [reducer["wire_bytes"] for reducer in report["reducers"]] == [600_000, 200_000]
    assert report["skew"] == {
        "imbalance": 1.5,
        "imbalance_before_combine": 1.8,
        "imbalance_bytes": 1.5,
        "imbalance_cpu": 1,
        "floor": 1.2,
        "floor_before_combine": 1.6,
        "largest_group": 60,
        "hot_keys": [["the", 800]],
    }
    assert report["stages"][0]["timing"]["busiest_link"] == "reducer-0 downlink"


def test_the_bound_sees_racks_and_slow_hosts():
    racks = measured(network=Network(1e5, racks=2, oversubscription=20))
    slow = measured(network=Network(1e5, links={"mapper-1": 1e4}))
    assert report_of(racks)["seconds"]["shuffle_bound"] == pytest.approx(30)
    assert report_of(racks)["counters"]["cross_rack_bytes"] == 400_000
    assert report_of(slow)["seconds"]["shuffle_bound"] == pytest.approx(40)
    assert report_of(measured())["seconds"]["shuffle_bound"] is None


def test_a_merge_counts_on_the_wire_but_not_in_the_traffic_matrix():
    stage = measured()
    stage.transfers.append(TransferRecord(Kind.MERGE, 2, 3, 1, 50, 1.2, 1.2, 1.2))
    report = report_of(stage)
    assert report["traffic"] == [[300_000, 100_000]] * 2
    assert report["reducers"][1]["wire_bytes"] == 200_050
    assert report["counters"]["shuffle_wire_bytes"] == 800_050


@pytest.mark.parametrize(
    ("run", "bottleneck", "words"),
    [
        ({"network": "100kB/s", "combine": "off"}, "network", 'combine="node"'),
        ({"network": "1GB/s"}, "map", "map_batches"),
        ({"reduce_s": 5.0}, "reduce", 'partition="balanced"'),
        ({"network": "1GB/s", "lag_s": 1.0}, "host", "This machine, not the emulated cluster"),
        ({"mappers": 8, "cpu_share": 0.25}, "host", "8 map workers shared 2 cores"),
        ({"mappers": 8, "cpu_share": 0.01}, "map", "they were waiting"),
        ({"mappers": 8, "cpu_share": 0.25, "network": "100kB/s"}, "network", "reducer-0 downlink"),
    ],
)
def test_the_bottleneck_is_named(run, bottleneck, words):
    report = report_of(measured(**run))
    assert report["bottleneck"] == bottleneck
    assert words in report.summary


@pytest.mark.parametrize(
    ("job", "run", "advised", "not_advised"),
    [
        (wordcount, {}, "more cores", "map_batches"),
        (Job(reduce=divmod), {"network": "100kB/s", "combine": "off"}, "a combiner", "combine="),
        (wordcount, {"network": "100kB/s"}, 'combine="node"', "aggregator"),
        (sort, {"reduce_s": 5.0, "partition": "range"}, "times the mean", "balanced"),
    ],
)
def test_advice_fits_the_job(job, run, advised, not_advised):
    stage = measured(**run)
    stage.job = job
    assert advised in report_of(stage).summary
    assert not_advised not in report_of(stage).summary


def test_spread_is_advised_only_to_a_job_that_can_combine():
    stage = measured(reduce_s=5.0)
    stage.partitions[0].largest_groups = [75]
    assert 'try partition="spread"' in report_of(stage).summary
    stage.job = Job(reduce=divmod)
    assert "try a combiner" in report_of(stage).summary


def test_a_release_that_the_model_cannot_explain_is_the_fault_of_this_machine():
    stage = measured(network="100kB/s")
    stage.options = Options(mappers=2, reducers=2, network="1GB/s")
    assert report_of(stage)["bottleneck"] == "host"


def test_a_chain_has_totals_and_a_report_per_job():
    first, second = measured(mappers=1), measured(network="100kB/s")
    first.user_counters, second.user_counters = {("g", "a"): 1}, {("g", "a"): 2, ("h", "b"): 0.5}
    second.attempts.append(attempt("map-9", 0, Span(0.0, 0.1), "failed"))
    report = report_of(first, second)
    assert [stage["bottleneck"] for stage in report["stages"]] == ["map", "network"]
    assert report["traffic"] == [[600_000, 200_000], [300_000, 100_000]]
    assert report["user_counters"] == {"g": {"a": 3}, "h": {"b": 0.5}}
    assert report["counters"]["failed_attempts"] == 1
    assert report["seconds"]["shuffle_bound"] == pytest.approx(6)
    assert max(attempt["end"] for attempt in report["attempts"]) == pytest.approx(9)
    assert "Job 2 of 2" in str(report)


@pytest.mark.parametrize("reducers", [0, 3])
def test_a_run_without_input_has_a_report(reducers):
    report = report_of(blank(mappers=1, reducers=reducers, network=1000))
    assert report["skew"]["imbalance"] == report["skew"]["floor"] == 1
    assert "map_input_records" in str(report)


def test_the_size_of_a_report_does_not_grow_with_the_transfers():
    stage = measured()
    stage.transfers = [TransferRecord(Kind.MAP, 0, 2, 0, 7, n, n, n) for n in range(9999)]
    report = report_of(stage)
    assert report["traffic"][0][0] == 7 * 9999
    assert len(report.to_json()) < 8000


@pytest.mark.parametrize("seed", range(25))
def test_no_placement_of_whole_keys_beats_the_floor(seed):
    rng = random.Random(seed)
    groups = [rng.choice([1, 5, 9, 30]) for _ in range(rng.randint(1, 6))]
    best = min(
        imbalance([sum(g for g, p in zip(groups, places, strict=True) if p == r) for r in range(3)])
        for places in itertools.product(range(3), repeat=len(groups))
    )
    least = floor(groups, sum(groups), 3)
    assert least == pytest.approx(best) if len(groups) <= 4 else least <= best + 1e-9


def test_building_and_printing_a_report_loads_no_heavy_library():
    script = (
        "import sys; from tests.support.measured import *; r = report_of(measured(network=1e6));"
        "str(r), r.to_json();"
        "print({'numpy', 'pyarrow', 'rich', 'jinja2', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_hot_key_may_have_its_own_idea_of_indexing():
    class ByName(namedtuple("ByName", "city year")):
        def __getitem__(self, name):
            return getattr(self, name)

    report = report_of(measured(keys=[ByName("Oslo", 1950)]))
    assert report["skew"]["hot_keys"] == [[["Oslo", 1950], 800]]
