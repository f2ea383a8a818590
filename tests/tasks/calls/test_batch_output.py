from datetime import datetime, time
from importlib.util import find_spec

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
