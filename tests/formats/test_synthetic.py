import numpy as np
import pytest

from amr.formats.synthetic import zipf
from amr.model.errors import UsageError
from tests.support.stored import chunks_of, records_of, rows_of


@pytest.mark.parametrize("value_bytes", [0, 11])
def test_no_split_size_changes_the_records(value_bytes):
    source = zipf(200, 10**6, value_bytes=value_bytes, seed=3)
    pairs = records_of(source)
    assert len(pairs) == 200
    assert records_of(source, 1) == records_of(source, 500) == pairs
    assert [(row["key"], row["value"]) for row in rows_of(source, 700)] == pairs
    assert records_of(zipf(200, 10**6, value_bytes=value_bytes, seed=4)) != pairs
    values = {value for _, value in pairs}
    assert (set(map(len, values)), len(values)) == ({11}, 200) if value_bytes else values == {1}


@pytest.mark.parametrize("keys", [1, 5, 50_000])
@pytest.mark.parametrize("exponent", [0, 0.7, 1, 1.5, 50])
def test_ranks_follow_the_law(keys, exponent):
    batches = chunks_of(zipf(40_000, keys, exponent), None, "batches")
    ranks = [int(key.removeprefix("key-")) for c in batches for key in c.records["key"].to_pylist()]
    weights = np.arange(1.0, keys + 1) ** -exponent
    drawn = np.bincount(ranks, minlength=keys) / len(ranks)
    assert np.abs(np.cumsum(drawn - weights / weights.sum())).max() < 0.01


def test_probes_are_parts_of_the_split():
    source = zipf(1000, 10, value_bytes=8)
    (split,) = source.splits()
    pairs = list(source.read(split))
    firsts = [pairs.index(next(source.read(probe))) for probe in source.probes(split, 4, 240)]
    assert [first // 250 for first in firsts] == [0, 1, 2, 3]


def test_arguments():
    assert records_of(zipf(0, 5)) == []
    assert zipf(1e6, 1e3) == zipf(1_000_000, 1000)
    for wrong in [(-1, 5), (5, 0), (1.5, 5), ("5", 5), (5, 5, -1), (5, 5, float("nan"))]:
        with pytest.raises(UsageError, match="zipf's"):
            zipf(*wrong)
