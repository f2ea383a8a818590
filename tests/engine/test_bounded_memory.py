"""Small versions of the jobs in scripts/memory.py. They bound what is held at once, in bytes."""

import asyncio
import os
from collections import Counter

import pytest

import amr
from amr.engine.input.iterables import Spooler
from amr.records.batch import Batch
from amr.tasks.calls import emitter
from amr.tasks.map.buffer import MapBuffer
from amr.testing import InlineEngine

MB = 1_000_000


def watch(monkeypatch, owner, name, measure):
    """Return a list that gets `measure(result, *arguments)` for each call of a function."""
    seen, function = [], getattr(owner, name)

    def watched(*arguments, **named):
        result = function(*arguments, **named)
        seen.append(measure(result, *arguments))
        return result

    monkeypatch.setattr(owner, name, watched)
    return seen


def text(n):
    yield n, "x" * (MB if n > 5000 else 1)


def every_50th(n):
    yield n, b"x" * (MB if n % 50 == 25 and n > 3000 else 1)


def in_a_tuple(n):
    for _ in range(1):
        yield n, (n, "x" * (MB if n > 5000 else 1))


def in_a_row(n):
    row = {"n": n, "text": "x" * (MB if n > 5000 else 1)}
    yield n, row


def nested(n):
    yield n, (n, ["x" * (MB if n > 5000 else 1)])


def one_object(n, large=b"x" * MB):
    yield n, large if n > 5000 else None


@pytest.mark.parametrize("recompiled", [False, True])
@pytest.mark.parametrize("function", [text, every_50th, in_a_tuple, in_a_row, nested, one_object])
def test_values_that_suddenly_grow_end_their_block(monkeypatch, function, recompiled):
    monkeypatch.setattr(emitter, "_RECOMPILE_PAST_PAIRS", 0 if recompiled else 10**9)
    sizes = watch(monkeypatch, MapBuffer, "add", lambda _, __, batch: batch.size_bytes)
    job = amr.Job(map=function, reduce=amr.Count())
    result = InlineEngine().run_sync(job, amr.splits(range(5030)))
    assert result.to_dict() == dict.fromkeys(range(5030), 1)
    assert sum(sizes) > 25 * MB
    assert max(sizes) < 4 * MB


def growing_keys(n):
    yield (n, "x" * (20_000 if n > 5000 else 1)), 1


@pytest.mark.parametrize("recompiled", [False, True])
def test_keys_that_suddenly_grow_end_their_block(monkeypatch, recompiled):
    monkeypatch.setattr(emitter, "_RECOMPILE_PAST_PAIRS", 0 if recompiled else 10**9)
    sizes = watch(monkeypatch, MapBuffer, "add", lambda _, __, batch: batch.size_bytes)
    result = InlineEngine().run_sync(amr.Job(map=growing_keys), amr.splits(range(6000)))
    assert sorted(n for (n, _), _ in result.pairs) == list(range(6000))
    assert max(sizes) < 6 * MB


class Sketch(amr.Aggregator):
    def start(self, value):
        return os.urandom(16_000)

    def merge(self, a, b):
        return a

    def finish(self, state):
        return len(state)


@pytest.mark.parametrize("combine", ["node", "off"])
def test_large_states_are_shipped_and_spilled(monkeypatch, combine):
    sizes = watch(monkeypatch, Batch, "concat", lambda whole, *_: whole.values.arrays[0].nbytes)
    pairs = [(n, 1) for n in range(1000)]
    result = InlineEngine().run_sync(amr.Job(reduce=Sketch()), pairs, memory="2MB", combine=combine)
    assert result.to_dict() == dict.fromkeys(range(1000), 16_000)
    assert max(sizes) < 2 * MB
    assert combine == "off" or result.counters["spilled_records"] > 0


class Page(amr.Count):
    def finish(self, state):
        return [str(state) * 100_000]


def pages(key, values):
    yield key, "x" * (100_000 if key > 2000 else 1)


@pytest.mark.parametrize(("reduce", "keys"), [(Page(), 300), (pages, 2300)])
def test_large_results_reach_the_sink_a_few_at_a_time(monkeypatch, tmp_path, reduce, keys):
    blocks, write = [], amr.Files.write_blocks

    def counted(sink, part, attempt, given):
        sized = (blocks.append(len(repr(block.values))) or block for block in given)
        return write(sink, part, attempt, sized)

    monkeypatch.setattr(amr.Files, "write_blocks", counted)
    pairs = [(n, 1) for n in range(keys)]
    InlineEngine().run_sync(amr.Job(reduce=reduce), pairs, output=tmp_path / "out", reducers=1)
    assert sum(blocks) > 29 * MB
    assert max(blocks) < 3 * MB


def many_pairs(fails):
    for n in range(30_000):
        yield n % 7, [fails]
    if fails:
        raise ValueError("late")


def test_a_record_that_may_be_skipped_keeps_its_pairs_out_of_memory(monkeypatch):
    waited = watch(monkeypatch, emitter, "held_back", lambda *_: 1)
    job = amr.Job(map=many_pairs, reduce=amr.Count())
    result = InlineEngine().run_sync(job, [False, True], skip_bad_records=1)
    assert result.to_dict() == Counter(n % 7 for n in range(30_000))
    assert len(waited) == 2


def growing():
    return (str(n).ljust(500_000 if n > 9000 else 1) for n in range(9060))


async def growing_async():
    for record in growing():
        yield record


@pytest.mark.parametrize("records", [growing, growing_async, lambda: list(growing())])
def test_records_that_suddenly_grow_are_drawn_a_few_at_a_time(monkeypatch, records):
    written = watch(monkeypatch, Spooler, "append", lambda _, __, block, ___: len(block))
    drawn = watch(monkeypatch, Spooler, "write", lambda _, __, some: sum(map(len, some)))
    job, source = amr.Job(map=lambda record: [(int(record), 1)]), records()
    result = asyncio.run(InlineEngine().run(job, source, reducers=0))
    assert result.pairs == [(n, 1) for n in range(9060)]
    assert max(written) < 6 * MB
    assert isinstance(source, list) or max(drawn) < 6 * MB
