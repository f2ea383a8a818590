"""The states of tasks and of workers, and the moves between them that are allowed."""

from collections import Counter
from collections.abc import Mapping, Set
from enum import Enum, auto
from typing import Generic, TypeVar

K = TypeVar("K")
S = TypeVar("S", bound=Enum)


class TaskState(Enum):
    """Where a task is on its way."""

    WAITING = auto()
    """Some of its input has yet to be made or to arrive."""
    READY = auto()
    RUNNING = auto()
    HELD = auto()
    """It has run, and its attempt is still open, to combine its output with other splits'."""
    FINISHED = auto()
    """Its attempt has closed, and waits for segments to be stored or for its inputs to commit."""
    COMMITTED = auto()

    __hash__ = object.__hash__  # Enum's own runs Python, and there may be a million moves.


class WorkerState(Enum):
    """What a host's worker is doing."""

    ABSENT = auto()
    """Not yet started, or lost."""
    IDLE = auto()
    """At least one core is free."""
    BUSY = auto()
    STOPPED = auto()


_T, _W = TaskState, WorkerState
TASK_MOVES = {
    _T.WAITING: {_T.READY},
    _T.READY: {_T.RUNNING, _T.WAITING},
    _T.RUNNING: {_T.HELD, _T.READY},
    _T.HELD: {_T.FINISHED, _T.READY},
    _T.FINISHED: {_T.COMMITTED, _T.READY},
    _T.COMMITTED: set(),
}
WORKER_MOVES = {
    _W.ABSENT: {_W.IDLE},
    _W.IDLE: {_W.BUSY, _W.ABSENT, _W.STOPPED},
    _W.BUSY: {_W.IDLE, _W.ABSENT, _W.STOPPED},
    _W.STOPPED: set(),
}


class States(Generic[K, S]):
    """The state of each of some things. A move that the table lacks is a bug in the schedule."""

    def __init__(self, moves: Mapping[S, Set[S]]) -> None:
        self._moves = moves
        self.of: dict[K, S] = {}
        self.counts: Counter[S] = Counter()

    def add(self, key: K, state: S) -> None:
        """Start to follow one more."""
        self.of[key] = state
        self.counts[state] += 1

    def move(self, key: K, state: S) -> None:
        """Change a state, unless it is that one already."""
        if (before := self.of[key]) is not state:
            assert state in self._moves[before], f"{key} cannot go from {before} to {state}"
            self.counts[before] -= 1
            self.add(key, state)

    def all_in(self, *states: S) -> bool:
        """Whether every one is in one of these states."""
        return sum(self.counts[state] for state in states) == len(self.of)
