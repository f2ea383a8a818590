"""A store with nothing but fsspec's defaults, which hide failures and cannot copy, as SFTP is."""

import os

import fsspec
import pytest
from fsspec.implementations.local import LocalFileSystem

from amr.formats.files import Files
from amr.formats.text.source import text
from amr.model.errors import InputError, OutputError
from tests.support.stored import block_of, publish, records_of, saved

DISK = LocalFileSystem()
OLD, NEW = [block_of([("old", 1)])], [block_of([("new", 2)])]


class Plain(fsspec.AbstractFileSystem):
    protocol = "plain"
    root_marker = "/"

    def __init__(self):  # It takes no options.
        super().__init__()

    def ls(self, path, detail=True):
        return DISK.ls(path, detail)

    def info(self, path):
        return DISK.info(path)

    def _open(self, path, mode, **_):
        return open(path, mode)

    def _rm(self, path):
        os.remove(path)

    makedirs, rmdir = staticmethod(os.makedirs), staticmethod(os.rmdir)


fsspec.register_implementation("plain", Plain, clobber=True)


def test_it_takes_an_output(tmp_path):
    out = f"plain://{tmp_path}/out"
    publish(Files(out), OLD, OLD)
    publish(Files(out), NEW, overwrite=True)
    assert (records_of(text(out)), os.listdir(tmp_path)) == (["new\t2"], ["out"])


def test_a_link_to_a_folder_is_followed_only_if_it_is_named(tmp_path):
    saved(tmp_path, "a", "2024/a.txt")
    (tmp_path / "latest").symlink_to("2024")
    with pytest.raises(InputError, match="latest is a link"):
        text(f"plain://{tmp_path}").splits()
    for pattern in ("2*", "latest", "latest/*"):
        assert records_of(text(f"plain://{tmp_path}/{pattern}")) == ["a"]


def test_a_store_that_fails_is_not_taken_for_an_empty_one(tmp_path, monkeypatch):
    def failing(*_):
        raise TimeoutError("the store is away")

    saved(tmp_path, "mine", "out/notes.txt")
    monkeypatch.setattr(Plain, "info", failing)
    with pytest.raises(OutputError, match="the store is away"):
        Files(f"plain://{tmp_path}/out").begin(False, [])


@pytest.mark.parametrize("folder", ["in", "b"])
def test_a_folder_that_is_not_listed_is_not_left_out(tmp_path, monkeypatch, folder):
    saved(tmp_path, "a", "in/a.txt")
    saved(tmp_path, "b", "in/b/b.txt")
    (tmp_path / "in" / "empty").mkdir()
    source, left = text(f"plain://{tmp_path}/in"), iter(range(1))
    assert records_of(source) == ["a", "b"]

    def failing(_, path, detail):
        if os.path.basename(path) == folder and next(left, None) is not None:
            raise TimeoutError("the store is away")
        return DISK.ls(path, detail)

    monkeypatch.setattr(Plain, "ls", failing)
    with pytest.raises(InputError, match="is away"):
        source.splits()


@pytest.mark.parametrize("pattern", ["", "out", "out/*", "*", "*/part-*", "**/part-*"])
def test_an_overwrite_that_is_killed_at_any_step_is_read_whole_or_refused(
    tmp_path, monkeypatch, pattern
):
    publish(Files(f"plain://{tmp_path}/out"), OLD, OLD)
    seen = set()

    def look():
        try:
            source = text(f"plain://{tmp_path}/{pattern}")
            paths = [split.path.removeprefix("plain://") for split in source.splits()]
            seen.add(tuple(records_of(text(paths))) if paths else ())
        except InputError:
            seen.add("refused")

    for name in ("_open", "_rm"):
        step = getattr(Plain, name)
        monkeypatch.setattr(Plain, name, lambda *a, step=step, **k: look() or step(*a, **k))
    publish(Files(f"plain://{tmp_path}/out"), NEW, NEW, overwrite=True)
    assert seen == {("old\t1",) * 2, "refused", ("new\t2",) * 2}
