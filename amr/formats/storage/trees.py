"""The folders of a disk and of a store, in one form, so that one walk lists both.

A folder that cannot be listed raises. `glob.glob` and fsspec's `glob`, `walk` and `exists` take
it for an empty one, so none of them is used.
"""

import errno
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from amr.formats.storage.input_file import InputFile, LocalFile, RemoteFile
from amr.formats.storage.paths import REPORT, SUCCESS
from amr.formats.storage.store import Store
from amr.model.errors import InputError

ABSENT = (FileNotFoundError, NotADirectoryError)
# Their `find` lists a whole tree in one pass, and raises if that fails.
_BUCKET_SCHEMES = ("s3", "s3a", "gs", "gcs")
_FLAT_SCHEMES = (*_BUCKET_SCHEMES, "zip")


@dataclass(slots=True)
class Entry:
    """A file or folder. `real` is its path with links resolved, and `links` counts those."""

    path: str
    name: str
    is_folder: bool
    real: str
    links: int = 0
    details: Mapping[str, object] | None = None


class Tree(ABC):
    """The files that one pattern can reach. Each folder is listed once."""

    def __init__(self) -> None:
        self._listed: dict[str, list[Entry]] = {}

    def children(self, folder: Entry, deep: bool = False) -> list[Entry]:
        """Return what a folder holds. `deep` says that its subfolders will be asked for too."""
        if folder.path not in self._listed:
            self._listed |= self._list(folder, deep)
        return self._listed[folder.path]

    def starting(self, folder: Entry, stem: str) -> list[Entry]:
        """Return at least those entries of a folder whose names start with `stem`."""
        return self.children(folder)

    def named(self, folder: Entry, name: str) -> list[Entry]:
        """Return the entries of a folder with this name. A store may have a file and a folder."""
        return [entry for entry in self.starting(folder, name) if entry.name == name]

    def name_of(self, path: str) -> str:
        """Return a path as messages show it."""
        return path

    def check_finished(self, entries: Sequence[Entry]) -> None:  # noqa: B027
        """Refuse entries of an output that is still being published."""

    @abstractmethod
    def folder(self, path: str) -> Entry:
        """Return a folder, without asking whether it is there."""

    @abstractmethod
    def entry(self, path: str) -> Entry:
        """Return what is at a path, or raise one of `ABSENT`."""

    @abstractmethod
    def file(self, entry: Entry) -> InputFile:
        """Return the present version of a file."""

    @abstractmethod
    def _list(self, folder: Entry, deep: bool) -> dict[str, list[Entry]]:
        """Return the entries of this folder by its path, and of any others met on the way."""


class LocalTree(Tree):
    """A disk."""

    def folder(self, path: str) -> Entry:
        return Entry(path, os.path.basename(path.rstrip("/")), True, os.path.realpath(path))

    def entry(self, path: str) -> Entry:
        if stat.S_ISDIR(os.stat(path).st_mode):
            return self.folder(path)
        return Entry(path, os.path.basename(path), False, path)

    def named(self, folder: Entry, name: str) -> list[Entry]:
        # A folder may be entered and not listed, and no listing has "..".
        try:
            entry = self.entry(os.path.join(folder.path, name))
        except ABSENT:
            return []
        links = folder.links + os.path.islink(entry.path)
        return [replace(entry, real=os.path.realpath(entry.path), links=links)]

    def file(self, entry: Entry) -> InputFile:
        return LocalFile.at(entry.path, os.stat(entry.path))

    def _list(self, folder: Entry, deep: bool) -> dict[str, list[Entry]]:
        above, real_above = os.path.join(folder.path, ""), os.path.join(folder.real, "")
        entries = []
        with os.scandir(folder.path or ".") as listing:
            for found in listing:
                name = found.name
                path = above + name
                if found.is_symlink():
                    real = os.path.realpath(path)
                    entries.append(Entry(path, name, _is_folder(found), real, folder.links + 1))
                else:
                    real = real_above + name
                    entries.append(Entry(path, name, found.is_dir(), real, folder.links))
        return {folder.path: entries}


def _is_folder(found: os.DirEntry[str]) -> bool:
    try:
        return found.is_dir()
    except OSError as error:
        if error.errno not in (errno.ELOOP, errno.ENOTDIR):  # A link that leads nowhere.
            raise
        return False


