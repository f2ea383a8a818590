import gzip
import json
import random
import sys
from collections import Counter, defaultdict
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import amr
from amr.jobs.builtins import aggregate, aggregate_from, sort, wordcount

OPS = {"count": len, "sum": sum, "min": min, "max": max, "mean": lambda v: sum(v) / len(v)}


@pytest.fixture(scope="module")
def run():
    with amr.Engine(mappers=2, reducers=2) as engine:
        yield engine.run_sync


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


def test_words_end_where_str_split_ends_them():
    characters = [chr(n) for n in range(sys.maxunicode + 1) if not 0xD800 <= n < 0xE000]
    lines = ["a".join(characters), "", " ", " a  b ", "\xa0\x1c\x85\u3000"]
    words, _ = wordcount.map_batches(pa.record_batch({"line": lines}))
    assert words.to_pylist() == " ".join(lines).split()


def test_the_books_have_their_known_counts(run, shared_data):
    counts = run(wordcount, shared_data / "books").to_dict()
    assert (len(counts), sum(counts.values()), counts["the"]) == (48_587, 608_645, 29_610)


def test_sort_orders_all_parts_and_keeps_every_line(run, file, tmp_path):
    rng = random.Random(0)
    lines = ["".join(rng.choices("aB \té😀\uffff\0", k=rng.randrange(5))) for _ in range(5000)]
    path = file("in.txt", "\n".join(lines) + "\n")
    run(sort, path, reducers=4, split_size=3000, output=tmp_path / "out")
    parts = [part.read_bytes() for part in sorted(tmp_path.glob("out/part-*"))]
    assert all(parts)
    assert b"".join(parts).decode() == "\n".join(sorted(lines)) + "\n"


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("name", ["t.csv", "t.JSONL.gz"])
def test_aggregate_gives_pythons_answer_with_exact_integers(run, file, op, name):
    rng = random.Random(op)
    kinds = {
        "007": lambda: rng.randrange(-9, 9),
        "7": lambda: 2**62 + rng.randrange(9),
        "mixed": lambda: rng.choice([rng.randrange(99), rng.randrange(99) + 0.5, None]),
    }
    rows = [(key, kinds[key]()) for key in rng.choices(list(kinds), k=3000)] + [("7", 2**70)]
    if name == "t.csv":
        text = "City;x;CENTS\n" + "".join(f"{k};x;{'' if v is None else v}\n" for k, v in rows)
    else:
        lines = (json.dumps({"City": k, "x": rng.choice([1, "a"]), "CENTS": v}) for k, v in rows)
        text = gzip.compress("\n".join(lines).encode())
    groups = defaultdict(list)
    for key, value in rows:
        groups[key] += [] if value is None else [value]
    expected = {key: OPS[op](values) for key, values in groups.items()}
    result = run(aggregate("city", "cents", op), file(name, text), split_size=12_000)
    assert repr(sorted(result.pairs)) == repr(sorted(expected.items()))
    assert result.counters["map_input_records"] == len(rows)


def test_aggregate_reads_parquet_beside_csv(run, file, tmp_path):
    columns = {"City": ["a", "a", None], "n": [2**62, 2**62, 1], "price": [Decimal("0.10")] * 3}
    pq.write_table(pa.table(columns | {"tags": [[1]] * 3}), tmp_path / "t.parquet")
    assert run(aggregate("city", "PRICE"), tmp_path).to_dict()["a"] == Decimal("0.20")
    with pytest.raises(amr.InputError, match=r"t\.parquet, row 1: the column 'tags' holds list"):
        run(aggregate("city", "tags"), tmp_path)
    file("t.csv", "n,city\n5,a\n")
    assert run(aggregate("city", "n"), tmp_path).to_dict() == {"a": 2**63 + 5, None: 1}
    assert run(aggregate("city"), tmp_path).to_dict() == {"a": 3, None: 1}
    assert run(aggregate("n", "N", "max"), tmp_path / "t.csv").to_dict() == {"5": 5}


