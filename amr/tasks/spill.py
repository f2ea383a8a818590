"""Batches in a scratch file. It has no name, so it is gone however its process ends."""

import tempfile
import weakref
from collections.abc import Iterable

from amr.model.errors import writing_to
from amr.records.batch import Batch
from amr.records.frames import FrameFile, Header, seal, unseal
from amr.records.segment import decode_batch, encode_batch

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
        places = []
        for block in blocks:
            frame = seal(Header(), encode_batch(block, None)[0])
            with writing_to(self._folder):
                places.append(self._frames.append(frame))
        return places

    def read(self, place: Place) -> Batch:
        """Return one block."""
        return decode_batch(unseal(self._frames.read(place))[1])
