"""The same jobs on real Spark, with two executors that are processes of their own."""

import asyncio
import decimal
import importlib
import logging
import os
import random
import re
import runpy
import shutil
import sys
import tempfile
import time
from collections import Counter, namedtuple
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import psutil
import pytest

import amr
from amr.schedule.tasks import Kind, Task
from amr.spark import SparkEngine, jobs
from amr.spark.engine import _check_flows
from amr.spark.records import Account
from tests.support.caller import SETTINGS, answer
from tests.support.examples import EXAMPLES, example

pytestmark = [pytest.mark.spark, pytest.mark.xdist_group("spark")]

Point = namedtuple("Point", "x y")
LINES = [
    " ".join(random.Random(n).choices(["the", *"abcdefghij"], [20, *range(1, 11)], k=8))
    for n in range(600)
]
COUNTS = Counter(" ".join(LINES).split())


def words(line):
    amr.counter("lines", "read").increment()
    for word in line.split():
        yield word, 1


WORD_COUNT = amr.Job(map=words, reduce=amr.Sum())


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    pytest.importorskip("pyspark", reason='PySpark is absent: pip install "amr-engine[spark]"')
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Java is absent, and Spark needs version 17 or later")
    from scripts.spark_speed import local_cluster

    quick_start = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    with local_cluster(tmp_path_factory.mktemp("spark"), quick_start) as session:
        yield session


@pytest.fixture(scope="module")
def spark(session):
    return SparkEngine(session, mappers=2, reducers=2)


@pytest.fixture(scope="module")
def local():
    with amr.Engine(mappers=2, reducers=2) as engine:
        yield engine


@pytest.fixture
def text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("\n".join(LINES))
    return "in.txt"


def parts(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("part-*")}


def test_parts_counters_and_report_are_those_of_the_local_engine(spark, local, text):
    options = {"combine": "task", "split_size": 2000, "reducers": 3}
    ours = local.run_sync(WORD_COUNT, text, output="local", **options)
    theirs = spark.run_sync(WORD_COUNT, text, output="spark", **options)
    assert parts("spark") == parts("local") != {}
    framing = {"shuffle_wire_bytes": None}
    assert {**theirs.counters, **framing} == {**ours.counters, **framing}
    report = amr.Report.load("spark")
    assert report["user_counters"] == {"lines": {"read": len(LINES)}}
    assert sum(map(sum, report["traffic"])) == theirs.counters["shuffle_wire_bytes"] > 0
    assert report["skew"]["hot_keys"][0] == ["the", COUNTS["the"]]
    assert sorted(os.listdir()) == ["in.txt", "local", "spark"]


def test_values_keep_their_types_and_input_order_through_spills(spark):
    records = [(Point(n % 3, 1.0 if n % 2 else 1), Point(n, str(n))) for n in range(6000)]
    job = amr.Job(reduce=lambda key, values: [(key, list(values))])
    result = spark.run_sync(job, iter(records), memory="64kB", split_size="20kB")
    assert result.to_dict() == {(x, 1): [v for k, v in records if k.x == x] for x in range(3)}
    assert type(result.pairs[0][1][0]) is Point
    assert result.counters["spilled_records"] > 0


def test_a_chain_that_spreads_and_then_sorts_stays_out_of_the_driver(
    spark, session, text, monkeypatch
):
    from amr.spark import engine

    collected = []

    async def collect(*arguments, real=engine.collect):
        collected.extend(records := await real(*arguments))
        return records

    monkeypatch.setattr(engine, "collect", collect)
    by_count = amr.Job(map=lambda pair: [((pair[1], pair[0]), None)], partition="range")
    job = WORD_COUNT.then(by_count, partition="range")
    result = spark.run_sync(job, text, partition="spread", combine="off", output="out")
    lines = b"".join(data for _, data in sorted(parts("out").items())).decode().splitlines()
    assert lines == [f'[{n}, "{word}"]' for n, word in sorted((n, w) for w, n in COUNTS.items())]
    assert result.report["stages"][0]["skew"]["imbalance"] < 1.1
    assert collected and not any(isinstance(record, engine.Piece) for record in collected)
    assert session.sparkContext._jsc.getPersistentRDDs().isEmpty()


