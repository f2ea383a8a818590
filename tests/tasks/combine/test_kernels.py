"""Kernels and shortcuts against the plain definitions of the aggregators."""

import json
import math
from datetime import timedelta
from decimal import Decimal
from functools import reduce
from itertools import chain

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr.formats.text.spelling import plain_texts
from amr.model.aggregators import state_of
from amr.records.values.columns import Values
from amr.tasks.combine import kernels

NUMBERS = [
    st.integers(-9, 9),
    st.sampled_from([2**53 + 1, 2**62, -(2**63), 2**70]),
    st.sampled_from([0.5, -2.25, 1e9, math.nan, math.inf, -math.inf]),
    st.booleans(),
    st.sampled_from([1, 1.0, -3, 2.5, math.nan]),
    st.sampled_from([2**53 + 1, -(2**53), 2.0**53, 0.5]),
]
parts = st.one_of([st.lists(n | st.none(), min_size=1, max_size=4) for n in NUMBERS])


def one_state(aggregator, values, combined):
    marks = kernels.Marks(np.zeros(len(values), np.intp), np.array([len(values)]))
    if (states := kernels.fold(aggregator, values, marks, combined)) is not None:
        return states
    items = values.to_list()
    return Values.of([reduce(aggregator.merge, items) if combined else state_of(aggregator, items)])


@pytest.mark.parametrize("kind", [amr.Sum, amr.Count, amr.Min, amr.Max, amr.Mean, amr.Variance])
@settings(max_examples=80)
@given(st.lists(parts, min_size=1, max_size=3))
def test_kernels_agree_with_the_definitions(kind, splits):
    aggregator, values = kind(), [value for split in splits for value in split]
    expected = aggregator.finish(reduce(aggregator.merge, map(aggregator.start, values)))
    states = Values.concat([one_state(aggregator, Values.of(split), False) for split in splits])
    result = aggregator.finish(one_state(aggregator, states, True).to_list()[0])
    if kind in (amr.Sum, amr.Count) or not any(type(value) is bool for value in values):
        assert type(result) is type(expected)
    if isinstance(expected, float):
        scale = max([abs(v) for v in values if v and math.isfinite(v)], default=0)
        assert result == pytest.approx(expected, rel=1e-9, abs=1e-12 * scale, nan_ok=True)
    else:
        assert result == expected


@pytest.mark.parametrize("combine", ["off", "task"])
@pytest.mark.parametrize("value", [timedelta(1), Decimal("0.1"), 2**70])
def test_a_mean_skips_none_beside_any_type(engine, combine, value):
    source = amr.splits([("other", 1.5), ("k", None)], [("k", value)])
    result = engine.run_sync(amr.Job(reduce=amr.Mean()), source, combine=combine, reducers=1)
    assert repr(result.to_dict()["k"]) == repr(value / 1)


@pytest.mark.parametrize("kind", [amr.Sum, amr.Min, amr.Max, amr.Mean, amr.Variance])
def test_integers_among_floats_need_no_python(kind):
    groups = [[1, 2.5, None, 4], [3, 4], [0.5], [None], [2, 2.0]]
    codes = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    values = Values.of([value for group in groups for value in group])
    states = kernels.fold(kind(), values, kernels.Marks.of(codes, 5), False)
    states = kernels.fold(kind(), states, kernels.Marks.of(np.arange(5), 5), True)
    results = list(map(kind().finish, states.to_list()))
    expected = [kind().finish(state_of(kind(), group)) for group in groups]
    assert results == pytest.approx(expected)
    assert list(map(type, results)) == list(map(type, expected))


@pytest.mark.parametrize("large", [2**40, 2**61, 2**70])
@pytest.mark.parametrize("combine", ["off", "task"])
def test_integers_stay_exact_beside_a_float(engine, large, combine):
    source = amr.splits([("k", large + 1), ("k", 0.1)], [("k", -large)])
    for kind, expected in ((amr.Sum, 1.1), (amr.Mean, 1.1 / 3)):
        (result,) = (
            engine.run_sync(amr.Job(reduce=kind()), source, combine=combine).to_dict().values()
        )
        assert (result, type(result)) == (expected, float)


