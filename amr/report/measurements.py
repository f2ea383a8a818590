"""What an engine measures in one stage: the raw material of a report.

Times are seconds since the stage began. Records count committed attempts only; transfers count all.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from amr.model.job import Job
from amr.model.settings.options import Options

COUNTERS = (
    "input_bytes",
    "map_input_records",
    "map_output_records",
    "combine_input_records",
    "combine_output_records",
    "shuffle_records",
    "shuffle_raw_bytes",
    "shuffle_wire_bytes",
    "spilled_records",
    "reduce_combine_input_records",
    "reduce_combine_output_records",
    "reduce_input_groups",
    "reduce_input_records",
    "reduce_output_records",
    "output_bytes",
    "skipped_records",
    "failed_attempts",
)


@dataclass(frozen=True)
class AttemptRecord:
    """One attempt at "map-3", "merge-0" or "reduce-0"; its span is the time that it computed."""

    task: str
    attempt: int
    worker: str
    start: float
    end: float
    outcome: str
    """One of "committed", "failed" (raised, died, stalled) or "discarded" (lost with another)."""
    cpu_seconds: float = 0.0
    blocked_seconds: float = 0.0
    """Time spent waiting for room in the outbox, which means for the network."""
    queued_seconds: float = 0.0
    """Time spent waiting for a core, where the system tells."""


@dataclass(frozen=True)
class TransferRecord:
    """One segment that crossed a link, framing included."""

    sender: str
    receiver: str
    size_bytes: int
    offered_s: float
    released_s: float
    """When the emulated network let it through; `offered_s` at full speed."""
    received_s: float
    sender_cpu_s: float
    """The CPU time that the sender had spent on its tasks when it offered the segment."""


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


@dataclass
class Measurements:
    """Everything measured in one stage."""

    options: Options
    total_s: float = 0.0
    counters: Counter[str] = field(default_factory=Counter)
    """All of `COUNTERS` but wire bytes and failed attempts, which follow from the lists below."""
    user_counters: dict[tuple[str, str], float] = field(default_factory=dict)
    attempts: list[AttemptRecord] = field(default_factory=list)
    transfers: list[TransferRecord] = field(default_factory=list)
    partitions: list[PartitionLoad] = field(default_factory=list)
    hot_keys: list[tuple[Any, int]] = field(default_factory=list)
    """The most emitted keys, as the user's objects, descending: up to max(10, reducers + 1)."""
    skipped: list[dict[str, str]] = field(default_factory=list)
    """The `place` and `error` of each record set aside."""
    job: Job = field(default_factory=Job)
