"""Writes and reads the files that users name for a report, a table or a page."""

import json
import os
from pathlib import Path

from amr.model.errors import InputError, OutputError, UsageError

FilePath = os.PathLike[str] | str


def local_path(path: FilePath) -> Path:
    """Return the file that a user names."""
    try:
        return Path(os.path.expanduser(Path(path)))
    except TypeError:
        raise UsageError(f"path={path!r:.100} must be a file's name: a str or a Path.") from None


def save(text: str, path: FilePath | None) -> str:
    """Write text to a file, if one is named, and return it."""
    if path is not None:
        try:
            target = local_path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(text.encode())
        except OSError as error:
            raise OutputError(f"Cannot write {path}: {error.strerror}.") from None
    return text


def load_json(path: FilePath, hint: str) -> object:
    """Return what a JSON file holds. `hint` ends the error, and says which file to give."""
    try:
        return json.loads(local_path(path).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {hint}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). {hint}") from None
