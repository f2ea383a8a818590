"""Each task draws its own random numbers, and a seed fixes them."""

import logging
import random
import statistics
from random import random as draw

import numpy as np
import pytest

import amr
from amr.testing import InlineEngine, Kill

EIGHT = amr.splits(*[[n] for n in range(8)])


class Holding(amr.Mapper):
    def __init__(self, generator):
        self.generator = generator

    def map(self, number):
        yield number, self.generator.random()


def draws(engine, map, **options):
    return engine.run_sync(amr.Job(map=map), EIGHT, **options).to_dict()


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_seeded_generator_gives_one_answer_in_any_setting(engine, module, make):
    m = module("generator = None\ndef map(number):\n    yield number, generator.random()")
    m.generator = generator = make(7)
    expected = draws(engine, Holding(generator))
    assert len(set(expected.values())) == 8
    assert draws(engine, m.map, mappers=3, faults=[Kill("mapper-0")]) == expected
    assert draws(engine, lambda number: [(number, generator.random())], mappers=1) == expected
    for map in (m.map, Holding(generator)):
        assert draws(InlineEngine(), map) == expected
    assert generator.random() == make(7).random()
    assert draws(InlineEngine(), Holding(make(8))) != expected


@pytest.mark.parametrize(
    ("seed", "function"),
    [
        (random.seed, lambda: draw()),
        (random.seed, lambda: random.gauss()),
        (np.random.seed, lambda: np.random.normal()),
    ],
)
def test_the_global_generators_follow_the_callers_seed_and_move_on(engine, seed, function):
    found = []
    for one in (engine, InlineEngine()):
        seed(1)
        found.append([draws(one, lambda number: [(number, function())]) for _ in range(2)])
    seed()
    assert found[0] == found[1]
    assert len({number for run in found[0] for number in run.values()}) == 16


def test_a_generator_with_no_seed_does_not_repeat_itself(any_engine):
    mapper = Holding(np.random.default_rng())
    assert len({x for _ in range(2) for x in draws(any_engine, mapper).values()}) == 16


def test_children_of_a_generator_differ_between_tasks(any_engine):
    parent = np.random.default_rng(1)
    found = draws(any_engine, lambda number: [(number, parent.spawn(1)[0].random())])
    assert len(set(found.values())) == 8


def test_a_job_that_draws_nothing_leaves_the_callers_generator_alone(any_engine):
    before = random.getstate()
    draws(any_engine, lambda number: [(number, 1)])
    assert random.getstate() == before


def test_a_library_that_draws_unseen_follows_the_callers_seed(engine):
    def sample(number):
        yield number, statistics.NormalDist().samples(1)[0]

    found = []
    for one in (engine, InlineEngine()):
        random.seed(1)
        found.append([draws(one, sample) for _ in range(2)])
    random.seed()
    assert found[0] == found[1]
    assert len({number for run in found[0] for number in run.values()}) == 16


def test_simulated_hosts_draw_log_and_see_what_real_workers_do(engine, module, caplog):
    m = module("LIMIT = 1")
    m.LIMIT, generator = 5, random.Random(7)

    def work(number):
        logging.getLogger("shop").warning("split %d", number)
        yield number, (m.LIMIT, generator.random())

    assert draws(engine, work, cluster=amr.Cluster(3, cores=2)) == draws(engine, work)
    assert sorted(caplog.messages) == sorted([f"split {n}" for n in range(8)] * 2)


def test_the_jobs_of_a_chain_draw_different_numbers(any_engine):
    generator = random.Random(1)
    job = amr.Job(map=lambda record: [(record, generator.random())])
    [((_, first), second)] = any_engine.run_sync(job.then(job), [0], reducers=1).pairs
    assert first != second
