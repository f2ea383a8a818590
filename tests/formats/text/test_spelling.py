import json

from hypothesis import given
from hypothesis import strategies as st

from amr.formats.text.spelling import plain_texts

FIELDS = [st.text(), st.sampled_from(["a", "é"]), st.integers(), st.integers(0, 3) | st.booleans()]


@given(st.lists(st.sampled_from(FIELDS), max_size=3).flatmap(lambda f: st.lists(st.tuples(*f))))
def test_tuples_are_spelled_as_json_spells_them(tuples):
    expected = [json.dumps(one, ensure_ascii=False).encode() for one in tuples]
    assert plain_texts(tuples).to_pylist() == expected
