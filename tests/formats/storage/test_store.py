"""Workers open the very store that the caller names."""

import os

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import _registry

import amr
from amr.testing import InlineEngine
from tests.support.stored import records_of, saved

PLACES = amr.Job(map=lambda line: [(amr.context().path, line)])


def test_headers_set_in_python(web, monkeypatch):
    web.pages["/a"] = lambda r: r.send(b"in", 200 if r.headers["X-Key"] == "key" else 401)
    with pytest.raises(amr.InputError, match="answers 401"):
        amr.text(f"{web.url}/a").splits()
    monkeypatch.setitem(fsspec.config.conf, "http", {"headers": {"X-Key": "key"}})
    assert amr.run_sync(PLACES, f"{web.url}/a").pairs == [(f"{web.url}/a", "in")]


def test_an_endpoint_set_in_python(s3, bucket, web, monkeypatch):
    s3.pipe(f"{bucket}/a", b"in")
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": os.environ["AWS_ENDPOINT_URL"]})
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    amr.run_sync(PLACES, f"{bucket}/a", output=f"{bucket}/out")
    assert records_of(amr.text(f"{bucket}/out")) == [f"{bucket}/a\tin"]
    assert not web.requests


def test_an_account_in_the_url_and_a_class_of_the_callers_own(tmp_path, monkeypatch):
    class Azure(fsspec.AbstractFileSystem):
        """As adlfs does, it moves the account from the path to an option."""

        protocol = "abfs"

        def __init__(self, account_name):
            super().__init__()
            self.root = f"{tmp_path}/{account_name}/"

        @classmethod
        def _strip_protocol(cls, path):
            host, slash, rest = path.removeprefix("abfs://").partition("/")
            return host.partition("@")[0] + slash + rest

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"account_name": url.partition("@")[2].partition(".")[0]}

        def info(self, path):
            return LocalFileSystem().info(self.root + path) | {"name": path}

        def ls(self, path, detail=True):
            return [self.info(f"{path}/{name}") for name in os.listdir(self.root + path)]

        def _open(self, path, mode, **_):
            return open(self.root + path, mode)

    monkeypatch.setitem(_registry, "abfs", Azure)
    saved(tmp_path, "in", "account/c/logs/a.txt")
    root = "abfs://c@account.dfs.example"
    assert amr.run_sync(PLACES, f"{root}/logs/*.txt").pairs == [(f"{root}/logs/a.txt", "in")]


async def test_memory_is_refused_by_workers_and_read_inline(tmp_path):
    fsspec.filesystem("memory").pipe(url := f"memory://{tmp_path.name}", b"in")
    with pytest.raises(amr.InputError, match=r"amr\.testing\.InlineEngine"):
        await amr.run(PLACES, url)
    async with InlineEngine() as engine:
        assert (await engine.run(PLACES, url)).pairs == [(url, "in")]


def test_a_cache_that_has_a_folder_is_used(s3, bucket, tmp_path, monkeypatch):
    s3.pipe(f"{bucket}/in/a", b"in")
    monkeypatch.setitem(fsspec.config.conf, "simplecache", {"cache_storage": str(tmp_path)})
    assert records_of(amr.text(f"simplecache::{bucket}/in")) == ["in"]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["in"]
