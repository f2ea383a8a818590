"""One version of one input file: whoever opens it gets the bytes that were planned, or an error.

A file is opened many times in a run, for its splits, samples and retries, and it may be replaced,
cut or rotated in between. So the listing notes its version, and every read is checked against that.
"""

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from errno import ENOENT
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import BinaryIO, Self, cast
from zlib import crc32

from amr.formats.storage.compression import HEAD_BYTES, codec_of, is_packed, pieces_of, unpacked
from amr.formats.storage.paths import reading
from amr.formats.storage.store import Store
from amr.model.errors import InputError
from amr.model.urls import links_of

_EDGE_BYTES = 4096
# Each store has its own word for a version. The first of these that it gives is the one compared.
_VERSION_FIELDS = (
    *("ETag", "etag", "generation", "CRC", "mtime", "modify"),
    *("Last-Modified", "LastModified", "last_modified", "modificationTime", "created"),
)


@dataclass(unsafe_hash=True)
class InputFile(ABC):
    """A file as it was when the run was planned. `name` is its path or URL, without secrets.

    It never changes. It is not declared frozen only because that slows a listing by a tenth.
    """

    name: str
    size_bytes: int

    @property
    def is_local(self) -> bool:
        """Whether the file is on a disk of this machine."""
        return isinstance(self, LocalFile)

    @property
    def codec(self) -> str | None:
        """The compression that the name shows."""
        return codec_of(self.name)

    @property
    def has_ranges(self) -> bool:
        """Whether the store gives the middle of the file without all that comes before."""
        return True

    @cached_property
    def can_cut(self) -> bool:
        """Whether its content can be read from the middle. Finding out reads the first bytes."""
        return self.has_ranges and not self.codec and not is_packed(self._head())

    def content(self, stored: BinaryIO, piece_bytes: int) -> tuple[Iterator[bytes], bool]:
        """Return the opened file's text, decompressed, and `can_cut` without a second look."""
        codec = getattr(stored, "codec", None) or self.codec  # A web server's own comes first.
        pieces, was_packed = unpacked(pieces_of(stored, piece_bytes), self.name, codec, piece_bytes)
        return pieces, self.has_ranges and not was_packed

    def reading(self) -> AbstractContextManager[None]:
        """Turn a failure of the store or of a decoder into an `InputError` that names the file."""
        return reading(self.name)

    @abstractmethod
    def open(self, seeks: bool = False) -> AbstractContextManager[BinaryIO]:
        """Open the stored bytes, inside `reading`. `seeks` is for a reader of exact ranges."""

    def changed(self) -> InputError:
        """Return the error for a file that is no longer this version."""
        return InputError(
            f"The input {self.name} was changed, replaced or removed while the job was reading it."
            "\nRun the job again once the file is at rest, or on a copy of it."
        )

    def _head(self) -> bytes:
        with self.open() as stored:
            return stored.read(HEAD_BYTES)


@dataclass(unsafe_hash=True)
class LocalFile(InputFile):
    """A file on a disk. If it only grows, as a log does, it is read up to its planned size."""

    inode: int
    modified_ns: int
    edges_crc: int
    """Tells a file that has grown from one that was written anew and is longer."""

    @classmethod
    def at(cls, path: str, status: os.stat_result) -> Self:
        """Return the version of a file that has this status."""
        edges_crc = 0
        size_bytes, is_regular = status.st_size, stat.S_ISREG(status.st_mode)
        if is_regular:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                edges_crc = _edges_crc(descriptor, size_bytes)
                if not size_bytes and os.read(descriptor, 1):  # As in /proc.
                    is_regular = os.fstat(descriptor).st_size > 0
            finally:
                os.close(descriptor)
        if not is_regular:
            raise InputError(
                f"The input {path} is a pipe or a device, which cannot be read again for a retry.\n"
                "Save it to a file, or pass its lines as an iterable."
            )
        return cls(path, size_bytes, status.st_ino, status.st_mtime_ns, edges_crc)

    def open(self, seeks: bool = False) -> AbstractContextManager[BinaryIO]:
        return _CheckedReader(self)

    def is_held_by(self, descriptor: int) -> bool:
        """Return whether an open file still starts with this version's bytes."""
        now = os.fstat(descriptor)
        if now.st_ino != self.inode or now.st_size < self.size_bytes:
            return False
        if now.st_size == self.size_bytes:
            return now.st_mtime_ns == self.modified_ns
        return _edges_crc(descriptor, self.size_bytes) == self.edges_crc


