"""The events that the schedule takes, and the commands that it gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from amr.cluster.layout import HostId
from amr.model.errors import AmrError
from amr.schedule.tasks import Task, Try


@dataclass(frozen=True)
class Assign:
    """Give one core of a host some tries to run as part of an attempt, and end that if `close`."""

    host: HostId
    attempt: int
    tries: tuple[Try, ...]
    close: bool
    inputs: tuple[int, ...] = field(default=(), repr=False, compare=False)
    """The attempts whose segments a task after the map reads."""
    is_backup: bool = False


class Output(NamedTuple):
    """What a closed attempt made."""

    segments: Mapping[int, int]
    """How many segments it has sent for each partition."""
    result: object = None
    """The executor's own. It comes back in `Commit`."""


@dataclass(frozen=True)
class SplitsAdded:
    """There are more splits, of these sizes in bytes."""

    sizes: Sequence[int] = field(repr=False)
    last: bool


@dataclass(frozen=True)
class InputStalled:
    """The source has given nothing for a while."""


@dataclass(frozen=True)
class Finished:
    """An order's core is free again. If it closed its attempt, segments may still be under way."""

    order: Assign
    output: Output | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Delivered:
    """Segments are stored, each given by its attempt and its partition."""

    segments: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Lost:
    """A worker died, stalled, or raised an `error` that may be tried again."""

    host: HostId
    reason: str
    running: tuple[Task, ...] = ()
    """The task that each core last started."""
    error: AmrError | None = None
    attempt: int | None = None
    """Set if only this attempt is lost, and the host goes on."""


@dataclass(frozen=True)
class Tick:
    """The time that `Wake` asked for has come."""


@dataclass(frozen=True)
class Spawn:
    """Start a host's worker."""

    host: HostId


@dataclass(frozen=True)
class Stop:
    """End a host's worker, which has nothing left to do."""

    host: HostId


@dataclass(frozen=True)
class Cancel:
    """Stop an order whose output is no longer wanted. Answer with `Finished` or `Lost`."""

    order: Assign


@dataclass(frozen=True)
class Commit:
    """Count an attempt. `tries` are those that count, in the order in which they were given."""

    host: HostId
    attempt: int
    tries: tuple[Try, ...]
    result: object = field(default=None, repr=False)


@dataclass(frozen=True)
class Discard:
    """These tries will never count: some `failed`, and the `others` share their fate."""

    host: HostId
    failed: tuple[Try, ...]
    others: tuple[Try, ...]
    reason: str
    attempt: int | None = None
    """Set if a whole attempt is given up, whose segments then need not be delivered."""


@dataclass(frozen=True)
class Wake:
    """Send `Tick` at this time."""

    at_s: float


@dataclass(frozen=True)
class GiveUp:
    """End the stage: a task has used up its attempts."""

    task: Task
    lost: Lost


@dataclass(frozen=True)
class Succeed:
    """End the stage: every task has committed."""


Event = SplitsAdded | InputStalled | Finished | Delivered | Lost | Tick
Command = Spawn | Stop | Assign | Cancel | Commit | Discard | Wake | GiveUp | Succeed
