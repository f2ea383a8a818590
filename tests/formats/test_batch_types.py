"""A column of `map_batches` has one type in a whole run, and a refusal says how to get one."""

import json
import re
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import amr
from amr.formats import declared
from amr.model.batches import record_batch
from amr.testing import InlineEngine
from tests.support.stored import chunks_of, rows_of, saved


def euros(batch):
    return np.zeros(len(batch), int), pc.divide(batch["cents"], 100).fill_null(0)


EUROS = amr.Job(map_batches=euros, reduce=amr.Sum())
ROWS = amr.Job(map_batches=lambda batch: ([0], [len(batch)]), reduce=amr.Sum())


def advised_types(error):
    names = {"Decimal": Decimal, "datetime": datetime, "UTC": UTC}
    return eval(re.search(r"Declare it: types=(.*)", str(error.value))[1], names)


def saved_lines(folder, records, name="in.jsonl"):
    return saved(folder, "".join(json.dumps(record) + "\n" for record in records), name)


@pytest.fixture
def short_sample(monkeypatch):
    monkeypatch.setattr(declared, "BLOCK_BYTES", 64)


@pytest.mark.parametrize("size", ["100kB", "1MB", "10MB"])
def test_one_float_among_integers(engine, tmp_path, size):
    cents = [{"cents": 150}] * 199_999
    late = saved_lines(tmp_path, [*cents, {"cents": 150.5}])
    with pytest.raises(amr.InputError, match=r"int64 and double, at .*line 200000") as error:
        engine.run_sync(EUROS, amr.jsonl(late), split_size=size)
    early = saved_lines(tmp_path, [{"cents": 150.5}, *cents], "early.jsonl")
    for source in (amr.jsonl(late, types=advised_types(error)), amr.jsonl(early)):
        total = engine.run_sync(EUROS, source, split_size=size).to_dict()[0]
        assert total == pytest.approx(300000.005, abs=1e-6)


@pytest.mark.parametrize("size", [1, 100, None])
@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        (1.5, True, ["1.5", "true"]),
        (1, "n/a", ["1", "n/a"]),
        ([1.5], [True], [["1.5"], ["true"]]),
        ({"b": [{"c": 1}]}, {"b": [{"c": 0.5}]}, [{"b": [{"c": 1.0}]}, {"b": [{"c": 0.5}]}]),
        ("x", {"b": 1}, ["x", '{"b": 1}']),
    ],
)
def test_json_of_two_types(tmp_path, short_sample, size, usual, odd, expected):
    path = saved_lines(tmp_path, [{"a": usual}] * 20 + [{"a": odd}])
    with pytest.raises(amr.InputError, match="line 21") as error:
        rows_of(amr.jsonl(path), size)
    rows = rows_of(amr.jsonl(path, types=advised_types(error)), size)
    assert repr([row["a"] for row in rows[-2:]]) == repr(expected)


@pytest.mark.parametrize("size", [1, 100, None])
@pytest.mark.parametrize(
    ("kind", "usual", "odd"),
    [
        (datetime, "2024-03-30T12:00+01:00", "2024-03-31T12:00+02:00"),
        (Decimal, "1.5", "1.125"),
    ],
)
def test_csv_of_two_types(tmp_path, short_sample, size, kind, usual, odd):
    path = saved(tmp_path, "a,b\n" + f"{usual},x\n" * 20_000 + f"{odd},x\n", "in.csv")
    size = size and size * 50_000
    with pytest.raises(amr.InputError, match="line 20002") as error:
        rows_of(amr.csv(path, types={"a": kind}), size)
    last = rows_of(amr.csv(path, types=advised_types(error)), size)[-1]["a"]
    assert last == declared.parser_of(kind)(odd)


def test_every_batch_has_the_fields_and_types_of_the_sample(tmp_path):
    records = [{}, {"a": None}, {"a": 1, "b": []}, {"a": 2.5, "b": [{"c": 1}]}, {"b": [{"d": "x"}]}]
    batches = chunks_of(amr.jsonl(saved_lines(tmp_path, records)), 1, "batches")
    assert len({chunk.records.schema for chunk in batches}) == 1
    assert [a for chunk in batches for a in chunk.records["a"].to_pylist()][:3] == [None, None, 1]


def test_records_without_fields_are_rows(engine, tmp_path):
    for source in ([{}] * 3, amr.jsonl(saved_lines(tmp_path, [{}] * 3))):
        assert engine.run_sync(ROWS, source).to_dict() == {0: 3}


def test_the_tasks_of_any_source_are_compared(engine, tmp_path):
    mixed = amr.splits([{"cents": 150}], [{"cents": 150.5}])
    for runner in (engine, InlineEngine()):
        with pytest.raises(amr.InputError, match=r"'cents' holds both (int64|double) and"):
            runner.run_sync(EUROS, mixed)
    members = amr.union(a=[{"n": 1}], b=[{"n": "one"}])
    assert engine.run_sync(ROWS, members).to_dict() == {0: 2}


def test_a_field_that_the_sample_lacks_is_compared_too(tmp_path, short_sample):
    path = saved_lines(tmp_path, [{"a": 1}] * 20 + [{"cents": 150}, {"cents": 150.5}])
    with pytest.raises(amr.InputError) as error:
        InlineEngine().run_sync(ROWS, amr.jsonl(path), split_size=10)
    result = InlineEngine().run_sync(EUROS, amr.jsonl(path, types=advised_types(error)))
    assert result.to_dict()[0] == pytest.approx(3.005)


def test_parquet_files_share_their_widest_type(engine, tmp_path):
    for name, cents in enumerate([[150], [None], [150.5]]):
        pq.write_table(pa.table({"cents": cents}), tmp_path / f"{name}.parquet")
    assert engine.run_sync(EUROS, amr.parquet(tmp_path)).to_dict()[0] == pytest.approx(3.005)
    pq.write_table(pa.table({"cents": ["150"]}), tmp_path / "text.parquet")
    with pytest.raises(amr.InputError, match="'cents' holds both"):
        engine.run_sync(ROWS, amr.parquet(tmp_path))


@pytest.mark.parametrize(
    "records",
    [
        [1.5, True],
        [np.float64(1.5), np.True_],
        [[date(2020, 1, 1), datetime(2020, 1, 1, 5)]],
        [{"a": {"b": "x"}}, {"a": {"b": b"x"}}],
        [datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=hours))) for hours in (1, 2)],
        [time(1, tzinfo=UTC)],
        [0.5, 2**53 + 1],
    ],
)
def test_values_that_arrow_would_change_are_refused(records):
    with pytest.raises(amr.InputError, match=f"(?s)record {len(records) - 1}.*Use map="):
        record_batch(records, "record {}".format)
