"""Cancelling, events, and the life of an engine."""

import asyncio
import itertools
import os
import random
import shutil
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import amr
from amr.testing import Kill
from scripts.spawner_children import workers_of
from tests.support.mishaps import MISHAPS, NUMBERS

COUNT = amr.Job(map=lambda record: [("n", 1)], reduce=amr.Sum())


def stuck(marker, mishap="sleeps"):
    def call(*_):
        marker.touch()
        MISHAPS[mishap]()

    return call


async def appearing(marker):
    async with asyncio.timeout(30):
        while not marker.exists():
            await asyncio.sleep(0.005)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("side", ["map", "reduce"])
async def test_cancelling_stops_one_run_and_leaves_nothing(engine, tmp_path, side):
    def waiting(number):
        while not (tmp_path / "go").exists():
            time.sleep(0.005)
        yield number, 1

    other = asyncio.create_task(engine.run(amr.Job(map=waiting), [1]))
    job = amr.Job(**{side: stuck(tmp_path / "in", "holds the GIL")})
    task = asyncio.create_task(engine.run(job, [(1, 1)], output=tmp_path / "out"))
    await appearing(tmp_path / "in")
    await cancel(task)
    assert os.listdir(tmp_path) == ["in"]
    (tmp_path / "go").touch()
    result = await other
    assert (result.pairs, result.counters["failed_attempts"]) == ([(1, 1)], 0)


async def test_a_timeout_ends_a_slow_shuffle(engine):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.3):
            await engine.run(amr.Job(), amr.zipf(1000, 10, value_bytes=1000), network="1kB/s")


async def test_cancelling_every_task_at_once_as_a_shutdown_does(engine, tmp_path):
    job = amr.Job(map=stuck(tmp_path / "in"))
    task = asyncio.create_task(engine.run(job, iter([1]), output=tmp_path / "out"))
    await appearing(tmp_path / "in")
    while not task.done():
        for other in asyncio.all_tasks() - {asyncio.current_task()}:
            other.cancel()
        await asyncio.sleep(0)
    assert task.cancelled()
    assert os.listdir(tmp_path) == ["in"]


async def test_a_stuck_source_does_not_hold_up_a_cancel(engine, tmp_path):
    release = threading.Event()

    def records():
        (tmp_path / "in").touch()
        release.wait()
        yield from ()

    async def async_records():
        (tmp_path / "in").touch()
        yield await asyncio.Future()

    class Store(amr.Source):
        splits = read = staticmethod(records)

    for source in (records(), async_records(), Store()):
        task = asyncio.create_task(engine.run(COUNT, source))
        await appearing(tmp_path / "in")
        await cancel(task)
        (tmp_path / "in").unlink()
    # Nor may it hold up the end of the loop.
    await asyncio.get_running_loop().shutdown_default_executor()
    release.set()


async def test_an_endless_generator_on_a_slow_link_is_drawn_only_so_far(engine):
    drawn, rng = itertools.count(), random.Random(0)
    endless = ((number, rng.randbytes(1000)) for number in drawn)
    options = {"network": "10kB/s", "memory": "1MB", "split_size": "200kB"}
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1):
            await engine.run(amr.Job(), endless, **options)
    # Each mapper has a split in hand and one or two on the link, and four more wait.
    assert 200 < next(drawn) < 3000


def test_a_drawn_split_is_removed_once_it_commits(engine):
    most_files = 0

    def records():
        nonlocal most_files
        for number in range(60):
            most_files = max(most_files, len(list(Path(engine.scratch).glob("*/input-*"))))
            yield number, bytes(2000)

    assert len(engine.run_sync(amr.Job(), records(), split_size="1kB").pairs) == 60
    assert 0 < most_files <= 10


def test_what_a_worker_started_goes_with_it(engine, wait_gone):
    def starting(_):
        yield subprocess.Popen(["sleep", "600"]).pid, 1

    ((pid, _),) = engine.run_sync(amr.Job(map=starting), [1]).pairs
    wait_gone([process for process in psutil.process_iter() if process.pid == pid])


async def test_events_tell_the_story_of_a_run(engine):
    options = {"faults": [Kill("mapper-0", "map")], "combine": "task"}
    async with engine.start(COUNT, amr.splits(*NUMBERS), **options) as run:
        events = [event async for event in run.events()]
        result = await run.result()
    assert result.to_dict() == {"n": 1800}
    story = [(type(e), e.task, e.attempt) for e in events if not isinstance(e, amr.Progress)]
    tasks = [f"map-{n}" for n in range(6)] + [f"reduce-{n}" for n in range(3)]
    assert Counter(task for kind, task, _ in story if kind is amr.TaskCommitted) == Counter(tasks)
    assert [(kind, attempt) for kind, task, attempt in story if task == "map-0"] == [
        (amr.TaskStarted, 1),
        (amr.TaskFailed, 1),
        (amr.TaskStarted, 2),
        (amr.TaskCommitted, 2),
    ]
    assert "SIGKILL" in next(e.reason for e in events if isinstance(e, amr.TaskFailed))
    assert [e.time_s for e in events] == sorted(e.time_s for e in events)
    last = events[-1]
    assert (last.splits_done, last.splits_total, last.reducers_done) == (6, 6, 3)
    assert last.wire_bytes == result.counters["shuffle_wire_bytes"]


