"""Batches in a scratch file. It has no name, so it is gone however its process ends."""

import tempfile
import weakref
from collections.abc import Iterable

from amr.model.errors import writing_to
from amr.records.batch import Batch
from amr.records.frames import FrameFile, Header, seal, unseal
from amr.records.segment import decode_batch, encode_batch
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
        return [self.append(seal(Header(), encode_batch(block, None)[0])) for block in blocks]

    def append(self, segment: bytes) -> Place:
        """Append a sealed segment as it is."""
        with writing_to(self._folder):
            return self._frames.append(segment)

    def read(self, place: Place) -> Batch:
        """Return one block."""
        return opened(self._frames.read(place))


def opened(segment: bytes) -> Batch:
    """Return the batch in a sealed segment."""
    with blaming("reduce could not load a value"):
        return decode_batch(unseal(segment)[1])
