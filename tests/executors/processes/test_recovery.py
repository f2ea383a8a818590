"""Workers that die or stall are replaced, and the run's answer is that of a clean one."""

import asyncio
import os
import random
import time
from collections import Counter
from pathlib import Path

import pytest

import amr
from amr.testing import Kill
from tests.support.mishaps import MISHAPS, NUMBERS, expected_sums, is_first, job_failing_once

STEPS = ["map setup", "map", "map cleanup", "combine", "reduce setup", "reduce", "reduce cleanup"]
STALLS = ["spins", "stopped", "holds the GIL"]
WITH_INBOXES = "100Gbit/s"
"""Without a network, the driver would hold so small a shuffle itself."""
TIMEOUT_S = 1.5
"""For tests in which nothing may stall, even on a busy machine."""
COUNT = amr.Job(map=lambda record: [("n", 1)], reduce=amr.Sum())


def exact(result):
    """What a retry must not change. Wire bytes rightly include it."""
    counters = dict(result.counters, failed_attempts=None, shuffle_wire_bytes=None)
    return result.pairs, counters, result.report["user_counters"]


def failures(result):
    return [row["task"] for row in result.report["attempts"] if row["outcome"] == "failed"]


def run_sums(engine, step=None, mishap=None, marker=None, **options):
    job = job_failing_once(step, mishap, marker)
    return engine.run(job, amr.splits(*NUMBERS), **{"combine": "task", **options})


@pytest.fixture(scope="module")
def clean(own_engine):
    result = asyncio.run(run_sums(own_engine))
    assert result.to_dict() == expected_sums()
    return result


@pytest.mark.parametrize("mishap", ["killed", "exits"])
@pytest.mark.parametrize("step", STEPS)
def test_a_worker_that_dies_once_changes_nothing(engine, clean, tmp_path, step, mishap):
    result = asyncio.run(run_sums(engine, step, MISHAPS[mishap], tmp_path / "once"))
    assert exact(result) == exact(clean)
    assert result.counters["failed_attempts"] == 1


def test_a_worker_that_stalls_once_changes_nothing(engine, clean, tmp_path):
    cases = [(step, "sleeps") for step in STEPS]
    cases += [(step, mishap) for step in ("map", "reduce") for mishap in STALLS]

    async def all_at_once():
        options = {"task_timeout": 0.6, "max_attempts": 20}
        runs = (
            run_sums(engine, step, MISHAPS[mishap], tmp_path / f"{step} {mishap}", **options)
            for step, mishap in cases
        )
        return await asyncio.gather(*runs)

    for case, result in zip(cases, asyncio.run(all_at_once()), strict=True):
        assert exact(result) == exact(clean), case
        assert result.counters["failed_attempts"] >= 1, case


@pytest.mark.parametrize(("step", "task"), [("map setup", "sample"), ("merge", "merge")])
def test_the_sample_and_the_merge_are_retried(engine, tmp_path, step, task):
    options = {"partition": "spread", "mappers": 1}
    result = asyncio.run(run_sums(engine, step, MISHAPS["killed"], tmp_path / "once", **options))
    assert exact(result) == exact(asyncio.run(run_sums(engine, **options)))
    assert result.to_dict() == expected_sums()
    assert [name.partition("-")[0] for name in failures(result)] == [task]


@pytest.mark.parametrize("during", ["map", "shuffle", "reduce"])
@pytest.mark.parametrize("worker", ["mapper-0", "reducer-1"])
async def test_each_kind_of_fault_fires(engine, clean, worker, during):
    result = await run_sums(engine, faults=[Kill(worker, during)], network="10MB/s")
    assert exact(result) == exact(clean)
    # By the reduce step a mapper has nothing left to lose.
    assert result.counters["failed_attempts"] == ((worker, during) != ("mapper-0", "reduce"))
    if during == "shuffle":
        assert result.counters["shuffle_wire_bytes"] > clean.counters["shuffle_wire_bytes"]


def test_faults_fire_as_often_as_they_are_listed_and_once_in_a_chain(engine):
    faults = [Kill("reducer-0", "reduce")] * 2 + [Kill("mapper-0", "reduce")]
    options = {"faults": faults, "partition": "spread"}
    result = engine.run_sync(COUNT.then(amr.Job(reduce=amr.Sum())), range(9), **options)
    assert result.to_dict() == {"n": 9}
    assert [stage["counters"]["failed_attempts"] for stage in result.report["stages"]] == [2, 0]


