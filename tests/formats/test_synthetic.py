import numpy as np
import pytest

import amr
from amr.formats.synthetic import zipf
from amr.model.errors import UsageError
from amr.testing import InlineEngine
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
    for wrong in [(1,), (2, 1), (0.5, 2), 5, "ab", (0, 2**63)]:
        with pytest.raises(UsageError, match="zipf's value_range"):
            zipf(5, 5, value_range=wrong)
    with pytest.raises(UsageError, match="value_bytes or value_range"):
        zipf(5, 5, value_bytes=1, value_range=(0, 1))


@pytest.mark.parametrize("keys", [1, 2, 64, 100_000, 2**53])
def test_renaming_permutes_the_names_and_nothing_else(keys):
    plain, renamed = (records_of(zipf(3000, keys, 0.5, rename=flag)) for flag in (False, True))
    assert records_of(zipf(3000, keys, 0.5, rename=True), 4000) == renamed
    names = set(zip(plain, renamed, strict=True))
    assert len(names) == len(set(plain)) == len(set(renamed))
    assert all(int(key.removeprefix("key-")) < keys for key, _ in renamed)


def test_the_seed_moves_the_hottest_key():
    hottest = {records_of(zipf(1, 1000, 50, seed=seed, rename=True))[0] for seed in range(20)}
    assert len(hottest) > 17


def test_values_fill_their_range_at_any_split_size():
    source = zipf(500, 10, value_range=(-2, 3))
    pairs = records_of(source)
    assert pairs == records_of(source, 100)
    assert {value for _, value in pairs} == set(range(-2, 4))
    assert [key for key, _ in pairs] == [key for key, _ in records_of(zipf(500, 10))]


@pytest.mark.parametrize("values", [{}, {"value_bytes": 3}, {"value_range": (0, 9)}])
def test_a_job_with_no_map_takes_columns_and_gets_the_same_pairs(monkeypatch, values):
    source = zipf(300, 20, **values)
    pairs = records_of(source)
    monkeypatch.setattr(type(source), "chunks", None)
    assert InlineEngine().run_sync(amr.Job(), source, reducers=0).pairs == pairs
