"""What carrying out an order takes, as the event loop needs to know it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from amr.model.errors import AmrError
from amr.schedule.events import Assign
from amr.schedule.tasks import Try
from amr.tasks.stage import Tally


class Wave(NamedTuple):
    """Segments that are offered together: one for each of these partitions."""

    share: float
    """How far into its part it comes, from 0 to 1."""
    partitions: Sequence[int]
    sizes: Sequence[int]


class Part(NamedTuple):
    """A stretch of work on a core of speed 1: one try, or the closing of a map attempt."""

    seconds: float
    cpu_s: float
    waves: Sequence[Wave] = ()


class Failure(NamedTuple):
    """A real run that died, stalled, or raised an error that may be tried again."""

    reason: str
    error: AmrError | None
    seconds: float
    """How long it ran before that."""
    on_played: Callable[[], object] = tuple
    """The loop calls this when the failure has happened on the virtual clock too."""


@dataclass(frozen=True)
class Effort:
    """An order's try, if it has one, and then the closing of its attempt, if it closes a map."""

    task: Part | None = None
    closing: Part | None = None
    tally: Tally = field(default_factory=Tally)
    """What the whole attempt counted, if the order closes it."""
    partitioner: bytes | None = None


class Need(NamedTuple):
    """The loop's question: what does this order take? `tries` are all that its attempt holds."""

    order: Assign
    tries: Sequence[Try]
