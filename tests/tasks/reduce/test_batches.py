import random
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
import pytest

import amr
from amr.testing import InlineEngine


def sums(batch):
    lists = batch["values"]
    return batch["key"], np.add.reduceat(lists.flatten().to_numpy(), lists.offsets.to_numpy()[:-1])


def add(key, values):
    yield key, sum(values)


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


@pytest.mark.parametrize("options", [{}, {"memory": "1MB"}, {"partition": "range"}])
@pytest.mark.parametrize("combiner", [None, add])
def test_groups_are_whole_under_any_setting(engine, options, combiner):
    draw = random.Random(1)
    pairs = [(int(draw.paretovariate(0.4)), draw.randrange(100)) for _ in range(60_000)]
    result = engine.run_sync(amr.Job(reduce_batches=sums, combiner=combiner), pairs, **options)
    assert result.to_dict() == {key: sum(values) for key, values in grouped(pairs).items()}


class Place(NamedTuple):
    city: str
    floor: int


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize(
    "make",
    [
        lambda n: (f"k{n % 50}", n if n % 3 else None),
        lambda n: ((datetime(2024, 1, 1 + n % 9), f"/{n % 5}"), (n, str(n))),
        lambda n: (Place("Oslo", n % 40), {"n": n, "tags": ["a"] * (n % 3)}),
        lambda n: ((n % 7, ("a", n % 2)), (n, (n / 2, None))),
    ],
)
def test_keys_and_values_come_back_as_they_went_in(make, count):
    def each_value(batch):
        lists = batch["values"]
        return batch["key"].take(pc.list_parent_indices(lists)), lists.flatten()

    def lengths(batch):
        return batch["key"], pc.list_value_length(batch["values"])

    pairs, run = list(map(make, range(count))), InlineEngine(reducers=1).run_sync
    assert run(amr.Job(reduce_batches=each_value), pairs).pairs == run(amr.Job(), pairs).pairs
    counted = sorted((key, len(values)) for key, values in grouped(pairs).items())
    assert repr(run(amr.Job(reduce_batches=lengths), pairs).pairs) == repr(counted)


def test_values_follow_order_by(engine):
    job = amr.Job(reduce_batches=lambda b: (b["key"], b["values"]), order_by=lambda v: -v)
    assert engine.run_sync(job, [("a", 1), ("a", 3), ("a", 2)]).pairs == [("a", [3, 2, 1])]


def test_a_group_larger_than_memory_is_refused_with_its_key(engine):
    job = amr.Job(map=lambda n: [("hot", n)], reduce_batches=sums)
    assert engine.run_sync(job, range(50_000), memory="1MB").pairs == [("hot", 1_249_975_000)]
    with pytest.raises(amr.TaskError, match=r"(?s)200,000 values of the key 'hot'.*reduce="):
        engine.run_sync(job, range(200_000), memory="1MB")


@pytest.mark.parametrize("reducers", [1, 2])
@pytest.mark.parametrize("values", [(1, 1.5), ({"n": 1}, {"n": 1.5}), ([1], [1.5])])
def test_integers_beside_floats_are_refused_wherever_they_land(engine, reducers, values):
    job = amr.Job(reduce_batches=lambda batch: (batch["key"], 1), partition=lambda key, n: key % n)
    with pytest.raises(amr.TaskError, match=r"float\(value\)"):
        engine.run_sync(job, list(enumerate(values)), reducers=reducers)


def test_mistakes_are_named(engine):
    for function, pairs, message in [
        (lambda batch: 1 / 0, [("a", 1)], "reduce_batches failed at the batch from key 'a'"),
        (lambda batch: batch, [("a", 1)], "not two arrays"),
        (sums, [("a", 1), ("a", "b")], "(?s)cannot share a column.*reduce="),
        (sums, [("a", 1), ("b", 1.5)], r"float\(value\)"),
    ]:
        with pytest.raises(amr.TaskError, match=message):
            engine.run_sync(amr.Job(reduce_batches=function), pairs, reducers=1)
    with pytest.raises(amr.UsageError, match="not both"):
        amr.Job(reduce=add, reduce_batches=sums)
    job = amr.Job(combiner=lambda key, values: [(key, len(values))], reduce_batches=sums)
    with pytest.raises(amr.CombinerError):
        engine.run_sync(job, [("a", n) for n in range(5, 50)])
