from array import array
from collections import deque
from datetime import datetime, time
from functools import partial
from importlib.util import find_spec
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from amr.tasks.calls.batch_output import as_pairs, read_output


def coded(dictionary):
    return pa.DictionaryArray.from_arrays(pa.array([1, None, 0], pa.int8()), dictionary)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (np.array([1, -258], ">i4"), [1, -258]),
        (np.array([0.5, 3], ">f8")[::-1], [3.0, 0.5]),
        (np.ma.array([1, 2], mask=[False, True], dtype=">u2"), [1, None]),
        (coded(pa.array(["a", "b"], pa.string_view())), ["b", None, "a"]),
        (pa.chunked_array([coded(pa.array([b"a", b"b"], pa.binary_view()))]), [b"b", None, b"a"]),
        (coded(pa.array([0, 2**63], pa.uint64())), [2**63, None, 0]),
        (coded(pa.array([[1], [2]])), [[2], None, [1]]),
        (pa.array([1000], pa.time64("ns")), [time(microsecond=1)]),
    ],
)
def test_columns_of_any_layout_give_their_objects(column, expected):
    pairs = as_pairs(read_output((column, column)))
    assert repr(list(pairs)) == repr(list(zip(expected, expected, strict=True)))


@pytest.mark.parametrize("kind", [pa.time64("ns"), pa.timestamp("ns"), pa.duration("ns")])
def test_nanoseconds_are_never_dropped(kind):
    column = pa.array([1000, 1001], kind)
    if find_spec("pandas") and not pa.types.is_time(kind):
        assert len(set(read_output((column, 1))[0])) == 2
    else:
        with pytest.raises(ValueError, match=r"(?s)finer than a microsecond.*floor_temporal"):
            read_output((column, 1))


def test_whole_microseconds_need_no_pandas():
    keys, _ = read_output((pa.array([1000], pa.timestamp("ns")), 1))
    assert keys == [datetime(1970, 1, 1, microsecond=1)]


BERLIN = datetime(2024, 10, 27, 2, tzinfo=ZoneInfo("Europe/Berlin"))
ITEMS = [
    ([2**53 + 1, 2**53, None], "Int64"),
    ([2**64 - 1, None], "UInt64"),
    ([0.5, None], "Float32"),
    ([True, None], "boolean"),
    (["a", None], "string"),
    ([2**53 + 1, None], "category"),
    ([2**53 + 1, None], "int64[pyarrow]"),
    ([BERLIN, None], "datetime64[us, Europe/Berlin]"),
    ([(1, "a"), 2**70], "object"),
]


@pytest.mark.parametrize(("items", "dtype"), ITEMS)
def test_pandas_columns_give_their_items(items, dtype):
    pd = pytest.importorskip("pandas")
    series = pd.Series(items, dtype=dtype)
    for column in series, series.array, pd.Index(series, tupleize_cols=False):
        assert list(as_pairs(read_output((column, column)))) == list(zip(items, items, strict=True))


@pytest.mark.parametrize("items", [items for items, _ in ITEMS] + [[[1], []], [{"a": 1}]])
def test_polars_columns_give_their_items(items):
    pl = pytest.importorskip("polars")
    series = pl.Series(items, dtype=pl.Object if 2**70 in items else None)
    assert list(as_pairs(read_output((series, series)))) == list(zip(items, items, strict=True))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_data_frame_gives_a_dict_for_each_row(library):
    frame = pytest.importorskip(library).DataFrame({"n": [2**53 + 1, 2], "x": [0.5, 1.0]})
    rows = [{"n": 2**53 + 1, "x": 0.5}, {"n": 2, "x": 1.0}]
    assert repr(as_pairs(read_output((["a", "b"], frame))).values) == repr(rows)


@pytest.mark.parametrize(
    "make", [iter, deque, partial(array, "q"), lambda v: dict.fromkeys(v).keys()]
)
def test_pythons_own_columns_are_not_taken_for_one_value(make):
    assert list(as_pairs(read_output((make([1, 2]), make([3, 4]))))) == [(1, 3), (2, 4)]
