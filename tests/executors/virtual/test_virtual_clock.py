import asyncio
import os
import random
import time
from collections import Counter

import pytest

import amr
from amr.testing import InlineEngine, Kill
from tests.support.mishaps import MISHAPS, is_first
from tests.support.plain import grouped

SUM = amr.Job(reduce=amr.Sum())
PER_RECORD = amr.Costs(map_record="1ms")


@pytest.fixture(scope="module")
def engine():
    with amr.Engine() as warm:
        yield warm


def inline(job, source, **options):
    return InlineEngine().run_sync(job, source, **options)


def total_s(result):
    return result.report["seconds"]["total"]


def splits_of(count, records=100, keys=10):
    return amr.splits(*[[(f"k{n % keys}", n) for n in range(records)] for _ in range(count)])


def add(key, values):
    yield key, sum(values)


@pytest.mark.parametrize("seed", range(30))
def test_any_cluster_gives_plain_pythons_answer(engine, seed):
    rng = random.Random(seed)
    pairs = [(int(rng.paretovariate(0.6)) % 300, rng.randrange(99)) for _ in range(3000)]
    job, expected = rng.choice(
        [(SUM, sum), (amr.Job(combiner=add, reduce=add), sum), (amr.Job(reduce=list_values), list)]
    )
    hosts = rng.randint(1, 6)
    options = {
        "cluster": amr.Cluster(hosts, rng.randint(1, 3), {"host-0": rng.choice([1, 0.05])}),
        "reducers": rng.randint(1, 7),
        "combine": ["off", "task", "node", "rack", "auto"][seed % 5],
        "partition": rng.choice(["hash", "range", "balanced", *["spread"] * 2 * job.can_combine]),
        "network": rng.choice([None, amr.Network("50kB/s", racks=2, latency="1ms")]),
        "costs": rng.choice([None, amr.Costs(1e-3, 1e-5, 1e-5, 1e-5, 1e-7)]),
        "backups": rng.random() < 0.5,
        "memory": rng.choice(["256MB", "20kB"]),
        "faults": [Kill("host-0", at=rng.random() / 1000)] * rng.randrange(2),
    }
    result = (engine if seed % 3 else InlineEngine()).run_sync(job, pairs, **options)
    assert result.to_dict() == {key: expected(values) for key, values in grouped(pairs).items()}
    report, counters = result.report, result.counters
    assert counters["map_input_records"] == counters["map_output_records"] == len(pairs)
    assert sum(load["records_before_combine"] for load in report["reducers"]) == len(pairs)
    assert (report["clock"], report["bottleneck"] == "host") == ("virtual", False)
    path = report["stages"][0]["timing"]["critical_path"]
    assert sum(path.values()) == pytest.approx(total_s(result), abs=1e-5)


def list_values(key, values):
    yield key, list(values)


def test_cores_speeds_and_costs_by_hand():
    costs = amr.Costs(task=1, map_record="10ms", reduce_record="5ms")
    options = {"costs": costs, "combine": "off", "reducers": 1}
    # Each of 8 maps takes 1 + 100 x 0.01 s, and the reducer 1 + 800 x 0.005 s.
    assert total_s(inline(SUM, splits_of(8), cluster=amr.Cluster(2, 2), **options)) == 2 * 2 + 5
    slow = amr.Cluster(2, 2, {"host-1": 0.2})
    assert total_s(inline(SUM, splits_of(8), cluster=slow, **options)) == 10 + 5
    plain = inline(SUM, splits_of(8), clock="virtual", mappers=3, **options)
    assert total_s(plain) == 3 * 2 + 5
    assert {a["worker"] for a in plain.report["attempts"]} >= {"mapper-2", "reducer-0"}


def test_links_combining_and_wire_bytes_by_hand():
    costs = amr.Costs(map_record="1ms", combine_record="2ms", reduce_record=0.1, wire_byte="1ms")
    network = amr.Network("100B/s", latency=0.5)
    result = inline(
        SUM,
        splits_of(4),
        cluster=amr.Cluster(2),
        reducers=1,
        combine="node",
        costs=costs,
        network=network,
    )
    # Only host-1's table crosses a link. The reducer on host-0 gets 10 records from each host.
    wire = result.counters["shuffle_wire_bytes"]
    assert result.report["traffic"] == [[0], [wire]]
    assert total_s(result) == pytest.approx(2 * 0.3 + wire * (0.001 + 0.01 + 0.001) + 0.5 + 2)
    uplink = result.report["links"]["host-1 uplink"]
    assert (uplink["bytes"], uplink["busy_seconds"]) == (wire, pytest.approx(wire / 100))


