"""Turns the `INPUT` words of a command into the paths that a job reads."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amr.cli.workspace import Workspace
from amr.model.errors import AmrError, UsageError, writing_to


@dataclass(frozen=True)
class _Location:
    """A path or URL as it was typed. `pathlib` would drop a slash from a URL."""

    text: str

    def __fspath__(self) -> str:
        return self.text

    __str__ = __fspath__


@contextmanager
def opened_input(names: Sequence[str], space: Workspace) -> Iterator[Any]:
    """Yield the paths for a job's `read`. Pipes are saved, as a retry must read again."""
    if not names:
        raise UsageError(
            "Name the input after the job: files, folders, globs, URLs or - for stdin."
        )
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


def _is_stream(path: str) -> bool:

    # A worker's /dev/stdin is not this process's, even if it stands for a plain file.
    return Path(path).is_fifo() or path.startswith(("/dev/fd/", "/dev/stdin", "/dev/null"))
