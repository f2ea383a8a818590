"""The "amr" format, and going on from a saved job of a chain."""

import subprocess
import sys
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from threading import Lock

import pytest

import amr
from amr.model.columns import Pairs
from amr.testing import InlineEngine
from tests.support.stored import block_of, places_of, publish, records_of

FIXTURE = Path(__file__).parents[2] / "fixtures" / "saved-1"
PLAIN = [
    ((datetime(2024, 1, 1, tzinfo=UTC), "/é"), {"n": 2**70, (1, 2): {None}}),
    (b"\0", [Decimal("1.10"), date(1, 1, 1), -0.0, True, 1]),
    (None, Counter("aab")),
]


@dataclass(frozen=True)
class Point:
    x: int


class Colour(Enum):
    RED = 1


@pytest.fixture(params=["processes", "inline"])
def run(request, engine):
    return (engine if request.param == "processes" else InlineEngine(mappers=2)).run_sync


@pytest.mark.parametrize("compression", [None, "zst"])
def test_any_pair_comes_back_exactly(run, tmp_path, compression):
    @dataclass(frozen=True)
    class Local:
        inner: object

    span = namedtuple("Span", "low high")
    pairs = [*PLAIN, (Point(1), Local(Point(2))), (Colour.RED, span(1, 2)), (Local(1), Point)]
    output = amr.Files(tmp_path / "out", "amr", compression)
    written = run(amr.Job(), pairs, reducers=0, output=output)
    again = run(amr.Job(), amr.saved(tmp_path / "out"), reducers=0).pairs
    assert list(written) == again == pairs
    assert repr(again) == repr(pairs)
    is_point = amr.Job(map=lambda pair: [(isinstance(pair[0], Point), 1)], reduce=amr.Sum())
    assert run(is_point, written).to_dict() == {True: 1, False: 5}


def test_a_chain_goes_on_from_a_saved_job(run, tmp_path):
    def inverse(pair):
        yield pair[0], 1 / (pair[1] - amr.context().params["pole"])

    first, last = amr.Job(map=lambda n: [(Point(n % 2), n)]), amr.Job(map=inverse)
    kept = amr.Files(tmp_path / "sums", format="amr")
    chain = first.then(amr.Job(reduce=amr.Sum()), output=kept).then(last)
    with pytest.raises(amr.TaskError, match=r"(?s)job 3 of 3.*job 2 are kept.*amr.saved") as caught:
        run(chain, range(5), params={"pole": 4})
    assert (caught.value.stage, caught.value.phase) == (2, "map")
    result = run(last, amr.saved(tmp_path / "sums"), params={"pole": 2}, partition="range")
    assert result.pairs == [(Point(0), 0.25), (Point(1), 0.5)]


def test_a_scripts_classes_reach_another_script(tmp_path):
    def python(code):
        subprocess.run([sys.executable, "-c", f"import amr\n{code}"], cwd=tmp_path, check=True)

    point = "import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass Point:\n    x: int\n"
    count = "counts = amr.run_sync(amr.Job(reduce=amr.Count()), amr.saved('out')).to_dict()\n"
    python(
        f"{point}job = amr.Job(map=lambda n: [(Point(n % 2), n)])\n"
        "amr.run_sync(job, range(9), mappers=2, reducers=0, output=amr.Files('out', 'amr'))"
    )
    python(f"{point}{count}assert counts == {{Point(0): 5, Point(1): 4}}, counts")
    python(f"{count}assert sorted((p.x, n) for p, n in counts.items()) == [(0, 5), (1, 4)], counts")


def test_version_1_opens(monkeypatch):
    """Never write these files again: they stand for those on users' disks."""
    monkeypatch.setattr(sys.modules["__main__"], "Colour", Colour, raising=False)
    assert repr(records_of(amr.saved(FIXTURE))) == repr([*PLAIN, (Colour.RED, 1)] * 2)


def test_no_split_size_changes_the_pairs(tmp_path):
    blocks = [block_of([(n, bytes(n % 7)) for n in range(k, k + 50)]) for k in range(0, 500, 50)]
    huge = Pairs(list(range(500, 506)), [bytes([n]) * 1_000_000 for n in range(6)])
    publish(amr.Files(tmp_path / "out", "amr"), [*blocks, huge], [])
    source = amr.saved(tmp_path / "out")
    for split_bytes in (1, 1000, None):
        assert records_of(source, split_bytes) == [p for block in (*blocks, huge) for p in block]
        assert places_of(source, split_bytes) == list(range(1, 507))
    assert len(source.plan(1, 1)) == 13


def test_every_cut_and_every_changed_byte_is_refused(tmp_path):
    publish(amr.Files(tmp_path / "out", "amr"), [block_of(PLAIN)])
    part = tmp_path / "out" / "part-r-00000.amr"
    whole = part.read_bytes()
    for at in range(len(whole)):
        part.write_bytes(whole[:at])
        with pytest.raises(amr.InputError, match=r"00000\.amr is cut short"):
            amr.saved(part).plan(None, 1)
        part.write_bytes(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        with pytest.raises(amr.InputError, match=r"00000\.amr (is|has version)"):
            records_of(amr.saved(part))
    for content, message in [
        (whole + whole, "longer or shorter"),
        (b"a\t1\n", "not in amr's own format.\n.*amr.text"),
        (whole[:8] + b"\2" + whole[9:], "version 2.*Upgrade"),
    ]:
        part.write_bytes(content)
        with pytest.raises(amr.InputError, match=message):
            amr.saved(part).plan(None, 1)


def test_mistakes_are_named(engine, tmp_path, monkeypatch):
    output = amr.Files(tmp_path / "out", "amr")
    with pytest.raises(amr.OutputError, match=r"\(2, <unlocked.* cannot be pickled"):
        publish(output, [block_of([(1, 1), (2, Lock())])])
    publish(output, [block_of([(1, Counter())])])
    with pytest.raises(amr.InputError, match=r"amr\.saved"):
        engine.run_sync(amr.Job(map=lambda line: None), tmp_path / "out")
    monkeypatch.delattr("collections.Counter")
    with pytest.raises(amr.InputError, match=r"(?s)Counter.*define them first"):
        records_of(amr.saved(tmp_path / "out"))
    monkeypatch.undo()
    for arguments in ({"compression": "gz"}, {"key": "word"}):
        with pytest.raises(amr.UsageError, match="has no"):
            amr.Files(tmp_path, "amr", **arguments)
