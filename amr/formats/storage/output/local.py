"""An output folder on a disk.

The parts are gathered in a new folder and synced, and one rename publishes it. An old output is
swapped for the new one in one step where the system can, and is otherwise first moved aside.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from amr.formats.storage.output.disk import exchange, sync
from amr.formats.storage.output.folder import Folder, files_under, subfolders_of
from amr.formats.storage.paths import path_text
from amr.model.urls import is_url, links_of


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
            return files_under(self._names)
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
        for name in (*files, *subfolders_of(files), ""):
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
        """Swap the folders. The old output ends up in the hidden folder, which is then removed."""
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
