import csv as standard
import gzip
import io
import json
import random
import re
from datetime import date
from decimal import Decimal

import pytest

from amr.formats.csv import dialect as csv_dialect
from amr.formats.csv import fields as csv_fields
from amr.formats.csv import source as csv_source
from amr.formats.csv.source import csv
from amr.formats.rows import column_hint, resolve_column
from amr.model.errors import InputError, UsageError
from tests.support.stored import places_of, records_of, rows_of, saved, skipping

CLEAN = [{"city": "Oslo", "n": "1"}, {"city": "Rome", "n": "22"}]


@pytest.fixture(params=[0, 1 << 30], ids=["arrow", "python"])
def either_parser(monkeypatch, request):
    monkeypatch.setattr(csv_fields, "_LEAST_ARROW_BYTES", request.param)


@pytest.fixture
def read(tmp_path, either_parser):
    """Read some CSV every way, and return the rows that all ways agree on."""

    def read(content, **options):
        source = csv(saved(tmp_path, content, "in.csv"), **options)
        rows = records_of(source)
        assert records_of(source, 1) == records_of(source, 9) == rows_of(source, 9) == rows
        assert rows_of(source) == rows
        return rows

    return read


@pytest.mark.parametrize(
    "content",
    [
        "city,n\nOslo,1\nRome,22",
        "\ufeffcity;n\r\nOslo;1\r\nRome;22\r\n",
        "city\tn\rOslo\t1\rRome\t22\r",
        '\ufeff"city"|"n"\n"Oslo"|"1"\n"Rome"|"22"\n',
        "\n\ncity,n\n\nOslo,1\n,\n  \nRome,22\n,,,\n\n",
        "city,n\r\r\nOslo,1\r\r\nRome,22\r\r\n",
        "city,n\nOslo,1,,\nRome,22,\n",
        "city,n,,\nOslo,1,,\nRome,22,,\n",
        'city, n\nOslo, "1"\nRome, 22\n',
        "sep=;\ncity;n\nOslo;1\nRome;22\n",
        "Visits\ncity,n\nOslo,1\nRome,22\n",
        "Visits,\n,\ncity,n\nOslo,1\nRome,22\n",
        "# one\n# two\n# three\n# four\ncity,n\nOslo,1\nRome,22\n",
        pytest.param("# note\n" * 300 + "city\tn\nOslo\t1\nRome\t22\n", id="many comments"),
        "# by Ann, Bob, Cy\n# in May, June, July\ncity,n\nOslo,1\nRome,22\n",
        "Visits\n\ncity;n\nOslo;1\nRome;22\n",
        pytest.param(("," * 999 + "\n") * 70 + "city,n\nOslo,1\nRome,22\n", id="many empty rows"),
        "Visits, by city\nin 2024\n\ncity;n\nOslo;1\nRome;22\n",
    ],
)
def test_files_as_people_save_them(read, content):
    assert read(content) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name\nDoe, Jane\nRoe, Ann\n", "header or a title"),
        ("city,\nOslo,n/a\nRome,4\nBern,5\n", "line 1, names 1 of 2 columns"),
        ('"a","b"\n"1","x",2\n"2","y",3\n', "line 1, names 2 of 3 columns"),
        ('"a"\n"1","x"\n"2","y"\n', "line 1, names 1 of 2 columns"),
        ("a\tb\n1\tx\t2\n2\ty\t3\n", "line 1, names 2 of 3 columns"),
        ("a,,c\nx,y,z\nu,v,w\n", "line 1, names 2 of 3 columns"),
        ("a,b,c,,\nv,w,x,y,z\nv,w,x,y,z\n", "line 1, names 3 of 5 columns"),
        ("a,b,c\n1,2\n3,4\n", "line 2 has 2 fields"),
        ("a,b;c\n1,2;3\n", "(?s)',' or ';'.*delimiter="),
        ("a,b\n1,2\n3\n4,5\n", "in.csv, line 3 has 1 fields"),
        ("a,b\n1,2\n1,2\n3,4,5\n", "in.csv, line 4 has 3 fields"),
        ("id,tags\nx,a|b\nx,c|1\nx,d|2\nx,e,f|3\nx,e,f|4\n", "line 5 has 3 fields"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ('a,b\n1,"x\n2,"y"\n', "line 2 has a quote"),
        ('a,b\n1,2\n"Weird Al" Y,3\n', "(?s)line 3 has a quote.*quoted=False"),
        ('a,b\n1,2\n3,"open', "line 3 has a quote"),
        ("a,b\n1,é\n".encode("latin-1"), "(?s)line 2 is not utf-8.*encoding="),
        ("a,b\n1,2\n".encode("utf-16"), "encoding="),
        ("a,b\n1,2\n".encode("utf-16-le"), "encoding="),
    ],
)
@pytest.mark.parametrize("size", [None, 1])
def test_doubt_and_damage_are_named(tmp_path, content, message, size):
    with pytest.raises(InputError, match=message):
        records_of(csv(saved(tmp_path, content, "in.csv")), size)


