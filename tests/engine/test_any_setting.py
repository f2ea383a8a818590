"""For random jobs and data, every setting gives the plain-Python answer."""

import math
import operator
import random
import statistics
from collections import Counter
from functools import reduce

import pytest

import amr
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


# Each job: its fields, what the map makes of a value, and the answer for a key's mapped values.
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
]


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


@pytest.mark.parametrize("seed", range(4 * len(JOBS)))
def test_random_job(engine, seed):
    rng = random.Random(seed)
    fields, prepare, answer = JOBS[seed % len(JOBS)]
    key_of, value_of, keys = rng.choice(KEYS), rng.choice(VALUES), rng.choice([3, 200, 100_000])
    records = [(key_of(int(keys ** rng.random())), value_of(rng)) for _ in range(5000)]
    job = amr.Job(map=lambda pair: [(pair[0], prepare(pair[1]))], **fields)
    options = random_options(rng, job)

    result = engine.run_sync(job, records, **options)

    groups = grouped((key, prepare(value)) for key, value in records)
    got = result.to_dict() if fields else grouped(result.pairs)
    assert same({key: answer(values) for key, values in groups.items()}, got), options
    counters = result.counters
    assert counters["map_output_records"] == 5000
    assert counters["reduce_input_groups"] == len(groups)
    removed = counters["combine_input_records"] - counters["combine_output_records"]
    assert counters["shuffle_records"] == 5000 - removed
    removed += counters["reduce_combine_input_records"] - counters["reduce_combine_output_records"]
    assert counters["reduce_input_records"] == 5000 - removed
