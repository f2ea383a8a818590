import json
import random

import pytest

from amr.formats.jsonl import source as json_lines
from amr.formats.jsonl.source import jsonl
from amr.model.errors import InputError
from tests.support.stored import places_of, records_of, rows_of, saved, skipping


def test_values_blank_lines_and_places(tmp_path):
    source = jsonl(
        saved(tmp_path, '\ufeff{"a": "\u2028"}\r\n\n[1, NaN]\n  \n"NaN"\nnull\n' + "9" * 30)
    )
    for size in (1, 20, None):
        assert repr(records_of(source, size)) == repr(
            [{"a": "\u2028"}, [1, float("nan")], "NaN", None, 10**30 - 1]
        )
        assert places_of(source, size) == [1, 3, 5, 6, 7]


@pytest.mark.parametrize(
    "lines",
    [
        ["1,2"],
        ["[1", "2]"],
        ["[1", "2]", "3,4,5"],
        ['"a', 'b"'],
        ['{"a":1}{"a":2}'],
        ['{"a":', "1}"],
        ['{"a":Inf}'],
        ['{"a":1}{"a":', "2}"],
        ["1]"],
    ],
)
@pytest.mark.parametrize("read", [records_of, rows_of])
def test_lines_that_are_json_only_together_are_refused(tmp_path, lines, read):
    with pytest.raises(InputError, match=r"in\.txt, line 2 is not JSON"):
        read(jsonl(saved(tmp_path, "\n".join(['{"a":0.5}', *lines]))))


@pytest.mark.parametrize("read", [records_of, rows_of])
def test_bad_lines_are_set_aside(tmp_path, read):
    with skipping() as skipped:
        assert read(jsonl(saved(tmp_path, b'{"a":1}\n{oops}\n{"a":"\xff"}\n{"a":2}'))) == [
            {"a": 1},
            {"a": 2},
        ]
    assert sorted(entry["place"][-1] for entry in skipped) == ["2", "3"]


@pytest.mark.parametrize("read", [records_of, rows_of])
@pytest.mark.parametrize("depth", [101, 100_000])
def test_nesting_has_a_limit(tmp_path, read, depth):
    deep = '{"a":' * depth + "1" + "}" * depth
    with pytest.raises(InputError, match="line 2 is nested deeper than the limit of 100"):
        read(jsonl(saved(tmp_path, '{"b":1}\n' + deep)))


def test_the_limit_is_on_depth_and_not_on_width(tmp_path):
    lines = ["[" * 100 + "]" * 100, json.dumps([[]] * 500), json.dumps("[" * 500)]
    assert records_of(jsonl(saved(tmp_path, "\n".join(lines)))) == list(map(json.loads, lines))


def test_a_field_for_every_record_is_refused_as_columns(tmp_path):
    source = jsonl(saved(tmp_path, "".join(f'{{"k{n}":1}}\n' for n in range(50_000))))
    with pytest.raises(InputError, match="50,000 different fields"):
        rows_of(source)


@pytest.mark.parametrize("schema_lines", [1, 3])
def test_arrow_reads_what_python_reads(tmp_path, monkeypatch, schema_lines):
    monkeypatch.setattr(json_lines, "_SCHEMA_LINES", schema_lines)
    draw = random.Random(0)
    pools = [
        ['"2024-01-01"', '"2024-01-01 10:00:00"', "null"],
        ['"a"', '"\\u00e9\\n"', '"007"', '"\\ud83d\\ude00"'],
        ["1", "-7", str(2**63 - 1), "null"],
        ["0.1", "2", "1e-320", "1.7976931348623157", str(2**53 + 1), str(2**64)],
        ["true", "false", "null"],
        ['"\\ud800"', '"\\udc00"', '"x"', "1", "[1]", '{"b":2}'],
        ["1", "1.0", "1e2", "true", '"1"', "null"],
    ]
    sources = []
    for number in range(400):
        fields = dict(zip("abc", draw.choices(pools, k=3), strict=True))
        rows = [
            [f'"{name}":{draw.choice(fields[name])}' for name in draw.sample("abc", 2 + number % 2)]
            for _ in "123"
        ]
        sources.append(
            jsonl(saved(tmp_path, "".join(f"{{{','.join(row)}}}\n" for row in rows), str(number)))
        )

    def outcome(source):
        try:
            return repr(rows_of(source))
        except InputError as error:
            return str(error)

    fast = list(map(outcome, sources))
    assert json_lines._decoded_by_arrow(b'{"a":"2024-01-01"}\n').to_pylist() == [
        {"a": "2024-01-01"}
    ]
    monkeypatch.setattr(json_lines, "_decoded_by_arrow", lambda data: None)
    assert list(map(outcome, sources)) == fast
