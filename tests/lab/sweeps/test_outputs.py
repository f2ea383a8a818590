import dataclasses
import datetime
import random
from decimal import Decimal

import numpy as np
import pytest

from amr.lab.sweeps.outputs import first_difference


@dataclasses.dataclass
class Point:
    x: float


class Opaque:
    def __init__(self, items):
        self.items = items


@pytest.mark.parametrize(
    ("value", "same", "other"),
    [
        (0.1 + 0.2, 0.3, 0.3001),
        (0.1 + 0.2 - 0.3, 0.0, 1e-6),
        (2**70, 2**70, 2**70 + 1),
        (float("nan"), float("nan"), 0.0),
        (float("inf"), float("inf"), 1e308),
        ({"a": 0.1 + 0.2, 1: None}, {1: None, "a": 0.3}, {"a": 0.3}),
        ({1, "a", (2, 3)}, {(2, 3), "a", 1}, {1, "a"}),
        ([1, 2], [1, 2], [2, 1]),
        (np.array([[0.1 + 0.2, np.nan]]), np.array([[0.3, np.nan]]), np.array([[0.3, 1]])),
        (np.float32(1000), np.float32(1000.01), np.float32(1010)),
        (Point(0.1 + 0.2), Point(0.3), Point(1.0)),
        (Opaque([1]), Opaque([1]), Opaque([2])),
        (bytearray(b"a"), bytearray(b"a"), bytearray(b"b")),
        (Decimal("1.0"), Decimal("1.00"), Decimal("1.01")),
        (datetime.date(2020, 1, 1), datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)),
    ],
)
def test_only_order_and_rounding_are_forgiven(value, same, other):
    assert first_difference([("a", 1), ("k", value)], [("k", same), ("a", 1)]) is None
    side, (key, _) = first_difference([("a", 1), ("k", value)], [("k", other), ("a", 1)])
    assert (side, key) == (0, "k")


def test_a_repeated_pair_counts_each_time():
    assert first_difference([("a", 1)], [("a", 1), ("a", 1)]) == (1, ("a", 1))


def test_rounding_that_changes_the_order_of_float_keys_is_forgiven():
    rng = random.Random(0)
    exact = [(float(rng.randrange(5)), rng.random()) for _ in range(2000)]
    rounded = [(key * (1 + rng.uniform(-1e-12, 1e-12)), value) for key, value in exact]
    rng.shuffle(rounded)
    assert first_difference(exact, rounded) is None
    assert first_difference(exact, [*rounded[1:], (1.0, 7.0)]) is not None
