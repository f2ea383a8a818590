import pickle
from collections import Counter, deque
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest

import amr
from tests.support.strategies import Point

PLAIN = [amr.Sum, amr.Min, amr.Max, amr.Count, amr.Mean, amr.Distinct]


@pytest.mark.parametrize("kind", PLAIN)
def test_a_column_as_the_argument_gets_a_hint(kind):
    for mistake in (lambda: kind("x"), lambda: kind(column="x")):
        with pytest.raises(amr.UsageError, match=rf"Fields\(price=amr.{kind.__name__}\(\)\)"):
            mistake()
    assert pickle.loads(pickle.dumps(kind())) == kind()


def test_a_subclass_may_have_settings():
    @dataclass(frozen=True)
    class Scaled(amr.Sum):
        factor: int

    assert Scaled(2).factor == 2


def test_a_column_as_the_key_of_top_gets_a_hint():
    with pytest.raises(amr.UsageError, match="key='price' must be a function"):
        amr.Top(3, key="price")


def results(aggregator, values):
    """The result in one split, and with the values dealt over several."""
    pairs, run = [("k", value) for value in values], amr.testing.InlineEngine(reducers=1).run_sync
    dealt = amr.splits(*filter(None, (pairs[first::3] for first in range(3))))
    for source, combine in (pairs, "off"), (dealt, "task"), (dealt, "node"):
        yield run(amr.Job(reduce=aggregator), source, combine=combine).to_dict()["k"]


@pytest.mark.parametrize(
    ("vectors", "total"),
    [
        ([np.array([200], np.uint8)] * 2, [400]),
        ([np.array([[True, False]])] * 3, [[3, 0]]),
        ([np.array([2**62, -(2**63), 1])] * 4, [2**64, -(2**65), 4]),
        ([np.array([2**64 - 1], np.uint64), np.array([1], np.int8)], [2**64]),
        ([np.array([2**62]), 2**62], [2**63]),
        ([np.array([60_000], np.float16)] * 2, [120_000.0]),
        ([np.array([2**24], np.float32), *[np.ones(1, np.float32)] * 2], [2**24 + 2.0]),
    ],
)
def test_sums_of_vectors_neither_wrap_nor_overflow(vectors, total):
    for result in results(amr.Sum(), vectors):
        assert repr(result.tolist()) == repr(total)
    for result in results(amr.Mean(), vectors):
        assert result.tolist() == (np.array(total, object) / len(vectors)).tolist()


def test_series_and_data_frames_do_not_wrap():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    small = np.array([200], np.uint8)
    for value in (pd.Series(small), pl.Series(small), pd.DataFrame(small), pl.DataFrame(small)):
        for result in results(amr.Sum(), [value, value]):
            assert type(result) is type(value) and result.to_numpy().ravel().tolist() == [400]
    for result in results(amr.Sum(), [pd.Series([200, None], dtype="UInt8")] * 2):
        assert result[0] == 400 and result[1] is pd.NA


@pytest.mark.parametrize("kind", [amr.Sum, amr.Mean])
@pytest.mark.parametrize("value", [(5, 1), [5, 1], Point(5, 1), deque([5]), bytearray(b"5")])
def test_what_plus_would_join_is_refused(kind, value):
    with pytest.raises(amr.TaskError, match=r"(?s)joins and does not add up.*amr\.Fields"):
        next(results(kind(), [value, value]))


def test_a_named_tuple_may_bring_its_own_addition():
    class Vector(Point):
        def __add__(self, other):
            return Vector(self.x + other.x, self.y + other.y)

    assert set(results(amr.Sum(), [Vector(5, 1)] * 2)) == {(10, 2)}


def test_decimals_are_summed_exactly_in_any_context():
    values = [Decimal("12345678901.123456789012345678"), Decimal("1e-18"), 1]
    with localcontext(prec=3):
        assert set(map(str, results(amr.Sum(), values))) == {"12345678902.123456789012345679"}
    assert set(results(amr.Mean(), [Decimal("1e40"), Decimal(3), Decimal("-1e40")])) == {1}
    with pytest.raises(amr.TaskError, match="has over 10,000 digits"):
        next(results(amr.Sum(), [Decimal("1e999999999"), 1]))


def test_counters_keep_negative_counts():
    for result in results(amr.Sum(), [Counter(a=1), Counter(a=-2), Counter(a=3, b=-1)]):
        assert result == {"a": 2, "b": -1}


@pytest.mark.parametrize(
    "first", [17 * 10**17, -(2**63), 10**40, Decimal("1e25"), Fraction(10**30, 3), 1e15]
)
def test_the_variance_of_large_numbers_that_lie_close_together(first):
    for result in results(amr.Variance(), [first + n for n in range(100)]):
        assert result == pytest.approx(833.25, rel=1e-14)


def test_the_variance_of_a_large_integer_beside_a_float():
    assert set(results(amr.Variance(), [2**60 + 2, float(2**60)])) == {1.0}


@pytest.mark.parametrize("kind", [amr.Min, amr.Max])
@pytest.mark.parametrize("values", [[1, 1.0], [1.0, 1], [2.0**70, 2**70]])
def test_of_equal_extremes_the_integer_is_the_result(kind, values):
    assert {type(result) for result in results(kind(), values)} == {int}
