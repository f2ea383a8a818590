"""Tables as input, and results as tables."""

import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import amr
from amr.testing import InlineEngine

BERLIN = ZoneInfo("Europe/Berlin")
AWKWARD = pa.table(
    {
        "id": [0, 1, 2],
        "large": [2**53 + 1, None, -(2**63)],
        "unsigned": pa.array([2**64 - 1, 0, None], pa.uint64()),
        "text": ["é", None, ""],
        "moment": pa.array(
            [datetime(2024, 7, 1, 12, tzinfo=UTC), None, datetime(2024, 1, 1, tzinfo=UTC)],
            pa.timestamp("us", "Europe/Berlin"),
        ),
        "day": [date(1, 1, 1), date(9999, 12, 31), None],
        "price": [Decimal("12345678901234567890.123456789"), None, Decimal("-0.000000001")],
        "tags": [["a", None], [], None],
        "nested": [{"a": [1], "b": "x"}, None, {"a": None, "b": None}],
    }
)
WHOLE_ROWS = amr.Job(map=lambda row: [(row["id"], row)])
COLUMNS = amr.Job(map_batches=lambda batch: (batch["k"], batch["v"]))


def as_kind(kind, table):
    if kind == "pandas":
        return table.to_pandas(types_mapper=pytest.importorskip("pandas").ArrowDtype)
    if kind == "polars":
        return pytest.importorskip("polars").from_arrow(table)
    if kind == "duckdb":
        return pytest.importorskip("duckdb").connect().from_arrow(table)
    return table.to_reader(1) if kind == "reader" else table


@pytest.mark.parametrize("kind", ["arrow", "reader", "pandas", "polars", "duckdb"])
@pytest.mark.parametrize(
    "job", [WHOLE_ROWS, amr.Job(map_batches=lambda b: (b["id"], b))], ids=["map", "batches"]
)
def test_a_table_goes_in_and_comes_back_exactly(engine, kind, job):
    result = engine.run_sync(job, as_kind(kind, AWKWARD), reducers=1)
    table = result.to_arrow(key=(), value=AWKWARD.column_names)
    assert table.to_pylist() == [row for _, row in result] == AWKWARD.to_pylist()
    if kind != "duckdb":  # It gives every time in its session's zone.
        assert table["moment"].type.tz == "Europe/Berlin"


