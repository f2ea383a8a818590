"""A method that is `async`, or that yields, is run or refused, and never passed over."""

import asyncio

import pytest

import amr
from amr.testing import InlineEngine


@pytest.fixture(params=["processes", "inline"])
def any_engine(request, engine):
    return engine if request.param == "processes" else InlineEngine()


def made(base, **methods):
    return type("Mine", (base,), methods)()


async def nothing(self, *_):
    pass


class Awaited(amr.Sink):
    def __init__(self):
        self.calls = []

    async def note(self, step):
        await asyncio.sleep(0)
        self.calls.append((step, id(asyncio.get_running_loop())))

    async def prepare(self, overwrite):
        await self.note("prepare")

    def write(self, part, attempt, pairs):
        return list(pairs)

    async def commit(self, receipts):
        await self.note(receipts)

    def abort(self):
        return self.note("abort")


async def test_a_sink_is_awaited_on_the_callers_loop(any_engine):
    loop, sink = id(asyncio.get_running_loop()), Awaited()
    await any_engine.run(amr.Job(), [(1, 2)], reducers=1, output=sink)
    assert sink.calls == [("prepare", loop), ([[(1, 2)]], loop)]
    with pytest.raises(amr.TaskError):
        await any_engine.run(amr.Job(map=lambda _: 1 / 0), [0], output=sink)
    assert sink.calls[-1] == ("abort", loop)


def test_an_async_commit_that_fails_or_yields_fails_the_run(any_engine):
    async def failing(self, receipts):
        raise OSError("no route")

    def yielding(self, receipts):
        yield

    with pytest.raises(amr.OutputError, match=r"Mine\.commit\(\) raised OSError: no route"):
        any_engine.run_sync(amr.Job(), [(1, 2)], output=made(Awaited, commit=failing))
    with pytest.raises(amr.UsageError, match=r"Mine\.commit\(\) must not yield"):
        any_engine.run_sync(amr.Job(), [(1, 2)], output=made(Awaited, commit=yielding))


def test_a_mappers_setup_may_yield_and_be_async(any_engine):
    def plain(self):
        self.factor = 2
        yield "header", 0

    async def awaited(self):
        for pair in plain(self):
            yield pair

    for setup in (plain, awaited):
        mapper = made(amr.Mapper, setup=setup, map=lambda self, n: [(n, n * self.factor)])
        result = any_engine.run_sync(amr.Job(map=mapper), [3], reducers=0)
        assert result.pairs == [("header", 0), (3, 6)]


def test_a_setup_that_would_not_run_is_refused(any_engine):
    def yielding(self):
        yield 1, 1

    reducer = made(amr.Reducer, setup=yielding, reduce=lambda *_: None)
    with pytest.raises(amr.UsageError, match=r"Mine\.setup\(\) must not yield.*cleanup"):
        any_engine.run_sync(amr.Job(reduce=reducer), [(1, 2)])
    mapper = made(amr.Mapper, setup=lambda self: nothing(self), map=lambda *_: None)
    with pytest.raises(amr.UsageError, match=r"Mine\.setup\(\) must be a plain function"):
        any_engine.run_sync(amr.Job(map=mapper), [1])


@pytest.mark.parametrize(
    ("role", "base", "plain", "name"),
    [
        *(("reduce", amr.Reducer, ["reduce"], name) for name in ("setup", "reduce", "cleanup")),
        *(("reduce", amr.Aggregator, ["start", "merge"], name) for name in ("merge", "finish")),
        *(("source", amr.Source, ["splits", "read"], name) for name in ("splits", "read")),
        ("output", amr.Sink, ["commit"], "write"),
    ],
)
def test_other_async_methods_are_refused_by_name(role, base, plain, name):
    given = {role: made(base, **dict.fromkeys(plain, lambda *_: [1]) | {name: nothing})}
    with pytest.raises(amr.UsageError, match=rf"Mine\.{name}\(\) must be a plain.*asyncio\.run"):
        job = amr.Job(reduce=given.get("reduce"))
        InlineEngine().run_sync(job, given.get("source", [(1, 1)]), output=given.get("output"))
