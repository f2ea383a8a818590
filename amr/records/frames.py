"""A segment's envelope, on a socket and on disk: lengths, a checksum, a msgpack header, a body."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

import msgpack
import xxhash

from amr.model.errors import AmrError

_PREFIX = struct.Struct("<HIQ")
PREFIX_BYTES = _PREFIX.size


class DamagedSegment(AmrError):
    """A segment was cut short or changed."""


class Header(NamedTuple):
    """Whose segment this is. Sorting by `task`, then `sequence`, gives input order."""

    run: int = 0
    task: int = 0
    """The first split that it may hold pairs of."""
    attempt: int = 0
    """The attempt's number within the run, which is what the driver commits."""
    sequence: int = 0
    shared: bool = False
    """Whether it holds parts of hot keys, which go on to their own reducers after combining."""
    sorted_since: int = 0
    """The sequence number from which this attempt's segments for this reducer are in key order."""
    records: int = 0
    size_bytes: int = 0
    """The memory that it takes when decoded."""


def seal(header: Header, body: bytes) -> bytes:
    """Return the frame."""
    head = msgpack.packb(header)
    checksum = xxhash.xxh3_64(head)
    checksum.update(body)
    return b"".join([_PREFIX.pack(len(head), len(body), checksum.intdigest()), head, body])


def frame_size(prefix: bytes) -> int:
    """Return the length of the frame that starts with these bytes."""
    head_bytes, body_bytes, _ = _PREFIX.unpack_from(prefix)
    return int(PREFIX_BYTES + head_bytes + body_bytes)


def unseal(frame: bytes) -> tuple[Header, memoryview]:
    """Return the header and body of a frame that is whole and unchanged."""
    if len(frame) < PREFIX_BYTES or len(frame) != frame_size(frame):
        raise DamagedSegment(f"A segment was cut short, at {len(frame):,} bytes.")
    head_bytes, _, checksum = _PREFIX.unpack_from(frame)
    rest = memoryview(frame)[PREFIX_BYTES:]
    if xxhash.xxh3_64_intdigest(rest) != checksum:
        raise DamagedSegment("A segment is damaged: its checksum does not match.")
    return Header(*msgpack.unpackb(rest[:head_bytes])), rest[head_bytes:]


class FrameFile:
    """An append-only file of frames."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._end = 0

    def append(self, frame: bytes) -> tuple[int, int]:
        """Write a whole frame, and return its offset and length."""
        offset, rest = self._end, memoryview(frame)
        while rest:
            rest = rest[os.pwrite(self._descriptor, rest, offset + len(frame) - len(rest)) :]
        self._end += len(frame)
        return offset, len(frame)

    def read(self, place: tuple[int, int]) -> bytes:
        """Return the frame at an offset and length."""
        return os.pread(self._descriptor, place[1], place[0])

    def replay(self) -> Iterator[tuple[Header, tuple[int, int]]]:
        """Yield the frames that an earlier process wrote, and cut off a torn last one."""
        size_bytes = os.fstat(self._descriptor).st_size
        while self._end + PREFIX_BYTES <= size_bytes:
            place = self._end, frame_size(self.read((self._end, PREFIX_BYTES)))
            if sum(place) > size_bytes:
                break
            yield unseal(self.read(place))[0], place
            self._end = sum(place)
        os.ftruncate(self._descriptor, self._end)
