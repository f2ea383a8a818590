import gzip
import sys
import uuid
import zipfile

import pytest

import amr
from amr.formats.csv.source import csv
from amr.formats.files import Files
from amr.formats.jsonl.source import jsonl
from amr.formats.parquet.source import parquet
from amr.formats.text.source import text
from amr.model.errors import InputError, OutputError
from tests.support.stored import block_of, publish, records_of


def test_s3_files_folders_and_globs(s3, bucket):
    s3.pipe(f"{bucket}/in/a.txt", b"one\r\ntwo\nthree")
    s3.pipe(f"{bucket}/in/sub/b.gz", gzip.compress(b"four\n"))
    s3.pipe(f"{bucket}/in/_hidden", b"no")
    s3.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key="in/empty/")
    assert records_of(text(f"{bucket}/in/"), 4) == ["one", "two", "three", "four"]
    assert [split.path for split in text(f"{bucket}/in/*.txt").splits()] == [f"{bucket}/in/a.txt"]
    for absent in ("absent", "in/*.absent"):
        with pytest.raises(InputError, match="absent"):
            text(f"{bucket}/{absent}").splits()


@pytest.mark.parametrize("reader", [csv, jsonl, parquet])
def test_s3_output_reads_back(bucket, reader):
    publish(Files(f"{bucket}/out", reader.__name__, "zst"), [], [block_of([("a", "b")])])
    assert records_of(reader(f"{bucket}/out"), 100) == [{"key": "a", "value": "b"}]


def test_s3_output_is_guarded_and_marked_last(s3, bucket, monkeypatch):
    out, old = f"{bucket}/out", [block_of([("old", 1)])]
    publish(Files(out), old, old)
    with pytest.raises(OutputError, match="already exists"):
        Files(out).begin(False, [])
    with pytest.raises(OutputError, match="holds the input"):
        Files(out).begin(True, [f"{out}/part-r-00000"])
    with pytest.raises(OutputError, match="line break"):
        publish(Files(out), [block_of([("\n", 1)])], overwrite=True)
    assert records_of(text(out)) == ["old\t1"] * 2

    copy, marked = type(s3)._cp_file, []

    async def watched(store, source, target):
        marked.append(await store._exists(f"{out}/_SUCCESS"))
        await copy(store, source, target)

    monkeypatch.setattr(type(s3), "_cp_file", watched)
    type(s3).clear_instance_cache()
    publish(Files(out), [block_of([("new", 1)])], overwrite=True)
    type(s3).clear_instance_cache()
    assert marked == [True] * 4 + [False] * 3  # The old files are copied aside first.
    left = [path.partition("/")[2] for path in s3.find(bucket)]
    assert left == ["out/_SUCCESS", "out/_report.json", "out/part-r-00000"]


@pytest.mark.parametrize("is_lasting", [False, True])
def test_a_store_that_fails_during_an_overwrite_loses_no_output(monkeypatch, is_lasting):
    from fsspec.implementations.memory import MemoryFileSystem

    root = f"memory://{uuid.uuid4().hex}"
    publish(Files(f"{root}/out"), [block_of([("old", 1)])])
    copy = MemoryFileSystem.cp_file

    def failing(store, source, target):
        if target.endswith("out/_report.json") and (is_lasting or "-old/" not in source):
            raise OSError("the store is away")
        copy(store, source, target)

    monkeypatch.setattr(MemoryFileSystem, "cp_file", failing)
    with pytest.raises(OutputError, match="the store is away") as caught:
        publish(Files(f"{root}/out"), [block_of([("new", 1)])] * 2, overwrite=True)
    kept = f"memory://{str(caught.value).split()[-1][:-1]}" if is_lasting else f"{root}/out"
    assert records_of(text(kept)) == ["old\t1"]
    assert len([path for path in MemoryFileSystem().find(root) if "_SUCCESS" in path]) == 1


def test_an_output_that_is_half_copied_is_no_input(monkeypatch):
    from fsspec.implementations.memory import MemoryFileSystem

    root, copy, refused = f"memory://{uuid.uuid4().hex}", MemoryFileSystem.cp_file, []

    def watched(store, source, target):
        copy(store, source, target)
        if "part" in target:
            with pytest.raises(InputError, match="has not finished"):
                text(root).splits()
            refused.append(target)

    monkeypatch.setattr(MemoryFileSystem, "cp_file", watched)
    publish(Files(f"{root}/out"), *[[block_of([("a", 1)])]] * 2)
    assert len(refused) == len(records_of(text(root))) == 2


def test_globs_pass_over_what_a_killed_driver_has_staged(s3, bucket):
    publish(Files(f"{bucket}/day-1"), [block_of([("a", 1)])])
    Files(f"{bucket}/day-2").begin(False, []).write_blocks("part-r-00000", 1, [block_of([(0, 0)])])
    for pattern in ("", "*", "*/part-*", "**", "**/part-*"):
        assert records_of(text(f"{bucket}/{pattern}")) == ["a\t1"]
    assert records_of(text(f"{bucket}/.amr-*/part-*")) == ["0\t0"]
    with pytest.raises(OutputError, match="holds the input"):
        Files(f"{bucket}/day-1").begin(True, [f"simplecache::{bucket}/day-1/part-r-00000"])


def test_a_mistyped_bucket_is_refused_and_not_created(s3):
    with pytest.raises(OutputError, match="no-such-bucket/out"):
        Files("s3://no-such-bucket/out").begin(False, [])
    assert not s3.exists("no-such-bucket")


def test_a_chained_url(tmp_path):

    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("a.txt", "one\ntwo")
        archive.writestr("b.txt", "three")
    assert records_of(text(f"zip://*.txt::{tmp_path}/in.zip"), 2) == ["one", "two", "three"]


def test_a_missing_backend_names_the_install(monkeypatch):
    from fsspec.registry import _registry

    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(_registry, "s3", raising=False)
    with pytest.raises(InputError, match=r"pip install .amr-engine\[s3\]"):
        text("s3://bucket/in").splits()
    with pytest.raises(OutputError, match=r"pip install .amr-engine\[s3\]"):
        Files("s3://bucket/out").begin(False, [])


def test_a_run_from_s3_to_s3(s3, bucket):
    s3.pipe(f"{bucket}/in.txt", b"a b\nb c\n")
    job = amr.Job(map=lambda line: [(word, 1) for word in line.split()], reduce=amr.Sum())
    amr.run_sync(job, f"{bucket}/in.txt", output=f"{bucket}/out", split_size=4, reducers=2)
    assert sorted(records_of(text(f"{bucket}/out"))) == ["a\t1", "b\t2", "c\t1"]
    assert len(s3.find(bucket)) == 5