def test_a_fault_that_never_fires_is_an_error_and_nothing_is_published(engine, tmp_path):
    with pytest.raises(amr.UsageError, match=r"mapper-1.*never fired"):
        engine.run_sync(COUNT, [1], faults=[Kill("mapper-1", "map")], output=tmp_path / "out")
    with pytest.raises(amr.UsageError, match="the run has no reducer-3"):
        engine.run_sync(COUNT, [1], faults=[Kill("reducer-3")])
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("combine", ["off", "node"])
def test_a_mapper_need_not_be_deterministic(engine, combine):
    def anywhere(number):
        key = random.SystemRandom().randrange(50)
        amr.counter("keys", str(key)).increment()
        yield key, [number]

    def joined(key, lists):
        yield key, [number for numbers in lists for number in numbers]

    job = amr.Job(map=anywhere, combiner=joined, reduce=joined)
    faults = [Kill("mapper-0"), Kill("mapper-1"), Kill("reducer-0"), Kill("reducer-2", "reduce")]
    options = {"faults": faults, "combine": combine, "memory": "16kB", "network": "5MB/s"}
    result = engine.run_sync(job, amr.splits(*NUMBERS), **options)
    assert sorted(n for _, numbers in result.pairs for n in numbers) == list(range(1800))
    sizes = {str(key): len(numbers) for key, numbers in result.pairs}
    assert result.report["user_counters"]["keys"] == sizes


def test_no_map_runs_again_for_a_lost_reducer(engine, tmp_path):
    class Logged(amr.Mapper):
        def setup(self):
            (tmp_path / amr.context().task).touch(exist_ok=False)

        def map(self, number):
            yield number, 1

    faults = [Kill(f"reducer-{n}", step) for n in (0, 1) for step in ("map", "shuffle", "reduce")]
    result = engine.run_sync(amr.Job(map=Logged()), amr.splits(*NUMBERS), faults=faults)
    assert sorted(result.pairs) == [(number, 1) for number in range(1800)]
    assert Counter(failures(result)) == {"reduce-0": 3, "reduce-1": 3}


def test_values_keep_their_order_and_parts_their_bytes_through_retries(engine, tmp_path):
    job = amr.Job(map=lambda n: [(n % 5, n)], reduce=lambda key, values: [(key, list(values))])
    for reducers, faults in [(0, [Kill("mapper-0", "map")]), (2, [Kill("mapper-0")] * 2)]:
        parts = []
        for some in ([], faults):
            out = tmp_path / f"{reducers}-{len(some)}"
            options = {"reducers": reducers, "faults": some, "mappers": 1, "output": out}
            engine.run_sync(job, amr.splits(*NUMBERS), **options)
            parts.append({part.name: part.read_bytes() for part in out.glob("part*")})
        assert parts[0] == parts[1] != {}
    assert len(os.listdir(tmp_path)) == 4


@pytest.mark.parametrize(
    ("side", "mishap", "reason"),
    [
        ("map", "killed", "mapper-0 was killed by SIGKILL"),
        ("map", "exits", "mapper-0 exited with status 0"),
        ("map", "sleeps", "mapper-0 stalled: no progress within task_timeout=0.3 s"),
        ("reduce", "killed", "reducer-0 was killed by SIGKILL"),
        ("reduce", "exits", "reducer-0 exited with status 0"),
    ],
)
def test_a_worker_that_always_dies_is_named(engine, tmp_path, side, mishap, reason):
    (tmp_path / "in.txt").write_text("a\n")
    steps = {"map": lambda line: [(line, 1)], side: lambda *_: MISHAPS[mishap]()}
    options = {"mappers": 1, "reducers": int(side == "reduce"), "max_attempts": 2}
    options["task_timeout"] = 0.3 if mishap == "sleeps" else 60
    with pytest.raises(amr.WorkerLost) as caught:
        engine.run_sync(amr.Job(**steps), tmp_path / "in.txt", output=tmp_path / "out", **options)
    task = f"map-0 ({tmp_path}/in.txt)" if side == "map" else "reduce-0"
    assert str(caught.value).startswith(f"{task} used up max_attempts=2.")
    assert reason in str(caught.value)
    assert os.listdir(tmp_path) == ["in.txt"]


def test_the_split_that_kills_is_blamed_and_not_those_pooled_with_it(engine):
    job = amr.Job(map=lambda n: MISHAPS["exits"]() if n == 1000 else [(0, n)], reduce=amr.Sum())
    with pytest.raises(amr.WorkerLost, match=r"^map-3 used up max_attempts=4"):
        engine.run_sync(job, amr.splits(*NUMBERS), mappers=1, combine="node")


