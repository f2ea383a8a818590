"""A command's words, and the files that it finds in its working folder."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping

from amr.formats.storage.paths import Path, path_text
from amr.model.errors import UsageError
from amr.model.urls import is_url, shown

_WORD = re.compile(r""""([^"]*)"?|'([^']*)'?|([^ "']+)""")


def words_of(command: str) -> list[str]:
    """Split a command as Hadoop does: at spaces and at every quote, with no escapes."""
    return [word for groups in _WORD.findall(command) if (word := "".join(groups))]


def shipped(files: Iterable[Path]) -> dict[str, str]:
    """Return the whole path for each name in the working folder. `path#name` renames."""
    links: dict[str, str] = {}
    for given in map(path_text, files):
        path, _, name = (given, "", "") if os.path.exists(given) else given.partition("#")
        if is_url(path):
            raise UsageError(f"{shown(given)} is not on this machine. Copy it here to ship it.")
        if not os.access(path, os.R_OK):
            raise UsageError(f"The file {path}, which the job ships, is missing or unreadable.")
        path = os.path.abspath(path)
        name = name or os.path.basename(path)
        if "/" in name or name in ("", ".", ".."):
            raise UsageError(f"The file {given} needs a plain name after the #.")
        if links.setdefault(name, path) != path:
            raise UsageError(
                f"The files {links[name]} and {path} would both be named {name}. "
                "Rename one, as in: -files path#name."
            )
    return links


def with_named_files(
    words: list[str], links: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Let a command reach the files that it names, shipped or not, as in Hadoop's local mode."""
    found = {}
    # A word may be a whole script for `sh -c`.
    for piece in re.split(r"""[\s"'=<>|;&()]+""", " ".join(words)):
        top = os.path.normpath(piece).partition("/")[0]
        if top not in ("", ".", "..") and os.path.exists(piece):
            found[top] = os.path.abspath(top)
    # A script named "sum" wins over the PATH, as in Hadoop. A data file named "sort" does not.
    if shutil.which(words[0]) and not os.access(words[0], os.X_OK):
        found.pop(words[0], None)
    by_path = {path: name for name, path in links.items()}
    if words[0] not in links and os.path.abspath(words[0]) in by_path:
        words = [by_path[os.path.abspath(words[0])], *words[1:]]
    outside = [word.startswith("../") and os.path.exists(word) for word in words]
    words = [os.path.abspath(w) if far else w for w, far in zip(words, outside, strict=True)]
    return words, found | dict(links)
