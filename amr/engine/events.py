"""What a run tells its watchers. Times are seconds since the run began."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _TaskEvent:
    task: str
    attempt: int
    worker: str
    time_s: float


@dataclass(frozen=True)
class TaskStarted(_TaskEvent):
    """An attempt was given to a worker."""


@dataclass(frozen=True)
class TaskCommitted(_TaskEvent):
    """An attempt's output counts."""


@dataclass(frozen=True)
class TaskFailed(_TaskEvent):
    """An attempt's output is dropped."""

    reason: str


@dataclass(frozen=True)
class Progress:
    """How far a stage is. A total is None while it is not known."""

    stage: int
    splits_done: int
    splits_total: int | None
    input_bytes: int
    input_bytes_total: int | None
    offered_bytes: int
    wire_bytes: int
    reducers_done: int
    reducers_total: int
    time_s: float


Event = TaskStarted | TaskCommitted | TaskFailed | Progress