def test_json_keys_keep_their_types_and_fields_may_be_absent(run, file):
    path = file("t.jsonl", '{"k": 1}\n{"K": "1", "v": "2"}\n{"k": 1, "v": 3}\n{"v": 4}\n')
    assert run(aggregate("k", "v"), path).to_dict() == {1: 3, "1": 2, None: 4}
    with pytest.raises(amr.InputError, match=r"no column 'w'. Its columns are \['k', 'K', 'v'\]"):
        run(aggregate("k", "w"), path)


@pytest.mark.parametrize("rows", [1, 5000])
@pytest.mark.parametrize("text", ["n/a", "0x1F", "1_000", "1,5", "(3)", "--4", "1e", "nan(1)"])
def test_what_is_no_number_is_refused_at_its_line_or_skipped(file, text, rows):
    run = amr.testing.InlineEngine(reducers=1).run_sync
    path = file("t.csv", "k;v\n" + "a;1\n" * rows + f"a;{text}\na; +2 \n")
    with pytest.raises(amr.InputError, match=rf"t\.csv, line {rows + 2}: .* is not a number"):
        run(aggregate("k", "v"), path)
    assert run(aggregate("k", "v"), path, skip_bad_records=1).pairs == [("a", rows + 2)]


@pytest.mark.parametrize("line", ["[1]", '{"k": [1], "v": 1}', '{"k": 1, "v": {}}', "{"])
def test_a_bad_json_line_is_refused_or_skipped(run, file, line):
    path = file("t.jsonl", f'{{"k": 1, "v": 2}}\n{line}\n')
    with pytest.raises(amr.InputError, match=r"t\.jsonl, line 2"):
        run(aggregate("k", "v"), path)
    assert run(aggregate("k", "v"), path, skip_bad_records=1).pairs == [(1, 2)]


def test_typed_parameters_describe_the_file(run, file):
    params = {"key": "k", "value": "v", "decimal": ",", "delimiter": "tab", "columns": "k, v"}
    job = aggregate_from(params | {"skip_lines": "1"}, "latin-1")
    assert run(job, file("t.dat", b"title\n\xe9\t1,5\n\xe9\t2\n")).pairs == [("é", 3.5)]
    assert run(job, file("t.dat", b"title\na\t1.234\n")).pairs == [("a", 1234)]
    with pytest.raises(amr.InputError, match=r"line 2: '1\.23'"):
        run(job, file("t.dat", b"title\na\t1.23\n"))


def test_null_markers_and_folders_as_parameters(run, file, tmp_path):
    job = aggregate_from({"key": "k", "value": "v", "nulls": "NA,-"}, "utf-8")
    assert run(job, file("t.csv", b"k,v\na,1\na,NA\na,-\n")).pairs == [("a", 1)]
    table = pa.table({"year": [2024, 2025, 2024], "v": [1, 2, 4]})
    pq.write_to_dataset(table, tmp_path / "years", partition_cols=["year"])
    job = aggregate_from({"key": "year", "value": "v", "partitions": "true"}, "utf-8")
    assert run(job, tmp_path / "years").to_dict() == {2024: 5, 2025: 2}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_aggregate_can_be_traced_sampled_and_checked(run, file, name):
    path = file(
        name, "k,v\na,1\na,2.5\n" if "csv" in name else '{"k":"a","v":1}\n{"k":"a","v":2.5}\n'
    )
    result = run(aggregate("k", "v"), path, trace=True, partition="balanced")
    assert repr(result.trace[0].pairs_out) == "[('a', 1), ('a', 2.5)]"
    assert result.pairs == [("a", 3.5)]
    assert amr.testing.check_job(aggregate("k", "v"), path).records == 2


def test_counting_patents(run, shared_data):
    path = shared_data / "patents" / "patents.table"
    job = aggregate("4", columns=list(map(str, range(23))))
    expected = Counter(line.split(";")[4] for line in path.read_text().splitlines())
    assert run(job, path).to_dict() == expected
