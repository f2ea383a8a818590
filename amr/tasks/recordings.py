"""What a worker is asked on the virtual clock, and what it gives back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amr.tasks.orders import Order, Sketch

Place = tuple[str, int, int]
"""A segment's file, its offset and its size."""

SEGMENT = np.dtype(
    [
        ("partition", "i4"),
        ("offset", "i8"),
        ("size", "i8"),
        ("records", "i8"),
        ("shared", "?"),
        ("closing", "?"),  # Whether it was sent while the attempt closed.
        ("share", "f4"),  # How far into the try, or the closing, it was sent.
    ]
)


class Request(NamedTuple):
    """An order that is a whole attempt, and the segments that it reads."""

    order: Order
    inputs: Sequence[Place] = ()


class Recording(NamedTuple):
    """What running a request really did."""

    name: bytes
    """No other recording has it."""
    position: int
    """Sorting by it gives the input's order."""
    task: tuple[float, float] | None
    """The seconds that its try would take with a core to itself, and its CPU time."""
    closing: tuple[float, float] | None
    path: str
    segments: NDArray[np.void]
    mapped_records: int
    combined_records: int
    tally: bytes
    """Pickled, since thousands are kept."""
    partitioner: bytes | None
    sketch: Sketch | None

    def places(self) -> list[Place]:
        """Return where each of its segments is."""
        return [
            (self.path, offset, size) for offset, size in self.segments[["offset", "size"]].tolist()
        ]