def test_top_within_fields_ranks_each_value_once():
    ranked = []
    top = amr.Top(50, key=lambda n: ranked.append(n) or n)
    state = state_of(amr.Fields(n=top), [{"n": n} for n in range(200)])
    assert state == (list(range(199, 149, -1)),)
    assert len(ranked) == 200


@pytest.mark.parametrize("combine", ["off", "node"])
@pytest.mark.parametrize("constants", [[1, 1], [0], [-3, 2], [1, True], [1, 0.5], [2**62, 2**62]])
@pytest.mark.parametrize("kind", [amr.Sum, amr.Count, amr.Min, amr.Mean])
def test_a_constant_value_counts_like_any_other(kind, constants, combine):
    splits = [[(key, constant) for key in "abacab" * 9] for constant in constants]
    expected = {}
    for key in "abc":
        values = [value for split in splits for other, value in split if other == key]
        expected[key] = kind().finish(reduce(kind().merge, map(kind().start, values)))
    engine = amr.testing.InlineEngine(mappers=1, combine=combine)
    assert engine.run_sync(amr.Job(reduce=kind()), amr.splits(*splits)).to_dict() == expected


ITEMS = [
    st.integers(-3, 3) | st.sampled_from([2**63 - 1, -(2**63)]),
    st.text('a"é\\\0\n\U0001f600\uffff', max_size=2),
    st.sampled_from(["b", "a", "ab", "", "É"]),
    st.binary(max_size=1),
    st.sampled_from([None, 1, 2, 2**70]),
]


@settings(max_examples=60, deadline=None)
@given(
    st.lists(
        st.one_of([st.lists(st.tuples(st.integers(0, 3), one), max_size=12) for one in ITEMS]),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["off", "task", "node"]),
    st.sampled_from(["zstd", "none"]),
)
def test_distinct_agrees_with_sets(splits, combine, compression):
    expected = {}
    for key, value in chain(*splits):
        expected.setdefault(key, set()).add(value)
    engine = amr.testing.InlineEngine(reducers=2, combine=combine, compression=compression)
    result = engine.run_sync(amr.Job(reduce=amr.Distinct()), amr.splits(*splits))
    assert result.to_dict() == expected
    assert {type(found) for found in result.to_dict().values()} <= {set}


@given(st.one_of([st.lists(one, min_size=1, max_size=9) for one in ITEMS[:4]]))
def test_a_kernels_sets_need_no_python_and_are_spelled_as_pythons(items):
    marks = kernels.Marks.of(np.arange(len(items)) % 2, min(len(items), 2))
    states = kernels.fold(amr.Distinct(), Values.of(items), marks, False)
    expected = [set(items[0::2]), set(items[1::2])][: marks.keys]
    assert states.to_list() == expected
    assert plain_texts(states) == plain_texts(expected)
    assert plain_texts(states.slice(1, marks.keys)) == plain_texts(expected[1:])


@pytest.mark.parametrize("format", ["text", "jsonl"])
@pytest.mark.parametrize("odd", ["c", 'q"', "\t", None, 0.5, ("d", 4)])
def test_tuple_keys_are_written_alike_from_a_kernel_and_from_python(tmp_path, format, odd):
    pairs = [((odd, n % 20, "é"), 1) for n in range(60)]
    written = []
    for reduce_ in (amr.Sum(), lambda key, ones: [(key, sum(ones))]):
        folder = tmp_path / str(len(written))
        output = amr.Files(folder, format)
        amr.testing.InlineEngine().run_sync(
            amr.Job(reduce=reduce_), pairs, reducers=1, output=output
        )
        written.append(next(folder.glob("part-*")).read_text().splitlines())
    assert written[0] == written[1]
    assert json.dumps([odd, 0, "é"], ensure_ascii=False) in written[0][0]
