import time

import pyarrow.compute as pc
import pytest

import amr
from amr.tasks import tracing
from amr.testing import InlineEngine, Kill

LINE = "hello edison hello kevin"
MAPPED = ("map", "map-0", None, [LINE], [(word, 1) for word in LINE.split()])
COUNTS = {"edison": 1, "hello": 2, "kevin": 1}
TRACED = {"trace": True, "reducers": 1}


def words(line):
    for word in line.split():
        yield word, 1


def total(key, values):
    yield key, sum(values)


def test_with_no_combiner_the_reducer_gets_every_pair(amr_engine):
    trace = amr_engine.run_sync(amr.Job(map=words, reduce=total), [LINE], **TRACED).trace
    reduced = [("reduce", "reduce-0", w, [1] * n, [(w, n)]) for w, n in COUNTS.items()]
    assert trace == [MAPPED, *reduced]


@pytest.mark.parametrize("parts", [{"combiner": total, "reduce": total}, {"reduce": amr.Sum()}])
def test_each_group_is_seen_entering_and_leaving_the_combiner(amr_engine, parts):
    trace = amr_engine.run_sync(amr.Job(map=words, **parts), [LINE], **TRACED).trace
    combined = [("combine", "map-0", w, [1] * n, [(w, n)]) for w, n in COUNTS.items()]
    reduced = [("reduce", "reduce-0", w, [n], [(w, n)]) for w, n in COUNTS.items()]
    assert trace == [MAPPED, *combined, *reduced]


def test_an_aggregator_shows_its_states(amr_engine):
    source = amr.splits([("k", 2), ("k", 2)], [("k", 11)])
    result = amr_engine.run_sync(amr.Job(reduce=amr.Mean()), source, combine="task", **TRACED)
    assert result.trace[-1] == ("reduce", "reduce-0", "k", [(4, 2), (11, 1)], [("k", 5)])


def test_values_are_shown_as_they_were_before_the_call(amr_engine):
    def grow(key, values):
        values[0].append("more")
        yield key, values[0]

    def mapper(record):
        record.append("mapped")
        yield "k", record

    job = amr.Job(map=mapper, combiner=grow, reduce=grow)
    trace = amr_engine.run_sync(job, [[]], **TRACED).trace
    assert [step.values_in for step in trace] == [[[]], [["mapped"]], [["mapped", "more"]]]


def test_cleanup_and_batches_are_steps(amr_engine):
    class Lines(amr.Mapper):
        def map(self, record):
            return None

        def cleanup(self):
            yield "done", 1

    trace = amr_engine.run_sync(amr.Job(map=Lines()), ["a"], trace=True, reducers=0).trace
    assert [step[3:] for step in trace] == [(["a"], []), ([], [("done", 1)])]
    job = amr.Job(map_batches=lambda batch: (pc.utf8_upper(batch["line"]), 1))
    trace = amr_engine.run_sync(job, ["a"], trace=True, reducers=0).trace
    assert [step[3:] for step in trace] == [([{"line": "a"}], [("A", 1)])]


@pytest.mark.parametrize(
    "options", [{"partition": "range"}, {"faults": [Kill("mapper-0", during="map")]}]
)
def test_samples_and_failed_attempts_are_left_out(amr_engine, options):
    job = amr.Job(map=words, reduce=total)
    trace = amr_engine.run_sync(job, [LINE], trace=True, **options).trace
    assert [step for step in trace if step.phase == "map"] == [MAPPED]


def test_tracing_changes_no_pair_or_counter(amr_engine):
    job = amr.Job(map=words, combiner=total, reduce=total)
    plain, traced = (amr_engine.run_sync(job, [LINE] * 3, trace=on) for on in (False, True))
    assert (plain.pairs, plain.counters, plain.trace) == (traced.pairs, traced.counters, [])


def test_steps_are_in_the_order_of_their_tasks_whichever_ends_first(amr_engine):
    def slow_at_first(line):
        time.sleep(0.1 if line == "a" else 0)
        yield line, 1

    source = amr.splits(["a"], ["b"])
    trace = amr_engine.run_sync(amr.Job(map=slow_at_first), source, **TRACED).trace
    assert [step.task for step in trace] == ["map-0", "map-1", "reduce-0", "reduce-0"]


def test_a_large_input_is_refused(monkeypatch):
    monkeypatch.setattr(tracing, "MOST_STEPS", 10)
    with pytest.raises(amr.UsageError, match="for small inputs"):
        InlineEngine().run_sync(amr.Job(map=words), [LINE] * 11, trace=True, mappers=1)
