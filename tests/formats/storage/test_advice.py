"""What an error says to do gives the right answer. Other tests follow that of their own errors."""

import bz2
import gzip
import os
import pickle
import sqlite3
import ssl
import zipfile
from contextlib import closing
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

import amr
from amr.testing import InlineEngine
from tests.support.stored import block_of, publish, records_of, saved

SAME = amr.Job(map=lambda record: [(0, record)])
OLD, NEW = [block_of([("old", None)])], [block_of([("new", None)])]


def refused(advice, source):
    with pytest.raises(amr.InputError, match=advice):
        records_of(source)


def test_a_pipe(tmp_path):
    read, write = os.pipe()
    os.write(write, b"a\n")
    os.close(write)
    with open(read) as pipe:
        refused("pass its lines as an iterable", amr.text(f"/dev/fd/{read}"))
        assert InlineEngine().run_sync(SAME, pipe).pairs == [(0, "a\n")]


def test_a_url_in_a_path_and_a_path_in_bytes(web, tmp_path):
    web.pages["/a"] = b"a"
    with pytest.raises(amr.UsageError, match=f"{web.url}/a has lost a slash.* as a str"):
        amr.text(Path(f"{web.url}/a"))
    with pytest.raises(amr.UsageError, match="Give a str"):
        amr.text(bytes(path := saved(tmp_path, "b")))
    assert records_of(amr.text([f"{web.url}/a", str(path)])) == ["a", "b"]


def test_keys_in_an_s3_url(s3, bucket):
    s3.pipe(f"{bucket}/a", b"a")
    refused("credentials from its settings", amr.text(f"s3://testing:testing@{bucket[5:]}/a"))
    assert records_of(amr.text(f"{bucket}/a")) == ["a"]


def test_an_option_that_cannot_travel(web, monkeypatch):
    web.pages["/a"] = b"a"
    monkeypatch.setitem(fsspec.config.conf, "http", {"ssl": ssl.create_default_context()})
    with pytest.raises(amr.AmrError, match=r"options.*SSLContext.*\n.*amr\.testing\.InlineEngine"):
        amr.run_sync(SAME, f"{web.url}/a")
    assert InlineEngine().run_sync(SAME, f"{web.url}/a").pairs == [(0, "a")]


def test_codecs(tmp_path):
    lz4 = pa.compress(b"a", "lz4", asbytes=True)
    refused("Use gzip, bzip2", amr.text(saved(tmp_path, lz4)))
    again = bz2.compress(pa.decompress(lz4, 1, "lz4", asbytes=True))
    assert records_of(amr.text(saved(tmp_path, again))) == ["a"]
    nested = gzip.compress(gzip.compress(gzip.compress(again)))
    refused("Decompress it first", amr.text(saved(tmp_path, nested)))
    assert records_of(amr.text(saved(tmp_path, gzip.decompress(nested)))) == ["a"]


def test_a_folder_with_other_files_among_the_text(tmp_path):
    saved(tmp_path, "a\n1", "a.csv")
    saved(tmp_path, pickle.dumps(["model"], 4), "b.pkl")
    refused("Name only the text files, with a glob", amr.csv(tmp_path))
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        book.writestr("[Content_Types].xml", "")
    refused("spreadsheet.*Save it as CSV", amr.csv(tmp_path))
    assert records_of(amr.csv(tmp_path / "*.csv")) == [{"a": "1"}]


def test_a_database(tmp_path):
    class Rows(amr.Source):
        def splits(self):
            return [path]

        def read(self, split):
            with closing(sqlite3.connect(split)) as database:
                yield from database.execute("select * from t")

    with closing(sqlite3.connect(path := tmp_path / "db")) as database:
        database.execute("create table t as select 1")
    refused(r"Read it with an amr\.Source", amr.text(path))
    assert InlineEngine().run_sync(SAME, Rows()).pairs == [(0, (1,))]


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_output_that_is_taken(tmp_path, monkeypatch, bucket, is_remote):
    monkeypatch.chdir(tmp_path)
    root = bucket if is_remote else "."
    with pytest.raises(amr.OutputError, match="name a folder inside it"):
        publish(amr.Files(root), OLD, overwrite=True)
    publish(amr.Files(f"{root}/out"), OLD)
    with pytest.raises(amr.OutputError, match="replace it with overwrite=True"):
        publish(amr.Files(f"{root}/out"), NEW)
    publish(amr.Files(f"{root}/out"), NEW, overwrite=True)
    for taken in (root, f"{root}/out/part-r-00000"):
        with pytest.raises(amr.OutputError, match="Choose another path"):
            publish(amr.Files(taken), OLD, overwrite=True)
    publish(amr.Files(f"{root}/other"), OLD)
    assert records_of(amr.text(root)) == ["old", "new"]
