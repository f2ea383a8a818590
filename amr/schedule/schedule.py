"""Decides what each worker does next. Events go in and commands come out; nothing here waits.

Every split commits exactly once. An attempt commits only when its worker says that every reducer
has stored its segments, and a lost worker's attempts never do. Reducers are told which attempts
committed, and ignore the segments of all others.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from heapq import heappop, heappush
from itertools import count

from amr.schedule import events as d

_BUNDLE_BYTES = 4 << 20
_MOST_ATTEMPT_BYTES = 512 << 20
_MOST_SHARED_TRIES = 2
"""After these, a split commits on its own, or a flaky job would do its work over and over."""


@dataclass(frozen=True)
class Policy:
    """The shape of a stage."""

    mappers: int
    reducers: int
    max_attempts: int
    pools_splits: bool = False
    samples: bool = False
    merges: bool = False
    deals_evenly: bool = False
    """On an emulated network, a race for splits would decide how busy each uplink is."""


class Phase(Enum):
    """The steps of a stage, in order."""

    SAMPLE = auto()
    MAP = auto()
    MERGE = auto()
    REDUCE = auto()
    OVER = auto()


@dataclass
class _Attempt:
    worker: str
    tasks: list[d.Task] = field(default_factory=list)
    size_bytes: int = 0
    closed: bool = False


class Schedule:
    """The state of one stage."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._mappers = [f"mapper-{n}" for n in range(policy.mappers)]
        self._reducers = [f"reducer-{n}" for n in range(policy.reducers)]
        self.phase = Phase.SAMPLE if policy.samples else Phase.MAP
        self._sizes: list[int] = []
        self._pending: list[int] = []
        self._dealt: Counter[str] = Counter()
        self._total = 0
        """Like `_dealt`, in bytes and one more for each split, since sizes may be unknown."""
        self._input_ended = self._input_stalled = self._is_sampled = False
        self._alive: set[str] = set()
        self._busy: set[str] = set()
        self._live: dict[int, _Attempt] = {}
        self._numbers = count()
        self._committed: list[int] = []
        self._done: set[str] = set()
        """The reducers that have finished the present phase."""
        self._given: dict[str, list[str]] = {}
        """The tasks given to each living worker, in the order in which it runs them."""
        self._tries: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()

    @property
    def wants_splits(self) -> bool:
        """Whether to draw more input. This is how back-pressure reaches the source."""
        waiting = len(self._pending) + sum(attempt.closed for attempt in self._live.values())
        return waiting < 2 * self._policy.mappers

    def handle(self, event: d.Event) -> list[d.Command]:
        """Return what to do about an event."""
        if self.phase is Phase.OVER:
            return []
        return [*self._note(event), *self._advance()]

    def _note(self, event: d.Event) -> Iterator[d.Command]:
        match event:
            case d.SplitsAdded(sizes, last):
                for size in sizes:
                    heappush(self._pending, len(self._sizes))
                    self._sizes.append(size)
                    self._total += size + 1
                self._input_ended, self._input_stalled = last, False
            case d.InputStalled():
                self._input_stalled = True
            case d.Ready(worker):
                self._busy.discard(worker)
            case d.Finished(worker, number) if number in self._live:
                attempt = self._live.pop(number)
                if self.phase is Phase.SAMPLE:
                    self._is_sampled = True
                    return
                self._committed.append(number)
                self._done |= {worker} & set(self._reducers)
                yield d.Commit(worker, number, tuple(attempt.tasks))
            case d.Lost(worker) if worker in self._alive:
                yield from self._lose(event)

    def _lose(self, lost: d.Lost) -> Iterator[d.Command]:
        worker = lost.worker
        self._alive.discard(worker)
        self._busy.discard(worker)
        numbers = [number for number, attempt in self._live.items() if attempt.worker == worker]
        tasks = [task for number in numbers for task in self._live.pop(number).tasks]
        # Attempts may commit out of order, so the last task started need not be among these.
        given = self._given.pop(worker, [])
        begun = set(given[: given.index(lost.running) + 1] if lost.running in given else ())
        started = max(1, sum(task.name in begun for task in tasks))
        for task in tasks[started:]:
            self._tries[task.name] -= 1
        for task in tasks:
            if task.kind == "map":
                heappush(self._pending, task.index)
        is_needed = worker in self._reducers and not (
            self.phase is Phase.REDUCE and worker in self._done
        )
        if not tasks and is_needed:
            tasks = [self._task("reduce", self._reducers.index(worker))]
        yield d.Stop(worker)
        if tasks:
            # The task that was running is to blame, not those that share its fate.
            culprit = tasks[started - 1]
            yield d.Discard(worker, culprit, tuple(tasks[: started - 1]), lost.reason)
            self._failures[culprit.name] += 1
            if self._failures[culprit.name] >= self._policy.max_attempts:
                self.phase = Phase.OVER
                yield d.GiveUp(culprit, lost)

    def _advance(self) -> Iterator[d.Command]:
        if self.phase is Phase.OVER:
            return
        if self.phase is Phase.SAMPLE and self._is_sampled:
            # Waiting for the sampler to be ready gives it the first split, as in any other run.
            self.phase = Phase.SAMPLE if self._busy else Phase.MAP
        elif self.phase is Phase.SAMPLE and self._input_ended and not self._live:
            yield from self._assign(self._mappers[0], [self._task("sample", 0)])
        if self.phase is Phase.MAP:
            yield from self._feed_mappers()
            if self._input_ended and not self._pending and not self._live:
                self.phase = Phase.MERGE if self._policy.merges else Phase.REDUCE
                for mapper in sorted(self._alive.intersection(self._mappers)):
                    self._alive.remove(mapper)
                    yield d.Stop(mapper)
        if self.phase is Phase.MERGE and len(self._done) == len(self._reducers):
            self.phase, self._done = Phase.REDUCE, set()
        if self.phase is Phase.REDUCE and len(self._done) == len(self._reducers):
            self.phase = Phase.OVER
            yield d.Succeed()
            return
        working = {attempt.worker for attempt in self._live.values()}
        for index, reducer in enumerate(self._reducers):
            if not (self.phase is Phase.REDUCE and reducer in self._done):
                yield from self._spawn(reducer)
            if (
                self.phase in (Phase.MERGE, Phase.REDUCE)
                and reducer not in working
                and reducer not in self._done
            ):
                yield from self._assign(reducer, [self._task(self.phase.name.lower(), index)])

    def _feed_mappers(self) -> Iterator[d.Command]:
        unclosed = {a.worker: number for number, a in self._live.items() if not a.closed}
        for mapper in sorted(self._mappers, key=self._dealt.__getitem__):
            if mapper in self._busy:
                continue
            if self._pending and not self._has_its_share(mapper):
                tasks = [self._task("map", index) for index in self._bundle()]
                self._dealt[mapper] += sum(self._sizes[task.index] + 1 for task in tasks)
                yield from self._assign(mapper, tasks, unclosed.get(mapper))
            elif mapper in unclosed and (self._input_ended or self._input_stalled):
                yield from self._assign(mapper, [], unclosed[mapper])

    def _has_its_share(self, mapper: str) -> bool:
        dealt = self._dealt[mapper]
        return (
            self._policy.deals_evenly
            and self._input_ended
            and dealt + (self._sizes[self._pending[0]] + 1) / 2 > self._total / len(self._mappers)
            and dealt > min(self._dealt[other] for other in self._mappers)
        )

    def _bundle(self) -> list[int]:
        """Take the next split, and its neighbours if all are tiny, to spare round trips."""
        most = len(self._pending) // (4 * self._policy.mappers)
        bundle = [heappop(self._pending)]
        if self._tries[f"map-{bundle[0]}"] >= _MOST_SHARED_TRIES:
            return bundle
        size_bytes = self._sizes[bundle[0]]
        while len(bundle) < most and self._pending[0] == bundle[-1] + 1:
            size_bytes += self._sizes[self._pending[0]]
            if size_bytes > _BUNDLE_BYTES or self._tries[f"map-{self._pending[0]}"]:
                break
            bundle.append(heappop(self._pending))
        return bundle

    def _assign(
        self, worker: str, tasks: Sequence[d.Task], number: int | None = None
    ) -> Iterator[d.Command]:
        number = next(self._numbers) if number is None else number
        attempt = self._live.setdefault(number, _Attempt(worker))
        attempt.tasks += tasks
        self._given.setdefault(worker, []).extend(task.name for task in tasks)
        attempt.closed = True
        if self.phase is Phase.MAP and self._policy.pools_splits and tasks:
            attempt.size_bytes += sum(self._sizes[task.index] for task in tasks)
            is_last = self._input_ended and not self._pending
            is_full = attempt.size_bytes >= _MOST_ATTEMPT_BYTES
            attempt.closed = is_last or is_full or tasks[0].attempt > _MOST_SHARED_TRIES
        self._busy.add(worker)
        yield from self._spawn(worker)
        inputs = tuple(self._committed) if worker in self._reducers else ()
        yield d.Assign(worker, number, tuple(tasks), attempt.closed, inputs)

    def _spawn(self, worker: str) -> Iterator[d.Command]:
        if worker not in self._alive:
            self._alive.add(worker)
            yield d.Spawn(worker)

    def _task(self, kind: str, index: int) -> d.Task:
        self._tries[f"{kind}-{index}"] += 1
        return d.Task(kind, index, self._tries[f"{kind}-{index}"])