def slowly(items):
    for item in items:
        time.sleep(TIMEOUT_S / 8)
        yield item


class SlowStore(amr.Source, amr.Sink):
    def splits(self):
        return [12]

    def read(self, split):
        return slowly(range(split))

    def write(self, part, attempt, pairs):
        return len(list(slowly(pairs)))

    def commit(self, receipts):
        assert receipts == [12]


def test_slow_is_not_stalled(engine):
    def pausing():
        yield 1
        time.sleep(1.5 * TIMEOUT_S)
        yield 2

    def counting(_):
        for _ in slowly(range(12)):
            amr.counter("work", "steps").increment()
        yield 0, 0

    def run(job, source, **options):
        settings = {"mappers": 1, "reducers": 1, "task_timeout": TIMEOUT_S, "max_attempts": 1}
        return engine.run(job, source, **settings, **options)

    pairs = [(number, 1) for number in range(12)]
    noise = [(0, random.Random(0).randbytes(10_000)), (1, b"waits for room")]

    async def all_at_once():
        return await asyncio.gather(
            run(amr.Job(map=lambda pair: slowly([pair])), pairs),
            run(amr.Job(map=lambda _: slowly(pairs)), [0]),
            run(amr.Job(map=counting), [0]),
            run(amr.Job(reduce=lambda key, _: slowly([(key, 1)])), pairs),
            run(amr.Job(), noise, network="5kB/s", memory="16kB"),
            run(COUNT, pausing()),
            run(COUNT, SlowStore()),
            run(amr.Job(), pairs, output=SlowStore()),
        )

    written = [result.counters["reduce_output_records"] for result in asyncio.run(all_at_once())]
    assert written == [12, 12, 1, 12, 2, 1, 1, 12]


def test_a_blocked_callers_loop_is_not_a_stalled_worker(engine):
    async def main():
        job = amr.Job(map=lambda pair: slowly([pair]))
        async with engine.start(job, [(0, 0)], task_timeout=TIMEOUT_S, max_attempts=1) as run:
            await anext(run.events())
            await asyncio.sleep(0.02)
            time.sleep(TIMEOUT_S + 0.3)
            return await run.result()

    assert asyncio.run(main()).pairs == [(0, 0)]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short or removed: it holds 5 of 6 segments"),
        (lambda data: b"", "cut short or removed: it holds 0 of 6 segments"),
        (lambda data: data[:40] + bytes([data[40] ^ 1]) + data[41:], "damaged"),
    ],
)
def test_a_damaged_inbox_is_never_read_short(engine, tmp_path, damage, message):
    scratch = Path(engine.scratch)

    def reduce(key, values):
        if is_first(tmp_path / "once"):
            (inbox,) = scratch.glob("*/s0/inbox-0")
            inbox.write_bytes(damage(inbox.read_bytes()))
            os._exit(1)
        yield key, len(values)

    job = amr.Job(map=lambda number: [(0, number)], reduce=reduce)
    with pytest.raises(amr.AmrError, match=message):
        engine.run_sync(job, amr.splits(*NUMBERS), reducers=1, network=WITH_INBOXES)


def test_a_removed_socket_is_an_error_and_not_a_wait(engine):
    scratch = Path(engine.scratch)

    def unlinking(number):
        while not (sockets := list(scratch.glob("*/s0/1"))):
            time.sleep(0.001)
        Path.unlink(*sockets)
        yield number, 1

    with pytest.raises(amr.OutputError, match="Something removed the scratch file"):
        engine.run_sync(amr.Job(map=unlinking), [1], mappers=1, reducers=1, network=WITH_INBOXES)


async def test_a_kill_is_not_spent_on_a_reducer_that_was_cancelled_anyway():
    """Overlapping runs crowd the cores, so a reducer may start before a death is heard."""
    job = amr.Job(map=lambda n: [(n % 2, n)], reduce=amr.Sum())
    faults = [Kill("mapper-0", during="shuffle"), Kill("reducer-0", during="reduce")]
    async with amr.Engine(mappers=2, reducers=2) as engine:
        for _ in range(8):
            runs = (engine.run(job, range(100), faults=faults) for _ in range(4))
            for result in await asyncio.gather(*runs):
                assert result.to_dict() == {0: 2450, 1: 2500}
                assert result.counters["failed_attempts"] == 2
