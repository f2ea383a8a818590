"""Follows the advice in each error of the readers and the part writers."""

import json
import re
import shutil
import subprocess
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import amr
from tests.support.stored import block_of, chunks_of, publish, records_of, saved

CLEAN = [{"city": "Oslo", "n": "1"}, {"city": "Rome", "n": "22"}]
_OPTION = r"""\b(\w+)=("[^"]*"|'[^']*'|\[[^]]*\]|\([^)]*\)|\d+|False)"""


def advice(action, error=amr.InputError):
    """Return the options that an error spells out, in their order, below its first line."""
    with pytest.raises(error) as caught:
        action()
    found = re.findall(_OPTION, str(caught.value).partition("\n")[2])
    return [{name: eval(value)} for name, value in found]


@pytest.mark.parametrize(
    ("content", "given", "expected"),
    [
        ("a,b;c\n1,2;3\n", {}, [{"a,b": "1,2", "c": "3"}]),
        ("Visits,\ncity,n\nOslo,1\nRome,22\n", {}, CLEAN),
        ('a,b\n"Weird Al" Y,3\n', {}, [{"a": '"Weird Al" Y', "b": "3"}]),
        ("a,b\n5 €,é\n".encode("cp1252"), {}, [{"a": "5 €", "b": "é"}]),
        *[
            ("city,n\nOslo,1\nRome,22\n".encode(name), {}, CLEAN)
            for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
        ],
        ("Oslo,1\nRome,22\n".encode("utf-16-le"), {"columns": ["city", "n"]}, CLEAN),
        ("a,n\nx,\\N\n", {"types": {"n": int}}, [{"a": "x", "n": None}]),
        ("a;n\nx;1.234,5\n", {"types": {"n": float}}, [{"a": "x", "n": 1234.5}]),
    ],
)
def test_the_first_option_that_a_csv_error_names(tmp_path, content, given, expected):
    path = saved(tmp_path, content, "in.csv")
    options = advice(lambda: records_of(amr.csv(path, **given)))[0]
    assert records_of(amr.csv(path, **given, **options)) == expected


@pytest.mark.parametrize("header", ["city,", '"n"', "city,city", "# cities\ncity,city"])
def test_naming_the_columns_keeps_every_record(tmp_path, header):
    path = saved(tmp_path, f"{header}\nOslo,1\nRome,22\n", "in.csv")
    *_, columns, skip_lines = advice(lambda: records_of(amr.csv(path)))
    assert columns == {"columns": [...]}
    assert records_of(amr.csv(path, columns=["city", "n"], **skip_lines)) == CLEAN


def test_a_function_of_your_own(tmp_path):
    path = saved(tmp_path, "a,n\nx,5 kg\n", "in.csv")
    with pytest.raises(amr.InputError, match=r"types=\{'n': parse\}"):
        records_of(amr.csv(path, types={"n": int}))
    assert records_of(amr.csv(path, types={"n": lambda text: int(text[:-2])}))[0]["n"] == 5


@pytest.mark.parametrize("reader", [amr.text, amr.jsonl])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32"])
def test_the_encoding_of_lines(tmp_path, reader, encoding):
    content = '"5 €"\n"é"\n'
    path = saved(tmp_path, content.encode(encoding))
    (options,) = advice(lambda: records_of(reader(path)))
    expected = records_of(reader(saved(tmp_path, content, "clean.txt")))
    assert records_of(reader(path, **options)) == expected


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize(
    ("content", "choice"),
    [(json.dumps(CLEAN, indent=2), 0), ("\n".join(json.dumps(r, indent=2) for r in CLEAN), 1)],
)
def test_pretty_printed_json(tmp_path, content, choice):
    path = saved(tmp_path, content)
    with pytest.raises(amr.InputError) as error:
        records_of(amr.jsonl(path))
    command = re.findall("`(.*?)`", str(error.value))[choice]
    lines = subprocess.check_output(command, shell=True, input=content.encode())
    assert records_of(amr.jsonl(saved(tmp_path, lines))) == CLEAN


