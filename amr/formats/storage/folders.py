"""An output folder that appears whole or not at all, on a disk or in a store.

Attempts write into a hidden folder beside the output. Nothing at the output's path changes until
every part is there, and only a job's own output is ever replaced.
"""

import json
import os
import posixpath
import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from amr.formats.storage.compression import CODECS
from amr.formats.storage.disk import exchange, sync
from amr.formats.storage.paths import REPORT, SUCCESS, cause_of, path_text, reporting
from amr.formats.storage.store import Store, path_in
from amr.formats.storage.trees import RemoteTree
from amr.formats.text.parts import LINE_FORMATS
from amr.model.errors import OutputError
from amr.model.urls import is_url, links_of, shown

_SUFFIXES = "|".join(
    [*(re.escape(form.suffix) for form in LINE_FORMATS.values()), r"\.parquet|\.amr"]
)
_PART = re.compile(rf"(?s:.+/)?part-(?:[mr]-)?\d{{5,}}(?:{_SUFFIXES})(?:\.(?:{'|'.join(CODECS)}))?")
_DESKTOP_LITTER = ".DS_Store"
_CLAIM = re.compile(r"\.amr-[0-9a-f]{16}")
_RIVAL_WAIT_S = 30


class Folder(ABC):
    """One run's claim on an output path."""

    staging: str

    def __init__(self, path: str, overwrite: bool) -> None:
        self.given = path
        self.name = shown(path)
        self.overwrite = overwrite
        self.staging_name = f".amr-{os.urandom(8).hex()}"

    @property
    def aside(self) -> str:
        """Where the old output waits if it cannot be swapped. It must outlive a killed driver."""
        return f"{self.staging}-old"

    def writing(self) -> AbstractContextManager[None]:
        """Turn a failure of the store into an `OutputError` that names the folder."""
        return reporting(self.failure)

    def failure(self, error: Exception, more: str = "") -> OutputError:
        """Return the error for a failure of the store."""
        cause = cause_of(error, self.given)
        return OutputError(f"Cannot write the output {self.name}: {cause}.{more}")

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
        if foreign := list(filter(_is_foreign, names)):
            raise self.refusal(f"holds {min(foreign)}, which is not part of a job's output")
        if names - {_DESKTOP_LITTER} and (missing := {SUCCESS, REPORT} - names):
            raise self.refusal(f"has no {min(missing)}, so it is not the output of an amr job")
        if _subfolders(names):
            own = self.read(SUCCESS).splitlines()
            if added := [name for name in _subfolders(names) if _line(name) not in own]:
                raise self.refusal(f"holds {added[0]}/, which its job did not write")

    def refusal(self, reason: str) -> OutputError:
        """Return the error for a path that even `overwrite=True` does not replace."""
        return OutputError(
            f"The output {self.name} {reason}. amr will not replace it.\nChoose another path."
        )

    @abstractmethod
    def entries(self) -> set[str] | None:
        """Return the files inside the output, or None if it is absent."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Return a file of the present output."""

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
        """Make the output hold just these files, each given with its staged name.

        A name may have slashes, for a subfolder.
        """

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
        # Spark's executors may be another user, and are then let through the staging folder.
        # Nobody else can list that, so this name is known only to the run's tasks.
        self._parts = os.path.join(self.staging, os.urandom(16).hex())

    def entries(self) -> set[str] | None:
        try:
            return _files_under(self._names)
        except FileNotFoundError:
            return None
        except NotADirectoryError:
            raise self.refusal("already exists as a file, or lies inside one") from None

    def _names(self, subfolder: str) -> list[str]:
        with os.scandir(os.path.join(self.path, subfolder)) as found:
            return [entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in found]

    def read(self, name: str) -> bytes:
        return Path(self.path, name).read_bytes()

    def holds(self, path: str) -> bool:
        if is_url(path):  # A chain may end on this disk.
            path = path_text(links_of(path)[-1].text)
        places = Path(path), *Path(path).resolve().parents, *Path(os.path.abspath(path)).parents
        return any(os.path.isdir(at) and os.path.samefile(at, self.path) for at in places)

    def stage(self) -> None:
        if os.path.ismount(self.path) or self.path == os.getcwd():
            raise self.refusal("is a mount point or the working folder; name a folder inside it")
        os.mkdir(self.staging, 0o700)
        os.mkdir(self._parts)
        os.chmod(self._parts, os.stat(self._parts).st_mode | 0o777)

    def open(self, name: str, mode: str) -> BinaryIO:
        path = os.path.join(self._parts, name)
        if mode != "wb":
            return open(path, "rb")
        file = open(path, "wb")  # noqa: SIM115
        if os.stat(self._parts).st_uid != os.fstat(file.fileno()).st_uid:
            os.fchmod(file.fileno(), 0o644)  # The driver must be able to read it.
        return file

    def publish(self, files: Mapping[str, str]) -> None:
        new = os.path.join(self._parts, "new")
        os.mkdir(new)
        for name, staged in files.items():
            os.makedirs(os.path.dirname(os.path.join(new, name)), exist_ok=True)
            os.rename(os.path.join(self._parts, staged), os.path.join(new, name))
        # Otherwise a power cut could leave `_SUCCESS` beside parts that are empty.
        for name in (*files, *_subfolders(files), ""):
            sync(os.path.join(new, name))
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
        with suppress(OSError):  # Only a member may give a folder to a group.
            os.chown(new, -1, os.stat(self.path).st_gid)
        shutil.copystat(self.path, new)  # The mode and, on Linux, the access lists.
        os.utime(new)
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
        with self.writing():
            self._store = Store(url)
        self.path = self._store.path.rstrip("/")
        self.staging = posixpath.join(posixpath.dirname(self.path), self.staging_name)

    def entries(self) -> set[str] | None:
        try:
            if not RemoteTree(self._store).entry(self.path).is_folder:
                raise self.refusal("already exists as a file")
            names = _files_under(self._names)
        except FileNotFoundError:
            return None
        # A folder that only a claim has made is not yet there.
        return {name for name in names if not _CLAIM.fullmatch(name)} or None if names else names

    def _names(self, subfolder: str) -> list[str]:
        tree = RemoteTree(self._store)
        held = tree.children(tree.folder(f"{self.path}/{subfolder}"))
        return [entry.name + "/" * entry.is_folder for entry in held]

    def read(self, name: str) -> bytes:
        with self._store.fs.open(f"{self.path}/{name}") as file:
            return bytes(file.read())

    def holds(self, path: str) -> bool:
        stored = links_of(path)[-1]  # Behind a cache, or around an archive's member.
        return is_url(path) and f"{path_in(stored)}/".startswith(f"{self.path}/")

    def stage(self) -> None:
        if "/" not in self.path:
            raise self.refusal("is a whole bucket; name a folder inside it")
        if rivals := self._rivals():
            raise self._taken(min(rivals))
        self._make(self.staging)
        self._store.fs.pipe_file(f"{self.staging}/claim", b"")

    def open(self, name: str, mode: str) -> BinaryIO:
        file: BinaryIO = self._store.fs.open(f"{self.staging}/{name}", mode, block_size=8 << 20)
        return file

    def publish(self, files: Mapping[str, str]) -> None:
        with self._alone():
            self.check()
            self._replace(files)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Keep other runs from publishing here, in any store that lists what has been written.

        A run writes a claim into the folder, and goes on once it sees no other. Of two that see
        each other, the one whose claim sorts later gives up.
        """
        claim, due_s = f"{self.path}/{self.staging_name}", time.monotonic() + _RIVAL_WAIT_S
        self._make(self.path)
        try:
            self._store.fs.pipe_file(claim, b"")
            while rivals := self._rivals():
                if min(rivals) < self.staging_name or time.monotonic() > due_s:
                    raise self._taken(min(rivals))
                time.sleep(0.1)
            yield
        finally:
            with suppress(Exception):  # If it stays, the next run says how to remove it.
                self._store.fs.rm_file(claim)

    def _rivals(self) -> set[str]:
        try:
            return set(filter(_CLAIM.fullmatch, self._names(""))) - {self.staging_name}
        except FileNotFoundError:
            return set()

    def _taken(self, claim: str) -> OutputError:
        return OutputError(
            f"Another run is writing the output {self.name}.\nChoose another path or, if that run "
            f"was killed, remove {self._store.name_of(f'{self.path}/{claim}')}."
        )

    def _replace(self, files: Mapping[str, str]) -> None:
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
                kept = f"\nThe earlier output is whole in {self._store.name_of(self.aside)}."
                raise self.failure(error, kept if old else "") from None
            self._remove(self.aside)
            raise
        if old:
            self._remove(self.aside)

    def discard(self) -> None:
        self._remove(self.staging)
        if self._store.link.scheme in ("s3", "s3a"):
            with suppress(Exception):  # The run may lack the right to list uploads.
                self._abort_uploads()

    def _abort_uploads(self) -> None:
        """A worker that was stopped leaves pieces, which S3 bills and no listing of files shows."""
        call, (bucket, prefix, _) = self._store.fs.call_s3, self._store.fs.split_path(self.staging)
        has_more = True
        while has_more:
            page = call("list_multipart_uploads", Bucket=bucket, Prefix=prefix)
            for upload in page.get("Uploads", ()):
                names = {name: upload[name] for name in ("Key", "UploadId")}
                call("abort_multipart_upload", Bucket=bucket, **names)
            has_more = page.get("IsTruncated", False)

    def _fill(self, files: Mapping[str, str], source: str) -> None:
        """Make the output hold just these files of another folder."""
        # The report is written over, as a folder without it would read as a whole, empty input.
        stale = (self.entries() or set()) - ({REPORT} & files.keys())
        self._delete(self.path, stale)
        self._copy(files, source, self.path)

    def _copy(self, files: Mapping[str, str], source: str, target: str) -> None:
        fs = self._store.fs
        for subfolder in ("", *_subfolders(files)) if files else ():
            self._make(f"{target}/{subfolder}".rstrip("/"))
        for name in sorted(files, key=_turn):
            paths = f"{source}/{files[name]}", f"{target}/{name}"
            try:
                # `mv` would read brackets and stars in the path as a glob.
                fs.cp_file(*paths)
            except NotImplementedError:  # SFTP, FTP and SMB have no copy of their own.
                with (
                    fs.open(paths[0]) as old,
                    fs.open(paths[1], "wb") as new,
                ):
                    shutil.copyfileobj(old, new)

    def _remove(self, folder: str) -> None:
        with suppress(Exception):  # The error that led here matters more.
            self._delete(folder, [path[len(folder) + 1 :] for path in self._store.fs.find(folder)])
            if self._store.fs.exists(folder):
                self._store.fs.rmdir(folder)

    def _delete(self, folder: str, names: Collection[str]) -> None:
        for name in sorted(names, key=_turn, reverse=True):
            self._store.fs.rm_file(f"{folder}/{name}")
        for subfolder in reversed(_subfolders(names)):
            if self._store.fs.exists(f"{folder}/{subfolder}"):  # Not in an object store.
                self._store.fs.rmdir(f"{folder}/{subfolder}")

    def _make(self, path: str) -> None:
        # Under a mistyped bucket, `makedirs` would create that bucket.
        if path.startswith("/") or self._store.fs.exists(path.partition("/")[0]):
            self._store.fs.makedirs(path, exist_ok=True)


def success_mark(names: Iterable[str]) -> bytes:
    """Return `_SUCCESS` for these parts. It lists their subfolders, to tell them from a user's."""
    return b"".join(_line(subfolder) + b"\n" for subfolder in _subfolders(names))


def _line(name: str) -> bytes:
    return json.dumps(name).encode()


def _files_under(names_in: Callable[[str], list[str]]) -> set[str]:
    """Return a folder's files, and its empty subfolders, whose names end in a slash.

    The walk stops at the first subfolder that no job wrote, as there may be millions more.
    """
    found, waiting = set(), [""]
    while waiting:
        above = waiting.pop()
        names = {above + name for name in names_in(above)} or {above} - {""}
        waiting += [name for name in names - {above} if name.endswith("/")]
        found |= (files := names.difference(waiting))
        if above and any(map(_is_foreign, files)):
            break
    return found


def _is_foreign(name: str) -> bool:
    is_own = name in (SUCCESS, REPORT) or _PART.fullmatch(name)
    return not is_own and posixpath.basename(name) != _DESKTOP_LITTER


def _subfolders(names: Iterable[str]) -> list[str]:
    """Return the folders on the way to some files, outer ones first."""
    return sorted({name[:at] for name in names for at, mark in enumerate(name) if mark == "/"})


def _turn(name: str) -> int:
    """The report comes first and `_SUCCESS` last, so a folder that is half there shows it."""
    return {REPORT: 0, SUCCESS: 2}.get(name, 1)