def test_a_rate_changes_at_its_time_in_the_run_even_in_a_later_job():
    options = {"cluster": amr.Cluster(2), "costs": amr.Costs(task=1), "reducers": 1}
    network = amr.Network("1GB/s", links={"host-1": {0: "1GB/s", "2.5s": "10B/s"}})
    chain = amr.Job().then(amr.Job(), reducers=2, partition=lambda key, _: 1)
    chain = chain.then(amr.Job(), reducers=2, partition=lambda key, _: 0)
    stages = inline(chain, splits_of(2), network=network, **options).report["stages"]
    assert stages[0]["seconds"]["total"] == pytest.approx(2)
    assert stages[1]["seconds"]["shuffle"] == pytest.approx(stages[1]["seconds"]["shuffle_bound"])
    assert stages[1]["seconds"]["shuffle"] > 10


def test_with_costs_every_run_and_engine_gives_the_same_report(engine):
    options = {
        "cluster": amr.Cluster(6, 2, {"host-2": 0.3}),
        "network": amr.Network("1Mbit/s", racks=2, oversubscription=3),
        "costs": amr.Costs("1ms", "20us", "1us", "5us", "10ns"),
        "backups": True,
    }
    reports = []
    for runner in (engine, engine, InlineEngine()):
        report = runner.run_sync(SUM, amr.zipf(30_000, keys=900), **options).report.to_dict()
        for part in (report, *report["stages"]):
            del part["seconds"]["wall"]
        reports.append(report)
    assert reports[0] == reports[1] == reports[2]


def test_sleep_is_charged_as_if_each_task_had_a_core_to_itself(engine):
    def sleeping(number):
        time.sleep(0.05)
        yield number, 1

    source = amr.splits(*[[n] for n in range(16)])
    report = engine.run_sync(amr.Job(map=sleeping), source, cluster=amr.Cluster(4, 4)).report
    maps = [attempt for attempt in report["attempts"] if attempt["task"].startswith("map")]
    assert [attempt["start"] for attempt in maps] == [0] * 16
    assert min(attempt["end"] for attempt in maps) >= 0.05


