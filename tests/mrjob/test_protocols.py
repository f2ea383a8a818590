"""The fast ways to write and sort lines, against mrjob's own protocol."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

pytest.importorskip("mrjob.job")

from mrjob.protocol import StandardJSONProtocol

from amr.mrjob import lines, protocols

texts = st.text('ab", \\\t\x7fé\ud800', max_size=4)
items = st.recursive(
    texts | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(texts, inner),
    max_leaves=4,
)
pairs = st.lists(st.tuples(st.lists(texts, max_size=3) | st.tuples(texts, texts) | items, items))


@given(pairs, st.booleans())
@example([(key, 1) for key in [(), ("",), ('a", "b',), ("a", "b"), ("a", 1), ["a"]]], False)
def test_json_is_written_and_sorted_as_by_mrjob(pairs, by_values):
    write = StandardJSONProtocol().write
    expected = [write(*pair) for pair in pairs]
    blocks = list(protocols.written(iter(pairs), write, "a mapper"))
    assert [line for block in blocks for line in lines.as_list(block)] == expected
    (run,) = lines.sorted_runs(blocks, by_values, 1 << 30)
    expected.sort(key=None if by_values else lambda line: line.partition(b"\t")[0])
    assert [line for block in run for line in lines.as_list(block)] == expected