def test_a_map_only_job_over_a_union_and_empty_input(spark, text):
    job = amr.Job(map=lambda named: [(named[0], 1)])
    source = amr.union(file=amr.text(text), none=amr.splits([]), listed=["x", "y"])
    assert Counter(
        dict(
            spark.run_sync(
                job.then(amr.Job(reduce=amr.Sum()), reducers=1), source, reducers=0
            ).pairs
        )
    ) == {"file": 600, "listed": 2}
    assert spark.run_sync(WORD_COUNT, []).pairs == []


def test_tables_async_maps_and_saved_jobs(spark, text):
    import pyarrow as pa
    import pyarrow.compute as pc

    async def slow_words(row):
        await asyncio.sleep(0)
        return [(Point(word, 0), 1) for word in row["line"].split()]

    def lengths(batch):
        return batch["key"], pc.list_value_length(batch["values"])

    kept = amr.Files("kept", "amr", subfolder=lambda point: point.x)
    chain = amr.Job(map=slow_words).then(amr.Job(reduce_batches=lengths), output=kept)
    with pytest.raises(amr.TaskError, match="job 3 of 3") as caught:
        spark.run_sync(chain.then(amr.Job(map=lambda _: 1 / 0)), pa.table({"line": LINES}))
    assert (caught.value.stage, caught.value.phase) == (2, "map")
    assert "of the job before, record 1" in caught.value.place
    result = spark.run_sync(amr.Job(), amr.saved("kept"))
    assert {type(point) for point, _ in result} == {Point}
    table = result.to_arrow(key=("word", "zero"))
    assert dict(zip(table["word"].to_pylist(), table["value"].to_pylist(), strict=True)) == COUNTS


def test_a_task_that_fails_once_counts_once(spark, text):
    def dying(line):
        yield from words(line)
        if amr.context().attempt == 1 and line == LINES[300]:
            os._exit(1)

    def raising(word, counts):
        if amr.context().attempt == 1 and word == "the":
            raise OSError("once")
        yield word, sum(counts)

    result = spark.run_sync(amr.Job(map=dying, reduce=raising), text, output="out")
    lines = b"".join(parts("out").values()).decode().splitlines()
    assert sorted(lines) == sorted(f"{word}\t{count}" for word, count in COUNTS.items())
    assert result.report["user_counters"] == {"lines": {"read": len(LINES)}}
    assert result.counters["failed_attempts"] == 2


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("word_count", "in.txt"),
        ("inverted_index", "in.txt"),
        ("top_words:exact", "in.txt"),
        ("cooccurrence:stripes", "in.txt"),
        ("mean_temperature", "weather"),
        ("record_quality", "weather"),
        ("sessions", "clicks"),
        ("join", [Path("patents"), Path("citations")]),
        ("max_temperature", "weather"),
        ("patents_by_country", "patents"),
    ],
)
def test_examples_give_the_local_answer(spark, local, text, name, source):
    for file, lines in {
        "weather": (f"{'0' * 15}{1950 + n % 2}{'0' * 68}{n:+05}{n % 3}" for n in range(99)),
        "clicks": ["user,time", *(f"u{n % 5},{n * 7919 % 50_000}" for n in range(400))],
        "patents": (f"{n};;;;country{n % 3}" for n in range(50)),
        "citations": (f"{n};{n % 60}" for n in range(400)),
    }.items():
        Path(file).write_text("\n".join(lines))
    ours, theirs = (e.run_sync(example(name), source, split_size=2000) for e in (local, spark))
    assert theirs.pairs == ours.pairs != []
    assert theirs.report["user_counters"] == ours.report["user_counters"]


def test_pagerank_gives_the_local_ranks(spark, local):
    pagerank = runpy.run_path(str(EXAMPLES / "pagerank.py"))["pagerank"]
    edges = ["1 2", "2 3", "3 1", "1 3"]
    ours, theirs = (asyncio.run(pagerank(engine, edges, 0.1)) for engine in (local, spark))
    assert theirs == pytest.approx(ours)
    assert len(set(ours.values())) > 1


def test_an_error_is_amrs_own_and_leaves_no_output(spark, text):
    with pytest.raises(amr.TaskError, match=r"in\.txt, line 1\b.*ZeroDivisionError") as caught:
        spark.run_sync(amr.Job(map=lambda line: 1 / 0), text, output="out")
    assert "java" not in str(caught.value).lower()
    assert os.listdir() == ["in.txt"]


