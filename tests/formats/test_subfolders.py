"""Named columns and subfolders in an output folder."""

import os
from datetime import date, datetime

import pyarrow.parquet as pq
import pytest

import amr
from amr.testing import InlineEngine, Kill
from tests.support.stored import block_of, publish, records_of

READERS = {"jsonl": amr.jsonl, "csv": amr.csv, "parquet": amr.parquet}


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("format", READERS)
def test_names_make_columns(engine, tmp_path, format):
    pairs = [(("a,b", "/é"), {"n": "1", "other": 0}), (("c", "/"), {"n": '"2"'})]
    output = amr.Files(tmp_path / "out", format, key=('say "x", y', "url"), value=("n",))
    result = engine.run_sync(amr.Job(), pairs, reducers=0, output=output)
    rows = [{'say "x", y': x, "url": url, "n": value["n"]} for (x, url), value in pairs]
    assert records_of(READERS[format](tmp_path / "out")) == rows
    with pytest.raises(amr.UsageError, match=rf"amr\.{format}\(path\)"):
        list(result)
    with pytest.raises(amr.OutputError, match="has 1 items"):
        engine.run_sync(amr.Job(), [(("a",), {"n": 1})], output=output, overwrite=True)


def test_the_advice_for_an_hour_and_a_url_works(tmp_path):
    block = block_of([((datetime(2024, 1, 1, 9), "/a"), 2)])
    with pytest.raises(amr.OutputError, match=r"key=\('key_1', 'key_2'\)") as caught:
        publish(amr.Files(tmp_path / "out", "parquet"), [block])
    assert "jsonl" not in str(caught.value)
    publish(amr.Files(tmp_path / "out", "parquet", key=("key_1", "key_2")), [block], [])
    rows = [{"key_1": datetime(2024, 1, 1, 9), "key_2": "/a", "value": 2}]
    assert pq.read_table(tmp_path / "out").to_pylist() == rows


def test_a_csv_row_of_nothing_is_no_blank_line(tmp_path):
    files = amr.Files(tmp_path / "out", "csv", key=("a", "b"), value=())
    publish(files, [block_of([((None, None), 0), ((None, 1), 0), ((1, None), 0)])])
    assert (tmp_path / "out" / "part-r-00000.csv").read_text() == 'a,b\n"",\n,1\n1,\n'


@pytest.mark.parametrize("format", ["jsonl", "parquet", "amr"])
def test_each_pair_lands_in_its_subfolder_once(engine, tmp_path, format):
    out, pairs = tmp_path / "out", [(n, n if n % 3 else None) for n in range(3000)]
    output = amr.Files(out, format, subfolder=lambda n: f"three={n % 3}/{n % 2}")
    faults = [Kill("reducer-0", "reduce")]
    result = engine.run_sync(amr.Job(), pairs, reducers=2, output=output, faults=faults)
    assert sorted(result) == pairs
    rows = records_of(READERS.get(format, amr.saved)(out / "three=1" / "0"))
    assert sorted(row[0 if format == "amr" else "key"] for row in rows) == [*range(4, 3000, 6)]
    if format == "parquet":
        assert len({pq.read_schema(part) for part in out.rglob("part-*")}) == 1
    else:
        assert result.counters["output_bytes"] == sum(p.stat().st_size for p in out.rglob("part-*"))
    with pytest.raises(amr.OutputError, match="holds the input"):
        engine.run_sync(amr.Job(), out / "three=1" / "0", output=output, overwrite=True)
    output = amr.Files(out, subfolder=lambda n: date(2024, 1, n))
    InlineEngine().run_sync(amr.Job(), [(1, 1)], reducers=1, output=output, overwrite=True)
    assert tree(out) == ["2024-01-01/part-r-00000", "_SUCCESS", "_report.json"]


@pytest.mark.parametrize(
    "name",
    [
        *("..", "../beside", "a/../../beside", "{tmp}/beside", "", "a//b", "a/", ".", "a\\b"),
        *("a\0", "a\n", "\udc80", "_SUCCESS", "a/.b", "part-r-00000", "x" * 256, None, ("a",)),
    ],
    ids=lambda name: ascii(name)[:20],
)
def test_a_bad_name_is_refused_and_no_subfolder_is_written(tmp_path, name):
    name = name.format(tmp=tmp_path) if isinstance(name, str) else name
    files = amr.Files(tmp_path / "out", subfolder=lambda key: "fine" if key == 1 else name)
    with pytest.raises(amr.OutputError, match="for the key 2, which"):
        publish(files, [block_of([(1, 1)])], [block_of([(2, 2)])])
    assert os.listdir(tmp_path) == []


def test_a_failing_function_is_the_users_error(engine, tmp_path):
    output = amr.Files(tmp_path / "out", subfolder=lambda key: key.year)
    with pytest.raises(amr.TaskError, match="no attribute 'year'") as caught:
        engine.run_sync(amr.Job(), [("a", 1)], reducers=1, output=output)
    assert (caught.value.phase, caught.value.place) == ("write", "part-r-00000")
    with pytest.raises(amr.UsageError, match="function of"):
        amr.Files(tmp_path, subfolder="year")
