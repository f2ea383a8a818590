"""Paths as Hadoop's users type them: lists with commas, and globs with braces."""

import glob
import os
import re

from amr.formats.storage.listing import local_glob
from amr.formats.storage.paths import is_url
from amr.model.errors import InputError

_INNER_BRACES = re.compile(r"(?<!\\)\{([^{}]*)\}")
_MOST_ALTERNATIVES = 10_000


def comma_separated(paths: str) -> list[str]:
    """Split a list of paths at the commas that are not inside braces."""
    pieces, depth = [""], 0
    for character in paths:
        depth = max(0, depth + (character == "{") - (character == "}"))
        if character == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece for piece in pieces if piece]


def matches(pattern: str) -> list[str]:
    """Return the paths that a pattern stands for. In a URL, only braces are expanded here."""
    if is_url(pattern):
        return _alternatives(pattern)
    if os.path.lexists(pattern) or not re.search(r"[*?[{\\]", pattern):
        return [pattern]
    found = {
        match
        for one in _alternatives(pattern)
        for match in local_glob(
            re.sub(r"\\(.)|\[\^", lambda m: glob.escape(m[1]) if m[1] else "[!", one),
            recursive=False,
        )
        if not os.path.basename(match.rstrip("/")).startswith(("_", "."))
    }
    if not found:
        raise InputError(f"No file matches the input {pattern}.")
    return sorted(found)


def _alternatives(pattern: str) -> list[str]:
    done, waiting = [], [pattern]
    while waiting:
        one = waiting.pop()
        if braces := _INNER_BRACES.search(one):
            choices = reversed(braces[1].split(","))
            waiting += [one[: braces.start()] + choice + one[braces.end() :] for choice in choices]
        else:
            done.append(one)
        if len(done) > _MOST_ALTERNATIVES:
            raise InputError(
                f"The input {pattern:.200} has over {_MOST_ALTERNATIVES:,} alternatives. Use a *."
            )
    return list(dict.fromkeys(done))
