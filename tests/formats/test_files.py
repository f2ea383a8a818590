import errno
import os
import pickle
import random
import sys
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from amr.formats.csv.source import csv
from amr.formats.files import Files
from amr.formats.jsonl.source import jsonl
from amr.formats.parquet.source import parquet
from amr.formats.storage.output import local
from amr.formats.storage.output.local import LocalFolder
from amr.formats.text.source import text
from amr.model.columns import Pairs
from amr.model.errors import OutputError, UsageError
from tests.support.stored import block_of, publish, records_of, saved

READERS = {"jsonl": jsonl, "csv": csv, "parquet": parquet}
FORMATS = ["text", *READERS]
OLD, NEW = [block_of([("old", 1)])], [block_of([("new", 2)])]


@dataclass(frozen=True)
class Point:
    x: int
    y: object


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def read_back(out, format):
    return [(row["key"], row["value"]) for row in records_of(READERS[format](out))]


@pytest.mark.parametrize(
    ("key", "value", "line"),
    [
        ("é", 2**70, f"é\t{2**70}"),
        ("a\tb", None, "a\tb"),
        ("a", "b\tc", "a\tb\tc"),
        ("a", "", "a\t"),
        (None, True, "null\ttrue"),
        (b"raw", 0.1 + 0.2, "raw\t0.30000000000000004"),
        (("a\t", 1), [1.0, None], '["a\\t", 1]\t[1.0, null]'),
        (date(2024, 2, 1), {10, 2}, "2024-02-01\t[2, 10]"),
        (np.int64(3), Counter({"b": 1, "a": 2}), '3\t{"a": 2, "b": 1}'),
        (Decimal("1.10"), {(0, 1): {"x", 1}}, '1.10\t{"[0, 1]": ["x", 1]}'),
        (Point(1, b"y"), np.array([0.5]), '{"x": 1, "y": "b\'y\'"}\t[0.5]'),
    ],
)
def test_text_forms_alone_or_among_others(out, key, value, line):
    publish(Files(out), [block_of([(key, value)]), block_of([(key, value), ("k", "v")])])
    assert (out / "part-r-00000").read_text() == f"{line}\n{line}\nk\tv\n"