@pytest.mark.parametrize(
    ("content", "delimiter"),
    [
        ("price\n1,5\n2,5\n3,25\n", ";"),
        ("price\n2\n1,5\n3,25\n4,5\n", ";"),
        ("price\n\n1,5\n2,5\n", ";"),
        ("weight\n1,5 kg\n2,5\n", ";"),
        ("name\nDoe,Jane\nRoe,Ann\n", ";"),
        ("tags\n\nu|v\nw|x\n", ","),
        ("#tags\nu;v\nw;x\n", ","),
    ],
)
def test_one_column_is_not_taken_for_a_table_under_a_title(read, content, delimiter):
    with pytest.raises(InputError, match=f"(?s)line 1, may be a title.*delimiter='{delimiter}'"):
        read(content)
    name, *values = filter(None, content.splitlines())
    assert read(content, delimiter=delimiter) == [{name: value} for value in values]


@pytest.mark.parametrize(
    ("comments", "table"),
    [
        ("# by Ann, 2024\n", "city,n\nOslo,1\nRome,22\n"),
        ("#by Ann,Bob\n", "city,n\nOslo,1\nRome,22\n"),
        ("# one\n# two, three\n# four\n\n", "city,n\nOslo,1\nRome,22\n"),
        ("# by Ann, Bob\n", "name,team\nAnn,red\n"),
        ("# note\n", "price\n1\n2\n"),
        ("#\n# one, two\n#\n", "price\n1\n2\n"),
    ],
)
def test_a_comment_as_wide_as_the_table_is_not_taken_for_its_header(read, comments, table):
    lines = comments.count("\n")
    with pytest.raises(InputError, match=f"a comment or the header.\nPass skip_lines={lines} "):
        read(comments + table)
    assert read(comments + table, skip_lines=lines) == read(table)


def test_options_settle_doubt(read):
    assert read("u|v\nw|x\n", types={"u|v": str}) == [{"u|v": "w|x"}]
    assert read("# name,team\nAnn,red\n", skip_lines=0) == [{"# name": "Ann", "team": "red"}]
    assert read("tags\na|b\n", delimiter=",") == [{"tags": "a|b"}]
    assert read('"Visits, 2024\n\ncity,n\nOslo,1\nRome,22', skip_lines=1) == CLEAN
    assert read("Visits\ncity;n\nOslo;1\nRome;22", delimiter=";") == CLEAN
    assert read("Visits\ncity;n\nOslo;1\nRome;22", types={"N": str})[1]["N"] == "22"
    assert read("Oslo;1\nRome;22", columns=["city", "n"]) == CLEAN
    assert read("1,5;2,5", columns=["a", "b"]) == [{"a": "1,5", "b": "2,5"}]
    assert read('a\tb\n"x" y\t"\n', quoted=False) == [{"a": '"x" y', "b": '"'}]
    assert read("a,b\né,2".encode("utf-16"), encoding="utf-16") == [{"a": "é", "b": "2"}]
    assert read("a,é\né,2".encode("latin-1"), encoding="latin-1") == [{"a": "é", "é": "2"}]
    assert read("a,b,\n1,2,3", skip_lines=0) == [{"a": "1", "b": "2", "": "3"}]


