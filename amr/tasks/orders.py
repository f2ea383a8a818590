"""What the attempt runner is given, and what it gives back."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from amr.model.stores import Split
from amr.report.measurements import Span
from amr.schedule.tasks import Try
from amr.tasks.stage import Tally

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

RUN_NUMBERS = range(0x8000, 0x10000)
"""All of one width in a header, so that wire bytes are the same in every run."""


HELD = -1
"""Stands for the partition of output that is held, and so has none yet."""


class Handover(Enum):
    """On the virtual clock, the splits of one host are mapped apart, and brought together later."""

    HOLD = auto()
    """Keep the split's output, and do not partition it."""
    SEND = auto()
    """Partition held output as it is."""
    COMBINE = auto()
    """Combine held output, and then partition it."""


class Order(NamedTuple):
    """Some tries to add to an attempt, which ends with them if `close`."""

    attempt: int
    tries: tuple[Try, ...]
    close: bool
    splits: Sequence[Split] = ()
    """One for each map task, or all of them for the sample."""
    partitioner: bytes | None = None
    """The pickled plan that the sample gave. A runner keeps the latest."""
    handover: Handover | None = None


class Sketch(NamedTuple):
    """A summary of a split's held output, from which `combine="auto"` estimates its gain."""

    records: int
    rows: int
    size_bytes: int
    """What it would take on the wire as it is, before compression."""
    combined_bytes: float
    """The same, with one record for each row."""
    compressed_share: float | None
    """What compression left of a few rows, if this split tried that."""
    hashes: "NDArray[np.uint32]"
    """The smallest hashes of its keys: all of those up to `complete_to`."""
    complete_to: int
    was_combined: bool
    has_kernel: bool


@dataclass
class Done:
    """What a closed attempt did."""

    tally: Tally = field(default_factory=Tally)
    spans: dict[Try, Span] = field(default_factory=dict)
    closing: Span | None = None
    """After a map attempt's last split: combining and sending what it still held."""
    system_s: float = 0.0
    """Its CPU time in the kernel. In a fresh process, that is mostly page faults."""
    segments: Counter[int] = field(default_factory=Counter)
    """How many it sent for each partition."""
    partitioner: bytes | None = None
    """The sample's plan, pickled."""
    sketch: Sketch | None = None