def test_the_callers_settings_hold_and_leave_with_their_run(spark):
    readers = [read for _, read in SETTINGS.values()]

    def read_all():
        return [read() for read in readers]

    before = read_all()
    with ExitStack() as undo:
        for change, _ in SETTINGS.values():
            change(undo)
        assert answer(spark, read_all, mappers=1) == read_all()
    assert [answer(spark, read_all, mappers=1) for _ in range(2)] == [before] * 2


def test_workers_that_outlive_a_run_have_the_callers_code_and_globals(spark, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    code = (
        "LIMIT, seen = 0, []\ndef map(n):\n    seen.append(n)\n    yield n, ({}, LIMIT, len(seen))"
    )
    for version in (1, 22):
        (tmp_path / "reloaded.py").write_text(code.format(version))
        importlib.invalidate_caches()
        module = importlib.reload(importlib.import_module("reloaded"))
        module.LIMIT = version
        result = spark.run_sync(amr.Job(map=module.map), amr.splits([0], [1]), reducers=0)
        assert result.to_dict() == dict.fromkeys((0, 1), (version, version, 1))
    with mock.patch.object(module, "seen"), pytest.raises(amr.UsageError, match="seen is a mock"):
        spark.run_sync(amr.Job(map=module.map), [0])
    del sys.modules["reloaded"]


def test_coverage_has_the_lines_that_executors_ran(spark, tmp_path):
    def remote():
        return 1

    coverage = pytest.importorskip("coverage")
    measuring = coverage.Coverage(tmp_path / "lines", config_file=False, include=__file__)
    with measuring.collect():
        (lambda: None)()  # A file is measured once the caller has run some of it.
        answer(spark, remote, mappers=1)
    assert remote.__code__.co_firstlineno + 1 in measuring.get_data().lines(__file__)


async def test_the_records_are_held_back_while_an_attempt_that_lost_still_runs():
    """Spark speculates only on another host, so its tracker is played here."""
    rdd, running = mock.Mock(), [0, 1, 1]
    tracker = rdd.context.statusTracker()
    tracker.getJobIdsForGroup.return_value = [0]
    tracker.getJobInfo.return_value = mock.Mock(status="SUCCEEDED", stageIds=[0])
    tracker.getStageInfo.side_effect = lambda _: mock.Mock(numActiveTasks=running.pop())
    assert await jobs.collect(rdd) is rdd.collect()
    assert running == []


def square(number):
    return number * number


def test_draws_logs_and_pools_are_those_of_the_local_engine(spark, local, caplog):
    generator = random.Random(7)

    def work(number):
        logging.getLogger("shop").info("split %d", number)
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            yield number, (generator.random(), pool.submit(square, number).result())

    caplog.set_level(logging.INFO, "shop")
    splits = amr.splits(*[[n] for n in range(4)])
    found = [
        one.run_sync(amr.Job(map=work), splits, reducers=0).to_dict() for one in (spark, local)
    ]
    assert found[0] == found[1]
    assert sorted(caplog.messages) == sorted([f"split {n}" for n in range(4)] * 2)
    with pytest.raises(amr.TaskError):
        answer(spark, lambda: logging.getLogger("shop").info("last words") or 1 / 0)
    assert caplog.messages[-1] == "last words"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_executors_that_run_as_another_user_write_the_output(spark):
    class AsNobody(amr.Files):
        def write_blocks(self, part, attempt, blocks):
            blocks, mask = list(blocks), os.umask(0o077)
            os.seteuid(65534)
            try:
                return super().write_blocks(part, attempt, blocks)
            finally:
                os.seteuid(0)
                os.umask(mask)

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        spark.run_sync(amr.Job(), [("a", 1)], reducers=1, output=AsNobody(f"{folder}/out"))
        [part] = Path(folder).glob("out/part-*")
        assert (part.read_text(), part.stat().st_uid) == ("a\t1\n", 65534)
        assert part.stat().st_mode & 0o777 == 0o644
        assert os.listdir(folder) == ["out"]


async def test_an_attempt_that_spark_has_killed_writes_nothing_after_the_commit(
    spark, session, tmp_path
):
    """Spark kills a speculative attempt that lost in the same way."""
    first, log = tmp_path / "first", tmp_path / "log"

    class Slow(amr.Sink):
        def write(self, part, attempt, pairs):
            list(pairs)
            if not first.exists():
                first.write_text(f"{attempt - 1} {os.getpid()}")
                for _ in range(3000):
                    with log.open("a") as file:
                        file.write("write\n")
                    time.sleep(0.01)

        def commit(self, receipts):
            with log.open("a") as file:
                file.write("commit\n")

    async with spark.start(amr.Job(), [(1, 1)], mappers=1, reducers=0, output=Slow()) as run:
        while not log.exists():
            await asyncio.sleep(0.01)
        attempt, pid = map(int, first.read_text().split())
        assert session.sparkContext._jsc.sc().killTaskAttempt(attempt, True, "it lost")
        await run.result()
    while psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie":
        assert log.read_text().endswith("commit\n")
        await asyncio.sleep(0.05)
    assert log.read_text().endswith("commit\n")


def test_cancelling_stops_the_tasks(spark, session, text):
    def stuck(line):
        Path("started").touch()
        time.sleep(600)

    async def watch():
        async with spark.start(amr.Job(map=stuck), text, output="out") as run:
            async for event in run.events():
                events.append(event)
                if os.path.exists("started"):
                    break

    events = []
    asyncio.run(watch())
    assert isinstance(events[-1], amr.Progress)
    assert session.sparkContext.statusTracker().getActiveJobsIds() == []
    assert sorted(os.listdir()) == ["in.txt", "started"]
    assert spark.run_sync(WORD_COUNT, text).to_dict() == COUNTS


@pytest.mark.parametrize(
    "option",
    [
        {"network": "1Gbit/s"},
        {"faults": [amr.testing.Kill("reducer-0")]},
        {"max_attempts": 2},
        {"retry_on": OSError},
        {"task_timeout": 5},
    ],
)
def test_what_spark_cannot_honour_is_refused_by_name(spark, option):
    with pytest.raises(amr.UsageError, match=f"SparkEngine cannot honour the option {min(option)}"):
        spark.run_sync(WORD_COUNT, LINES, **option)


def test_something_else_than_a_session_is_refused():
    with pytest.raises(amr.UsageError, match="needs a running SparkSession"):
        SparkEngine("local[2]")


def test_a_task_that_differs_on_its_second_run_is_caught():
    flow = (Task(Kind.MAP, 0), Task(Kind.REDUCE, 1))
    sender = Account(sent={flow: 7}, loaded={"part-r-00000": 3})
    _check_flows([sender, Account(received={flow: 7})], {"part-r-00000": 3})
    with pytest.raises(amr.WorkerLost, match="map-0 again"):
        _check_flows([sender, Account(received={flow: 8})], {})
    with pytest.raises(amr.WorkerLost, match="part-r-00000 again"):
        _check_flows([sender, Account(received={flow: 7})], {"part-r-00000": 4})


def test_the_test_cluster_listens_on_loopback_only(session):
    java = psutil.Process(session.sparkContext._gateway.proc.pid)
    sockets = [s for p in (java, *java.children(recursive=True)) for s in p.net_connections()]
    addresses = {s.laddr.ip.removeprefix("::ffff:") for s in sockets if s.status == "LISTEN"}
    assert addresses and addresses <= {"127.0.0.1", "::1"}


def test_the_code_in_the_manual_runs(session):
    page = (Path(__file__).parents[2] / "docs" / "spark.md").read_text()
    names = {"__name__": "__main__"}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["result"].counters["map_input_records"] == 2


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast", "spread"])
def test_joins(spark, strategy):
    left = [(n % 50 if n % 3 == 0 else 0, n) for n in range(900)]
    right = [Point(key, str(key)) for key in range(40)]
    job = amr.join(0, lambda point: point.x, how="left", strategy=strategy)
    result = spark.run_sync(job, amr.union(left=left, right=right))
    matches = {point.x: point for point in right}
    assert Counter(result.pairs) == Counter((row[0], (row, matches.get(row[0]))) for row in left)
    assert (result.report["skew"]["imbalance"] > 1.25) == (strategy == "shuffle")


def test_a_combiner_is_guarded_and_keeps_its_own_precision(spark):
    def quarters(n):
        with decimal.localcontext(prec=6):
            yield "t", decimal.Decimal(n % 100 + 1) / 4

    def total(key, values):
        yield key, sum(values)

    job = amr.Job(map=quarters, combiner=total, reduce=total)
    assert spark.run_sync(job, range(48_000), memory="100kB").pairs == [("t", 606_000)]
    job = amr.Job(combiner=total, reduce=lambda key, values: [(key, len(values))])
    with pytest.raises(amr.CombinerError, match="counts partial results"):
        spark.run_sync(job, [("k", 1)] * 6)