@pytest.mark.parametrize(
    ("format", "pair", "message"),
    [
        ("text", ("a\nb", 1), "line break.*jsonl"),
        ("text", ("a", "b\r"), "line break.*jsonl"),
        ("text", ("a\tb", 1), "tab.*jsonl"),
        ("text", ("\ud800", 1), "Unicode.*jsonl"),
        ("text", ("a", object()), "no text form"),
        ("csv", (b"\xff", 1), "parquet"),
        ("jsonl", (b"a", 1), "parquet"),
        ("jsonl", ("a", [Point(1, {1: 2})]), "not a string"),
        ("jsonl", ("a", {(1, 2): 3}), "no JSON form|not a string"),
        ("parquet", ("a", 2**70), "jsonl"),
        ("parquet", ("a", ["x", b"y"]), "jsonl"),
        ("parquet", ("a", [True, 2]), "jsonl"),
        ("parquet", ("a", [2**53 + 1, 0.5]), "jsonl"),
        ("parquet", ("a", [{"x": 1}, {"y": 1}]), "jsonl"),
        ("parquet", ("a", [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)]), "zones"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(out, format, pair, message):
    with pytest.raises(OutputError, match=f"(?s)out as {format}.*{message}"):
        publish(Files(out, format), [block_of([pair])])
    assert os.listdir(out.parent) == []


@pytest.mark.parametrize("format", FORMATS)
def test_a_value_that_holds_itself_is_refused(out, format):
    value = []
    value += [value, value]
    with pytest.raises(OutputError, match=r"itself|deeper"):
        publish(Files(out, format), [block_of([("a", value)])])


@pytest.mark.parametrize("format", READERS)
@pytest.mark.parametrize("seed", range(8))
def test_any_strings_come_back(out, format, seed):
    draw = random.Random(seed)
    bits = [
        "a",
        "=1",
        "é",
        " ",
        ",",
        ";",
        "|",
        '"',
        "\\",
        "\n",
        "\r",
        "\t",
        "\0",
        "\ufeff",
        "\u2028",
    ]
    pairs = [
        tuple("".join(draw.choices(bits, k=draw.randrange(3))) for _ in "kv") for _ in range(80)
    ]
    publish(Files(out, format), [block_of(pairs[:1])], [], [block_of(pairs[1:])])
    assert read_back(out, format) == pairs


@pytest.mark.parametrize(
    ("format", "values"),
    [
        ("jsonl", [2**70, "\ud800", None, {"a": [1.5, True]}, float("inf")]),
        ("parquet", [None, 1, 2.5]),
        ("parquet", [b"\xff", None]),
        ("parquet", [[{"sku": 1, "note": None}, {"sku": 2, "note": None}]]),
        ("parquet", [[{"a": 1, "b": None}] * 3, None, [{"b": None, "a": 1.5}, None]]),
        ("parquet", [{"a": [None] * 3, "b": [[None] * 4]}, None, {"a": [1], "b": [None, []]}]),
        ("parquet", [[], None, [{"a": None, "b": "x"}], [{"b": "y", "a": 1}, None]]),
        ("parquet", [Decimal("1.5"), Decimal("100.25")]),
        ("parquet", [datetime(2024, 1, 1, 1, 1, 1, 5, tzinfo=UTC)]),
    ],
)
def test_typed_values_come_back_however_they_are_blocked(tmp_path, format, values):
    pairs = list(enumerate(values))
    singles = [block_of([pair]) for pair in pairs]
    for name, parts in enumerate([[[block_of(pairs)]], [singles], [[block] for block in singles]]):
        publish(Files(tmp_path / str(name), format), *parts)
        assert read_back(tmp_path / str(name), format) == pairs


def test_other_tools_read_parquet_whose_first_part_is_empty(out):
    publish(Files(out, "parquet"), [], NEW)
    assert pq.read_table(out).to_pylist() == [{"key": "new", "value": 2}]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "column",
    [
        pa.array(["", "é", None, " x", "plain"], pa.large_string()),
        pa.array(["", 'q"\\', None, "a,b"], pa.large_string()),
        pa.array([0, -(2**63), None]),
        pa.array([0.0, 1.0, 1e22, 1e-7, float("nan"), None]),
        pa.array([True, True, False, None]),
        pa.nulls(3),
    ],
)
def test_arrow_columns_give_the_bytes_that_lists_give(tmp_path, format, column):
    column, parts = column[1:], []
    for name, form in enumerate([column, column.to_pylist()]):
        (size_bytes,) = publish(Files(tmp_path / str(name), format), [Pairs(form, form)])
        parts += [path.read_bytes() for path in (tmp_path / str(name)).glob("part*")]
        assert size_bytes == len(parts[-1])
    assert parts[0] == parts[1]


@pytest.mark.parametrize(
    ("asked", "suffix"), [("gzip", "gz"), ("bz2", "bz2"), ("xz", "xz"), ("zstd", "zst")]
)
def test_compression(out, asked, suffix):
    sizes = publish(Files(out, compression=asked), NEW * 1000, [])
    assert sizes == [(out / f"part-r-0000{n}.{suffix}").stat().st_size for n in (0, 1)]
    assert sizes[0] < 1000
    assert records_of(text(out)) == ["new\t2"] * 1000


@pytest.mark.parametrize("options", [("xml",), ("text", "zip"), ("parquet", "xz")])
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError, match=options[-1]):
        Files("out", *options)


def test_only_the_attempts_that_count_are_published_and_not_before_the_end(tmp_path):
    out = tmp_path / "deep" / "out"
    sink = Files(out).begin(False, [])
    worker = pickle.loads(pickle.dumps(sink))
    worker.write("part-m-00000", 1, [("lost", 1)])
    receipt = worker.write("part-m-00000", 2, [("kept", 1)])
    worker.write("part-m-00001", 1, [("lost", 1)])
    assert [str(path) for path in tmp_path.iterdir()] == sink.leftovers()
    sink.finish([receipt], '{"format": 1}')
    assert {path.name: path.read_text() for path in out.iterdir()} == {
        "part-m-00000": "kept\t1\n",
        "_report.json": '{"format": 1}',
        "_SUCCESS": "",
    }
    assert os.listdir(tmp_path) == ["deep"]
    assert str(sink) == str(out)


def test_of_two_runs_to_one_path_the_second_is_refused(out):
    files = Files(out)
    late = files.begin(False, [])
    publish(files, OLD)
    with pytest.raises(OutputError, match="already exists"):
        late.finish([late.write_blocks("part-r-00000", 1, NEW)[0]], "{}")
    with pytest.raises(OutputError, match="overwrite=True"):
        files.begin(False, [])
    assert (records_of(text(out)), os.listdir(out.parent)) == (["old\t1"], ["out"])


def test_overwrite_replaces_every_part_also_through_a_link(out):
    publish(Files(out), OLD, OLD)
    (out.parent / "link").symlink_to(out)
    publish(Files(out.parent / "link"), NEW, overwrite=True)
    assert (records_of(text(out)), sorted(os.listdir(out.parent))) == (["new\t2"], ["link", "out"])


