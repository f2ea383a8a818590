"""For random jobs and data, every setting gives the plain-Python answer.

Small cases vary the most. Large ones reach the paths that only size turns on, and prove it.
"""

import inspect
import math
import operator
import random
import statistics
from collections import Counter
from decimal import Decimal, localcontext
from functools import reduce
from typing import NamedTuple

import numpy as np
import pytest

import amr
from amr.tasks.combine import kernels
from amr.tasks.reduce.paging import LargeGroup
from amr.testing import InlineEngine
from tests.support.plain import grouped, same

KEYS = [
    lambda n: f"key {n}",
    lambda n: n * 1_000_003 - 50,
    lambda n: n / 4,
    lambda n: (n % 7, f"\0{n}"),
    lambda n: [n, str(n), (n,), float(n), None, b"%d" % n][n % 6],
    lambda n: "x" * 40 + str(n),
]
VALUES = [
    lambda rng: rng.randint(-100, 100),
    lambda rng: rng.uniform(-5, 5),
    lambda rng: rng.choice([None, 1, 2**62]),
    lambda rng: rng.choice([1, 2.5, None]),
    lambda rng: math.nan if rng.random() < 0.01 else rng.random(),
]
CONTAINERS = [
    lambda rng: [rng.randint(0, 9) for _ in range(rng.randint(0, 3))],
    lambda rng: {rng.choice("abc"): rng.choice([1, 0.5, None]), "tags": ["x"] * rng.randint(0, 2)},
    lambda rng: (rng.randint(0, 9), {rng.randint(0, 3)}, Decimal(rng.randint(0, 99)) / 4),
    lambda rng: np.array([rng.randint(0, 255), 7], np.uint8),
]


def decimals(rng):
    return Decimal(f"{rng.randint(-(10**30), 10**30)}e-{rng.choice([2, 18])}")


def vectors(rng):
    return np.array([rng.randint(0, 255), 200], np.uint8)


def stripes(rng):
    return Counter({rng.choice("abcd"): rng.randint(1, 3)})


def exact_sum(values):
    with localcontext(prec=99):
        return sum(values)


def numeric(function):
    def answer(values):
        present = [value for value in values if value is not None]
        if any(value != value for value in present):
            return math.nan
        return function(present) if present else None

    return answer


class Spread(amr.Aggregator):
    def start(self, value):
        return Counter([repr(value)])

    def merge(self, a, b):
        a.update(b)
        return a

    def finish(self, state):
        return sorted(state.items())


def total(key, values):
    yield key, numeric(sum)(values)


def listed(key, values):
    yield key, list(values)


def as_is(value):
    return value


def size(value):
    return len(repr(value))


def concatenated(key, lists):
    yield key, sorted(item for items in lists for item in items)


class Case(NamedTuple):
    """A job's fields, what the map makes of a value, and the answer for a key's mapped values."""

    fields: dict
    prepare: object
    answer: object
    values: list = VALUES


JOBS = [
    ({"reduce": amr.Sum()}, as_is, numeric(sum)),
    ({"reduce": amr.Min()}, as_is, numeric(min)),
    ({"reduce": amr.Max()}, as_is, numeric(max)),
    ({"reduce": amr.Count()}, as_is, len),
    ({"reduce": amr.Mean()}, as_is, numeric(statistics.fmean)),
    ({"reduce": amr.Variance()}, as_is, numeric(lambda v: float(statistics.pvariance(v)))),
    ({"reduce": amr.Distinct()}, repr, set),
    ({"reduce": amr.Top(3)}, size, lambda values: sorted(values, reverse=True)[:3]),
    ({"reduce": amr.Fold(operator.xor)}, size, lambda values: reduce(operator.xor, values)),
    ({"reduce": Spread()}, as_is, lambda values: sorted(Counter(map(repr, values)).items())),
    (
        {"reduce": amr.Fields(n=amr.Count(), x=amr.Mean())},
        lambda value: {"x": value, "n": 0},
        lambda rows: {"n": len(rows), "x": numeric(statistics.fmean)([r["x"] for r in rows])},
    ),
    ({"reduce": total, "combiner": total}, as_is, numeric(sum)),
    ({"reduce": listed}, lambda value: (value, [repr(value)]), list),
    ({"reduce": listed, "order_by": size}, as_is, lambda values: sorted(values, key=size)),
    ({}, as_is, list),
    ({"reduce": amr.Sum()}, as_is, exact_sum, [decimals]),
    ({"reduce": amr.Max()}, as_is, max, [decimals]),
    ({"reduce": amr.Sum()}, as_is, lambda v: np.sum(v, axis=0, dtype=np.int64), [vectors]),
    ({"reduce": amr.Mean()}, as_is, lambda values: np.mean(values, axis=0), [vectors]),
    ({"reduce": amr.Fold(operator.iadd)}, as_is, lambda v: sum(v, Counter()), [stripes]),
    (
        {"reduce": concatenated, "combiner": concatenated},
        as_is,
        lambda lists: next(concatenated(None, lists))[1],
        CONTAINERS[:1],
    ),
    *[({"reduce": listed}, as_is, list, [container]) for container in CONTAINERS],
]
CASES = [Case(*job) for job in JOBS]


