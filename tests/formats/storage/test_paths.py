import os
import pickle
import subprocess
import sys

import pytest

from amr.formats.csv.source import csv
from amr.formats.jsonl.source import jsonl
from amr.formats.parquet.source import parquet
from amr.formats.text.source import text
from amr.model.errors import InputError, UsageError
from tests.support.stored import records_of, saved


@pytest.fixture
def tree(tmp_path):
    for name in ("b.txt", "a.txt", "sub/c.txt", "_SUCCESS", "_notes.txt", ".x", "_tmp/d.txt"):
        saved(tmp_path, name, name)
    return tmp_path


def test_a_folder_is_read_in_order_without_hidden_names(tree):
    (tree / "sub" / "loop").symlink_to(tree)
    assert records_of(text(tree)) == ["a.txt", "b.txt", "sub/c.txt"]


def test_a_glob_drops_only_a_jobs_markers_and_reads_each_file_once(tree):
    assert records_of(text(tree / "*.txt")) == ["_notes.txt", "a.txt", "b.txt"]
    assert records_of(text(tree / "**")) == [
        "_notes.txt",
        "_tmp/d.txt",
        "a.txt",
        "b.txt",
        "sub/c.txt",
    ]


def test_a_list_keeps_its_order(tree):
    assert records_of(text([tree / "b.txt", f"file://{tree}/a.txt"])) == ["b.txt", "a.txt"]


def test_a_name_that_exists_is_not_a_glob(tmp_path):
    saved(tmp_path, "wrong", "a1.txt")
    assert records_of(text(saved(tmp_path, "right", "a[1].txt"))) == ["right"]


@pytest.mark.parametrize("reader", [text, csv, jsonl, parquet])
@pytest.mark.parametrize("name", ["absent.txt", "*.absent"])
def test_missing_input_fails_in_the_plan_and_not_before(tmp_path, reader, name):
    source = pickle.loads(pickle.dumps(reader(tmp_path / name)))
    with pytest.raises(InputError, match="absent"):
        source.plan(None, 2)


def test_a_pipe_is_refused_rather_than_read_as_empty(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="pipe or a device"):
        text(tmp_path / "pipe").plan(None, 2)


@pytest.mark.parametrize("paths", [None, 3, "", [None]])
def test_what_is_no_path_is_refused(paths):
    with pytest.raises(UsageError, match="not a path"):
        text(paths)


@pytest.mark.parametrize(("megabytes", "count"), [(0, 1), (3, 3), (120, 10 + 8), (3200, 98 + 8)])
def test_the_default_split_size_follows_the_input(tmp_path, megabytes, count):
    path = saved(tmp_path, "")
    os.truncate(path, megabytes << 20)
    splits = text(path).plan(None, 2)
    assert len(splits) == count
    assert {split.path for split in splits} == {str(path)}
    assert sum(split.size_bytes for split in splits) == megabytes << 20


def test_the_driver_loads_nothing_heavy(tmp_path):
    saved(tmp_path, 'a,b\n"1",2\n3,4\n')
    script = """
import sys
from amr.formats.parquet import source as columnar
from amr.formats.csv import source as delimited
from amr.formats import files
from amr.formats.jsonl import source as json_lines
from amr.formats.text import source as lines
from amr.formats import synthetic
for reader in (lines.text, delimited.csv, json_lines.jsonl):
    assert len(reader("in.txt").plan(2, 2)) > 1
synthetic.zipf(10, 10).plan(None, 2)
files.Files("out").begin(False, []).finish([], "{}")
print({"pyarrow", "numpy", "fsspec"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"set()\n"


@pytest.mark.parametrize("pattern", ["*/*.txt", "*/in.txt", "**/*.txt", "**", "closed/*"])
def test_a_glob_does_not_pass_over_a_closed_folder(tmp_path, monkeypatch, pattern):
    for name in ("open", "closed"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "in.txt").write_text("line\n")
    assert text(tmp_path / pattern).splits()

    def guarded(call):  # Permissions do not bind root, as whom tests often run.
        def refusing(path, **options):
            if "/closed/" in f"{path}{'/' * (call.__name__ == 'scandir')}":
                raise PermissionError(13, "Permission denied", path)
            return call(path, **options)

        return refusing

    monkeypatch.setattr(os, "scandir", guarded(os.scandir))
    monkeypatch.setattr(os, "stat", guarded(os.stat))
    with pytest.raises(InputError, match=r"closed.*: Permission denied"):
        text(tmp_path / pattern).splits()
