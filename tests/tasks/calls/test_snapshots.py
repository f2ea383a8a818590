from dataclasses import dataclass

import numpy as np
import pytest

import amr
from amr.records.values.columns import PACKED, Values
from amr.tasks.calls import emitter, snapshots
from amr.tasks.calls.snapshots import Snapshots
from amr.tasks.stage import Stage
from amr.testing import InlineEngine


@dataclass
class Visit:
    pages: list


def reusing(n, seen=[], counts={}):  # noqa: B006
    """Reuses its containers, and changes from one kind of value to another and back."""
    seen[:] = range(n % 4)
    counts.clear()
    counts[f"w{n % 9}"] = seen
    for value in [(n, seen), counts, n, Visit(seen), (n, "plain")][n // 700 % 5], seen, b"\x93":
        yield n % 11, value


def running(key, values):
    held = []
    for value in values:
        held[:] = [value]
        yield key, held


@pytest.mark.parametrize("recompiled", [False, True])
def test_reused_values_are_taken_as_they_were_in_either_way(monkeypatch, recompiled):
    monkeypatch.setattr(emitter, "_RECOMPILE_PAST_PAIRS", 0 if recompiled else 10**9)
    monkeypatch.setattr(emitter, "_MOST_PAIRS", 50)
    forms, column = set(), Snapshots.column

    def watched(self, taken):
        forms.add(type(result := column(self, taken)).__name__)
        return result

    monkeypatch.setattr(Snapshots, "column", watched)
    expected = [(key, repr([value])) for n in range(4200) for key, value in reusing(n)]
    job = amr.Job(map=reusing, reduce=running)
    pairs = InlineEngine().run_sync(job, range(4200), mappers=1, reducers=1).pairs
    assert [(key, repr(value)) for key, value in pairs] == sorted(expected, key=lambda p: p[0])
    assert forms == {"list", "Values", "Pickles"}


def test_a_container_is_pickled_once_on_its_way_to_the_shuffle(monkeypatch):
    calls, copy = [], snapshots.sized_copy
    monkeypatch.setattr(snapshots, "sized_copy", lambda item: calls.append(1) or copy(item))
    job = amr.Job(map=lambda n: [(n % 5, (n, [n]))], reduce=lambda k, values: [(k, len(values))])
    result = InlineEngine().run_sync(job, range(5000), mappers=1)
    assert result.to_dict() == dict.fromkeys(range(5), 1000)
    assert len(calls) < 100


@pytest.mark.parametrize(
    ("reduce", "value", "pickles"),
    [
        (None, {"n": 1, "tags": ["a"]}, True),
        (amr.Fields(n=amr.Sum()), {"n": 1, "tags": ["a"]}, False),
        (amr.Sum(), np.ones(3), False),
        (None, {"n": 1, "name": "a"}, False),
        (None, (1, 2**70), False),
    ],
)
def test_values_that_gain_from_columns_stay_columns(reduce, value, pickles):
    taker = Snapshots(Stage(amr.Job(reduce=reduce), None, None, None, None), "shuffle")
    for _ in range(2):
        taker.begin()
        column = taker.column([taker.take(value) for _ in range(20)])
    assert (Values.of(column).shape == PACKED) == pickles


def test_pickled_results_can_be_read_in_every_way(engine, tmp_path):
    @dataclass
    class Local:
        n: int

    listing = amr.Job(reduce=lambda key, values: [(key, (key, list(values)))])
    pairs = [(n, n) for n in range(2000)]
    expected = {n: (n, [n]) for n in range(2000)}
    table = engine.run_sync(listing, pairs, reducers=1).to_arrow(value=("n", "all"))
    assert table["all"].to_pylist() == [[n] for n in range(2000)]
    lists = amr.Job(reduce=lambda key, values: [(key, list(values))])
    assert engine.run_sync(lists, pairs, reducers=1).to_arrow()["value"] == table["all"]
    assert engine.run_sync(listing.then(amr.Job()), pairs).to_dict() == expected
    wrapping = amr.Job(map=lambda pair: [(pair[0], [Local(pair[1])])], reduce=lists.reduce)
    assert engine.run_sync(wrapping, pairs).to_dict() == {n: [[Local(n)]] for n in range(2000)}


def test_pickled_results_are_cut_between_the_hosts_of_a_cluster(engine):
    wrapping = amr.Job(reduce=lambda key, _: [(key, {"ids": {key}, "n": 1})])
    pairs, cluster = [(n, n) for n in range(2000)], amr.Cluster(4, cores=2)
    result = engine.run_sync(wrapping.then(amr.Job()), pairs, cluster=cluster)
    assert result.to_dict() == {n: {"ids": {n}, "n": 1} for n in range(2000)}