def random_options(rng, job):
    partitions = ["hash", "range", "balanced", lambda key, reducers: reducers - 1]
    return {
        "mappers": rng.randint(1, 3),
        "reducers": rng.randint(1, 4),
        "combine": rng.choice(["off", "task", "node", "auto"]),
        "partition": rng.choice(partitions + ["spread"] * 2 * job.can_combine),
        "compression": rng.choice(["none", "zstd", "zstd:7"]),
        "memory": rng.choice(["10kB", "60kB", "256MB"]),
        "split_size": rng.choice([None, "5kB"]),
        "network": rng.choice([None, None, "1Gbit/s"]),
    }


def check(engine, case, splits, options):
    """Run a case, and compare its answer and its counters with plain Python's."""
    prepare = case.prepare

    def mapper(pair):
        if pair[2]:
            is_generator = inspect.currentframe().f_code.co_flags & inspect.CO_GENERATOR
            amr.counter("map", "as written" if is_generator else "recompiled").increment()
        yield pair[0], prepare(pair[1])

    marked = [[(*pair, pair is split[-1]) for pair in split] for split in splits]
    source = amr.splits(*marked) if len(marked) > 1 else marked[0]
    result = engine.run_sync(amr.Job(map=mapper, **case.fields), source, **options)

    groups = grouped((key, prepare(value)) for split in splits for key, value in split)
    got = result.to_dict() if case.fields else grouped(result.pairs)
    assert same({key: case.answer(values) for key, values in groups.items()}, got), options
    counters, count = result.counters, sum(map(len, splits))
    assert counters["map_output_records"] == count
    assert counters["reduce_input_groups"] == len(groups)
    removed = counters["combine_input_records"] - counters["combine_output_records"]
    assert counters["shuffle_records"] == count - removed
    removed += counters["reduce_combine_input_records"] - counters["reduce_combine_output_records"]
    assert counters["reduce_input_records"] == count - removed
    return result


@pytest.mark.parametrize("seed", range(2 * len(CASES)))
def test_a_small_random_job(engine, seed):
    rng, case = random.Random(seed), CASES[seed % len(CASES)]
    key_of, value_of = rng.choice(KEYS), rng.choice(case.values)
    keys = rng.choice([3, 200, 100_000])
    records = [(key_of(int(keys ** rng.random())), value_of(rng)) for _ in range(2500)]
    check(engine, case, [records], random_options(rng, amr.Job(**case.fields)))


def spy_on(monkeypatch, owner, name):
    """Return a list that fills with what a function returns."""
    results, function = [], getattr(owner, name)

    def spy(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, spy)
    return results


@pytest.mark.parametrize("seed", range(len(CASES)))
def test_a_large_random_job_takes_every_fast_path(engine, monkeypatch, seed):
    rng, case = random.Random(seed), CASES[seed]
    job, key_of = amr.Job(**case.fields), rng.choice(KEYS)
    value_of = rng.choice([kind for kind in case.values if kind is not VALUES[2]])
    # Half of the values have one key, which is too many to hold.
    keys = [rng.choice([0, rng.randrange(300)]) for _ in range(21_000)]
    records = [(key_of(key), value_of(rng)) for key in keys]
    splits = [records[:20_500], records[20_500:]]
    folds, pages = spy_on(monkeypatch, kernels, "fold"), spy_on(monkeypatch, LargeGroup, "add")

    options = random_options(rng, job) | {"memory": "60kB", "combine": "off", "partition": "hash"}
    inline = check(InlineEngine(), case, splits, options | {"network": None, "reducers": 1})
    assert inline.report["user_counters"]["map"]["recompiled"]
    assert inline.counters["spilled_records"]
    assert pages
    if kernels.has_kernel(job.reduce) and case.values is VALUES:
        assert folds
        assert all(states is not None for states in folds)

    options = random_options(rng, job) | {
        "combine": rng.choice(["task", "node"]),
        "memory": "200kB",
    }
    result = check(engine, case, splits, options)
    assert result.report["user_counters"]["map"]["recompiled"]
    assert bool(result.counters["combine_input_records"]) == job.can_combine