def test_the_names_in_types_find_the_header_under_a_wide_title(read):
    assert read("Visits, by city\ncity,n\nOslo,1\nRome,22\n", types={"n": str}) == CLEAN
    assert read("Cities, all\ncity,land\nOslo,no\n", types={"city": str})[0]["land"] == "no"
    assert len(read("city,n\nOslo,few\nRome,22\nBern,3\n", types={"n": str})) == 3
    with pytest.raises(InputError, match="no column 'oslo'"):
        read("city,n\nOslo,1\nRome,22\n", types={"oslo": str})


def test_what_only_looks_odd(read):
    assert len(read("city,n\nOslo,N/A\nRome,22\nBern,3\n")) == 3
    assert len(read("key,value\na,x\n1,y\n2,z\n")) == 3
    assert read("") == read("\n") == read("a,b\n") == read("a,b\n", types={"a": int}) == []
    assert read("name\nx\n\ny;z\nw\n") == [{"name": "x"}, {"name": "y;z"}, {"name": "w"}]
    assert read("Staff\n\nname,team\nAnn,red\n") == [{"name": "Ann", "team": "red"}]
    assert read("n;price\na;1,5\n") == [{"n": "a", "price": "1,5"}]
    assert read(",n\n0,007\n") == [{"": "0", "n": "007"}]
    assert read('a,b\n5" pipe,"x\ny"\n') == [{"a": '5" pipe', "b": "x\ny"}]
    assert read('a,b\n"",""\n\ufeffx,NA\n') == [{"a": "", "b": ""}, {"a": "\ufeffx", "b": "NA"}]
    assert read("a,b,c\n1,,\n2,,\n") == [{"a": n, "b": "", "c": ""} for n in "12"]


@pytest.mark.parametrize(
    "content",
    [
        "Name,City\nAnn,Oslo\nBob,Rome\nCy,Bern\nDi,Oslo\n",
        "Full name,Home town\nde Vries,Oslo\nBob,Rome\nCy,Bern\nDi,Riga\n",
        "city, land\nOslo,no\nRome,it\n",
        "Full name, home town\nAnn, Oslo\nBob, Rome\n",
        "Name:,City:\nAnn,Oslo\nBob,Rome\n",
        "Name,2024-01-31\nAnn,here\nBob,away\nCy,here\n",
        "addr:city,name\nOslo,Ann\nRome,Bob\n",
        "0,1\nAnn,Oslo\nBob,Rome\n",
        "from,to\nA,B\na,b\nc,d\ne,f\n",
        "Name,Mail\nunknown,none\nAnn,a@x\nBob,b@x\nCy,c@x\n",
        "name,postcode\nAnn,SW1A 1AA\nBob,10115\n",
        "name,score\nalice,absent\nbob,3\n",
        "tags\na|b\nc|d\n",
        "Price; net\n1\n2\n",
        "Price; net,u|v\n",
        "Price; net,u|v\n1,2\n",
        "#,name\nx,Ann\n2,Bob\n",
        "#name,team\nAnn,red\nBob,blue\n",
        "# x, y\n1.5e+00,2.5e-01\n3.5e+00,4.5e-01\n",
        "#tag,n\n#cats,1\n#dogs,2\nfish,3\n",
        "# of items\n1\n2\n",
        "Word\nApple\nfig\npear\nplum\n",
    ],
)
def test_a_full_first_row_is_the_header(read, content):
    rows = standard.DictReader(io.StringIO(content), skipinitialspace=True)
    assert read(content) == list(rows)


def test_each_header_is_skipped_once_by_position(tmp_path):
    saved(tmp_path, "a,b\na,b\n", "1.csv")
    saved(tmp_path, gzip.compress(b"b;a\n1;2\n"), "2.csv.gz")
    assert records_of(csv(tmp_path), 1) == [{"a": "a", "b": "b"}, {"a": "2", "b": "1"}]


