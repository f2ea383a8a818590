"""The rules for keys and values, through real processes, with and without combining and spills."""

import datetime
import enum
import math
import os
import subprocess
import sys
from collections import Counter, namedtuple
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import amr

Pair = namedtuple("Pair", "a b")
COUNT = amr.Job(reduce=amr.Sum())


@pytest.fixture(
    params=[{"combine": "off"}, {"combine": "node"}, {"combine": "task", "memory": 1}],
    ids=["off", "node", "spilling"],
)
def run(request, engine):
    def run(job, records):
        source = amr.splits(*[records[start::3] for start in range(3)])
        return engine.run_sync(job, source, reducers=3, **request.param)

    return run


def ones(keys):
    return [(key, 1) for key in keys]


def test_equal_numbers_are_one_key_and_a_fixed_one_stands_for_them(run):
    pairs = run(COUNT, ones([1.0, True, 1, -0.0, False, 0, 2**53, 2**53 + 1])).pairs
    assert repr(sorted(pairs)) == repr([(0, 3), (1, 3), (2**53, 1), (2**53 + 1, 1)])


def test_all_nans_are_one_key(run):
    keys = [float("nan"), -math.nan, np.nan, (math.nan, 1), (float("nan"), 1)]
    assert sorted(map(repr, run(COUNT, ones(keys)).pairs)) == ["((nan, 1), 2)", "(nan, 3)"]


def test_keys_of_every_type_come_back_as_they_were(run):
    class Suit(enum.Enum):
        HEARTS = 1

    @dataclass(frozen=True)
    class Cell:
        row: int

    keys = ["k", None, 4, b"k", (4,), Suit.HEARTS, Cell(1), Decimal("0.1"), 0.1, 10**30, "\ud800"]
    keys += [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1), Pair(1, 2), np.float32(2.5)]
    result = run(COUNT, ones(keys * 2)).to_dict()
    assert result == dict.fromkeys(keys, 2)
    assert set(map(type, result)) == set(map(type, keys))


def test_numpy_scalars_and_named_tuples_join_their_plain_twins(run):
    assert run(COUNT, ones([np.int64(8), 8, (3, 4), Pair(3, 4)])).to_dict() == {8: 2, (3, 4): 2}


@pytest.mark.parametrize("key", [[1, 2], {"a": 1}, ("a", [1, 2])])
def test_other_keys_are_refused_with_a_hint(run, key):
    with pytest.raises(amr.TaskError, match=r"(?s)(\[1, 2\]|'a': 1).*serialise it to bytes"):
        run(COUNT, ones([key]))


def test_values_keep_their_types(run):
    values = [{(0, 1): [2, (3,)], 5: 2**70}, Counter("aab"), "\udc80", 1, 1.0, True, bytearray(2)]
    assert repr(sorted(run(amr.Job(), list(enumerate(values))).pairs)) == repr([*enumerate(values)])


def test_values_are_never_compared(run):
    job = amr.Job(reduce=lambda key, values: [(key, len(values))])
    records = [("arrays", np.arange(3))] * 4 + [("dicts", {"a": n}) for n in range(4)]
    assert run(job, records).to_dict() == {"arrays": 4, "dicts": 4}


@pytest.mark.parametrize("value", [2**62, np.int64(2**62)])
def test_sums_never_wrap(run, value):
    assert run(COUNT, [("k", value)] * 4).pairs == [("k", 2**64)]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x,), lambda x: {"in": x}])
def test_a_value_is_taken_as_it_was_emitted(run, wrap):
    def growing(_):
        held = []
        for n in range(3):
            held.append(n)
            yield n, wrap(held)

    expected = {n: wrap(list(range(n + 1))) for n in range(3)}
    assert run(amr.Job(map=growing), [0]).to_dict() == expected


def test_keys_share_no_state(run):
    def twice(word):
        letters = Counter(word)
        return [("a", letters), ("b", letters)]

    def merge(a, b):
        a.update(b)
        return a

    result = run(amr.Job(map=twice, reduce=amr.Fold(merge)), ["xy"] * 6)
    assert result.to_dict() == {"a": Counter(x=6, y=6), "b": Counter(x=6, y=6)}


def test_strided_keys_spread_evenly_and_arrive_in_order(engine):
    result = engine.run_sync(COUNT, ones(range(0, 8000, 8)), reducers=8)
    keys = iter(key for key, _ in result.pairs)
    for reducer in result.report["reducers"]:
        own = [next(keys) for _ in range(reducer["groups"])]
        assert 95 < len(own) < 155
        assert own == sorted(own)


def test_placement_ignores_the_hash_seed():
    script = (
        "import amr; keys = ['pear'] * 40 + [None, ('eu', None), *'abcdef'];"
        "print(amr.run_sync(amr.Job(reduce=amr.Sum()), [(k, 1) for k in keys], reducers=3).pairs)"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    }
    assert len(printed) == 1
    assert "('pear', 40)" in printed.pop()


def test_batches_follow_the_same_rules(run):
    def columns(batch):
        kind = batch["value"][0].as_py()
        keys = [np.array([0.0, -0.0, np.nan]), pa.array([0, None]), np.array([False])][kind]
        return keys, np.full(len(keys), 2**62)

    pairs = run(amr.Job(map_batches=columns, reduce=amr.Sum()), [0, 1, 2]).pairs
    assert sorted(map(repr, pairs)) == sorted(
        map(repr, [(0, 2**64), (None, 2**62), (math.nan, 2**62)])
    )


def test_a_reused_numpy_buffer_is_not_aliased(engine):
    buffer = np.zeros(1, np.int64)

    def reuse(batch):
        buffer[0] = batch["value"][0].as_py()
        return (buffer, pa.array(["x"])), pa.array(buffer)

    job = amr.Job(map_batches=reuse, reduce=amr.Sum())
    result = engine.run_sync(job, amr.splits([1], [2], [3]), mappers=1)
    assert result.to_dict() == {(n, "x"): n for n in (1, 2, 3)}


def test_nesting_past_the_limit_is_refused(engine):
    def deep(_):
        value = []
        for _ in range(100_000):
            value = [value]
        yield "k", value

    with pytest.raises(amr.TaskError, match="nested"):
        engine.run_sync(amr.Job(map=deep), [0])


def test_a_class_that_only_the_input_mentions_comes_back_untouched(run):
    @dataclass(frozen=True)
    class Cell:
        row: int

        def twice(self):
            return 2 * self.row

    method = Cell.twice
    pairs = run(amr.Job(), [(Cell(n % 2), [Cell(n)]) for n in range(6)]).pairs
    assert sorted((key.row, value[0].twice()) for key, value in pairs) == sorted(
        (n % 2, 2 * n) for n in range(6)
    )
    assert {type(key) for key, _ in pairs} == {Cell}
    assert Cell.twice is method


@pytest.mark.parametrize(
    ("job", "reducers"),
    [(amr.Job(map=lambda pair: [([1], 2)]), 0), (amr.Job(reduce=lambda *_: [([1], 2)]), 1)],
)
def test_a_list_is_no_key_in_the_output_either(engine, job, reducers):
    with pytest.raises(amr.TaskError, match=r"\[1\]: a list cannot be a key"):
        engine.run_sync(job, [("k", 1)], reducers=reducers)
