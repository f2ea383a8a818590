import asyncio
import gc
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from collections import Counter
from dataclasses import dataclass

import pytest

import amr
from amr.testing import InlineEngine, Kill

LINES = [f"the w{n % 31} the x{n % 7} w{n}" for n in range(400)]
SPLITS = [LINES[:50], LINES[50:300], LINES[300:]]


def words(line):
    amr.counter("input", "lines").increment()
    for word in line.split():
        yield word, 1


def total(key, values):
    yield key, sum(values)


@pytest.mark.parametrize(
    "job",
    [amr.Job(map=words, reduce=amr.Sum()), amr.Job(map=words, combiner=total, reduce=total)],
)
@pytest.mark.parametrize(
    "options",
    [
        {"combine": "off", "memory": "8kB"},
        {"combine": "task"},
        {"combine": "task", "partition": "range", "compression": "none"},
        {"combine": "task", "partition": "spread", "reducers": 3},
    ],
)
def test_it_gives_the_pairs_and_counters_of_real_processes(amr_engine, job, options):
    inline = InlineEngine(mappers=2, reducers=2).run_sync(job, amr.splits(*SPLITS), **options)
    real = amr_engine.run_sync(job, amr.splits(*SPLITS), **options)
    assert inline.to_dict() == Counter(" ".join(LINES).split())
    assert inline.pairs == real.pairs
    assert inline.counters == real.counters
    assert inline.report["user_counters"] == {"input": {"lines": 400}}
    assert sum(map(sum, inline.report["traffic"])) == sum(map(sum, real.report["traffic"]))
    tasks = [sorted(a["task"] for a in result.report["attempts"]) for result in (inline, real)]
    assert tasks[0] == tasks[1]


def test_chains_map_only_jobs_and_files_work(tmp_path):
    counts = amr.Job(map=words, reduce=amr.Sum())
    job = counts.then(amr.Job(map=lambda pair: [pair[::-1]]), reducers=0)
    InlineEngine(reducers=1).run_sync(job, iter(["a b a"]), output=tmp_path / "out")
    assert (tmp_path / "out" / "part-m-00000").read_text() == "2\ta\n1\tb\n"


def test_values_arrive_in_input_order():
    job = amr.Job(reduce=lambda key, values: [(key, list(values))])
    source = amr.splits(*[[("k", n)] for n in range(9)])
    assert InlineEngine(mappers=4).run_sync(job, source).pairs == [("k", list(range(9)))]


def test_workers_share_no_closure_with_each_other_or_the_caller(amr_engine):
    seen = []

    def remember(record):
        seen.append(record)
        yield "k", record

    job = amr.Job(map=remember, reduce=lambda key, values: [(key, len(seen))])
    for engine in (InlineEngine(), amr_engine):
        assert engine.run_sync(job, [1, 2]).pairs == [("k", 0)]
    assert seen == []


@dataclass
class Point:
    x: int


def test_the_callers_classes_come_back():
    job = amr.Job(map=lambda point: [(1, Point(point.x + 1))])
    assert InlineEngine().run_sync(job, [Point(1)]).pairs == [(1, Point(2))]


def test_run_sync_maps_on_the_callers_thread():
    job = amr.Job(map=lambda _: [(os.getpid(), threading.get_ident())])
    assert InlineEngine().run_sync(job, [0]).pairs == [(os.getpid(), threading.get_ident())]


@pytest.mark.parametrize(
    "call", ["engine.run_sync(job, [21])", "asyncio.run(engine.run(job, [21]))"]
)
def test_a_debugger_stops_in_the_mapper(tmp_path, call):
    (tmp_path / "job.py").write_text(
        "import asyncio, amr\n"
        "def double(n):\n    breakpoint()\n    yield n, n\n"
        f"job, engine = amr.Job(map=double), amr.testing.InlineEngine()\nprint({call}.pairs)\n"
    )
    command = [sys.executable, tmp_path / "job.py"]
    shown = subprocess.run(command, input="p n * 2\nc\n", capture_output=True, text=True).stdout
    assert "(Pdb) 42" in shown
    assert "[(21, 21)]" in shown


async def test_the_loop_turns_while_a_mapper_waits(tmp_path):
    def wait(path):
        while not os.path.exists(path):
            time.sleep(0.005)
        yield "seen", 1

    kinds = []
    async with InlineEngine(reducers=1).start(amr.Job(map=wait), [str(tmp_path / "go")]) as run:
        async for event in run.events():
            kinds.append(type(event).__name__)
            (tmp_path / "go").touch()
        assert (await run.result()).pairs == [("seen", 1)]
    assert [kind for kind in kinds if kind != "Progress"] == ["TaskStarted", "TaskCommitted"] * 2


async def test_cancelling_stops_the_task_and_removes_its_files(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    def endless(_):
        try:
            (tmp_path / "began").touch()
            yield from zip(itertools.count(), itertools.repeat(1))
        finally:
            (tmp_path / "ended").touch()

    async with InlineEngine().start(amr.Job(map=endless), [0], output=tmp_path / "out"):
        while not (tmp_path / "began").exists():
            await asyncio.sleep(0.005)
    gc.collect()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["began", "ended", "scratch"]


async def test_a_failure_keeps_its_cause_and_never_hangs():
    with pytest.raises(amr.TaskError, match="record 2") as caught:
        await InlineEngine().run(amr.Job(map=lambda n: [(1 / n, n)]), [1, 0])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(amr.TaskError, match="not this one"):
        await InlineEngine().run(amr.Job(map=lambda n: pytest.fail("not this one")), [1])


def test_segments_are_not_held_in_memory():
    job = amr.Job(map=lambda n: [(n, os.urandom(50_000))], reduce=lambda key, _: [(key, 1)])
    InlineEngine().run_sync(job, [0])
    tracemalloc.start()
    try:
        result = InlineEngine().run_sync(job, range(400), memory="2MB")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < result.counters["shuffle_wire_bytes"] / 3


@pytest.mark.parametrize(
    "option",
    [
        {"network": "1Gbit/s"},
        {"faults": [Kill("reducer-0")]},
        {"retry_on": OSError},
        {"task_timeout": 1},
    ],
)
def test_what_needs_processes_is_refused_by_name(option):
    with pytest.raises(
        amr.UsageError, match=f"InlineEngine cannot honour the option {min(option)}"
    ):
        InlineEngine().run_sync(amr.Job(), [], **option)


def test_a_job_that_no_worker_could_get_is_refused():
    lock = threading.Lock()
    with pytest.raises(amr.UsageError, match="cannot be sent"):
        InlineEngine().run_sync(amr.Job(map=lambda n: lock and []), [1])
