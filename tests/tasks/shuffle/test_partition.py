import pytest

import amr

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
