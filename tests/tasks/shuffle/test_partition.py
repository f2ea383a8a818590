import random
from collections import Counter

import numpy as np
import pytest

import amr
from amr.tasks.shuffle.placement import _even_out

COUNT = amr.Job(reduce=amr.Sum())


def partitions(result):
    keys = iter(key for key, _ in result.pairs)
    loads = result.report["reducers"]
    return {next(keys): n for n, load in enumerate(loads) for _ in range(load["groups"])}


def java_hash(key):
    if isinstance(key, int):
        return key
    number = 1
    for byte in key.encode() if isinstance(key, str) else key:
        number = 31 * number + (byte - 256 if byte > 127 else byte)
    return number


def test_hadoop_placement(engine):
    keys = ["", "the", "hadoop", "é", "日本", "x" * 999, b"\xff", 42, -7, -(2**31), 10**12]
    result = engine.run_sync(COUNT, [(key, 1) for key in keys], partition="hadoop", reducers=7)
    assert partitions(result) == {key: (java_hash(key) & 0x7FFFFFFF) % 7 for key in keys}
    assert [partitions(result)[key] for key in ("the", "hadoop", -7)] == [0, 4, 2]


def test_range_is_total_and_even_on_sorted_input(engine, tmp_path):
    lines = [f"{n:09}" for n in range(300_000)]
    (tmp_path / "sorted.txt").write_text("\n".join(lines))
    job = amr.Job(map_batches=lambda batch: (batch["line"], None), partition="range")
    result = engine.run_sync(job, tmp_path, reducers=8)
    assert [key for key, _ in result.pairs] == lines
    assert result.report["skew"]["imbalance"] < 1.1


def test_range_survives_duplicate_split_points(engine):
    records = [("a", 1)] * 7 + [("b", 1)]
    assert engine.run_sync(amr.Job(), records, partition="range", reducers=4).pairs == records


@pytest.mark.parametrize("exponent", [0.7, 1.0, 2.0])
def test_balanced_nears_the_floor_and_spread_goes_under_it(engine, exponent):
    source = amr.zipf(200_000, 20_000, exponent)
    plain, balanced, spread = (
        engine.run_sync(COUNT, source, reducers=8, combine="off", partition=name)
        for name in ("hash", "balanced", "spread")
    )
    assert plain.to_dict() == balanced.to_dict() == spread.to_dict()
    assert balanced.report["skew"]["imbalance"] < 1.05 * balanced.report["skew"]["floor"]
    assert spread.report["skew"]["imbalance"] < 1.1
    assert plain.report["skew"]["hot_keys"][0] == ["key-0", plain.to_dict()["key-0"]]
    assert spread.counters["map_input_records"] == 200_000


@pytest.mark.parametrize("combine", ["off", "auto"])
def test_spread_on_the_patent_file(engine, shared_data, combine):
    job = amr.Job(map=lambda line: [(line.split(";")[4], 1)], reduce=amr.Sum())
    patents = shared_data / "patents" / "patents.table"
    result = engine.run_sync(job, patents, reducers=8, combine=combine, partition="spread")
    assert (len(result.pairs), result.to_dict()["US"]) == (38, 4829)
    assert result.report["skew"]["imbalance"] < 1.1


def bytes_over_floor(result, key_bytes, reducers):
    loads = Counter()
    for key, partition in partitions(result).items():
        loads[partition] += key_bytes[key]
    return max(loads.values()) / max(key_bytes.total() / reducers, *key_bytes.values())


@pytest.mark.parametrize(
    ("records", "large_keys", "large_records", "reducers"),
    [(5000, 8, 80, 4), (5000, 3, 30, 8), (300_000, 12, 240, 4), (20_000, 7, 700, 2)],
)
def test_balanced_nears_the_floor_in_bytes(engine, records, large_keys, large_records, reducers):
    rng = random.Random(records)
    sizes = [(f"large-{n % large_keys}", rng.randrange(40_000)) for n in range(large_records)]
    sizes += [(f"small-{rng.randrange(3000)}", 2) for _ in range(records)]
    rng.shuffle(sizes)
    job = amr.Job(map=lambda row: [(row[0], bytes(row[1]))], reduce=lambda key, _: [(key, 0)])
    result = engine.run_sync(job, sizes, reducers=reducers, partition="balanced")
    key_bytes = Counter()
    for key, size in sizes:
        key_bytes[key] += size + 8
    assert bytes_over_floor(result, key_bytes, reducers) < 1.1


def test_both_records_and_bytes_are_even_where_that_can_be(engine):
    pairs = [(n % 8, bytes(20_000)) for n in range(80)] + [(n, b"") for n in range(8, 9000)]
    job = amr.Job(reduce=lambda key, _: [(key, 0)])
    result = engine.run_sync(job, pairs, reducers=4, partition="balanced")
    assert Counter(partitions(result)[key] for key in range(8)) == dict.fromkeys(range(4), 2)
    assert result.report["skew"]["imbalance"] < 1.05


def test_spread_shares_a_key_of_few_records_and_many_bytes(engine):
    rng = random.Random(0)
    pairs = [("large", rng.randbytes(10_000)) for _ in range(200)]
    pairs += [(str(n), b"x") for n in range(20_000)]
    result = engine.run_sync(
        amr.Job(reduce=amr.Max()), pairs, reducers=4, combine="off", partition="spread"
    )
    received = [load["wire_bytes"] for load in result.report["reducers"]]
    assert max(received) < 1.1 * sum(received) / 4


def test_a_swap_mends_what_largest_first_leaves():
    sizes = np.array([3.0, 3, 2, 2, 2])
    assert np.bincount(_even_out(sizes, 2), sizes).tolist() == [6, 6]


@pytest.mark.parametrize(("records", "split_size"), [(8000, "4kB"), (200_000, None)])
def test_balanced_places_a_few_equal_keys(engine, records, split_size):
    source, options = amr.zipf(records, keys=24, exponent=0), {"split_size": split_size}
    result = engine.run_sync(
        COUNT, source, reducers=6, combine="off", partition="balanced", **options
    )
    assert result.report["skew"]["imbalance"] < 1.05