async def test_a_stream_is_drawn_as_it_is_needed(engine, tmp_path):
    batch = pa.record_batch({"k": pa.repeat(0, 100_000), "v": pa.repeat(1, 100_000)})
    mapped, leads = tmp_path / "mapped", []
    mapped.touch()

    def batches():
        for drawn in range(100):
            leads.append(drawn - mapped.stat().st_size / len(batch) * 1000)
            yield batch

    def total(rows):
        with mapped.open("ab") as file:
            file.write(b"." * (len(rows) // 1000))
        return ["rows"], len(rows)

    reader = pa.RecordBatchReader.from_batches(batch.schema, batches())
    result = await engine.run(amr.Job(map_batches=total, reduce=amr.Sum()), reader)
    assert result.pairs == [("rows", 10_000_000)]
    assert max(leads) < 40


def test_views_and_dictionaries_do_not_travel_whole_with_each_block(engine):
    texts = pa.array([f"{n:040}" for n in range(200_000)])
    table = pa.table({"k": texts.cast(pa.string_view()), "v": texts.dictionary_encode()})
    job = amr.Job(map_batches=lambda b: (pc.utf8_upper(b["k"]), b["v"]))
    result = engine.run_sync(job, table, reducers=0)
    assert result.counters["input_bytes"] < 1.5 * table.get_total_buffer_size()
    assert result.pairs == [(text, text) for text in texts.to_pylist()]


def test_errors_name_the_row_or_the_cause(engine):
    table = pa.table({"n": [1] * 4999 + [0]})
    with pytest.raises(amr.TaskError, match="the input, row 5000"):
        engine.run_sync(amr.Job(map=lambda row: [(1 / row["n"], 1)]), table, mappers=1)

    def broken():
        yield from table.to_batches()
        raise OSError("the line dropped")

    with pytest.raises(amr.InputError, match="the line dropped"):
        engine.run_sync(
            amr.Job(map=lambda _: None), pa.RecordBatchReader.from_batches(table.schema, broken())
        )
    with pytest.raises(amr.InputError, match="two columns named 'n'"):
        engine.run_sync(amr.Job(), table.append_column("n", table["n"]))
    with pytest.raises(amr.InputError, match="column 'day'"):
        engine.run_sync(WHOLE_ROWS, pa.table({"day": pa.array([2**30], pa.date32())}))
    assert engine.run_sync(COLUMNS, table[:0]).pairs == []


def test_uuids_come_back(engine, tmp_path):
    pairs = [(UUID(int=0), None), (UUID(int=1), UUID(int=2))]
    stored = engine.run_sync(amr.Job(), pairs, output=amr.Files(tmp_path / "out", "parquet"))
    assert sorted(stored) == pairs
    as_pairs = amr.Job(map=lambda row: [(row["key"], row["value"])])
    assert sorted(engine.run_sync(as_pairs, stored.to_arrow())) == pairs


def test_a_column_that_arrow_lacks_is_refused_with_a_way_out(engine):
    frame = pytest.importorskip("pandas").DataFrame({"id": [0, 1], "odd": [1, "x"]})
    with pytest.raises(amr.InputError, match=r"(?s)column odd.*to_dict"):
        engine.run_sync(WHOLE_ROWS, frame)


def test_a_series_is_its_items(engine):
    job = amr.Job(map=lambda word: [(word, 1)], reduce=amr.Sum())
    for library in ("pandas", "polars"):
        series = pytest.importorskip(library).Series(["a", "b", "a"])
        assert engine.run_sync(job, series).to_dict() == {"a": 2, "b": 1}


async def test_a_stream_works_in_a_union_and_in_compare(engine):
    table = pa.table({"k": ["a", "b", "a"], "v": [1, 2, 3]})
    job = amr.Job(map=lambda named: [((named[0], named[1]["k"]), named[1]["v"])], reduce=amr.Sum())
    source = amr.union(left=table.to_reader(), right=[{"k": "a", "v": 9}])
    assert (await engine.run(job, source)).to_dict() == {
        ("left", "a"): 4,
        ("left", "b"): 2,
        ("right", "a"): 9,
    }
    compared = await amr.compare(COLUMNS, table.to_reader(), reducers=[1, 2], engine=engine)
    assert [row["reports"][0]["counters"]["map_input_records"] for row in compared.rows] == [3, 3]


@pytest.mark.parametrize("count", [1, 3, 5, 100, 2000])
@pytest.mark.parametrize("kind", [list, range, "table"])
def test_records_in_memory_are_shared_between_all_mappers_in_order(kind, count):
    source = pa.table({"n": range(count)}) if kind == "table" else range(count)
    job = amr.Job(map=lambda n: [(0, n["n"] if kind == "table" else n)])
    result = InlineEngine().run_sync(job, list(source) if kind is list else source, mappers=4)
    assert [n for _, n in result] == list(range(count))
    workers = Counter(task["worker"] for task in result.report["attempts"] if "map" in task["task"])
    assert len(workers) == min(count, 4)


def test_every_process_maps_some_of_a_short_list(engine):
    job = amr.Job(map=lambda _: [(__import__("os").getpid(), 1)], reduce=amr.Sum())
    assert sorted(engine.run_sync(job, range(7), mappers=3).to_dict().values()) == [2, 2, 3]


@dataclass
class Visit:
    count: int
    share: float | None


@pytest.mark.parametrize("count", [3, 500])
def test_names_spread_tuples_and_pick_fields(engine, count):
    hour = datetime(2024, 1, 1, tzinfo=BERLIN)
    pairs = [((hour, f"/{n:03}"), Visit(n, n / 2 if n else None)) for n in range(count)]
    result = engine.run_sync(amr.Job(), pairs, reducers=1)
    assert result.to_arrow(key=("hour", "url"), value=("share",)).to_pylist() == [
        {"hour": hour, "url": url, "share": visit.share} for (_, url), visit in pairs
    ]
    for names, cause in [
        ({}, r"key=\('key_1', 'key_2'\)"),
        ({"key": ("a", "b", "c")}, "has 2 items"),
        ({"key": (), "value": ("sum",)}, "has no field 'sum'"),
        ({"key": ("a", "value")}, "two columns 'value'"),
        ({"key": 1}, "must be the name"),
    ]:
        with pytest.raises(amr.UsageError, match=cause):
            result.to_arrow(**names)


def test_a_result_is_walked_and_read_by_other_libraries(engine, tmp_path):
    pairs = [(f"k{n:03}", n or None) for n in range(200)]
    rows = [{"key": key, "value": value} for key, value in pairs]
    stored = amr.Files(tmp_path / "out", format="parquet")
    for output in (None, stored):
        result = engine.run_sync(amr.Job(), pairs, reducers=1, output=output)
        assert (list(result), len(result), pa.table(result).to_pylist()) == (pairs, 200, rows)
    nothing = engine.run_sync(amr.Job(), [])
    assert nothing and nothing.to_arrow().shape == (0, 2)
    with pytest.raises(amr.UsageError, match="keeps no types"):
        list(engine.run_sync(amr.Job(), pairs, output=tmp_path / "text"))
    result = engine.run_sync(amr.Job(), pairs, reducers=1)
    assert pytest.importorskip("polars").DataFrame(result).to_dicts() == rows
    assert pytest.importorskip("duckdb").sql("from result").fetchall() == pairs


def test_pairs_in_columns_load_no_arrow_in_the_driver():
    script = (
        "import sys, amr\n"
        "pairs = [(f'é{n:03}', (n, n % 2 == 0, n / 2 or None)) for n in range(500)]\n"
        "assert amr.run_sync(amr.Job(), pairs, reducers=1).pairs == pairs\n"
        "assert not {'pyarrow', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
