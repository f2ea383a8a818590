"""Tests of a job, to copy into your project. Run them with: pytest test_word_count.py

The `amr_engine` fixture comes with amr. It runs each job in real processes, over real sockets.
"""

import random
from collections import Counter

import pytest

import amr
from amr.testing import InlineEngine, Kill, check_job


def words(line):
    for word in line.lower().split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


# In your project, import the job from its own module.
job = amr.Job(map=words, combiner=total, reduce=total)


@pytest.fixture(scope="module")
def lines():
    """Text in which a few words are very common, as in real text."""
    rng = random.Random(0)
    vocabulary = [f"word{rank}" for rank in range(1, 501)]
    weights = [1 / rank for rank in range(1, 501)]
    return [" ".join(rng.choices(vocabulary, weights, k=10)) for _ in range(2000)]


def test_the_output(amr_engine):
    result = amr_engine.run_sync(job, ["Hello Edison", "hello Kevin"])
    assert result.to_dict() == {"edison": 1, "hello": 2, "kevin": 1}


def test_the_shuffle_stays_within_its_budget(amr_engine, lines):
    # Compression would hide the loss of the combiner, and combine="auto" may choose to skip it.
    result = amr_engine.run_sync(job, lines, compression="none", combine="node")
    assert result.counters["shuffle_wire_bytes"] < 2 * 6_000  # Each mapper sends each word once.


def test_no_reducer_gets_much_more_than_its_share(amr_engine, lines):
    result = amr_engine.run_sync(job, lines, reducers=4, combine="node")
    assert result.report["skew"]["imbalance"] < 1.25


@pytest.mark.parametrize("fault", [Kill("mapper-0", during="map"), Kill("reducer-1")])
def test_a_killed_worker_changes_nothing(amr_engine, lines, fault):
    result = amr_engine.run_sync(job, lines, faults=[fault])
    assert result.counters["failed_attempts"] == 1
    assert result.to_dict() == Counter(" ".join(lines).split())


def test_the_answer_depends_on_the_input_alone(lines):
    check_job(job, lines[:50])


def test_in_one_process_for_coverage_and_breakpoints():
    assert InlineEngine().run_sync(job, ["A a"]).pairs == [("a", 2)]
