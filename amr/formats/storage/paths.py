"""Paths as users give them, and errors that name a path without its secrets."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from amr.model.errors import AmrError, InputError, UsageError
from amr.model.urls import CACHES, is_url, scrubbed, shown

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

SUCCESS = "_SUCCESS"
REPORT = "_report.json"

_LOCAL_SCHEME = re.compile(rf"\A(?:(?:{'|'.join(CACHES)})::)*(?:file|local):(?://|(?=/))")
_DATA_FILE = re.compile(
    r"(?i)(?:s3a?|gs|gcs|abfss?|az|hdfs|file|zip)://\S+"
    r"|[^\s?]*\.(?:csv|tsv|txt|log|jsonl?|ndjson|parquet|gz|bz2|xz|zst)(?:\?\S*)?"
)
_URL_WITH_ONE_SLASH = re.compile(r"((?:\w+::)*[a-z]\w+:)/(?!/)")


def path_text(path: Path) -> str:
    """Return one path as text, with `~` expanded and `file://` dropped."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        what = "A bytes object" if isinstance(path, bytes) else f"{path!r:.80}"
        raise UsageError(f"{what} is not a path. Give a str or a pathlib.Path.")
    text = os.fsdecode(path)
    if ":" not in text:
        return os.path.expanduser(text) if text[0] == "~" else text
    text = os.path.expanduser(_LOCAL_SCHEME.sub("", text))
    if (cut := _URL_WITH_ONE_SLASH.match(text)) and not os.path.lexists(cut[1]):
        url = shown(re.sub(r"(?<=\w):/(?!/)", "://", text))
        raise UsageError(f"The URL {url} has lost a slash, as in a pathlib.Path. Give it as a str.")
    return text


def path_texts(paths: Paths) -> tuple[str, ...]:
    """Return one or many paths as text."""
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        return (path_text(paths),)
    texts = map(path_text, paths)
    return tuple(sorted(texts) if isinstance(paths, set | frozenset) else texts)


def names_a_file(item: object) -> bool:
    """Return whether an item is a path, or a string that is one or looks like a data file's."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    return os.path.exists(item) or _DATA_FILE.fullmatch(item) is not None


def reading(path: str, name: str | None = None) -> AbstractContextManager[None]:
    """Turn a failure of a store or decoder into an `InputError`. `name` is a file under `path`."""

    def failure(error: Exception) -> InputError:
        local_file = None if is_url(path) else getattr(error, "filename", None)
        where = local_file or name or shown(path)
        if isinstance(error, FileNotFoundError):
            return InputError(f"The input {where} does not exist.")
        return InputError(f"Cannot read {where}: {cause_of(error, path)}.")

    return reporting(failure)


@contextmanager
def reporting(failure: Callable[[Exception], AmrError]) -> Iterator[None]:
    """Raise `failure(error)` in place of a library's error, which may hold a URL's secrets."""
    try:
        try:
            yield
        except (AmrError, MemoryError):
            raise
        except Exception as error:  # Each fsspec backend has error classes of its own.
            raise failure(error) from None
    except AmrError as error:
        error.__context__ = None  # `from None` only hides it from tracebacks.
        raise


def cause_of(error: BaseException, path: str) -> str:
    """Say why an operation on a path failed, without secrets."""
    if isinstance(status := getattr(error, "status", None), int):
        return f"the server answers {status}" if status else "the server redirects without end"
    text = str(getattr(error, "strerror", None) or error) or type(error).__name__
    return scrubbed(text, path).rstrip(".")