@pytest.mark.parametrize(
    "extra", ["notes.txt", ".git/config", "part-r-00007/x", "part-r-00000.bak"]
)
def test_overwrite_spares_a_folder_with_foreign_files(out, extra):
    publish(Files(out), OLD)
    sink = Files(out).begin(True, [])
    saved(out, "mine", extra)
    for step in (lambda: Files(out).begin(True, []), lambda: sink.finish([], "{}")):
        with pytest.raises(OutputError, match="not part of a job's output"):
            step()
    assert (out / extra).read_text() == "mine"


def test_overwrite_spares_inputs_files_and_unmarked_folders(out, tmp_path):
    publish(Files(out), OLD)
    (tmp_path / "link").symlink_to(out / "part-r-00000")
    for path in (out / "part-r-00000", tmp_path / "link"):
        with pytest.raises(OutputError, match="holds the input"):
            Files(out).begin(True, [str(path)])
    (out / "_SUCCESS").unlink()
    with pytest.raises(OutputError, match="has no _SUCCESS"):
        Files(out).begin(True, [])
    for path in (tmp_path / "link", tmp_path / "link" / "below"):
        with pytest.raises(OutputError, match="as a file"):
            Files(path).begin(True, [])


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_an_unwritable_place_is_refused_at_once(out):
    out.mkdir(0o500)
    with pytest.raises(OutputError, match="Permission denied"):
        Files(out / "inner").begin(False, [])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("options", [("text",), ("csv", "gz"), ("jsonl", "zst"), ("parquet",)])
@pytest.mark.parametrize("count", [1, 20_000])
def test_a_full_disk_is_one_error_and_spares_the_old_output(out, monkeypatch, options, count):
    publish(Files(out), OLD)
    monkeypatch.setattr(LocalFolder, "open", lambda _, name, mode: open("/dev/full", mode))  # noqa: SIM115
    with pytest.raises(OutputError, match=f"{out}: No space left"):
        publish(Files(out, *options), [Pairs(list(range(count)), [1] * count)], overwrite=True)
    assert (records_of(text(out)), os.listdir(out.parent)) == (["old\t1"], ["out"])


@pytest.mark.skipif(sys.platform not in ("linux", "darwin"), reason="no swap in one step")
def test_an_overwrite_syncs_the_new_output_and_never_moves_the_old_one_away(out, monkeypatch):
    publish(Files(out), OLD)
    rename, synced = os.rename, []

    def watched(source, target):
        rename(source, target)
        assert out.exists()

    monkeypatch.setattr(os, "rename", watched)
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, *records_of(text(out))))
    )
    publish(Files(out), NEW, overwrite=True)
    assert set(synced[:-1]) == {(path.stat().st_ino, "old\t1") for path in (out, *out.iterdir())}
    assert synced[-1] == (out.parent.stat().st_ino, "new\t2")


def test_a_new_output_is_on_the_disk_before_it_appears(tmp_path, monkeypatch):
    out, synced = tmp_path / "new" / "out", []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, out.exists()))
    )
    lines = [f"{n:0999}" for n in range(5000)]  # Enough to start writing back on the way.
    publish(Files(out), [Pairs(lines, [None] * 5000), *NEW])
    assert set(synced) == {
        *((path.stat().st_ino, False) for path in (out, *out.iterdir())),
        *((path.stat().st_ino, True) for path in (out.parent, tmp_path)),
    }
    assert records_of(text(out)) == [*lines, "new\t2"]


def test_a_disk_that_fails_to_sync_gets_no_output(out, monkeypatch):
    def failing(_):
        raise OSError(errno.EIO, "I/O error")

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(OutputError, match="I/O error"):
        publish(Files(out), NEW)
    assert os.listdir(out.parent) == []


def test_overwrite_on_a_disk_that_cannot_swap(out, monkeypatch):
    publish(Files(out), OLD, OLD)
    monkeypatch.setattr(local, "exchange", lambda *_: False)
    publish(Files(out), NEW, overwrite=True)
    assert (records_of(text(out)), os.listdir(out.parent)) == (["new\t2"], ["out"])


def test_a_failed_swap_puts_the_old_output_back(out, monkeypatch):
    publish(Files(out), OLD)
    monkeypatch.setattr(local, "exchange", lambda *_: False)
    rename = os.rename

    def failing(source, target):
        if source.endswith("new"):
            raise OSError(errno.EIO, "I/O error")
        rename(source, target)

    monkeypatch.setattr(os, "rename", failing)
    with pytest.raises(OutputError, match="I/O error"):
        publish(Files(out), NEW, overwrite=True)
    assert (records_of(text(out)), os.listdir(out.parent)) == (["old\t1"], ["out"])


@pytest.mark.parametrize("format", FORMATS)
def test_the_reducers_own_error_is_not_taken_for_the_disks(out, format):
    def blocks():
        yield from NEW
        raise OSError("from user code")

    with pytest.raises(OSError, match="from user code"):
        publish(Files(out, format), blocks())