async def test_leaving_a_started_run_stops_it(engine, tmp_path):
    async with engine.start(amr.Job(map=stuck(tmp_path / "in")), [1]) as run:
        await appearing(tmp_path / "in")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run.result(), 0.01)
        assert workers_of(engine.spawner), "giving up on the result must not stop the run"
    assert workers_of(engine.spawner) == []


async def test_a_started_runs_error_is_raised_once(engine):
    job = amr.Job(map=lambda _: 1 / 0)
    async with engine.start(job, [1]) as run:
        with pytest.raises(amr.TaskError):
            await run.result()
    with pytest.raises(amr.TaskError):
        async with engine.start(job, [1]) as run:
            async for _ in run.events():
                pass


async def test_leaving_an_engine_stops_its_runs(temporary, tmp_path):
    class Store(amr.Sink):
        write = commit = None

        def abort(self):
            (tmp_path / "aborted").touch()

    async def silent():
        yield await asyncio.Future()

    job = amr.Job(map=stuck(tmp_path / "in"))
    async with amr.Engine(mappers=1, reducers=2) as engine:
        runs = [
            asyncio.create_task(engine.run(job, [1], output=tmp_path / "out")),
            asyncio.create_task(engine.run(job, silent(), partition="range", output=Store())),
        ]
        await appearing(tmp_path / "in")
        spawner = psutil.Process(engine._spawner._process.pid)
        family = [spawner, *spawner.children()]
    assert sorted(os.listdir(tmp_path)) == ["aborted", "in"]
    assert not any(process.is_running() for process in family)
    for run in runs:
        with pytest.raises(amr.UsageError, match="engine was closed while this run was going"):
            await run
    with pytest.raises(amr.UsageError, match="not open"):
        await engine.run(COUNT, [1])


def test_leaving_an_engine_stops_another_threads_run(temporary, tmp_path, wait_until):
    with ThreadPoolExecutor() as pool, amr.Engine() as engine:
        run = pool.submit(engine.run_sync, amr.Job(map=stuck(tmp_path / "in")), [1])
        wait_until((tmp_path / "in").exists)
    assert isinstance(run.exception(), amr.UsageError)


def test_an_engine_outlives_its_spawner_and_its_folder(temporary, tmp_path, wait_gone):
    async def main(engine):
        job = amr.Job(map=stuck(tmp_path / "in", "holds the GIL"))
        task = asyncio.create_task(engine.run(job, [1], output=tmp_path / "out"))
        await appearing(tmp_path / "in")
        spawner = psutil.Process(engine._spawner._process.pid)
        family = [spawner, *spawner.children()]
        spawner.kill()
        with pytest.raises(amr.WorkerLost, match="process that starts amr's workers died"):
            await task
        wait_gone(family)

    with amr.Engine() as engine:
        asyncio.run(main(engine))
        assert os.listdir(tmp_path) == ["in"]
        assert engine.run_sync(COUNT, [1]).pairs == [("n", 1)]
        shutil.rmtree(*temporary.iterdir())
        assert engine.run_sync(COUNT, [1]).pairs == [("n", 1)]


async def test_the_callers_loop_is_free_whenever_user_code_blocks(engine):
    loop, visited = asyncio.get_running_loop(), []

    def visit(place):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(timeout=10)
        visited.append(place)

    def records():
        visit("generator")
        yield 1, 1

    class Store(amr.Source, amr.Sink):
        def __reduce__(self):
            visit("pickling")
            return amr.Files, ("unused",)

        def splits(self):
            visit("splits")
            return []

        def prepare(self, overwrite):
            visit("prepare")

        def commit(self, receipts):
            visit("commit")

        read = write = None

    await engine.run(amr.Job(), records())
    await engine.run(amr.Job(), Store(), output=Store(), reducers=0)
    assert set(visited) == {"generator", "splits", "prepare", "pickling", "commit"}


def test_threads_and_loops_share_an_engine(engine):
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda size: engine.run_sync(COUNT, range(size)), range(1, 5))
        assert [result.pairs for result in results] == [[("n", size)] for size in range(1, 5)]
