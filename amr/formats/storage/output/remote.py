"""An output folder in an fsspec store, where there is no rename to rely on.

The staged files are copied into place, the report first and `_SUCCESS` last, so a reader can tell
an unfinished folder. An old output is copied aside beforehand, and is put back after a failure.
"""

import posixpath
import re
import shutil
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import BinaryIO

from amr.formats.storage.output.folder import Folder, files_under, subfolders_of
from amr.formats.storage.paths import REPORT, SUCCESS
from amr.formats.storage.store import Store, path_in
from amr.formats.storage.trees import RemoteTree
from amr.model.errors import OutputError
from amr.model.urls import is_url, links_of

_CLAIM = re.compile(r"\.amr-[0-9a-f]{16}")
_LOCK_WAIT_S = 30


class RemoteFolder(Folder):
    """A prefix in an fsspec store."""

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
            names = files_under(self._names)
        except FileNotFoundError:
            return None
        # A folder that holds nothing but claims counts as absent.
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
        if others := self._other_claims():
            raise self._taken(min(others))
        self._make(self.staging)
        self._store.fs.pipe_file(f"{self.staging}/claim", b"")

    def open(self, name: str, mode: str) -> BinaryIO:
        file: BinaryIO = self._store.fs.open(f"{self.staging}/{name}", mode, block_size=8 << 20)
        return file

    def publish(self, files: Mapping[str, str]) -> None:
        with self._locked():
            self.check()
            self._replace(files)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other runs from publishing here, in any store that lists what has been written.

        A run writes a claim into the folder, and goes on once it sees no other. Of two that see
        each other, the one whose claim sorts later gives up.
        """
        claim, due_s = f"{self.path}/{self.staging_name}", time.monotonic() + _LOCK_WAIT_S
        self._make(self.path)
        try:
            self._store.fs.pipe_file(claim, b"")
            while others := self._other_claims():
                if min(others) < self.staging_name or time.monotonic() > due_s:
                    raise self._taken(min(others))
                time.sleep(0.1)
            yield
        finally:
            with suppress(Exception):  # If it stays, the next run says how to remove it.
                self._store.fs.rm_file(claim)

    def _other_claims(self) -> set[str]:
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
        for subfolder in ("", *subfolders_of(files)) if files else ():
            self._make(f"{target}/{subfolder}".rstrip("/"))
        for name in sorted(files, key=_publishing_order):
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
        for name in sorted(names, key=_publishing_order, reverse=True):
            self._store.fs.rm_file(f"{folder}/{name}")
        for subfolder in reversed(subfolders_of(names)):
            if self._store.fs.exists(f"{folder}/{subfolder}"):  # Not in an object store.
                self._store.fs.rmdir(f"{folder}/{subfolder}")

    def _make(self, path: str) -> None:
        # Under a mistyped bucket, `makedirs` would create that bucket.
        if path.startswith("/") or self._store.fs.exists(path.partition("/")[0]):
            self._store.fs.makedirs(path, exist_ok=True)


def _publishing_order(name: str) -> int:
    """The report comes first and `_SUCCESS` last, so a folder that is half there shows it."""
    return {REPORT: 0, SUCCESS: 2}.get(name, 1)
