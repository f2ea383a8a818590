import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from amr.formats.tables.stored import Buffers, objects_in, stored

LEAVES = [st.integers(), st.integers(-9, 9), st.floats(), st.text(), st.binary(), st.booleans()]
NULLABLE = [leaf | st.none() for leaf in LEAVES]
ROWS = st.sampled_from(
    [
        *LEAVES,
        *NULLABLE,
        st.one_of(LEAVES),
        st.tuples(*NULLABLE),
        st.lists(st.integers(), max_size=1).map(tuple),
        st.fixed_dictionaries({"a": NULLABLE[1], "b": st.lists(st.text())}),
        st.dictionaries(st.sampled_from(["a", "b", 1]), st.integers()),
    ]
)


@given(ROWS.flatmap(lambda rows: st.lists(rows, min_size=1)), st.integers(64, 90))
def test_a_stored_column_gives_back_the_same_objects(some, count):
    items = (some * count)[:count]
    column = stored(items)
    assert repr(objects_in(column)) == repr(items)
    if isinstance(column, Buffers):
        assert repr(column.to_arrow().to_pylist()) == repr(items)


def test_a_slice_is_stored_without_the_rest_of_its_array():
    texts = pa.array([None if n % 3 else f"é{n}" for n in range(10_000)], pa.large_string())
    for array in (texts, texts.is_valid()):
        column = stored(array[5003:5020])
        assert objects_in(column) == array[5003:5020].to_pylist()
        assert sum(map(len, column.data)) < 300
