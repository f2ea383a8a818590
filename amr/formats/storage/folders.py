"""An output folder that appears whole or not at all, on a disk or in a store.

Attempts write into a hidden folder beside the output. Nothing at the output's path changes until
every part is there, and only a job's own output is ever replaced.
"""

import io
import os
import posixpath
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from amr.formats.storage.compression import CODECS
from amr.formats.storage.disk import EagerFile, exchange, sync
from amr.formats.storage.paths import REPORT, SUCCESS, filesystem, is_url, shown
from amr.formats.text.parts import LINE_FORMATS
from amr.model.errors import OutputError

_SUFFIXES = "|".join([*(re.escape(form.suffix) for form in LINE_FORMATS.values()), r"\.parquet"])
_PART = re.compile(rf"part-(?:[mr]-)?\d{{5,}}(?:{_SUFFIXES})(?:\.(?:{'|'.join(CODECS)}))?")
_DESKTOP_LITTER = ".DS_Store"


class Folder(ABC):
    """One run's claim on an output path."""

    staging: str

    def __init__(self, path: str, overwrite: bool) -> None:
        self.name = shown(path)
        self.overwrite = overwrite
        self.staging_name = f".amr-{os.urandom(8).hex()}"

    @property
    def aside(self) -> str:
        """Where the old output waits if it cannot be swapped. It must outlive a killed driver."""
        return f"{self.staging}-old"

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failure of the store into an `OutputError` that names the folder."""
        try:
            yield
        except (OutputError, MemoryError):
            raise
        except Exception as error:  # Each fsspec backend has error classes of its own.
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            raise OutputError(f"Cannot write the output {self.name}: {cause}.") from None

    def check(self, inputs: Sequence[str] = ()) -> None:
        """Refuse a path that this run may not take."""
        names = self.entries()
        if names is None:
            return
        if not self.overwrite:
            raise OutputError(
                f"The output {self.name} already exists.\n"
                "Choose another path, or replace it with overwrite=True (--overwrite)."
            )
        if held := next(filter(self.holds, inputs), None):
            raise self.refusal(f"holds the input {held}")
        names = set(names) - {_DESKTOP_LITTER}
        if foreign := [name for name in names - {SUCCESS, REPORT} if not _PART.fullmatch(name)]:
            raise self.refusal(f"holds {min(foreign)}, which is not part of a job's output")
        if names and (missing := {SUCCESS, REPORT} - names):
            raise self.refusal(f"has no {min(missing)}, so it is not the output of an amr job")

    def refusal(self, reason: str) -> OutputError:
        """Return the error for a path that even `overwrite=True` does not replace."""
        return OutputError(
            f"The output {self.name} {reason}. amr will not replace it.\nChoose another path."
        )

    @abstractmethod
    def entries(self) -> set[str] | None:
        """Return what the output holds, a folder's name ending in "/", or None if it is absent."""

    @abstractmethod
    def holds(self, path: str) -> bool:
        """Return whether a file lies inside the output."""

    @abstractmethod
    def stage(self) -> None:
        """Make the hidden folder."""

    @abstractmethod
    def open(self, name: str, mode: str) -> BinaryIO:
        """Open a file of the hidden folder."""

    @abstractmethod
    def publish(self, files: Mapping[str, str]) -> None:
        """Make the output hold just these files, each given with its staged name."""

    @abstractmethod
    def discard(self) -> None:
        """Remove the hidden folder."""


class LocalFolder(Folder):
    """A folder on a disk, published by one rename."""

    def __init__(self, path: str, overwrite: bool) -> None:
        super().__init__(path, overwrite)
        self.path = os.path.realpath(path)
        # Missing parents are made only on success, so that a failed run leaves nothing.
        parent = os.path.dirname(self.path)
        while not os.path.lexists(parent):
            parent = os.path.dirname(parent)
        self.staging = os.path.join(parent, self.staging_name)

    def entries(self) -> set[str] | None:
        try:
            with os.scandir(self.path) as found:
                return {entry.name + "/" * entry.is_dir() for entry in found}
        except FileNotFoundError:
            return None
        except NotADirectoryError:
            raise self.refusal("already exists as a file, or lies inside one") from None

    def holds(self, path: str) -> bool:
        parents = os.path.dirname(os.path.realpath(path)), os.path.dirname(path) or "."
        return any(os.path.isdir(at) and os.path.samefile(at, self.path) for at in parents)

    def stage(self) -> None:
        if os.path.ismount(self.path) or self.path == os.getcwd():
            raise self.refusal("is a mount point or the working folder; name a folder inside it")
        os.mkdir(self.staging, 0o700)

    def open(self, name: str, mode: str) -> BinaryIO:
        path = os.path.join(self.staging, name)
        return io.BufferedWriter(EagerFile(path, "w")) if mode == "wb" else open(path, "rb")

    def publish(self, files: Mapping[str, str]) -> None:
        new = os.path.join(self.staging, "new")
        os.mkdir(new)
        for name, staged in files.items():
            os.rename(os.path.join(self.staging, staged), os.path.join(new, name))
        # Otherwise a power cut could leave `_SUCCESS` beside parts that are empty.
        for name in files:
            sync(os.path.join(new, name))
        sync(new)
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        self.check()
        if self.overwrite and os.path.exists(self.path):
            self._replace(new)
        else:
            os.rename(new, self.path)
        parent = self.path
        while parent != os.path.dirname(self.staging):
            sync(parent := os.path.dirname(parent))

    def _replace(self, new: str) -> None:
        """Leave the old output in the staging, to go with it."""
        if not exchange(new, self.path):
            os.rename(self.path, self.aside)
            try:
                os.rename(new, self.path)
            except BaseException:
                os.rename(self.aside, self.path)
                raise
            os.rename(self.aside, new)

    def discard(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)