@pytest.mark.parametrize("seed", range(12))
def test_what_the_csv_module_writes_is_read_at_every_split_size(
    tmp_path, monkeypatch, either_parser, seed
):
    monkeypatch.setattr(csv_dialect, "_TAIL_BYTES", 12)
    draw, out = random.Random(seed), io.StringIO()
    bits = ["x", "é", " ", ",", '"', "\n", "\r\n", "\r", "1,2,3\n", ";"]
    rows = [
        [str(n), *("".join(draw.choices(bits, k=draw.randrange(4))) for _ in "ab")]
        for n in range(30)
    ]
    writer, lines = standard.writer(out, quoting=seed % 2), []
    writer.writerow("nab")
    for row in rows:
        lines.append(len(out.getvalue().encode().splitlines()) + 1)
        writer.writerow(row)
    source = csv(saved(tmp_path, out.getvalue()))
    expected = [dict(zip("nab", row, strict=True)) for row in rows]
    assert len(source.plan(1, 2)) > 10
    for size in (1, 300, None):
        assert records_of(source, size) == expected
    assert places_of(source, 300) == lines
    monkeypatch.setattr(csv_fields, "regular_columns", lambda *_: None)
    assert records_of(source) == expected


CELLS = [*"x1,;|\t\"' \n\r\0#:\ufeffé", "n/a", "2024-01-31", "1.5", "Total", "sep=;", ", "]


