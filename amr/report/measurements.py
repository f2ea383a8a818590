"""What an engine measures in one stage: the raw material of a report.

Times are seconds since the stage began. Records count committed attempts only; transfers count all.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import add
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from amr.cluster.layout import HostId, Layout
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.schedule.tasks import Kind, Try

if TYPE_CHECKING:
    from amr.cluster.link_use import LinkUse

COUNTERS = (
    "input_bytes",
    "map_input_records",
    "map_output_records",
    "combine_input_records",
    "combine_output_records",
    "shuffle_records",
    "shuffle_raw_bytes",
    "shuffle_wire_bytes",
    "cross_rack_bytes",
    "spilled_records",
    "reduce_combine_input_records",
    "reduce_combine_output_records",
    "reduce_input_groups",
    "reduce_input_records",
    "reduce_output_records",
    "output_bytes",
    "skipped_records",
    "failed_attempts",
    "backup_attempts",
)


class Reading(NamedTuple):
    """A worker's clocks at one moment. All but the first are totals so far."""

    now_s: float
    cpu_s: float
    blocked_s: float = 0.0
    """Waiting for room to send, which means for the network."""
    queued_s: float = 0.0
    """Waiting for a core, where the system tells."""


class Span(NamedTuple):
    """When some work ran, what it spent that time on, and what it sent."""

    start_s: float
    end_s: float
    cpu_s: float = 0.0
    blocked_s: float = 0.0
    queued_s: float = 0.0
    sent_bytes: int = 0

    @classmethod
    def between(cls, first: Reading, last: Reading, sent_bytes: int = 0) -> Self:
        """Return what passed between two readings."""
        cpu_s, blocked_s, queued_s = (b - a for a, b in zip(first[1:], last[1:], strict=True))
        return cls(first.now_s, last.now_s, cpu_s, blocked_s, queued_s, sent_bytes)

    def then(self, later: "Span") -> "Span":
        """Return this span and a later one as one."""
        cpu_s, blocked_s, queued_s = map(add, self[2:5], later[2:5])
        sent_bytes = self.sent_bytes + later.sent_bytes
        return Span(self.start_s, later.end_s, cpu_s, blocked_s, queued_s, sent_bytes)

    @property
    def own_s(self) -> float:
        """How long it would take with a core to itself and no network: CPU time and own waits."""
        return max(self.cpu_s, self.end_s - self.start_s - self.blocked_s - self.queued_s)


Ending = Literal["committed", "failed", "discarded"]
"""A failed try raised, died or stalled. A discarded one was lost with another, or overtaken."""


class AttemptRecord(NamedTuple):
    """One try of a task. Its span is the time that it computed."""

    tried: Try
    host: HostId
    span: Span
    ending: Ending
    closing: Span | None = None
    """For the last split of a map attempt: combining and sending what the attempt still held."""
    is_backup: bool = False

    @property
    def kind(self) -> Kind:
        """The kind of its task."""
        return self.tried.task.kind

    @property
    def whole(self) -> Span:
        """Its span and its closing as one."""
        return self.span.then(self.closing) if self.closing else self.span


class TransferRecord(NamedTuple):
    """Segments that went from one host to another, or stayed on one. Framing is included."""

    made_by: Kind | None
    """The kind of task that sent them. None for a broadcast, or the input that a backup needs."""
    sender: HostId
    receiver: HostId
    partition: int
    """For a broadcast, -1."""
    size_bytes: int
    offered_s: float
    released_s: float
    """When the emulated network let them through; `offered_s` at full speed."""
    received_s: float


class LostWorker(NamedTuple):
    """A worker, or a cluster's host, that died or stalled and was replaced."""

    host: HostId
    time_s: float
    reason: str


@dataclass
class PartitionLoad:
    """What one reducer was given, and what that cost it."""

    records: int = 0
    records_before_combine: int = 0
    groups: int = 0
    cpu_seconds: float = 0.0
    sort_seconds: float = 0.0
    reduce_seconds: float = 0.0
    largest_groups: list[int] = field(default_factory=list)
    """Records received for each of its heaviest keys, descending: at most reducers + 1."""

    def spread_over(self, span: Span) -> None:
        """Take the times of a span on the virtual clock, and keep the sort's share of them."""
        sort_share = self.sort_seconds / (self.sort_seconds + self.reduce_seconds or 1)
        self.cpu_seconds, seconds = span.cpu_s, span.end_s - span.start_s
        self.sort_seconds, self.reduce_seconds = seconds * sort_share, seconds * (1 - sort_share)


@dataclass
class Measurements:
    """Everything measured in one stage."""

    options: Options
    layout: Layout
    total_s: float = 0.0
    counters: Counter[str] = field(default_factory=Counter)
    """All of `COUNTERS` but those that follow from the attempts and the transfers."""
    user_counters: dict[tuple[str, str], float] = field(default_factory=dict)
    attempts: list[AttemptRecord] = field(default_factory=list)
    transfers: list[TransferRecord] = field(default_factory=list)
    lost_workers: list[LostWorker] = field(default_factory=list)
    partitions: list[PartitionLoad] = field(default_factory=list)
    hot_keys: list[tuple[object, int]] = field(default_factory=list)
    """The most emitted keys, as the user's objects, descending: up to max(10, reducers + 1)."""
    skipped: list[dict[str, str]] = field(default_factory=list)
    """The `place` and `error` of each record set aside."""
    job: Job = field(default_factory=Job)
    combined_by: str = "off"
    """`combine` as it took effect. Only on the real clock can it stay "auto"."""
    split_bytes: list[int] = field(default_factory=list)
    sample_s: float = 0.0
    """What planning the partitioner took, with a core to itself."""
    system_s: Mapping[int, float] = field(default_factory=dict)
    """Each host's CPU time in the kernel, on the real clock."""
    wall_s: float = 0.0
    links: Mapping[str, "LinkUse"] = field(default_factory=dict)
    """What each link of an emulated network carried. Its times count from the run's start."""
