"""When things happen on the real clock. Each test orders events, and none times the machine."""

import os
import time

import amr
from amr.testing import Kill

BY_KEY = {"partition": lambda key, reducers: key, "reducers": 2, "compression": "none"}
SLOW_LINK = amr.Network("1GB/s", links={"reducer-1": "100kB/s"})


def sizes(key, values):
    yield key, sum(map(len, values))


def attempts_of(result, task):
    return [attempt for attempt in result.report["attempts"] if attempt["task"] == task]


def test_a_reducer_starts_when_its_own_data_has_arrived(engine):
    pairs = [(0, b"x"), (1, bytes(150_000))]
    result = engine.run_sync(amr.Job(reduce=sizes), pairs, network=SLOW_LINK, **BY_KEY)
    assert result.to_dict() == {0: 1, 1: 150_000}
    (early,) = attempts_of(result, "reduce-0")
    assert early["start"] < result.report["stages"][0]["timing"]["receiving"][1][1]


def test_an_early_reducer_runs_again_if_the_map_that_it_read_is_lost(engine, tmp_path):
    def differing(_):
        (tmp_path / "mapper").write_text(str(os.getpid()))
        yield 0, bytes(amr.context().attempt)
        yield 1, bytes(100_000 + amr.context().attempt)

    def killing(key, values):
        if key == 0 and amr.context().attempt == 1:
            os.kill(int((tmp_path / "mapper").read_text()), 9)
            time.sleep(600)
        yield from sizes(key, values)

    job = amr.Job(map=differing, reduce=killing)
    result = engine.run_sync(job, [0], network=SLOW_LINK, **BY_KEY)
    assert result.to_dict() == {0: 2, 1: 100_002}
    assert [a["outcome"] for a in attempts_of(result, "reduce-0")] == ["discarded", "committed"]
    assert result.counters["failed_attempts"] == 1


def test_a_worker_is_killed_at_its_time(engine):
    def waiting(number):
        time.sleep(600 * (amr.context().attempt == 1))
        yield number, 1

    faults = [Kill("mapper-0", at="2s")]
    result = engine.run_sync(amr.Job(map=waiting), [7], faults=faults)
    failed, committed = attempts_of(result, "map-0")
    assert (failed["outcome"], committed["outcome"]) == ("failed", "committed")
    assert failed["end"] >= 1.99 and result.pairs == [(7, 1)]


def test_many_reducers_share_processes_at_full_speed(engine):
    job = amr.Job(reduce=lambda key, values: [(key, os.getpid())])
    options = {"reducers": 300, "partition": lambda key, _: key, "faults": [Kill("reducer-299")]}
    pids = engine.run_sync(job, [(n, 0) for n in range(300)], **options).to_dict()
    assert sorted(pids) == list(range(300))
    assert len(set(pids.values())) <= max(64, os.cpu_count())


def test_on_a_network_each_mapper_gets_its_share_however_slow_it_is(engine):
    def slow_at_first(number):
        time.sleep(0.5 * (number == 0))
        yield number, 1

    tasks = amr.splits(*([number] for number in range(8)))
    result = engine.run_sync(amr.Job(map=slow_at_first), tasks, network="1Gbit/s")
    workers = [a["worker"] for a in result.report["attempts"] if a["task"].startswith("map")]
    assert workers.count("mapper-0") == workers.count("mapper-1") == 4
