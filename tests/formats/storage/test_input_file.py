"""A split reads the version of its file that was listed, or fails."""

import gzip
import os
import time
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import amr
from tests.support.stored import records_of, saved

OLD, NEW = (b"".join(b'"%s %05d"\n' % (word, n) for n in range(3000)) for word in (b"old", b"new"))


def parquet_of(lines):
    file = pa.BufferOutputStream()
    pq.write_table(pa.table({"line": lines.splitlines()}), file, row_group_size=500)
    return file.getvalue().to_pybytes()


def replace(path, data):
    saved(path.parent, data, "next").replace(path)


def rotate(path, data):
    path.rename(f"{path}.1")
    path.write_bytes(data)


def rewrite(path, data):
    time.sleep(0.02)  # File times are only as fine as the kernel's tick.
    path.write_bytes(data)


CHANGES = {
    "replaced": replace,
    "rotated": rotate,
    "rewritten": rewrite,
    "rewritten and longer": lambda path, data: path.write_bytes(data * 2),
    "truncated": lambda path, _: os.truncate(path, 100),
    "removed": lambda path, _: path.unlink(),
}
READERS = {
    "text": (amr.text, bytes),
    "csv": (amr.csv, bytes),
    "jsonl": (amr.jsonl, bytes),
    "gzip": (amr.text, gzip.compress),
    "parquet": (amr.parquet, parquet_of),
}


def read_all(source, splits):
    return [record for split in splits for record in source.read(split)]


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_file_is_refused_by_every_split(tmp_path, kind, change):
    reader, stored = READERS[kind]
    source = reader(path := saved(tmp_path, stored(OLD)))
    splits = source.plan(4000, 2)
    CHANGES[change](path, stored(NEW))
    for split in splits:
        with pytest.raises(amr.InputError, match=r"in\.txt was changed, replaced or removed"):
            list(source.read(split))


@pytest.mark.parametrize("kind", ["text", "csv", "jsonl", "gzip"])
@pytest.mark.parametrize("split_bytes", [4000, None])
def test_a_file_that_grows_is_read_as_it_was(tmp_path, kind, split_bytes, monkeypatch):
    monkeypatch.setattr("time.time", lambda: 2.0**31)  # However long it has rested.
    reader, stored = READERS[kind]
    source = reader(path := saved(tmp_path, stored(OLD)))
    before, splits = records_of(source), source.plan(split_bytes, 2)
    with path.open("ab") as file:
        file.write(stored(NEW))
    assert read_all(source, splits) == before
    assert len(before) >= 2999


def test_a_change_in_the_middle_of_a_split(tmp_path):
    source = amr.text(path := saved(tmp_path, OLD * 100))
    records = source.read(*source.plan(1 << 30, 1))
    next(records)
    path.write_bytes(NEW * 101)
    with pytest.raises(amr.InputError, match="was changed"):
        list(records)


def test_a_run_during_which_its_file_is_replaced_and_the_next_one(tmp_path):
    path = saved(tmp_path, OLD)

    def first_word(line):
        if line == '"old 00000"':
            replace(path, NEW)
        yield line[1:4], 1

    job = amr.Job(map=first_word, reduce=amr.Sum())
    with pytest.raises(amr.InputError, match="Run the job again"):
        amr.run_sync(job, path, split_size=4000, mappers=1)
    assert amr.run_sync(job, path, split_size=4000).pairs == [("new", 3000)]


@pytest.mark.parametrize("kind", ["text", "parquet"])
@pytest.mark.parametrize("pattern", ["in/a", "in", "in/*"])
def test_on_s3(s3, bucket, kind, pattern):
    reader, stored = READERS[kind]
    s3.pipe(f"{bucket}/in/a", stored(OLD))
    source = reader(f"{bucket}/{pattern}")
    splits = source.plan(15_000, 2)
    assert len(splits) > 1
    assert len(read_all(source, splits)) == 3000
    for change in (lambda url: s3.pipe(url, stored(NEW)), lambda url: s3.pipe(url, b"x"), s3.rm):
        change(f"{bucket}/in/a")
        with pytest.raises(amr.InputError, match="in/a was changed"):
            read_all(source, splits[-1:])


def test_on_s3_in_the_middle_of_a_split(s3, bucket):
    s3.pipe(url := f"{bucket}/a", OLD * 200)
    records = amr.text(url).read(*amr.text(url).plan(1 << 30, 1))
    next(records)
    s3.pipe(url, NEW * 200)
    with pytest.raises(amr.InputError, match="was changed"):
        list(records)


def test_on_s3_the_check_costs_no_request(s3, bucket, caplog):
    s3.pipe(url := f"{bucket}/a", OLD)
    splits = amr.text(url).splits()
    caplog.clear()
    with caplog.at_level("INFO", "werkzeug"):
        read_all(amr.text(url), splits)
    assert caplog.text.count("HEAD /") == 1


def test_on_s3_only_plain_text_is_cut(s3, bucket):
    s3.pipe({f"{bucket}/a": OLD, f"{bucket}/b": gzip.compress(NEW)})
    assert records_of(amr.text(bucket), 5000) == (OLD + NEW).decode().splitlines()


@pytest.mark.parametrize("kind", READERS)
def test_on_a_web_server(web, kind):
    reader, stored = READERS[kind]
    web.pages["/a"], web.has_ranges = stored(OLD), True
    source = reader(f"{web.url}/a")
    splits = source.plan(15_000, 2)
    assert len(read_all(source, splits)) >= 2999
    web.pages["/a"] = stored(NEW)
    with pytest.raises(amr.InputError, match="/a was changed"):
        read_all(source, splits)


def test_in_an_archive(tmp_path):
    def pack(data):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("a.txt", data)

    def first_word(line):
        yield line[1:4], 1

    pack(OLD)
    source = amr.text(f"zip://a.txt::{tmp_path}/a.zip")
    splits = source.splits()
    source.plan = lambda *_: splits
    pack(NEW)
    with pytest.raises(amr.InputError, match="was changed"):
        amr.run_sync(amr.Job(map=first_word), source)


@pytest.mark.parametrize("change", CHANGES)
def test_a_tiny_file(tmp_path, change):
    source = amr.text(path := saved(tmp_path, OLD[:1000]))
    splits = source.splits()
    CHANGES[change](path, NEW[:1000])
    with pytest.raises(amr.InputError, match="was changed"):
        read_all(source, splits)