def test_an_import_in_a_task_is_not_charged(engine, tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(1)")
    monkeypatch.syspath_prepend(tmp_path)
    job = amr.Job(map=lambda n: [(__import__("slow_to_import").__name__, n)])
    seconds = engine.run_sync(job, [1], clock="virtual").report["seconds"]
    assert seconds["total"] < seconds["wall"] - 0.9


def test_a_reducer_does_not_see_what_a_map_left_in_its_process(engine):
    seen = []
    job = amr.Job(map=lambda n: seen.append(n) or [(n, 1)], reduce=lambda k, _: [(k, len(seen))])
    for runner in (engine, InlineEngine()):
        result = runner.run_sync(job, range(100), cluster=amr.Cluster(3))
        assert result.to_dict() == dict.fromkeys(range(100), 0)


def test_the_time_follows_the_busiest_reducer():
    costs = amr.Costs(reduce_record="1ms")
    source = amr.zipf(20_000, keys=5000, exponent=1.2)
    result = inline(SUM, source, cluster=amr.Cluster(8, 8), reducers=64, costs=costs, combine="off")
    busiest = max(load["records"] for load in result.report["reducers"])
    assert total_s(result) == pytest.approx(busiest / 1000)
    skew = result.report["skew"]
    assert skew["imbalance_cpu"] == pytest.approx(skew["imbalance"]) and skew["imbalance"] > 10


@pytest.mark.parametrize("combine", ["off", "node"])
def test_backups_win_back_most_of_what_a_slow_host_costs(combine):
    options = {"costs": amr.Costs(map_record="1ms", reduce_record="1ms"), "combine": combine}
    source, slow = amr.zipf(8000, keys=2000, exponent=0), amr.Cluster(8, 1, {"host-3": 0.1})
    healthy = inline(SUM, source, cluster=amr.Cluster(8), network="1MB/s", **options)
    stretched, backed_up = (
        inline(SUM, source, cluster=slow, network="1MB/s", backups=backups, **options)
        for backups in (False, True)
    )
    assert total_s(stretched) > 3 * total_s(healthy)
    assert total_s(backed_up) - total_s(healthy) < 0.3 * (total_s(stretched) - total_s(healthy))
    assert backed_up.to_dict() == healthy.to_dict()
    assert backed_up.counters["backup_attempts"] >= 2 > stretched.counters["backup_attempts"]
    assert backed_up.counters["failed_attempts"] == 0


def test_a_host_killed_at_a_time_loses_its_running_tasks():
    options = {"cluster": amr.Cluster(2, 2), "costs": PER_RECORD, "combine": "off"}
    result = inline(SUM, splits_of(4, 1000), faults=[Kill("host-1", at="750ms")], **options)
    failed = [a for a in result.report["attempts"] if a["outcome"] == "failed"]
    assert [(a["worker"], a["end"]) for a in failed] == [("host-1", 0.75)] * 2
    assert total_s(result) == 1.75
    assert result.to_dict() == inline(SUM, splits_of(4, 1000), **options).to_dict()
    with pytest.raises(amr.UsageError, match="never fired: the run ended first"):
        inline(SUM, splits_of(4), faults=[Kill("host-1", at=60)], **options)


@pytest.mark.parametrize("worker", ["mapper-1", "reducer-0", "host-1"])
@pytest.mark.parametrize("during", ["map", "shuffle", "reduce"])
def test_a_worker_killed_in_a_step_is_survived(worker, during):
    shape = {"cluster": amr.Cluster(2)} if worker == "host-1" else {"mappers": 2, "reducers": 2}
    options = shape | {"clock": "virtual", "network": "1kB/s", "costs": PER_RECORD}
    result = inline(SUM, splits_of(6), faults=[Kill(worker, during)], **options)
    assert result.to_dict() == inline(SUM, splits_of(6), **options).to_dict()
    assert bool(result.counters["failed_attempts"]) == ((worker, during) != ("mapper-1", "reduce"))


@pytest.mark.parametrize("step", ["map", "combine", "reduce"])
@pytest.mark.parametrize("mishap", ["killed", "sleeps", "raises"])
def test_a_task_that_really_fails_is_tried_again(engine, tmp_path, step, mishap):
    def stumble(where):
        if where == step and is_first(tmp_path / "once"):
            MISHAPS.get(mishap, lambda: os.stat("/absent"))()

    def mapper(pair):
        stumble("map")
        yield pair

    def adder(where):
        return lambda key, values: stumble(where) or [(key, sum(values))]

    job = amr.Job(map=mapper, combiner=adder("combine"), reduce=adder("reduce"))
    options = {"retry_on": OSError, "task_timeout": 1 if mishap == "sleeps" else 60}
    result = engine.run_sync(job, splits_of(4), cluster=amr.Cluster(2), combine="node", **options)
    assert result.to_dict() == inline(SUM, splits_of(4)).to_dict()
    assert result.counters["failed_attempts"] == 1


async def test_a_real_failure_costs_a_task_and_every_setting_of_a_sweep_meets_it(engine):
    def flaky(pair):
        os.stat("/" if amr.context().attempt > 1 else "/absent")
        yield pair

    options = {"cluster": amr.Cluster(1, cores=2), "costs": amr.Costs(task=1), "retry_on": OSError}
    job, source = amr.Job(map=flaky, reduce=amr.Sum()), splits_of(4, records=1)
    table = await amr.compare(job, source, engine=engine, network=[1, 2], combine="task", **options)
    for row in table.rows:
        assert row["seconds"] == 8 / 2 + 1
        assert row["reports"][0]["counters"]["failed_attempts"] == 4


def test_a_task_that_always_dies_uses_up_its_attempts(engine):
    with pytest.raises(amr.WorkerLost, match="map-0 used up max_attempts=2"):
        engine.run_sync(amr.Job(map=os._exit), [3], clock="virtual", max_attempts=2)


def test_racks_send_little_between_them_where_all_hosts_see_the_same_keys(engine):
    network = amr.Network("10Mbit/s", racks=3, oversubscription=8)
    node, rack = (
        engine.run_sync(
            SUM,
            splits_of(24, records=2000, keys=2000),
            cluster=amr.Cluster(24),
            network=network,
            combine=combine,
        )
        for combine in ("node", "rack")
    )
    assert rack.to_dict() == node.to_dict()
    assert rack.counters["cross_rack_bytes"] < node.counters["cross_rack_bytes"] / 4
    assert sum(load["records"] for load in rack.report["reducers"]) == 3 * 2000


@pytest.mark.parametrize(
    ("network", "keys", "best"),
    [
        (amr.Network("1Mbit/s", racks=3, oversubscription=20), 3000, "rack"),
        (amr.Network("10Gbit/s", racks=3), 30, "node"),
        (amr.Network("100Mbit/s", racks=3, oversubscription=2), 10**9, "off"),
    ],
)
def test_auto_is_about_as_quick_as_the_best_fixed_level(network, keys, best):
    source = amr.zipf(60_000, keys=keys, exponent=0, value_range=(0, 10**6))
    costs = amr.Costs("5ms", "5us", "2us", "2us")
    options = {"cluster": amr.Cluster(9), "network": network, "costs": costs}
    auto = inline(SUM, source, **options)
    assert auto.report["stages"][0]["combined_by"] == best
    fixed_s = [total_s(inline(SUM, source, combine=c, **options)) for c in ("off", "node", "rack")]
    assert total_s(auto) < 1.1 * min(fixed_s)


@pytest.mark.parametrize("kind", ["file", "list", "generator", "zipf", "chain"])
def test_every_core_gets_several_splits(tmp_path, kind):
    lines = [f"line {n:07}" for n in range(20_000)]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    job = amr.Job(map=lambda record: [(record, 1)])
    sources = {"list": lines, "generator": iter(lines), "zipf": amr.zipf(20_000, keys=20_000)}
    source = sources.get(kind, tmp_path / "lines.txt")
    job = job.then(job) if kind == "chain" else job
    stage = inline(job, source, cluster=amr.Cluster(4, 3), costs=PER_RECORD).report["stages"][-1]
    maps = Counter(a["worker"] for a in stage["attempts"] if a["task"].startswith("map"))
    assert len(maps) == 4 and 9 <= min(maps.values()) <= max(maps.values()) <= 30
    assert stage["seconds"]["map"] < 1.35 * 20 / 12


async def test_a_sweep_maps_each_split_once(engine, tmp_path):
    def mapper(pair):
        if pair[1] == 0:
            with open(tmp_path / "calls", "a") as calls:
                calls.write("x")
        yield pair

    table = await amr.compare(
        amr.Job(map=mapper, reduce=amr.Sum()),
        splits_of(8),
        engine=engine,
        cluster=[amr.Cluster(4), amr.Cluster(6, speeds={"host-0": 0.1})],
        reducers=4,
        network=["10kB/s", "1MB/s"],
        backups=[False, True],
        combine=["node", "rack"],
        repeat=2,
    )
    assert len(table.rows) == 16
    assert (tmp_path / "calls").read_text() == "x" * 8 * 2  # Each round has noise of its own.


async def test_a_long_run_shows_progress_and_can_be_cancelled(engine):
    def sleeping(number):
        time.sleep(0.02)
        yield number, 1

    source = amr.splits(*[[n] for n in range(500)])
    async with engine.start(amr.Job(map=sleeping), source, cluster=amr.Cluster(100)) as run:
        async for event in run.events():
            if isinstance(event, amr.Progress) and event.splits_done:
                run.cancel()
                assert event.splits_done < event.splits_total == 500
        with pytest.raises(asyncio.CancelledError):
            await run.result()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cluster": amr.Cluster(2), "mappers": 2}, "mappers cannot stand beside a cluster"),
        ({"cluster": amr.Cluster(2), "clock": "real"}, "cluster needs the virtual clock"),
        ({"backups": True}, "backups needs the virtual clock"),
        ({"combine": "rack"}, 'combine="rack" needs the virtual clock'),
        ({"cluster": amr.Cluster(2), "faults": [Kill("mapper-0")]}, "has no mapper-0"),
        ({"cluster": amr.Cluster(2), "network": amr.Network(1, links={"host-2": 1})}, "host-2"),
        ({"cluster": amr.Cluster(5000)}, "limit of 1,000,000 flows. Give reducers=200"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(engine, options, words):
    with pytest.raises(amr.UsageError, match=words):
        engine.run_sync(amr.Job(map=os._exit), [3], **options)
