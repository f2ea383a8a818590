"""Gives a small stage no more processes than it has work for.

A fresh process costs more than all the work of a small job. So while a stage's input and shuffle
are small, no reducer is started. Mappers send their segments to the driver, which stands in for the
inboxes and passes them on with each reduce order. When the map has committed, the mappers'
processes take those orders.

Bytes say nothing of how long a task takes, so an order waits only briefly for a free process. After
that, or once the stage outgrows its limits, every reducer gets a process of its own. The schedule
and the report see the same hosts either way.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable

from amr.cluster.layout import HostId
from amr.executors.processes.driver.worker_pool import WorkerPool
from amr.executors.processes.protocol import messages as m
from amr.tasks.stage import Stage

_MOST_INPUT_BYTES = 8 << 20
_MOST_SHUFFLE_BYTES = 2 << 20
_LONGEST_WAIT_S = 0.02


class WaitedTooLong:
    """A reduce order has found no free process. Call `SmallStage.start_all`."""


class SmallStage:
    """The reducers that have no process yet, and the segments that the driver holds for them."""

    def __init__(
        self,
        stage: Stage,
        pool: WorkerPool,
        start: Callable[[HostId, HostId | None], None],
        post: Callable[[WaitedTooLong], None],
    ) -> None:
        """`start(host, other)` gives a host the process of another, or with None a new one."""
        options = stage.options
        self._pool = pool
        self._start = start
        self._post = post
        self._mappers = options.mappers
        # Links and faults belong to a host's own process, and merges send between reducers.
        self._is_small = not (options.links or options.faults or stage.merges)
        self._has_mapped = False
        self._input_bytes = 0
        self._unstarted: dict[HostId, m.Work | None] = {}
        self._free: list[HostId] = []
        self._segments: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
        self._timer: asyncio.TimerHandle | None = None

    @property
    def allowance_bytes(self) -> int:
        """How much a mapper that starts now may send to the driver."""
        return _MOST_SHUFFLE_BYTES // self._mappers if self._is_small else 0

    def note_input(self, size_bytes: int) -> None:
        """Count more of the input."""
        self._input_bytes += size_bytes
        if self._input_bytes > _MOST_INPUT_BYTES:
            self.start_all()

    def hold(self, attempt: int, partition: int, frame: bytes) -> None:
        """Keep a segment for its reducer."""
        self._segments[partition].append((attempt, frame))

    def frames(self, partition: int, attempts: Iterable[int]) -> list[bytes]:
        """Return the segments of these attempts that are held for a reducer."""
        wanted = set(attempts)
        return [frame for attempt, frame in self._segments[partition] if attempt in wanted]

    def spawn(self, host: HostId) -> None:
        """Start a host, unless it is a reducer that can wait."""
        if self._is_small and host >= self._mappers:
            self._unstarted[host] = None
        else:
            self._start(host, None)

    def send(self, host: HostId, work: m.Work) -> None:
        """Give a host an order, as soon as it has a process."""
        if host not in self._unstarted:
            if host in self._free:
                self._free.remove(host)
            self._pool.send(host, work)
            return
        self._unstarted[host] = work
        self._deal()
        if host in self._unstarted and self._timer is None:
            wait_s = _LONGEST_WAIT_S if self._pool.current else 0
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._post, WaitedTooLong())

    def stop(self, mapper: HostId) -> None:
        """End a mapper, now that the map has committed, unless a reducer can use its process."""
        self._has_mapped = True
        if len(self._free) < len(self._unstarted):
            self.finished(mapper)
        else:
            self._pool.stop(mapper)

    def finished(self, host: HostId) -> None:
        """Note that a host's process has nothing to do."""
        if self._has_mapped and self._is_small:
            self._free.append(host)
            self._deal()

    def lost(self, host: HostId) -> None:
        """Note that a host's process has died."""
        if host in self._free:
            self._free.remove(host)

    def start_all(self) -> None:
        """Give every reducer that still lacks a process its own."""
        self._is_small = False
        for host, work in list(self._unstarted.items()):
            if work is not None or not self._has_mapped:
                del self._unstarted[host]
                self._start(host, None)
                if work is not None:
                    self._pool.send(host, work)
        self.close()

    def close(self) -> None:
        """Stop the timer."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _deal(self) -> None:
        for host, work in list(self._unstarted.items()):
            if work is not None and self._free:
                del self._unstarted[host]
                self._start(host, giver := self._free.pop())
                self._pool.send(host, work)
                if giver >= self._mappers:
                    self._unstarted[giver] = None  # It may be home to further partitions.
        if not any(self._unstarted.values()):
            self.close()
