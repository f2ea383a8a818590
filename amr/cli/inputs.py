"""Turns the `INPUT` words of a command into the paths that a job reads."""

import os
import shutil
from ast import literal_eval
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from amr.cli.workspace import Workspace
from amr.model.errors import AmrError, UsageError, writing_to
from amr.model.stores import Source

_ZIPF = "zipf:"


@dataclass(frozen=True)
class _Location:
    """A path or URL as it was typed. `pathlib` would drop a slash from a URL."""

    text: str

    def __fspath__(self) -> str:
        return self.text

    __str__ = __fspath__


@contextmanager
def opened_input(names: Sequence[str], space: Workspace, vary: bool = False) -> Iterator[object]:
    """Yield the paths for a job's `read`. Pipes are saved, as a retry must read again."""
    if not names:
        raise UsageError(
            "Name the input after the job: files, folders, globs, URLs or - for stdin."
        )
    if any(name.startswith(_ZIPF) and not os.path.exists(name) for name in names):
        if names[1:] and not (vary and all(name.startswith(_ZIPF) for name in names)):
            raise UsageError("A zipf: input stands alone. Only compare takes several, to vary it.")
        sources = {name.removeprefix(_ZIPF): _zipf(name) for name in names}
        yield sources if names[1:] else sources.popitem()[1]
        return
    paths, saved = list(names), {}
    for index, name in enumerate(names):
        if name == "-" or (os.path.exists(name) and _is_stream(name)):
            paths[index] = os.path.join(space.scratch, f"pipe-{index}-{os.path.basename(name)}")
            saved[paths[index]] = "standard input" if name == "-" else name
            with (
                open(0 if name == "-" else name, "rb", closefd=name != "-") as pipe,
                writing_to(space.scratch),
                open(paths[index], "wb") as file,
            ):
                shutil.copyfileobj(pipe, file, 1 << 20)
    try:
        yield list(map(_Location, paths)) if paths[1:] else paths[0]
    except AmrError as error:
        for path, name in saved.items():
            error.args = (str(error).replace(path, name),)
        raise


def _zipf(word: str) -> Source:
    """Return the source for text such as "zipf:records=1e6,keys=100,value_range=0:9"."""
    from amr.formats.synthetic import zipf

    try:
        settings = (text.split("=") for text in word.removeprefix(_ZIPF).split(","))
        # As Python: "true" is True, and "0:9" is the pair (0, 9).
        given = {name.strip(): literal_eval(v.title().replace(":", ",")) for name, v in settings}
        return zipf(**given)
    except (ValueError, SyntaxError, TypeError):
        raise UsageError(
            f"{word!r} must be as in zipf:records=1e6,keys=1000. It may add exponent=1.5, seed=7, "
            "rename=true, and value_bytes=100 or value_range=0:9."
        ) from None


def _is_stream(path: str) -> bool:
    # A worker's /dev/stdin is not this process's, even if it stands for a plain file.
    return Path(path).is_fifo() or path.startswith(("/dev/fd/", "/dev/stdin", "/dev/null"))