class RemoteTree(Tree):
    """A store."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._seen_in_part: dict[str, list[Entry]] = {}

    def starting(self, folder: Entry, stem: str) -> list[Entry]:
        # A bucket's folder may hold millions of keys, and can be asked for those with one start.
        top = folder.path
        if not (stem and top and self._store.link.scheme in _BUCKET_SCHEMES) or top in self._listed:
            return self.children(folder)
        listed = self._all_under(top, prefix=stem)
        entries = listed.pop(top)
        self._listed |= listed
        if any(entry.name.startswith("part-") for entry in entries):  # For `check_finished`.
            self._seen_in_part[top] = self._all_under(top, prefix="_")[top]
        return entries

    def name_of(self, path: str) -> str:
        return self._store.name_of(path)

    def folder(self, path: str) -> Entry:
        return _entry(path.removesuffix("/"), None)

    def entry(self, path: str) -> Entry:
        details, folder = self._store.details(path.rstrip("/") or path), self.folder(path)
        if details["type"] == "directory":
            return folder
        if not self._store.link.is_web and (path.endswith("/") or not details["size"]):
            with suppress(*ABSENT):  # Some tools mark a folder with an empty key of its name.
                if self.children(folder):
                    return folder
        return _entry(path if self._store.link.is_web else folder.path, details)

    def file(self, entry: Entry) -> InputFile:
        assert entry.details is not None
        return RemoteFile.listed(self._store, entry.path, entry.details)

    def check_finished(self, entries: Sequence[Entry]) -> None:
        for folder, held in (self._seen_in_part | self._listed).items():
            is_unfinished = {entry.name for entry in held} & {REPORT, SUCCESS} == {REPORT}
            if is_unfinished and any(f"{e.path}/".startswith(f"{folder}/") for e in entries):
                raise InputError(
                    f"The input {self.name_of(folder)} has {REPORT} and no {SUCCESS}, so its job "
                    "has not finished.\nWait for that job, or remove the folder and run it again."
                )

    def _list(self, folder: Entry, deep: bool) -> dict[str, list[Entry]]:
        fs, top = self._store.fs, folder.path
        if folder.links:  # fsspec does not say where a link leads.
            raise InputError(
                f"{self.name_of(top)} is a link, so its files might be read twice.\n"
                "Name the folders to read, or give a glob that leaves the link out."
            )
        if deep and self._store.link.scheme in _FLAT_SCHEMES:
            return self._all_under(top)
        entries = []
        for details in fs.ls(top or fs.root_marker, detail=True):
            if (path := details["name"].rstrip("/")) != top:
                if is_link := details["type"] == "link" or bool(details.get("islink")):
                    details = fs.info(path)
                entry = _entry(path, None if details["type"] == "directory" else details)
                entries.append(replace(entry, links=is_link))
        return {top: _without_folder_marks(entries)}

    def _all_under(self, top: str, **options: str) -> dict[str, list[Entry]]:
        listed: dict[str, list[Entry]] = {top: []}
        for path, details in self._store.fs.find(top, detail=True, **options).items():
            if path.startswith(f"{top}/") or not top:
                _add_with_folders(listed, _entry(path, details))
        return {path: _without_folder_marks(entries) for path, entries in listed.items()}


def _entry(path: str, details: Mapping[str, object] | None) -> Entry:
    return Entry(path, path.rpartition("/")[2], details is None, path, 0, details)


def _add_with_folders(listed: dict[str, list[Entry]], entry: Entry) -> None:
    above = entry.path.rpartition("/")[0]
    if above not in listed:
        listed[above] = []
        _add_with_folders(listed, _entry(above, None))
    listed[above].append(entry)


def _without_folder_marks(entries: list[Entry]) -> list[Entry]:
    """Drop the empty keys that stand for folders: "logs/", "logs" and Hadoop's "logs_$folder$"."""
    folders = {"", *(entry.name for entry in entries if entry.is_folder)}
    return [
        entry
        for entry in entries
        if entry.details is None
        or entry.details["size"]
        or not (entry.name in folders or entry.name.endswith("_$folder$"))
    ]
