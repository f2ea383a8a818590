"""Paths as Hadoop's users type them: lists with commas, and globs with braces."""

import glob
import re

from amr.formats.storage.listing import GlobSyntax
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


class HadoopGlobs(GlobSyntax):
    """Globs with `{a,b}`, `[^a]` and backslashes, in which `**` is only a `*`."""

    def is_glob(self, pattern: str) -> bool:
        """Return whether a pattern may stand for other paths than itself."""
        return re.search(r"[*?[{\\]", pattern) is not None

    def shell_globs(self, pattern: str) -> list[str]:
        """Return a glob for each choice among the braces."""
        return [re.sub(r"\\(.)|\[\^|\*+", _as_in_shell, one) for one in _alternatives(pattern)]

    def passes_over(self, name: str, pattern: str) -> bool:
        """Drop hidden names, even where a pattern matches them."""
        return name.startswith(("_", "."))


def _as_in_shell(found: re.Match[str]) -> str:
    return glob.escape(found[1]) if found[1] else "[!" if found[0] == "[^" else "*"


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