@pytest.mark.parametrize("seed", range(10))
def test_any_table_under_a_full_header_reads_back_exactly(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    for _ in range(150):
        monkeypatch.setattr(csv_fields, "_LEAST_ARROW_BYTES", draw.choice([0, 1 << 30]))
        pool = ["a", "B", "2024", "1.5", "#", "Report:", "two words", "n/a", 'q"', "x\ny", "é"]
        names = draw.sample(pool, draw.choice([1, 1, 2, 2, 3, 6]))
        bits = draw.sample(CELLS, draw.randint(1, 6))
        rows = [
            ["".join(draw.choices(bits, k=draw.randrange(4))) for _ in names]
            for _ in range(draw.choice([0, 1, 2, 3, 5, 30]))
        ]
        rows, out = list(filter(any, rows)), io.StringIO()
        delimiter = draw.choice(",,;\t|") if names[1:] else ","
        quoting = draw.choice([standard.QUOTE_MINIMAL, standard.QUOTE_ALL])
        standard.writer(out, delimiter=delimiter, quoting=quoting).writerows([names, *rows])
        source = csv(saved(tmp_path, out.getvalue()))
        expected = [dict(zip(names, row, strict=True)) for row in rows]
        assert records_of(source, draw.choice([None, 50])) == expected, out.getvalue()


def test_a_column_with_nuls_keeps_every_row(tmp_path):
    draw = random.Random(0)
    cells = ["".join(draw.choices("abcdefghijk\0", k=draw.randint(1, 30))) for _ in range(40_000)]
    assert rows_of(csv(saved(tmp_path, "\n".join(["a", *cells])))) == [{"a": c} for c in cells]


def test_a_record_of_dashes_is_read_in_linear_time(tmp_path):
    cell = "-" * 2_000_000 + "x"  # Quadratic work on this would take hours.
    assert records_of(csv(saved(tmp_path, f"a,b\n{cell},y\nz,1\nz,2\n")))[0]["a"] == cell


@pytest.mark.parametrize("seed", range(20))
def test_the_parsers_agree_on_scrambled_rows(tmp_path, monkeypatch, either_parser, seed):
    draw = random.Random(seed)
    bits = ["x", "x", ",", ",", '"', '""', '"y"', "\n", "\r", " ", "\0"]

    def outcome(source):
        with skipping() as skipped:
            try:
                return records_of(source), skipped
            except InputError as error:
                return str(error)

    bodies = ["".join(draw.choices(bits, k=draw.randrange(9))) for _ in range(40)]
    paths = [saved(tmp_path, f"a,b\n{body}", f"{n}.csv") for n, body in enumerate(bodies)]
    fast = [outcome(csv(path, ",", skip_lines=0)) for path in paths]
    monkeypatch.setattr(csv_fields, "regular_columns", lambda *_: None)
    assert [outcome(csv(path, ",", skip_lines=0)) for path in paths] == fast


def test_a_large_quoted_file_is_split_and_has_long_fields(tmp_path):
    rows = [{"n": n, "text": f'{n},"a"\n' * (40_000 if n == 7 else 5)} for n in range(30_000)]
    out = io.StringIO()
    writer = standard.DictWriter(out, ["n", "text"])
    writer.writeheader()
    writer.writerows(rows)
    source = csv(saved(tmp_path, out.getvalue()), types={"n": int})
    assert len(source.plan(500_000, 2)) > 3
    assert records_of(source, 500_000) == records_of(source, 10**9) == rows
    probes = source.probes(source.plan(10**9, 2)[0], 5, 2000)
    sample = [list(source.read(probe)) for probe in probes]
    assert [part[0]["n"] // 6000 for part in sample] == [0, 1, 2, 3, 4]
    assert all(row == rows[row["n"]] for part in sample for row in part)


def test_types_in_any_letter_case(read):
    types = {"N": int, "x": float, "ok": bool, "day": date, "cost": Decimal, "s": str}
    assert read(
        "n,X,ok,day,cost,s\n+5,1e3,false,2024-02-01,1.10,a\n,,,,,\n7, ,,,,", types=types
    ) == [
        {"N": 5, "x": 1e3, "ok": False, "day": date(2024, 2, 1), "cost": Decimal("1.10"), "s": "a"},
        dict.fromkeys(types) | {"N": 7},
    ]
    with pytest.raises(InputError, match=r"no column 'm'. Its columns are \['n'\]"):
        read("n\n1", types={"m": int})
    assert resolve_column("name", ["Name", "name"]) == "name"
    with pytest.raises(InputError, match="several columns"):
        resolve_column("NAME", ["Name", "name"])


@pytest.mark.parametrize("kind", [int, float])
@pytest.mark.parametrize(
    "field",
    ["0x1F", "nan(1)", "1.000", "-0", "007", "1_000", " 2", "1e400", ".5", "5.", "-", "1d2", "٣"],
)
def test_numbers_are_read_as_python_reads_them(tmp_path, either_parser, kind, field):
    source = csv(saved(tmp_path, f"a,n\nx,{field}\n"), types={"n": kind})
    try:
        expected = [{"a": "x", "n": kind(field)}]
    except ValueError:
        with pytest.raises(
            InputError, match=f"line 2: .* column 'n' is not a valid {kind.__name__}"
        ):
            records_of(source)
    else:
        assert repr(records_of(source)) == repr(rows_of(source)) == repr(expected)


def test_whole_numbers_as_pandas_writes_them(read):
    assert repr(read("a,n\nx,3.0\n", types={"n": int})) == "[{'a': 'x', 'n': 3}]"


def test_a_missing_column_is_explained():
    assert "'CITY', not 'city'" in column_hint(KeyError("city"), {"CITY": "Oslo"})
    assert "['CITY']" in column_hint(KeyError("town"), {"CITY": "Oslo"})
    assert column_hint(KeyError("CITY"), {"CITY": ""}) == column_hint(ValueError("a"), {}) == ""


def test_huge_integers_are_exact_or_refused(tmp_path):
    source = csv(saved(tmp_path, f"n\n{2**70}\n"), types={"n": int})
    assert records_of(source) == [{"n": 2**70}]
    with pytest.raises(InputError, match="Use map="):
        rows_of(source)


@pytest.mark.parametrize("method", ["chunks", "batches"])
def test_bad_rows_are_set_aside_with_their_lines(tmp_path, either_parser, method):
    source = csv(saved(tmp_path, b'a,n\n"x\ny",1\nshort\nz,bad\n\xff,3\nw,4\n'), types={"n": int})
    with skipping() as skipped:
        assert places_of(source, None, method) == [2, 7]
    assert sorted(entry["place"][-1] for entry in skipped) == ["4", "5", "6"]


def test_an_open_quote_is_never_skipped_with_the_rows_it_swallowed(tmp_path):
    with skipping(), pytest.raises(InputError, match="line 3 has a quote"):
        records_of(csv(saved(tmp_path, 'a,b\n0,0\n1,"x\n2,y\n3,z\n')))


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "::"},
        {"columns": "ab"},
        {"columns": ["a", "a"]},
        {"types": {"a": "int"}},
        {"skip_lines": -1},
        {"nulls": [None]},
        {"decimal": ";"},
    ],
)
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        csv("in.csv", **options)


