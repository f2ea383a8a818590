"""The names of a stage's work."""

from enum import StrEnum
from typing import NamedTuple, Self


class Kind(StrEnum):
    """What a task does."""

    SAMPLE = "sample"
    """Plans the partitioner from a sample of the input."""
    MAP = "map"
    COMBINE = "combine"
    """Combines the output of several map attempts, on their host or in their rack."""
    MERGE = "merge"
    """Combines one reducer's share of the hot keys, for `partition="spread"`."""
    REDUCE = "reduce"


class Task(NamedTuple):
    """One piece of work. `number` is a map task's split, or a reduce task's partition."""

    kind: Kind
    number: int

    @property
    def name(self) -> str:
        """The name that users see, such as "map-3"."""
        return f"{self.kind}-{self.number}"

    @classmethod
    def named(cls, name: str) -> Self:
        """Undo `name`."""
        kind, _, number = name.partition("-")
        return cls(Kind(kind), int(number))


class Try(NamedTuple):
    """The `nth` run of a task, from 1. Users see that number as the task's `attempt`."""

    task: Task
    nth: int
