"""An output folder that appears whole or not at all, on a disk or in a store.

Attempts write into a hidden folder beside the output. Nothing at the output's path changes until
every part is there, and only a job's own output is ever replaced.
"""

import json
import os
import posixpath
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import BinaryIO

from amr.formats.storage.compression import CODECS
from amr.formats.storage.paths import REPORT, SUCCESS, cause_of, reporting
from amr.formats.text.parts import LINE_FORMATS
from amr.model.errors import OutputError
from amr.model.urls import shown

_SUFFIXES = "|".join(
    [*(re.escape(form.suffix) for form in LINE_FORMATS.values()), r"\.parquet|\.amr"]
)
_PART = re.compile(rf"(?s:.+/)?part-(?:[mr]-)?\d{{5,}}(?:{_SUFFIXES})(?:\.(?:{'|'.join(CODECS)}))?")
_FINDER_FILE = ".DS_Store"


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
        if names - {_FINDER_FILE} and (missing := {SUCCESS, REPORT} - names):
            raise self.refusal(f"has no {min(missing)}, so it is not the output of an amr job")
        if subfolders_of(names):
            own = self.read(SUCCESS).splitlines()
            if added := [name for name in subfolders_of(names) if _line(name) not in own]:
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


def success_mark(names: Iterable[str]) -> bytes:
    """Return `_SUCCESS` for these parts. It lists their subfolders, to tell them from a user's."""
    return b"".join(_line(subfolder) + b"\n" for subfolder in subfolders_of(names))


def _line(name: str) -> bytes:
    return json.dumps(name).encode()


def files_under(names_in: Callable[[str], list[str]]) -> set[str]:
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
    return not is_own and posixpath.basename(name) != _FINDER_FILE


def subfolders_of(names: Iterable[str]) -> list[str]:
    """Return the folders on the way to some files, outer ones first."""
    return sorted({name[:at] for name in names for at, mark in enumerate(name) if mark == "/"})