def test_times_finer_than_a_microsecond(tmp_path):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"at": pa.array([1_000_000_001], pa.time64("ns"))}), path)
    with pytest.raises(amr.InputError, match=r"(?s)row 1, column 'at'.*cast.*floor_temporal"):
        records_of(amr.parquet(path))
    column = chunks_of(amr.parquet(path), None, "batches")[0].records["at"]
    assert column.cast("int64").to_pylist() == [1_000_000_001]
    assert str(pc.floor_temporal(column, unit="microsecond")[0].as_py()) == "00:00:01"


def test_a_duration_finer_than_parquet_holds(tmp_path):
    pd = pytest.importorskip("pandas")
    with pytest.raises(amr.OutputError, match="integers of nanoseconds"):
        written(tmp_path / "out", "parquet", [("k", pd.Timedelta(1))])
    assert written(tmp_path / "out", "parquet", [("k", 1)])[0]["value"] == 1


def test_pandas_missing_time_is_a_key(engine):
    pd = pytest.importorskip("pandas")
    job = amr.Job(map=lambda at: [(at, 1)], reduce=amr.Sum())
    assert engine.run_sync(job, [pd.NaT, pd.NaT]).pairs == [(pd.NaT, 2)]


HOUR = datetime(2024, 1, 1, 5)
ODD_PAIRS = [
    [((HOUR, "/index"), 1)],
    [("a\nb", 1)],
    [("a\tb", date(2024, 1, 1))],
    [(b"\xff\n", 1)],
    [("\ud800", 1)],
    [("k", Decimal("1.5"))],
    [("k", {1: 2})],
    [("k", 1), ("l", "one")],
    [("k", b"1"), ("l", 1)],
    [("k", 2**70)],
    [("k", {"a": 1}), ("l", {"b": HOUR})],
    [(HOUR.replace(tzinfo=timezone(timedelta(hours=1))), 1), (HOUR, 2)],
    [("k", 1j)],
]


def written(folder, format, pairs, **names):
    """Write pairs and return the rows that are read back."""
    publish(amr.Files(folder, format, **names), [block_of(pairs)], overwrite=True)
    return records_of(getattr(amr, "saved" if format == "amr" else format)(folder))


@pytest.mark.parametrize("pairs", ODD_PAIRS, ids=ascii)
def test_a_format_that_a_writer_names_holds_the_pairs(tmp_path, pairs):
    refusals, exact = {}, {"amr"}
    assert written(tmp_path / "amr", "amr", pairs) == pairs
    for format in ("text", "csv", "jsonl", "parquet"):
        try:
            rows = written(tmp_path / format, format, pairs)
        except amr.OutputError as error:
            refusals[format] = set(re.findall(r'"(\w+)"', str(error)))
        else:
            if rows == [{"key": key, "value": value} for key, value in pairs]:
                exact.add(format)
    assert refusals
    assert all(named & exact for named in refusals.values()), refusals


def test_a_column_for_each_item_of_a_key(tmp_path):
    pairs, out = [((HOUR, "/index"), 1)], tmp_path / "out"
    names = advice(lambda: written(out, "parquet", pairs), amr.OutputError)[0]
    assert written(out, "parquet", pairs, **names) == [
        {"key_1": HOUR, "key_2": "/index", "value": 1}
    ]


@pytest.mark.parametrize(
    ("format", "value", "words", "mended", "expected"),
    [
        ("jsonl", {1: 2}, "Emit list(value.items())", [(1, 2)], [[1, 2]]),
        (
            "csv",
            {1: 2, "1": 3},
            "Emit list(value.items())",
            [(1, 2), ("1", 3)],
            '[[1, 2], ["1", 3]]',
        ),
        ("csv", object(), "Emit text", "thing", "thing"),
        ("jsonl", HOUR, "emit it as text", str(HOUR), str(HOUR)),
        ("parquet", [1, "a"], "emit them as text", ["1", "a"], ["1", "a"]),
    ],
)
def test_emitting_a_value_in_the_form_that_a_writer_names(
    tmp_path, format, value, words, mended, expected
):
    with pytest.raises(amr.OutputError, match=re.escape(words)):
        written(tmp_path / "out", format, [("k", value)])
    assert written(tmp_path / "out", format, [("k", mended)])[0]["value"] == expected
