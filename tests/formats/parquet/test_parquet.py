from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from amr.formats.parquet import source as columnar
from amr.formats.parquet.source import parquet
from amr.model.errors import InputError
from tests.support.stored import chunks_of, places_of, records_of, rows_of, saved, skipping

ROWS = [{"n": n, "Name": f"é{n}", "tags": [{"a": n}] if n % 2 else None} for n in range(100)]


@pytest.fixture
def path(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "in.parquet", row_group_size=10)
    return tmp_path / "in.parquet"


@pytest.mark.parametrize(("size", "count"), [(1, 10), (None, 1)])
def test_row_groups_are_splits(path, size, count):
    source = parquet(path)
    assert len(source.plan(size, 2)) == count
    assert sum(split.size_bytes for split in source.plan(size, 2)) == path.stat().st_size
    assert records_of(source, size) == rows_of(source, size) == ROWS
    assert places_of(source, size) == list(range(1, 101))


def test_columns_in_any_letter_case(path):
    assert records_of(parquet(path, columns=["name"]))[3] == {"name": "é3"}
    with pytest.raises(InputError, match="no column 'city'"):
        records_of(parquet(path, columns=["city"]))


def test_an_empty_table(path):
    pq.write_table(pa.Table.from_pylist(ROWS)[:0], path)
    assert records_of(parquet(path), 1) == rows_of(parquet(path)) == []


@pytest.mark.parametrize("size", [1, None])
@pytest.mark.parametrize("kept", [0, -2])
def test_a_cut_file_is_an_error(path, size, kept):
    with pytest.raises(InputError, match=r"cut\.parquet is not a whole Parquet file"):
        records_of(parquet(saved(path.parent, path.read_bytes()[:kept], "cut.parquet")), size)


@pytest.mark.parametrize("nested", [False, True])
def test_a_long_string_stored_once_is_not_expanded_all_at_once(path, monkeypatch, nested):
    monkeypatch.setattr(columnar, "_MOST_BATCH_BYTES", 2 << 20)
    column = pa.array(["short"] * 100 + ["x" * 100_000] * 300)
    column = pa.ListArray.from_arrays(list(range(401)), column) if nested else column
    pq.write_table(pa.table({"text": column}), path)
    batches = [chunk.records for chunk in chunks_of(parquet(path), None, "batches")]
    assert sum(map(len, batches)) == 400
    assert max(batch.get_total_buffer_size() for batch in batches) < 5 << 20


def test_probes_reach_the_whole_of_one_sorted_row_group(path):
    pq.write_table(pa.table({"n": range(100_000)}), path)
    source = parquet(path)
    probes = source.probes(source.splits()[0], 4, 1000)
    sample = [row["n"] for probe in probes for row in source.read(probe)]
    assert len(sample) < 2000
    assert {n // 10_000 for n in sample} == set(range(10))


def test_sparks_timestamps_do_not_wrap(tmp_path):
    # Before version 23, pyarrow writes a time of day before 1970 wrongly.
    rows = [{"at": datetime(9999, 12, 31, 1, 1, 1, 1)}, {"at": datetime(1500, 1, 1)}]
    path, table = tmp_path / "spark.parquet", pa.Table.from_pylist(rows)
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert records_of(parquet(path)) == rows_of(parquet(path)) == rows


def test_a_date_past_9999_has_a_column_and_a_row(path):
    pq.write_table(pa.table({"day": pa.array([0, 3_000_000, 1], pa.date32())}), path)
    with pytest.raises(InputError, match=r"(?s)in.parquet, row 2, column 'day'.*map_batches"):
        records_of(parquet(path))
    with skipping():
        assert records_of(parquet(path)) == [{"day": date(1970, 1, n)} for n in (1, 2)]
        assert places_of(parquet(path)) == [1, 3]
    assert len(chunks_of(parquet(path), None, "batches")[0].records) == 3


@pytest.mark.parametrize("read", [records_of, rows_of])
def test_folders_as_columns(tmp_path, read):
    rows = [
        {"n": 1, "year": 2024, "city": "a/b=c é"},
        {"n": 2, "year": 2025, "city": "7"},
        {"n": 3, "year": None, "city": None},
    ]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path, partition_cols=["year", "city"])
    assert read(parquet(tmp_path, partitions=True), 1) == rows
    assert read(parquet(tmp_path)) == [{"n": n} for n in (1, 2, 3)]
    years = read(parquet(tmp_path, columns=["YEAR"], partitions=True))
    assert years == [{"YEAR": row["year"]} for row in rows]


def test_a_files_own_column_wins_over_its_folder(tmp_path):
    for folder in ("n=9/month=07", "month=7", "plain"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"n": [1]}), tmp_path / folder / "x=1.parquet")
    assert records_of(parquet(tmp_path, partitions=True)) == [
        {"n": 1, "month": month} for month in ("7", "07", None)
    ]
