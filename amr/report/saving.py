"""Writes a report, a table or a page to the place that the user named."""

import os
from pathlib import Path

from amr.model.errors import OutputError

FilePath = os.PathLike[str] | str


def save(text: str, path: FilePath | None) -> str:
    """Write text to a file, if one is named, and return it."""
    if path is not None:
        try:
            target = Path(path).expanduser()
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text.encode())
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}.") from None
    return text