def _edges_crc(descriptor: int, size_bytes: int) -> int:
    if size_bytes <= 2 * _EDGE_BYTES:
        return crc32(os.pread(descriptor, size_bytes, 0))
    first = os.pread(descriptor, _EDGE_BYTES, 0)
    return crc32(first + os.pread(descriptor, _EDGE_BYTES, size_bytes - _EDGE_BYTES))


class _CheckedReader:
    """Ends at the planned size, and checks the version after each read."""

    closed = False

    def __init__(self, file: LocalFile) -> None:
        self._file, self._position = file, 0

    def __enter__(self) -> BinaryIO:
        try:
            self._descriptor = os.open(self._file.name, os.O_RDONLY)
        except OSError as error:
            with self._file.reading():
                raise self._file.changed() if error.errno == ENOENT else error from None
        return cast(BinaryIO, self)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.closed = True
        os.close(self._descriptor)
        if isinstance(error, Exception):
            with self._file.reading():
                raise error

    def read(self, size: int = -1) -> bytes:
        file = self._file
        left_bytes = file.size_bytes - self._position
        if left_bytes <= 0 or not size:
            return b""
        size = size if 0 < size < left_bytes else left_bytes
        data = os.pread(self._descriptor, size, self._position)
        # The checksum covers all of a tiny file, and is quicker than asking the system.
        is_same = len(data) == file.size_bytes <= 2 * _EDGE_BYTES and crc32(data) == file.edges_crc
        if not (is_same or (data and file.is_held_by(self._descriptor))):
            raise file.changed()
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size_bytes)[whence]
        return self._position

    def tell(self) -> int:
        return self._position


@dataclass(unsafe_hash=True)
class RemoteFile(InputFile):
    """A file at a URL. Its version is checked before it is closed, and so before a commit."""

    version: tuple[str, str] | None
    path: str = field(repr=False)
    store: Store = field(compare=False)

    @classmethod
    def listed(cls, store: Store, path: str, details: Mapping[str, object]) -> Self:
        """Return the version of a file that the store has described."""
        name = next((name for name in _VERSION_FIELDS if details.get(name)), None)
        version = (name, _version_text(details[name])) if name else None
        return cls(store.name_of(path), cast(int, details["size"] or 0), version, path, store)

    @property
    def codec(self) -> str | None:
        return codec_of(next(link.location for link in links_of(self.name) if link.location))

    @property
    def has_ranges(self) -> bool:
        # Web servers need not serve ranges, and an archive unpacks a member from its start.
        return not (self.store.link.is_web or self.store.is_archive)

    def reading(self) -> AbstractContextManager[None]:
        return reading(self.store.url, self.name)

    @contextmanager
    def open(self, seeks: bool = False) -> Iterator[BinaryIO]:
        with self.reading():
            try:
                with closing(self.store.open(self.path, self.size_bytes, seeks)) as stored:
                    # s3fs asks for the version that it opened in each read, which saves a request.
                    pinned = "IfMatch" in getattr(stored, "read_kw", ())
                    if pinned and self._differs(stored.details):  # type: ignore[attr-defined]
                        raise self.changed()
                    yield stored
            except Exception:
                with suppress(OSError):  # A change is the likelier cause, if the store can say.
                    self._check()
                raise
            if not pinned:
                self._check()

    def _check(self) -> None:
        with suppress(FileNotFoundError):
            if not self._differs(self.store.details(self.path)):
                return
        raise self.changed()

    def _differs(self, now: Mapping[str, object]) -> bool:
        name, version = self.version or ("", "")
        is_other = name in now and _version_text(now[name]) != version
        return is_other or (now["size"] or 0) != self.size_bytes

    def _head(self) -> bytes:
        with self.reading():
            head: bytes = self.store.fs.cat_file(self.path, start=0, end=HEAD_BYTES)
            return head


def look_ahead(files: Iterable[InputFile], split_bytes: int) -> None:
    """Settle `can_cut` for a store's large files with parallel requests, not one after another."""
    large = [
        file
        for file in files
        if file.size_bytes > split_bytes and isinstance(file, RemoteFile)
        if file.has_ranges and not file.codec
    ]
    for store, group in groupby(large, attrgetter("store")):
        own = list(group)
        with reading(store.url):
            heads = store.fs.cat_ranges([file.path for file in own], 0, HEAD_BYTES)
        for file, head in zip(own, heads, strict=True):
            if isinstance(head, bytes):  # A failure is met again, under the file's own name.
                vars(file)["can_cut"] = not is_packed(head)


def _version_text(value: object) -> str:
    """A store may spell one version in two ways: in a listing, and when asked for the one file."""
    return str(value.timestamp() if isinstance(value, datetime) else value).strip('"')
