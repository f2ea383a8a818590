"""Turns paths, globs, folders and URLs into a list of files, by the same rules everywhere.

A pattern that names something is taken as it stands, and any other is matched one step at a time.
The folders that it gives are walked. A file that links lead to by several ways is taken once, under
the name that passes through the fewest links.
"""

import glob
import heapq
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from errno import ENAMETOOLONG
from fnmatch import translate
from functools import partial, reduce
from operator import attrgetter

from amr.formats.storage.input_file import InputFile, LocalFile
from amr.formats.storage.paths import REPORT, SUCCESS, reading
from amr.formats.storage.store import Store
from amr.formats.storage.trees import ABSENT, Entry, LocalTree, RemoteTree, Tree
from amr.model.errors import InputError
from amr.model.urls import is_url, shown


class GlobSyntax:
    """The shell's globs, with `**` for any depth. Hadoop's differ."""

    def is_glob(self, pattern: str) -> bool:
        """Return whether a pattern may stand for other paths than itself."""
        return glob.has_magic(pattern)

    def shell_globs(self, pattern: str) -> list[str]:
        """Return the shell's globs that together match what a pattern does."""
        return [pattern]

    def passes_over(self, name: str, pattern: str) -> bool:
        """Drop a job's markers, so that "out/*" reads like "out", unless the pattern names them."""
        return name in (SUCCESS, REPORT) and not pattern.rpartition("/")[2].startswith("_")


_SHELL = GlobSyntax()


def list_files(patterns: Iterable[str], syntax: GlobSyntax = _SHELL) -> list[InputFile]:
    """Return the files of each pattern in turn, those of one pattern sorted by path."""
    files: list[InputFile] = []
    for pattern in patterns:
        if file := _plain_file(pattern):
            files.append(file)
            continue
        with reading(pattern):
            tree, named = _named_by(pattern, syntax)
            files += map(tree.file, _files_in(tree, named, pattern))
    return files


def _plain_file(path: str) -> InputFile | None:
    """Spare each of a list of thousands of names the walk, which takes twice as long."""
    try:
        if not is_url(path) and stat.S_ISREG((status := os.stat(path)).st_mode):
            return LocalFile.at(path, status)
    except (OSError, ValueError):
        pass  # The walk names the cause.
    return None


def _named_by(pattern: str, syntax: GlobSyntax) -> tuple[Tree, list[Entry]]:
    tree: Tree = LocalTree()
    path, may_be_glob = pattern, True
    if is_url(pattern):
        store = Store(pattern)
        tree, path, may_be_glob = RemoteTree(store), store.path, not store.link.is_web
        if may_be_glob and store.link.location.endswith("/"):
            path = f"{path.rstrip('/')}/"
    try:
        return tree, [tree.entry(path)]
    except OSError as error:
        # A store may deny, and a disk find too long, a glob that is taken for a name.
        is_absent = isinstance(error, (*ABSENT, PermissionError)) or error.errno == ENAMETOOLONG
        if not (is_absent and may_be_glob and syntax.is_glob(path)):
            raise
    matches = [
        entry
        for one in syntax.shell_globs(path)
        for entry in _matches(tree, one)
        if not syntax.passes_over(entry.name, one)
    ]
    if not matches:
        raise InputError(f"No file matches the input {shown(pattern)}.")
    return tree, matches


def _matches(tree: Tree, pattern: str) -> list[Entry]:
    steps = pattern.split("/")
    fixed = next((n for n, step in enumerate(steps) if glob.has_magic(step)), None)
    try:
        if fixed is None:
            entry = tree.entry(pattern)
            return [replace(entry, real=tree.folder(entry.path).real)]
        top = tree.folder("".join(f"{step}/" for step in steps[:fixed]))
        first = _step(tree, [top], steps[fixed])
    except ABSENT:  # Further down, a folder that was just listed and is gone is an error.
        return []
    return reduce(partial(_step, tree), steps[fixed + 1 :], first)


def _step(tree: Tree, found: list[Entry], step: str) -> list[Entry]:
    """Return what the piece of a glob between two slashes matches in the folders found so far."""
    folders = [entry for entry in found if entry.is_folder]
    if not step:
        return folders
    if step == "**":
        return list(_walk(tree, folders, _is_dotted))
    if not glob.has_magic(step):
        return [entry for folder in folders for entry in tree.named(folder, step)]
    fits, stem = re.compile(translate(step)).match, re.split(r"[*?[]", step)[0]
    return [
        entry
        for folder in folders
        for entry in tree.starting(folder, stem)
        if fits(entry.name) and (step[0] == "." or not _is_dotted(entry))
        if not (entry.is_folder and _leads_up(entry, folder))
    ]


def _files_in(tree: Tree, named: list[Entry], pattern: str) -> list[Entry]:
    folders = [entry for entry in named if entry.is_folder]
    entries = [*named, *_walk(tree, folders, _is_hidden)]
    tree.check_finished(entries)
    files: dict[str, Entry] = {}
    for entry in entries:
        if not entry.is_folder and (first := files.setdefault(entry.real, entry)) is not entry:
            files[entry.real] = min(first, entry, key=attrgetter("links", "path"))
    if not files:
        for held in map(tree.children, entries):
            passed_over = sorted(entry.path for entry in held if _is_hidden(entry))
            if passed_over and SUCCESS not in (entry.name for entry in held):
                raise InputError(
                    f"The input {shown(pattern)} holds only names that start with _ or a dot, "
                    f"which are passed over.\nTo read one, name it: {tree.name_of(passed_over[-1])}"
                )
    return sorted(files.values(), key=attrgetter("path"))


def _walk(
    tree: Tree, folders: list[Entry], passes_over: Callable[[Entry], bool]
) -> Iterator[Entry]:
    """Yield folders and all that is in them. Each folder is entered once, by the fewest links."""
    waiting = sorted((folder.links, folder.path, id(folder), folder) for folder in folders)
    entered = set()
    while waiting:
        folder = heapq.heappop(waiting)[-1]
        if folder.real in entered:
            continue
        entered.add(folder.real)
        yield folder
        for entry in tree.children(folder, deep=True):
            if entry.name[:1] in "._" and passes_over(entry):
                continue
            if not entry.is_folder:
                yield entry
            elif not _leads_up(entry, folder):
                heapq.heappush(waiting, (entry.links, entry.path, id(entry), entry))


def _leads_up(entry: Entry, folder: Entry) -> bool:
    """Whether an entry is a link to a folder that holds it, and so to more than was asked for."""
    return entry.links > folder.links and f"{folder.real}/".startswith(f"{entry.real.rstrip('/')}/")


def _is_dotted(entry: Entry) -> bool:
    return entry.name.startswith(".") and entry.name != "."  # A tar's names may start with "./".


def _is_hidden(entry: Entry) -> bool:
    """As in Spark, a folder such as `_day=1` is a partition of a table."""
    if entry.name.startswith("_"):
        return not (entry.is_folder and "=" in entry.name)
    return _is_dotted(entry)
