"""Remembers each task that has really run by its inputs, so that it need not run again.

A run has a cache of its own, which spares backups and retries. `compare` lends its runs a shared
one, so that a sweep maps each split once and all its settings share the same noise. Real failures
are remembered too, so that every setting meets them alike.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from amr.executors.virtual.efforts import Failure
from amr.model.errors import writing_to
from amr.schedule.tasks import Task
from amr.tasks.recordings import Recording, Request

RunRequests = Callable[[Iterable[Request]], Awaitable[list[Recording | Failure]]]
"""Really runs some requests, and gives their outcomes in the same order."""


@dataclass
class TaskCache:
    """For each key, its failures in order and then its recording. `folder` has their files."""

    folder: str
    outcomes: defaultdict[Hashable, list[Recording | Failure]] = field(
        default_factory=lambda: defaultdict(list)
    )


shared_cache: ContextVar[TaskCache | None] = ContextVar("amr task cache", default=None)


@contextmanager
def remembering(parent: str | None) -> Iterator[None]:
    """Let the virtual runs of this block share their tasks, in a folder that goes when it ends."""
    with writing_to(parent or tempfile.gettempdir()):
        folder = tempfile.TemporaryDirectory(prefix="amr-", dir=parent, ignore_cleanup_errors=True)
    token = shared_cache.set(TaskCache(folder.name))
    try:
        yield
    finally:
        shared_cache.reset(token)
        folder.cleanup()


class Wanted(NamedTuple):
    """Some work, and the key that stands for all that it depends on."""

    key: Hashable
    task: Task | None
    """None for a host's merge, which belongs to no one task."""
    request: Callable[[int], Request]
    """Takes the number of the real try."""


class CachedRuns:
    """One stage's use of a cache."""

    def __init__(self, cache: TaskCache, run_requests: RunRequests) -> None:
        self._outcomes = cache.outcomes
        self._run_requests = run_requests
        self._real_tries: Counter[Task | None] = Counter()
        self._failures_played: Counter[Hashable] = Counter()

    def recording(self, wanted: Wanted) -> Recording | None:
        """Return the recording, if the work has succeeded."""
        outcomes = self._outcomes[wanted.key]
        return outcomes[-1] if outcomes and isinstance(outcomes[-1], Recording) else None

    async def get(self, wanted: Wanted, siblings: Iterable[Wanted] = ()) -> Recording | Failure:
        """Return the next outcome. If that takes a run, the `siblings` are run along with it."""
        outcomes, played = self._outcomes[wanted.key], self._failures_played[wanted.key]
        if len(outcomes) <= played:
            await self.run([wanted, *siblings])
        if isinstance(outcome := outcomes[played], Failure):
            return outcome._replace(on_played=partial(self._failures_played.update, [wanted.key]))
        return outcome

    async def run(self, wanted: Iterable[Wanted]) -> None:
        """Run those whose next outcome is not yet known."""
        outcomes, tries = self._outcomes, self._real_tries
        new = {w.key: w for w in wanted if len(outcomes[w.key]) <= self._failures_played[w.key]}
        for one in new.values():
            tries[one.task] = max(tries[one.task], len(outcomes[one.key])) + 1
        requests = (one.request(tries[one.task]) for one in new.values())
        for key, outcome in zip(new, await self._run_requests(requests), strict=True):
            outcomes[key].append(outcome)