def test_public_files(read, shared_data):
    paths = list((shared_data / "csv-spectrum").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        assert read(path.read_bytes()) == json.loads(path.with_suffix(".json").read_bytes())
    patents = shared_data / "patents" / "patents.table"
    width = patents.read_text().partition("\n")[0].count(";") + 1
    rows = records_of(csv(patents, columns=list(map(str, range(width)))), 50_000)
    assert (len(rows), sum(row["4"] == "US" for row in rows)) == (6450, 4829)


def test_null_markers(read):
    content = "a,n,s\nx,\\N,\\N\nNA,2,\n\\Nx,NA,y\n"
    assert read(content, nulls=["\\N", "NA"], types={"n": int}) == [
        {"a": "x", "n": None, "s": None},
        {"a": None, "n": 2, "s": ""},
        {"a": "\\Nx", "n": None, "s": "y"},
    ]
    assert read("a,b\nNA,N\n", nulls="NA") == [{"a": None, "b": "N"}]


def test_decimal_commas(read):
    types = {"x": float, "n": int, "cost": Decimal}
    content = "s;x;n;cost\n1,5;1,5;1.200;-1.234.567,10\n1.5;2;7;0,50\n"
    assert read(content, decimal=",", types=types) == [
        {"s": "1,5", "x": 1.5, "n": 1200, "cost": Decimal("-1234567.10")},
        {"s": "1.5", "x": 2.0, "n": 7, "cost": Decimal("0.50")},
    ]
    assert read("s;x\na;1.234\n", decimal=",", types={"x": float})[0]["x"] == 1234
    for text in ("1.5", "0.125", "1,234.5", "12.34,5", "1,2,3"):
        with pytest.raises(InputError, match=r"line 2: .* is not a valid float"):
            read(f"s;x\na;{text}\n", decimal=",", types={"x": float})


def test_the_first_line_alone_gives_the_layout_that_all_rows_give(tmp_path, monkeypatch):
    draw, sources = random.Random(0), []
    cells = [
        "a",
        "b",
        "c",
        "d",
        "A",
        "",
        " ",
        " e",
        "#",
        "#f",
        "1",
        "1;2",
        "x|y",
        '"q,r"',
        '"',
        "sep=;",
    ]
    for number in range(1500):
        mark, width = draw.choice(",,;\t"), draw.randint(1, 3)
        lengths = [width + (draw.random() < 0.1) for _ in range(draw.randint(1, 4))]
        content = "\n".join(mark.join(draw.sample(cells, length)) for length in lengths)
        options = [{}, {}, {"types": {"a": str}}, {"skip_lines": 1}, {"columns": ["u", "v"]}]
        sources.append(csv(saved(tmp_path, content, str(number)), **draw.choice(options)))

    def outcome(source):
        try:
            return records_of(source), places_of(source)
        except InputError as error:
            return str(error)

    with monkeypatch.context() as patch:
        patch.setattr(csv_source, "plain_layout", lambda *_: None)
        expected = list(map(outcome, sources))
    assert list(map(outcome, sources)) == expected
    monkeypatch.setattr(csv_source, "layout_of", None)
    assert records_of(csv(saved(tmp_path, "city,n\nOslo,1\nRome,22\n"))) == CLEAN


@pytest.mark.parametrize(
    ("title", "table"),
    [
        ("Population\n", "country,2019,2020\nNorway,5,6\nPeru,7,8\n"),
        ("Staff list\n", "name,city,role\nAnn,Oslo,cook\nBob,Rome,host\n"),
        ("Staff list\n\n", "name;city;role\nAnn;Oslo;cook\nBob;Rome;host\n"),
        ("", "#id,score\n1,NA\n2,4\n3,5\n"),
        ("", "#sku,qty\nA1,3\n1002,4\n"),
        ("", "# x,y\nnan,inf\n1.5,2.5\n"),
    ],
)
def test_a_clear_title_or_header_needs_no_option(read, title, table):
    names, *rows = (re.split("[,;]", line) for line in table.splitlines())
    assert read(title + table) == [dict(zip(names, row, strict=True)) for row in rows]
