import pickle
from collections import Counter

import numpy as np
import pytest

from amr.model.copies import copy_of
from amr.records.values.columns import PACKED, Values

GRID = np.arange(6.0).reshape(2, 3)
AS_BYTES = [
    [GRID, GRID + 1, -GRID],
    [np.array([True, False])] * 3,
    [np.array([n, 1j], np.complex64) for n in range(3)],
    [np.float32(0.1), np.float32("nan"), np.float32(-0.0)],
    [np.float64(1), np.float64(2), np.float64(3)],
    [np.uint64(2**64 - 1)] * 3,
    [np.True_, np.False_, np.True_],
]
AS_PICKLES = [
    [GRID, GRID[0], GRID],
    [GRID, GRID.astype(int), GRID],
    [GRID.T] * 3,
    [np.array(1.5)] * 3,
    [np.array([])] * 3,
    [np.array([[1], None], object)] * 3,
    [np.array(["a", "bc"])] * 3,
    [np.timedelta64(1, "s"), np.timedelta64(1, "D"), np.timedelta64(1, "s")],
    [np.ma.masked_array([1, 2], [True, False])] * 3,
]


def described(items):
    return [(type(item), item.dtype, item.shape, repr(item)) for item in items]


@pytest.mark.parametrize("items", AS_BYTES + AS_PICKLES)
def test_numpy_values_come_back_as_they_were(items):
    values = Values.of(list(map(copy_of, items)))
    assert (values.shape == PACKED) == any(items is some for some in AS_PICKLES)
    assert described(values.to_list()) == described(items)
    assert described(values.slice(1, 3).to_list()) == described(items[1:])
    assert values.slice(1, 1).to_list() == []
    assert pickle.loads(pickle.dumps(values.shape)) == values.shape


def test_an_array_is_taken_as_it_is_and_comes_back_as_the_users_to_change():
    vector = np.zeros(2)
    values = Values.of([copy_of((vector, 1)), copy_of((vector.__iadd__(1), 1))])
    (first, _), (second, _) = values.to_list()
    first += 5
    assert second.tolist() == [1, 1]
    assert values.to_list()[0][0].tolist() == [0, 0]


def test_counters_keep_their_class_order_and_counts():
    counters = [Counter("banana"), Counter(), Counter({(1, 2): -0.5, None: 0})]
    back = Values.of(list(map(copy_of, counters))).to_list()
    assert [(type(c), list(c.items())) for c in back] == [(Counter, [*c.items()]) for c in counters]
