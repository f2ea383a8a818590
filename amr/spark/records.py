"""What amr puts into RDDs. Spark moves these, and never a user's pair."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from amr.cluster.layout import HostId
from amr.engine.input.feed import drawn_file
from amr.formats.spool import Spooled
from amr.model.stores import Split
from amr.report.measurements import AttemptRecord, TransferRecord
from amr.schedule.tasks import Task
from amr.tasks.stage import Tally

Flow = tuple[Task, Task]
"""A task that sends, and one that receives."""


class Setting(NamedTuple):
    """What every task of a stage is given. `began_s` is on the wall clock, which hosts share."""

    shipped_stage: bytes
    began_s: float
    cwd: str
    path: list[str]
    partitioner: bytes | None = None


class Work(NamedTuple):
    """The splits of one map task with their numbers, pickled."""

    splits: bytes


class Piece(NamedTuple):
    """The next bytes of a scratch file, which Spark carries as hosts share no scratch folder."""

    name: str
    data: bytes


class Parcel(NamedTuple):
    """A sealed segment in Spark's shuffle."""

    task: Task
    host: HostId
    offered_s: float
    frame: bytes


class Note(NamedTuple):
    """A pickled `Account`. It travels with its attempt's output, so it counts if that does."""

    account: bytes


Record = Work | Piece | Parcel | Note


@dataclass
class Account:
    """What one attempt did."""

    tally: Tally = field(default_factory=Tally)
    attempts: list[AttemptRecord] = field(default_factory=list)
    transfers: list[TransferRecord] = field(default_factory=list)
    sent: dict[Flow, int] = field(default_factory=dict)
    """The sum of the checksums of each flow's segments."""
    received: dict[Flow, int] = field(default_factory=dict)
    stored: Counter[str] = field(default_factory=Counter)
    """The same for the pieces of each part that is left for the next job of a chain."""
    loaded: Counter[str] = field(default_factory=Counter)
    spark_partition: int = 0
    relayed: bytes = b""
    """What it logged, and its other calls to the caller's process."""


def moved(split: Split, folder: str) -> Split:
    """Return a split whose scratch file, if it has one, is looked for in another folder."""

    def visit(part: Any) -> Any:
        if isinstance(part, Spooled):
            return part._replace(path=f"{folder}/{part.path.rpartition('/')[2]}")
        return part[0], visit(part[1])  # A member of a union.

    return replace(split, part=visit(split.part)) if drawn_file(split) else split
