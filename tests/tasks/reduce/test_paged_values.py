import os
import random
import threading
from collections import Counter
from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import amr
from amr.records.batch import Batch
from amr.records.values.columns import Values
from amr.tasks.reduce import paged_values
from amr.tasks.reduce.paged_values import PagedValues, Pages


@dataclass
class Row:
    cents: int
    tags: list


@pytest.fixture
def paged(monkeypatch, tmp_path):
    monkeypatch.setattr(paged_values, "_RELEASE_PAST_BYTES", 100)

    def make(values, page=25):
        pages = Pages(str(tmp_path))
        for start in range(0, len(values), page):
            some = values[start : start + page]
            pages.append(Batch.of(["k"] * len(some), Values.of(some)))
        return PagedValues(pages, range(len(values)))

    yield make
    assert not os.listdir(tmp_path)


KINDS = [
    (lambda n: {"cents": n, "tags": [n]}, lambda value: value["tags"]),
    (lambda n: Row(n, [n]), lambda value: value.tags),
    (lambda n: (n, [[n]]), lambda value: value[1][0]),
    (lambda n: [n], lambda value: value),
]


def reducer_steps(values, inner, seed):
    """Walk, index, slice, hold and change values at random, and return all that was seen."""
    rng, held, seen = random.Random(seed), [], []
    for step in range(60):
        some = values[rng.choice([None, 7, -90]) : rng.choice([None, 250]) : rng.choice([1, 3, -2])]
        match rng.randrange(6):
            case 0:
                for value in some:
                    inner(value).append(step)
            case 1:
                for _ in range(50):
                    inner(values[rng.randrange(-300, 300)]).append(step)
            case 2:
                keep = rng.choice([inner, lambda value: value])
                held += [(keep is inner, keep(value)) for value in some if rng.random() < 0.1]
            case 3:
                for is_inner, item in held:
                    (item if is_inner else inner(item)).append(step)
                del held[rng.randrange(9) :]
            case 4:
                for a, b in zip(values, reversed(values), strict=True):
                    inner(a).append(len(inner(b)))
            case 5:
                seen.append(repr(some))
    return [*seen, repr(values)]


@pytest.mark.parametrize("seed", range(12))
def test_any_use_gives_what_a_tuple_gives(paged, seed):
    make, inner = KINDS[seed % len(KINDS)]
    values = list(map(make, range(300)))
    assert reducer_steps(paged(values), inner, seed) == reducer_steps(tuple(values), inner, seed)


def test_only_what_the_reducer_holds_stays_in_memory(paged):
    values = paged([{"n": n, "zone": ZoneInfo("UTC"), "none": ()} for n in range(2000)])
    first, most = values[0], 0
    for value in values:
        value["n"] += 1
        most = max(most, len(values._pages._lent))
    assert most < 100
    assert values[0] is first
    assert [value["n"] for value in values] == list(range(1, 2001))


def test_a_change_that_cannot_be_pickled_is_kept(paged):
    values = paged([[n] for n in range(300)])
    for value in values:
        value.append(threading.Lock())
    assert all(len(value) == 2 for value in values)


def test_indexing_reads_each_page_only_a_few_times(paged, monkeypatch):
    values, reads, read = paged(list(range(3000)), page=500), [], Pages._read
    monkeypatch.setattr(Pages, "_read", lambda pages, n: reads.append(n) or read(pages, n))
    order = random.Random(0).sample(range(3000), 3000)
    assert [values[n] - values[0] for n in order] == order
    assert len(reads) < 60
    assert values[1:] + (0,) == (*range(1, 3000), 0)  # noqa: RUF005
    assert values[:100] + values[100:] == values == tuple(range(3000))
    with pytest.raises(IndexError):
        values[3000]


def in_euros(key, values):
    for value in values:
        value["cents"] /= 100
    yield type(values).__name__, {value["cents"] for value in values}


def test_a_reducer_meets_its_own_changes_at_any_size(engine):
    rows = [("k", {"cents": 100, "note": "x" * 1000})] * 3000
    for memory, kind in (("256MB", "tuple"), ("1MB", "PagedValues")):
        assert engine.run_sync(amr.Job(reduce=in_euros), rows, memory=memory).pairs == [(kind, {1})]


@pytest.mark.parametrize(
    ("make", "place"), [(lambda n: Counter(a=n), "a"), (lambda n: np.array([n]), 0)]
)
def test_changes_to_counters_and_arrays_are_kept(paged, make, place):
    values = paged(list(map(make, range(300))))
    for value in values:
        value[place] += 1
    assert [value[place] for value in values] == list(range(1, 301))
