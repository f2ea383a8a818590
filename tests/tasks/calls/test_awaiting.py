"""Async maps, on both engines that run here."""

import asyncio
import os
from functools import partial
from pathlib import Path

import pytest

import amr
from amr.testing import InlineEngine, Kill, check_job


@pytest.fixture(params=["processes", "inline"])
def either(request, engine):
    return engine if request.param == "processes" else InlineEngine(mappers=2)


async def doubled(n):
    await asyncio.sleep((n * 7919 % 5) / 1000)
    return [(n % 3, 2 * n)]


async def twice(n):
    reused = [n]
    yield n % 3, reused
    await asyncio.sleep((n * 7919 % 5) / 1000)
    reused.append(0)
    yield n % 3, reused


def in_order(pairs):
    return sorted(pairs, key=lambda pair: pair[0])


def test_pairs_keep_the_order_of_the_input(either):
    run = partial(either.run_sync, source=range(700), reducers=1)
    assert run(amr.Job(map=doubled)).pairs == in_order((n % 3, 2 * n) for n in range(700))
    expected = [(n % 3, value) for n in range(700) for value in ([n], [n, 0])]
    assert run(amr.Job(map=twice), reducers=0).pairs == expected
    assert run(amr.Job(map=twice), reducers=2, partition="range").pairs == in_order(expected)


class InFlight(amr.Mapper):
    """No call ends before `concurrency` have begun, and the first waits for a much later one."""

    async def setup(self):
        self.now = self.most = 0
        self.full, self.late = asyncio.Event(), asyncio.Event()

    async def map(self, n):
        self.now += 1
        self.most = max(self.most, self.now)
        if self.now == amr.context().params["goal"]:
            self.full.set()
        await (self.late if n == 0 else self.full).wait()
        if n == 60:
            self.late.set()
        await asyncio.sleep(0)
        self.now -= 1
        amr.counter("calls", "done").increment()

    async def cleanup(self):
        yield "most", self.most


@pytest.mark.parametrize("options", [{}, {"concurrency": 5}])
def test_so_many_calls_are_in_flight(either, options):
    goal = options.get("concurrency", 64)
    job = amr.Job(map=InFlight())
    result = either.run_sync(job, range(300), mappers=1, params={"goal": goal}, **options)
    assert result.pairs == [("most", goal)]
    assert result.report["user_counters"] == {"calls": {"done": 300}}


async def test_calls_to_an_http_server_overlap(engine):
    """The server answers only once 100 requests are waiting, which takes both mappers."""
    waiting = asyncio.Barrier(100)

    async def answer(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        await waiting.wait()
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + path.upper())
        writer.close()

    async def get(path):
        reader, writer = await asyncio.open_connection(*amr.context().params["address"])
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        yield path, (await reader.read()).split()[-1].decode()
        writer.close()

    paths = [f"/w{n}" for n in range(100)]
    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=256) as server:
        params = {"address": server.sockets[0].getsockname()}
        result = await engine.run(amr.Job(map=get), paths, reducers=0, params=params)
    assert result.pairs == [(path, path.upper()) for path in paths]


async def fragile(n):
    yield n, "before"
    await asyncio.sleep(0.01 if n == 7 else 0)
    if n in (7, 9):
        raise KeyError(n)
    yield n, "after"


def test_the_first_bad_record_fails_the_run_or_is_skipped_whole(either):
    with pytest.raises(amr.TaskError, match=r"(?s)map failed at the input, record 8.*in fragile"):
        either.run_sync(amr.Job(map=fragile), range(20), mappers=1)
    result = either.run_sync(amr.Job(map=fragile), range(20), reducers=0, skip_bad_records=2)
    good = [n for n in range(20) if n not in (7, 9)]
    assert result.pairs == [(n, when) for n in good for when in ("before", "after")]
    assert [record["place"][-2:] for record in result.report["skipped"]] == [" 8", "10"]


async def no_pair(_):
    return "text"


async def exits(_):
    raise SystemExit(3)


async def awaits_an_exit(_):
    await asyncio.gather(exits(_))


async def awaits_a_cancelled_task(_):
    task = asyncio.create_task(asyncio.sleep(9))
    task.cancel()
    await task


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (no_pair, r"no_pair\(\) returned 'text'"),
        (lambda n: doubled(n), "make the map itself an async def"),
        (exits, "record 1: SystemExit"),
        (awaits_an_exit, "record 1: SystemExit"),
        (awaits_a_cancelled_task, "record 1.*cancelled"),
    ],
)
@pytest.mark.filterwarnings("ignore:coroutine .* never awaited")
def test_odd_endings_are_task_errors(either, function, message):
    with pytest.raises(amr.TaskError, match=message):
        either.run_sync(amr.Job(map=function), [1])


def test_retries_count_every_record_once(engine):
    async def flaky(n):
        amr.counter("calls", "made").increment()
        await asyncio.sleep(0)
        if n == 30 and amr.context().attempt == 1:
            raise ConnectionError
        return [("sum", n)]

    job, faults = amr.Job(map=flaky, reduce=amr.Sum()), [Kill("mapper-1", "map")]
    result = engine.run_sync(job, range(100), retry_on=ConnectionError, faults=faults)
    assert result.pairs == [("sum", 4950)]
    assert result.report["user_counters"] == {"calls": {"made": 100}}
    assert [a for a in result.report["attempts"] if a["outcome"] != "committed"]


def test_a_call_that_never_ends_is_a_stall(engine):
    async def stuck(_):
        await asyncio.Event().wait()

    with pytest.raises(amr.WorkerLost, match="stalled"):
        engine.run_sync(amr.Job(map=stuck), [1], task_timeout=0.5, max_attempts=1)


async def test_cancelling_the_run_ends_the_calls(either, tmp_path):
    async def stuck(path):
        Path(path).write_text(str(os.getpid()))
        try:
            await asyncio.Event().wait()
        finally:
            Path(path).write_text("unwound")

    note = tmp_path / "note"
    async with either.start(amr.Job(map=stuck), [str(note)]):
        while not (note.exists() and note.read_text()):
            await asyncio.sleep(0.01)
    if isinstance(either, InlineEngine):
        assert note.read_text() == "unwound"
    else:
        assert not pytest.importorskip("psutil").pid_exists(int(note.read_text()))


def test_pairs_behind_a_slow_call_are_bounded(either):
    class Flood(amr.Mapper):
        made = 0

        async def map(self, n):
            if n == 0:
                await asyncio.sleep(0.2)
                yield "made", self.made
            for _ in range(200):
                self.made += 1
                yield "bulk", bytes(1000)

    job = amr.Job(map=Flood(), reduce=lambda key, values: [(key, (len(values), values[0]))])
    counts = either.run_sync(job, range(20), mappers=1, memory="1MB").to_dict()
    assert counts["bulk"][0] == 4000
    assert counts["made"][1] < 200


def test_one_loop_serves_all_splits(either):
    loops = []

    async def note(_):
        loops.append(asyncio.get_running_loop())
        yield len(set(loops)), 1

    job = amr.Job(map=note, reduce=amr.Sum())
    assert either.run_sync(job, amr.splits([1], [2], [3]), mappers=1).pairs == [(1, 3)]


async def test_check_job_and_trace_take_an_async_map(engine):
    job = amr.Job(map=doubled, reduce=amr.Sum())
    check_job(job, range(6))
    steps = (await engine.run(job, [4], trace=True)).trace
    assert (steps[0].values_in, steps[0].pairs_out) == ([4], [(1, 8)])
