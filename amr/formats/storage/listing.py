"""Turns paths, globs, folders and URLs into a list of files."""

import glob
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any

from amr.formats.storage.paths import (
    REPORT,
    SUCCESS,
    WEB,
    InputFile,
    filesystem,
    is_url,
    reading,
    shown,
)
from amr.model.errors import InputError

_HIDDEN = ("_", ".")


def list_files(patterns: Iterable[str]) -> list[InputFile]:
    """Return the files of each pattern in turn, those of one pattern sorted by path."""
    files: list[InputFile] = []
    for pattern in patterns:
        with reading(pattern):
            found = _remote_files(pattern) if is_url(pattern) else _local_files(pattern)
            files += sorted(set(found), key=lambda file: file.path)
    return files


def _local_files(pattern: str) -> Iterator[InputFile]:
    if os.path.lexists(pattern) or not glob.has_magic(pattern):
        matches = [pattern]
    else:
        matches = _wanted(pattern, local_glob(pattern, recursive=True))
    for match in matches:
        yield from _walk(match, ())


def local_glob(pattern: str, recursive: bool) -> list[str]:
    """Glob, but refuse a folder that may not be looked into, which `glob` takes for empty."""
    head = pattern
    while glob.has_magic(head):
        above, step = os.path.split(head)
        needs = os.X_OK | (os.R_OK if glob.has_magic(step) else 0)
        searched = os.path.join(head if step == "**" and recursive else above or ".", "")
        for folder in glob.iglob(searched, recursive=recursive):
            if not os.access(folder, needs):
                raise InputError(f"Cannot look for input in {folder}: Permission denied.")
        head = above
    return glob.glob(pattern, recursive=recursive)


def _walk(path: str, ancestors: tuple[tuple[int, int], ...]) -> Iterator[InputFile]:
    status = os.stat(path)
    if stat.S_ISREG(status.st_mode):
        yield InputFile(path, status.st_size, status.st_mtime_ns)
    elif not stat.S_ISDIR(status.st_mode):
        raise InputError(
            f"The input {path} is a pipe or a device, which cannot be read again for a retry.\n"
            "Save it to a file, or pass its lines as an iterable."
        )
    elif (identity := (status.st_dev, status.st_ino)) not in ancestors:
        for name in os.listdir(path):
            if not name.startswith(_HIDDEN):
                yield from _walk(os.path.join(path, name), (*ancestors, identity))


def _remote_files(url: str) -> Iterator[InputFile]:
    store, path = filesystem(url, InputError)
    if url.startswith(WEB):
        yield InputFile(url, _web_size(store, path))
        return
    if glob.has_magic(path) and not store.exists(path):
        matches = _remote_matches(store, path, url)
    else:
        matches = {path: store.info(path)}
    # The host and the user are in the URL, but not in the paths that the store lists.
    before, _, after = url.rpartition(path)
    for match, entry in matches.items():
        entries = _all_under(store, match) if entry["type"] == "directory" else {match: entry}
        for name, file in entries.items():
            folder, _, last = name.rpartition("/")
            if last == REPORT and name != match and f"{folder}/{SUCCESS}" not in entries:
                _refuse_unfinished(folder, match)
            hidden = _is_hidden(name, match)
            if file["type"] != "directory" and not hidden and not name.endswith("/"):
                whole = (
                    before + name + after.lstrip("/") if before else store.unstrip_protocol(name)
                )
                yield InputFile(whole, file["size"])


def _web_size(store: Any, url: str) -> int:
    try:
        return store.info(url)["size"] or 0
    except FileNotFoundError as error:  # fsspec raises this for any failure.
        cause = error.__cause__
        status = getattr(cause, "status", None)
        if cause is None or status in (404, 410):
            raise
        why = f"the server answers {status}" if status else getattr(cause, "strerror", None)
        raise OSError(why or type(cause).__name__) from None


def _remote_matches(store: Any, pattern: str, url: str) -> dict[str, Any]:
    """Glob as on a disk. fsspec's stars also match a leading dot, and so a run's staged parts."""
    dotted = [step for step in pattern.split("/") if step.startswith(".")]

    def is_shown(step: str) -> bool:
        return not step.startswith(".") or any(fnmatchcase(step, own) for own in dotted)

    found = store.glob(pattern, detail=True)
    names = _wanted(url, (name for name in found if all(map(is_shown, name.split("/")))))
    markers = set(store.glob(posixpath.join(posixpath.dirname(pattern), "_*")))
    for folder in {posixpath.dirname(name) for name in names if name not in markers}:
        if f"{folder}/{REPORT}" in markers and f"{folder}/{SUCCESS}" not in markers:
            _refuse_unfinished(folder, folder)
    return {name: found[name] for name in names}


def _all_under(store: Any, root: str) -> dict[str, Any]:
    """fsspec's `find` takes a folder that it fails to list for an empty one, so ask those again."""
    entries: dict[str, Any] = store.find(root, withdirs=True, detail=True)
    folders = {name.rstrip("/") for name, entry in entries.items() if entry["type"] == "directory"}
    filled = {name.rstrip("/").rpartition("/")[0] for name in entries}
    for folder in (folders | {root.rstrip("/")}) - filled:
        is_hidden = _is_hidden(folder, root)
        if not is_hidden and any(n.rstrip("/") != folder for n in store.ls(folder, detail=False)):
            raise OSError(f"the listing of {folder} failed, or the folder is being written")
    return entries


def _is_hidden(name: str, inside: str) -> bool:
    return any(step.startswith(_HIDDEN) for step in name[len(inside) :].split("/"))


def _refuse_unfinished(folder: str, inside: str) -> None:
    if not _is_hidden(folder, inside):
        raise InputError(
            f"The input {folder} has {REPORT} and no {SUCCESS}, so its job has not finished.\n"
            "Wait for that job, or remove the folder and run it again."
        )


def _wanted(pattern: str, matches: Iterable[str]) -> list[str]:
    """Drop a job's markers, so that "out/*" reads like "out", unless the pattern names them."""
    markers = () if os.path.basename(pattern).startswith("_") else (SUCCESS, REPORT)
    wanted = [match for match in matches if os.path.basename(match) not in markers]
    if not wanted:
        raise InputError(f"No file matches the input {shown(pattern)}.")
    return wanted
