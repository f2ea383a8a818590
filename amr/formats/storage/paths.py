"""Names and opens files, on a disk or at a URL."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from amr.formats.storage.compression import codec_of
from amr.model.errors import AmrError, InputError, UsageError

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

SUCCESS = "_SUCCESS"
REPORT = "_report.json"
WEB = ("http://", "https://")

_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]+://")
_REMOTE_READ_BYTES = 4 << 20


@dataclass(frozen=True)
class InputFile:
    """A file as it was when the run was planned."""

    path: str
    size_bytes: int
    modified_ns: int = 0
    """Keeps what is cached about a file from serving a later one at the same path."""

    @property
    def name(self) -> str:
        """The path as messages and reports show it."""
        return shown(self.path)

    @property
    def codec(self) -> str | None:
        """The compression that the name shows; in a chain of URLs, that of the innermost file."""
        inner = re.search(r"://(.*?)(?:::|$)", self.name) if is_url(self.path) else None
        return codec_of(inner[1] if inner else self.path)

    @property
    def seekable(self) -> bool:
        """Whether a part can be read alone. Web servers need not serve ranges."""
        return not self.path.startswith(WEB)

    @property
    def is_local(self) -> bool:
        """Whether the file is on a disk of this machine."""
        return not is_url(self.path)

    def reading(self) -> AbstractContextManager[None]:
        """Turn a failure of the store or of a decoder into an `InputError` that names the file."""
        return reading(self.path)

    @contextmanager
    def open(self, seeks: bool = False) -> Iterator[BinaryIO]:
        """Open the stored bytes, inside `reading`. `seeks` is for a reader of exact ranges."""
        with reading(self.path), open_file(self.path, seeks) as stored:
            yield stored


def is_url(path: str) -> bool:
    """Return whether a path goes through fsspec."""
    return "://" in path and _URL.match(path) is not None


def shown(path: str) -> str:
    """Return a path without the password or signature that a URL may carry."""
    if not is_url(path):
        return path
    path = re.sub(r"(?<=://)[^/@:]*:[^/]*@", "", path)
    return path.partition("?")[0] if path.startswith(WEB) else path


def path_text(path: Path) -> str:
    """Return one path as text, with `~` expanded and `file://` dropped."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{path!r:.80} is not a path. Give a str or a pathlib.Path.")
    return os.path.expanduser(os.fsdecode(path).removeprefix("file://"))


def path_texts(paths: Paths) -> tuple[str, ...]:
    """Return one or many paths as text."""
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        return (path_text(paths),)
    texts = map(path_text, paths)
    return tuple(sorted(texts) if isinstance(paths, set | frozenset) else texts)


def filesystem(url: str, error: type[AmrError]) -> tuple[Any, str]:
    """Return a URL's fsspec file system and its path there, or raise `error`."""
    from fsspec.core import url_to_fs
    from fsspec.registry import get_filesystem_class

    scheme = url.partition(":")[0]
    try:
        # Other processes write to the store, so a remembered listing would be stale. Object stores
        # take an option for that, which SFTP would hand on to its client as an unknown argument.
        is_object_store = "::" not in url and get_filesystem_class(scheme).async_impl
        store, path = url_to_fs(url, **({"use_listings_cache": False} if is_object_store else {}))
        store.invalidate_cache()
    except ImportError as cause:
        extra = "amr-engine[s3]" if scheme in ("s3", "s3a") else f"fsspec[{scheme}]"
        extra = extra.replace("[https]", "[http]").replace("[az]", "[abfs]")
        raise error(f'Cannot reach {shown(url)}: {cause}.\nRun: pip install "{extra}"') from None
    except ValueError as cause:
        raise error(f"Cannot reach {shown(url)}: {cause}.") from None
    return store, path


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn a failure of the store or of a decoder into an `InputError` that names the file."""
    try:
        yield
    except (AmrError, MemoryError):
        raise
    except Exception as error:  # Each fsspec backend has error classes of its own.
        where = shown(str(getattr(error, "filename", None) or path))
        if isinstance(error, FileNotFoundError):
            raise InputError(f"The input {where} does not exist.") from None
        cause = str(getattr(error, "strerror", None) or error).replace(path, where)
        raise InputError(f"Cannot read {where}: {cause.rstrip('.')}.") from None


@contextmanager
def open_file(path: str, seeks: bool = False) -> Iterator[BinaryIO]:
    """Open a path or URL to read its stored bytes. `seeks` is for a reader of exact ranges."""
    if not is_url(path):
        with open(path, "rb", buffering=-1 if seeks else 0) as file:
            yield file
        return
    # The store must outlive the file: an archive's closes when it is dropped.
    store, inner = filesystem(path, InputError)
    streamed = path.startswith(WEB) and not seeks
    with store.open(inner, "rb", block_size=0 if streamed else _REMOTE_READ_BYTES) as file:
        yield file
