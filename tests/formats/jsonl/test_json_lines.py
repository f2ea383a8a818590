import json
import random
import struct
from datetime import date
from decimal import Decimal

import pytest

from amr.formats.jsonl import source as json_lines
from amr.formats.jsonl.source import jsonl
from amr.model.errors import InputError, UsageError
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
    with pytest.raises(InputError, match="different fields"):
        rows_of(source)


def test_arrow_reads_what_python_reads(tmp_path, monkeypatch):
    draw = random.Random(0)
    pools = [
        ['"2024-01-01"', '"2024-01-01 10:00:00"', "null"],
        ['"a"', '"\\u00e9\\n"', '"007"', '"\\ud83d\\ude00"'],
        ["1", "-7", str(2**63 - 1), "null"],
        ["0.1", "2", "1e-320", "1.7976931348623157", str(2**53 + 1), str(2**64)],
        ["true", "false", "null"],
        ['"\\ud800"', '"\\udc00"', '"x"', "1", "[1]", '{"b":2}'],
        ["1", "1.0", "1e2", "true", '"1"', "null"],
        ["[]", "[null]", "[null,null]", "null"],
        ["[]", "[null,1]", "[0.5,2]", "null", f"[{2**53 + 1}]"],
        ['{"x":null}', '{"x":1,"y":["s"]}', '{"y":[],"x":0.5}', "{}", "null", '{"x":1,"x":2}'],
        ['[{"x":null}]', '[{"x":null},null,{}]', "[]", '[{"y":true}]', "null"],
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

    by_arrow, batches = json_lines._decoded_by_arrow, []

    def watched(*arguments):
        batches.append(by_arrow(*arguments))
        return batches[-1]

    monkeypatch.setattr(json_lines, "_decoded_by_arrow", watched)
    fast = list(map(outcome, sources))
    assert sum(batch is not None for batch in batches) > 50
    monkeypatch.setattr(json_lines, "_decoded_by_arrow", lambda *_: None)
    assert list(map(outcome, sources)) == fast


def test_jiter_reads_what_json_loads_reads():
    draw, agreed = random.Random(0), 0
    bits = [*'[]{}",:-+.eE019 \t\f\0\x7fé\\', "null", "true", "NaN", "Infinity", "\\u00e9"]
    bits += ["\\ud83d", "\\ude00", '"a"', '"a":', "9" * 20, "e400", "e-400", "\ufeff"]
    lines = ["".join(draw.choices(bits, k=draw.randint(1, 6))) for _ in range(60_000)]
    lines += [repr(struct.unpack("d", draw.randbytes(8))[0]) for _ in range(3000)]
    lines += [f"{draw.getrandbits(n % 90)}.{draw.getrandbits(99)}e{n % 60}" for n in range(3000)]
    lines += ["-0", "-0.0", "9" * 4300, "9" * 4301, '{"a":1,"b":2,"a":3}', str(-(2**63) - 1)]
    for line in lines:
        try:
            values, _ = json_lines._decoded_by_jiter(line.encode())
        except ValueError:
            continue
        assert repr(values) == repr([json.loads(line)]), line
        agreed += 1
    assert agreed > 8000


@pytest.mark.parametrize("read", [records_of, rows_of])
def test_declared_types(tmp_path, read):
    types = {
        "x": float,
        "n": int,
        "id": str,
        "day": date,
        "cost": Decimal,
        "twice": lambda n: 2 * n,
    }
    types |= {"items": [{"price": float}], "sizes": list[float]}
    lines = [
        '{"x":1,"n":2.0,"id":7,"day":"2024-02-01","cost":0.12345678901234567890,"twice":2,'
        '"items":[{"price":3}],"sizes":[1,null]}',
        json.dumps(dict.fromkeys(types)),
    ]
    first = {"x": 1.0, "n": 2, "id": "7", "day": date(2024, 2, 1)}
    first |= {"cost": Decimal("0.12345678901234567890"), "twice": 4}
    first |= {"items": [{"price": 3.0}], "sizes": [1.0, None]}
    source = jsonl(saved(tmp_path, "\n".join(lines)), types=types)
    assert repr(read(source, 1)) == repr([first, dict.fromkeys(types)])


@pytest.mark.parametrize("read", [records_of, rows_of])
@pytest.mark.parametrize(
    ("kind", "value"), [(int, "1.5"), (int, "true"), (float, "true"), (bool, "2"), ([int], "1")]
)
def test_a_value_that_is_not_of_its_declared_type_is_a_bad_record(tmp_path, read, kind, value):
    source = jsonl(saved(tmp_path, f'{{"a":null}}\n{{"a":{value}}}\n'), types={"a": kind})
    with pytest.raises(InputError, match=r"line 2: .* column 'a' is not a valid"):
        read(source)
    with skipping() as skipped:
        assert read(source) == [{"a": None}]
    assert len(skipped) == 1


@pytest.mark.parametrize("types", [["a"], {"a": "float"}, {"a": [int, str]}, {"a": {"b": None}}])
def test_wrong_types_are_refused(types):
    with pytest.raises(UsageError, match="types="):
        jsonl("in.jsonl", types=types)
