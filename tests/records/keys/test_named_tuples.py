from typing import NamedTuple

import pytest

import amr
from amr.records.keys.decoding import decode_keys
from amr.records.keys.encoding import encode_keys
from amr.records.values.columns import Values


class Span(NamedTuple):
    start: int
    end: int

    def __len__(self):
        return self.end - self.start


class ByName(NamedTuple):
    start: int
    end: int

    def __getitem__(self, name):
        return getattr(self, name)


class Steps(NamedTuple):
    start: int
    end: int

    def __iter__(self):
        return iter(range(self.start, self.end))


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize("kind", [Span, ByName, Steps])
def test_a_named_tuple_with_its_own_sequence_methods_keeps_its_items(kind, count):
    items = [kind(n, n + 1) for n in range(count)]
    encoded, originals = encode_keys(items)
    assert encoded == encode_keys([(n, n + 1) for n in range(count)])[0]
    assert repr(decode_keys(encoded, originals)) == repr(items)
    assert repr(Values.of(items).to_list()) == repr(items)


def test_a_run_gives_back_named_tuples_with_their_own_length(amr_engine):
    def spans(n):
        yield Span(n % 5, n % 5 + 1), Span(n, n + 1)

    pairs = amr_engine.run_sync(amr.Job(map=spans), range(500), reducers=1).pairs
    assert repr(pairs) == repr(sorted(pair for n in range(500) for pair in spans(n)))
