"""`Top` gives the plain answer, however many values are dropped before it runs."""

import math
import random

import pytest

import amr
from amr.model.aggregators import state_of
from amr.records.batch import Batch
from amr.records.grouping import Groups, hashed, sort
from amr.records.values.columns import Values
from amr.tasks.combine.thinning import thinned

DRAWS = {
    "integers": lambda rng: rng.randrange(-40, 40),
    "floats": lambda rng: rng.choice([0.0, -0.0, math.inf, rng.random()]),
    "texts": lambda rng: rng.choice([None, "", "é", "a\0", str(rng.randrange(9))]),
    "tuples": lambda rng: (rng.randrange(30), str(rng.randrange(30))),
    "nan": lambda rng: math.nan if rng.random() < 0.01 else rng.random(),
    "gaps": lambda rng: rng.choice([None, rng.randrange(99)]),
    "mixed": lambda rng: rng.choice([1, 1.0, 2, 2.0, -1]),
}


def groups_of(draw, is_sorted):
    rng = random.Random(7)
    pairs = [(int(rng.paretovariate(1)), draw(rng)) for _ in range(3000)]
    batch = Batch.of([key for key, _ in pairs], Values.of([value for _, value in pairs]))
    return Groups.of_sorted(sort(batch)) if is_sorted else hashed([batch])


def plain_top(values, k):
    present = [value for value in values if value is not None]
    return sorted(present, key=lambda v: (v != v, 0 if v != v else v, repr(v)), reverse=True)[:k]


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("kind", DRAWS)
@pytest.mark.parametrize("k", [1, 3, 10])
def test_top(kind, is_sorted, k):
    groups, top = groups_of(DRAWS[kind], is_sorted), amr.Top(k)
    fewer = thinned(top, groups)
    assert (len(fewer.values) < 3000) == (kind in ("integers", "floats", "tuples"))
    found = [state_of(top, values) for values in fewer.arranged().groups()[1]]
    assert repr(found) == repr([plain_top(values, k) for values in groups.arranged().groups()[1]])
