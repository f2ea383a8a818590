"""Batches in a scratch file. It has no name, so it is gone however its process ends."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator

from amr.model.errors import writing_to
from amr.records.batch import Batch
from amr.records.frames import FrameFile, Header, seal, unseal
from amr.records.segment import Body, decode_segments, encode_batch
from amr.tasks.failures import blaming

Place = tuple[int, int]


class SpillFile:
    """Lives as long as something refers to it."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder or tempfile.gettempdir()
        with writing_to(self._folder):
            file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self._frames = FrameFile(file.fileno())

    def write(self, blocks: Iterable[Batch]) -> list[Place]:
        """Append blocks, and return where each one is."""
        return [self.append(seal(Header(), encode_batch(block, None))) for block in blocks]

    def append(self, segment: bytes) -> Place:
        """Append a sealed segment as it is."""
        with writing_to(self._folder):
            return self._frames.append(segment)

    def read_sealed(self, place: Place) -> bytes:
        """Return one segment as it was appended."""
        return self._frames.read(place)

    def read(self, place: Place) -> Batch:
        """Return one block."""
        return _decoded([unseal(self._frames.read(place))[1]])[0]


def opened(segments: Iterable[tuple[Header, Body]], block_bytes: int) -> Iterator[Batch]:
    """Yield the rows of unsealed segments. Small ones are joined, so a batch may be unsorted."""
    bodies: list[Body] = []
    size_bytes = 0
    for header, body in segments:
        if size_bytes + header.size_bytes > block_bytes:
            yield from _decoded(bodies)
            bodies, size_bytes = [], 0
        bodies.append(body)
        size_bytes += header.size_bytes
    yield from _decoded(bodies)


def _decoded(bodies: list[Body]) -> list[Batch]:
    with blaming("reduce could not load a value"):
        return decode_segments(bodies)
