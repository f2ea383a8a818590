"""A worker's sealed segments, from the moment they are made until a reducer has stored them.

Every segment is announced to the driver at once and written when the emulated network lets it
through. It is held until it is acknowledged, so one that a dying reducer took is simply sent again.
The bytes held are bounded: a task that outruns its link waits.
"""

import asyncio
import struct
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from itertools import count
from typing import Any

from amr.executors.processes.protocol import messages as m

ACK = struct.Struct("<d")
"""A reducer's answer to each segment, in order: the time at which it was stored."""

_RECONNECT_S = (0.001, 0.05)


@dataclass
class _Segment:
    attempt: int
    partition: int
    frame: bytes
    cpu_s: float
    offered_s: float = 0.0
    released_s: float = 0.0


@dataclass(frozen=True)
class Wiring:
    """How the outbox and the inbox reach the rest of their worker."""

    loop: asyncio.AbstractEventLoop
    tell: Callable[[tuple[Any, ...]], None]
    spawn: Callable[[Coroutine[Any, Any, None]], None]
    socket_of: Callable[[int], str]
    trip: Callable[[str], None]


class Outbox:
    """`put` and `after` are called by the task's thread; all else runs on the loop."""

    def __init__(self, wiring: Wiring, limit_bytes: int, throttled: bool) -> None:
        self._wiring = wiring
        self._limit_bytes = max(limit_bytes, 1)
        self._throttled = throttled
        self._room = threading.Condition()
        self._held_bytes = 0
        self._tickets = count()
        self._offered: dict[int, _Segment] = {}
        self._lanes: dict[int, _Lane] = {}
        self._unacknowledged: Counter[int] = Counter()
        self._waiters: dict[int, Callable[[], None]] = {}
        self._news: dict[type, list[Any]] = {}
        self.is_blocked = False
        self.blocked_s = 0.0

    def put(self, attempt: int, partition: int, frame: bytes, cpu_s: float) -> None:
        """Queue a segment, waiting for room if need be."""
        with self._room:
            if self._held_bytes >= self._limit_bytes:
                self.is_blocked, began_s = True, time.monotonic()
                self._room.wait_for(lambda: self._held_bytes < self._limit_bytes)
                self.is_blocked = False
                self.blocked_s += time.monotonic() - began_s
            self._held_bytes += len(frame)
        segment = _Segment(attempt, partition, frame, cpu_s)
        self._wiring.loop.call_soon_threadsafe(self._accept, segment)

    def after(self, attempt: int, action: Callable[[], None]) -> None:
        """Do something, on the loop, once all of an attempt's segments are stored."""
        self._wiring.loop.call_soon_threadsafe(self._await, attempt, action)

    def release(self, ticket: int) -> None:
        """Write a segment that has crossed the emulated network."""
        segment = self._offered.pop(ticket)
        segment.released_s = time.monotonic() if self._throttled else segment.offered_s
        if segment.partition not in self._lanes:
            lane = self._lanes[segment.partition] = _Lane(self._stored, self._dropped)
            self._wiring.spawn(lane.run(self._wiring.socket_of(segment.partition)))
        self._lanes[segment.partition].write(segment)

    def _accept(self, segment: _Segment) -> None:
        self._unacknowledged[segment.attempt] += 1
        self._offer(segment)

    def _offer(self, segment: _Segment) -> None:
        ticket, segment.offered_s = next(self._tickets), time.monotonic()
        self._offered[ticket] = segment
        if self._throttled:
            self._report(m.Offer, (ticket, segment.partition, len(segment.frame)))
        else:
            self.release(ticket)

    def _stored(self, segment: _Segment, received_s: float) -> None:
        self._crossed(segment, received_s)
        self._wiring.trip("shuffle")
        with self._room:
            self._held_bytes -= len(segment.frame)
            self._room.notify()
        self._unacknowledged[segment.attempt] -= 1
        if segment.attempt in self._waiters:
            self._await(segment.attempt, self._waiters.pop(segment.attempt))

    def _dropped(self, segment: _Segment) -> None:
        self._crossed(segment, time.monotonic())
        self._offer(segment)

    def _await(self, attempt: int, action: Callable[[], None]) -> None:
        if self._unacknowledged[attempt]:
            self._waiters[attempt] = action
        else:
            del self._unacknowledged[attempt]
            self.flush_news()
            action()

    def _crossed(self, segment: _Segment, received_s: float) -> None:
        times = (segment.offered_s, segment.released_s, received_s, segment.cpu_s)
        self._report(m.Crossed, (segment.partition, len(segment.frame), *times))

    def _report(self, kind: type, row: tuple[Any, ...]) -> None:
        if not self._news:
            self._wiring.loop.call_soon(self.flush_news)
        self._news.setdefault(kind, []).append(row)

    def flush_news(self) -> None:
        """Tell the driver of the segments that were offered, or crossed, since the last time."""
        while self._news:
            kind, rows = self._news.popitem()
            self._wiring.tell(kind(rows))


class _Lane:
    """The connection to one reducer, made again whenever that reducer is replaced."""

    def __init__(
        self, stored: Callable[[_Segment, float], None], dropped: Callable[[_Segment], None]
    ) -> None:
        self._stored = stored
        self._dropped = dropped
        self._writer: asyncio.StreamWriter | None = None
        self._waiting: deque[_Segment] = deque()
        self._written: deque[_Segment] = deque()

    def write(self, segment: _Segment) -> None:
        if self._writer is None or self._writer.is_closing():
            self._waiting.append(segment)
        else:
            self._written.append(segment)
            self._writer.write(segment.frame)

    async def run(self, path: str) -> None:
        while True:
            reader, self._writer = await _connect(path)
            waiting, self._waiting = self._waiting, deque()
            while waiting:
                self.write(waiting.popleft())
            try:
                while True:
                    (received_s,) = ACK.unpack(await reader.readexactly(ACK.size))
                    self._stored(self._written.popleft(), received_s)
            except (asyncio.IncompleteReadError, ConnectionError):
                self._writer.close()
            while self._written:
                self._dropped(self._written.popleft())


async def _connect(path: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Wait for a reducer to listen. The driver ends the run if it cannot keep one alive."""
    pause_s, longest_s = _RECONNECT_S
    while True:
        try:
            return await asyncio.open_unix_connection(path)
        except (FileNotFoundError, ConnectionError, BlockingIOError):
            await asyncio.sleep(pause_s)
            pause_s = min(1.3 * pause_s, longest_s)
