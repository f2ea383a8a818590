"""The events that the schedule takes, and the commands that it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from amr.model.errors import AmrError


class Task(NamedTuple):
    """One try, counted from 1, at a "sample", "map", "merge" or "reduce" task."""

    kind: str
    index: int  # type: ignore[assignment]
    attempt: int

    @property
    def name(self) -> str:
        """The name that users see, such as "map-3"."""
        return f"{self.kind}-{self.index}"


@dataclass(frozen=True)
class SplitsAdded:
    """There are more splits, of these sizes in bytes."""

    sizes: Sequence[int]
    last: bool


@dataclass(frozen=True)
class InputStalled:
    """The source has given nothing for a while."""


@dataclass(frozen=True)
class Ready:
    """A worker can take more work, though its segments may still be on their way."""

    worker: str


@dataclass(frozen=True)
class Finished:
    """All that an attempt made is stored."""

    worker: str
    attempt: int


@dataclass(frozen=True)
class Lost:
    """A worker died, stalled, or raised an `error` that may be tried again."""

    worker: str
    reason: str
    running: str | None = None
    """The last task that it started."""
    error: AmrError | None = None


@dataclass(frozen=True)
class Spawn:
    """Start a process for a worker."""

    worker: str


@dataclass(frozen=True)
class Stop:
    """Kill a worker's process, and hear no more from it."""

    worker: str


@dataclass(frozen=True)
class Assign:
    """Add tasks to an attempt, and end it if `close`. A reducer may read the attempts `inputs`."""

    worker: str
    attempt: int
    tasks: tuple[Task, ...]
    close: bool
    inputs: tuple[int, ...] = ()


@dataclass(frozen=True)
class Commit:
    """Count an attempt."""

    worker: str
    attempt: int
    tasks: tuple[Task, ...]


@dataclass(frozen=True)
class Discard:
    """Note that a task failed, and took finished but uncommitted ones with it."""

    worker: str
    culprit: Task
    others: tuple[Task, ...]
    reason: str


@dataclass(frozen=True)
class GiveUp:
    """End the stage: a task has used up its attempts."""

    task: Task
    lost: Lost


@dataclass(frozen=True)
class Succeed:
    """End the stage: every task has committed."""


Event = SplitsAdded | InputStalled | Ready | Finished | Lost
Command = Spawn | Stop | Assign | Commit | Discard | GiveUp | Succeed