class RemoteFolder(Folder):
    """A prefix in an fsspec store. With no rename to rely on, `_SUCCESS` says that it is whole."""

    def __init__(self, url: str, overwrite: bool) -> None:
        super().__init__(url, overwrite)
        self.url = url
        self.path = filesystem(url, OutputError)[1].rstrip("/")
        self.staging = posixpath.join(posixpath.dirname(self.path), self.staging_name)

    @property
    def _store(self) -> Any:
        return filesystem(self.url, OutputError)[0]

    def entries(self) -> set[str] | None:
        try:
            # `exists` and `isdir` answer False when the store fails.
            kind = self._store.info(self.path)["type"]
        except FileNotFoundError:
            return None
        if kind != "directory":
            raise self.refusal("already exists as a file")
        return {
            posixpath.basename(entry["name"].rstrip("/")) + "/" * (entry["type"] == "directory")
            for entry in self._store.ls(self.path, detail=True)
            if entry["name"].rstrip("/") != self.path
        }

    def holds(self, path: str) -> bool:
        stored = path.rpartition("::")[2]  # Behind a cache, or around an archive's member.
        return is_url(stored) and filesystem(stored, OutputError)[1].startswith(f"{self.path}/")

    def stage(self) -> None:
        if "/" not in self.path:
            raise self.refusal("is a whole bucket; name a folder inside it")
        self._make(self.staging)
        self._store.pipe_file(f"{self.staging}/claim", b"")

    def open(self, name: str, mode: str) -> BinaryIO:
        file: BinaryIO = self._store.open(f"{self.staging}/{name}", mode, block_size=8 << 20)
        return file

    def publish(self, files: Mapping[str, str]) -> None:
        self.check()
        old = {name: name for name in self.entries() or ()}
        try:
            self._copy(old, self.path, self.aside)
        except BaseException:
            self._remove(self.aside)
            raise
        try:
            self._fill(files, self.staging)
        except Exception as error:
            try:
                self._fill(old, self.aside)
            except Exception:
                kept = f"\nThe earlier output is whole in {self.aside}." if old else ""
                raise OutputError(f"Cannot write the output {self.name}: {error}.{kept}") from None
            self._remove(self.aside)
            raise
        if old:
            self._remove(self.aside)

    def discard(self) -> None:
        self._remove(self.staging)

    def _fill(self, files: Mapping[str, str], source: str) -> None:
        """Make the output hold just these files of another folder."""
        # The report is written over, as a folder without it would read as a whole, empty input.
        stale = (self.entries() or set()) - ({REPORT} & files.keys())
        for name in sorted(stale, key=_turn, reverse=True):
            self._store.rm_file(f"{self.path}/{name}")
        self._copy(files, source, self.path)

    def _copy(self, files: Mapping[str, str], source: str, target: str) -> None:
        if files:
            self._make(target)
        for name in sorted(files, key=_turn):
            paths = f"{source}/{files[name]}", f"{target}/{name}"
            try:
                # `mv` would read brackets and stars in the path as a glob.
                self._store.cp_file(*paths)
            except NotImplementedError:  # SFTP, FTP and SMB have no copy of their own.
                with self._store.open(paths[0]) as old, self._store.open(paths[1], "wb") as new:
                    shutil.copyfileobj(old, new)

    def _remove(self, folder: str) -> None:
        with suppress(Exception):  # The error that led here matters more.
            for path in self._store.find(folder):
                self._store.rm_file(path)
            if self._store.exists(folder):
                self._store.rmdir(folder)

    def _make(self, path: str) -> None:
        # Under a mistyped bucket, `makedirs` would create that bucket.
        if path.startswith("/") or self._store.exists(path.partition("/")[0]):
            self._store.makedirs(path, exist_ok=True)


def _turn(name: str) -> int:
    """The report comes first and `_SUCCESS` last, so a folder that is half there shows it."""
    return {REPORT: 0, SUCCESS: 2}.get(name, 1)
