"""A worker's sealed segments, from the moment they are made until a reducer has stored them.

Every segment is announced to the driver at once and written when the emulated network lets it
through. It is held until it is acknowledged, so one that a dying reducer took is simply sent again.
The bytes held are bounded: a task that outruns its link waits. In a small stage the first
segments go to the driver instead: see `driver/small_stage.py`.
"""

import asyncio
import struct
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from itertools import count

from amr.executors.processes.protocol import messages as m

ADDRESS = struct.Struct("<H")
"""Goes before each segment: its partition. One process may hold several reducers."""
ACK = struct.Struct("<d")
"""A reducer's answer to each segment, in order: the time at which it was stored."""

_RECONNECT_S = (0.001, 0.05)


@dataclass
class _Segment:
    attempt: int
    partition: int
    frame: bytes
    offered_s: float = 0.0
    released_s: float = 0.0


@dataclass(frozen=True)
class WorkerCallbacks:
    """How the outbox and the inbox reach the rest of their worker."""

    loop: asyncio.AbstractEventLoop
    tell: Callable[[m.Message], None]
    spawn: Callable[[Coroutine[object, object, None]], None]
    socket_of: Callable[[int], str]
    """Gives the address of a host's inbox."""
    fire_fault: Callable[[str], None]
    """Kills this worker if `faults` asks for that in this step."""


class Outbox:
    """`put` and `take_carried` are called by the task's thread; all else runs on the loop."""

    def __init__(
        self, worker: WorkerCallbacks, setup: m.Setup, limit_bytes: int, throttled: bool
    ) -> None:
        self._worker = worker
        self._homes = setup.homes
        self._allowance_bytes = setup.allowance_bytes
        self._carried: list[tuple[int, int, bytes]] = []
        self._limit_bytes = limit_bytes
        self._throttled = throttled
        self._room = threading.Condition()
        self._held_bytes = 0
        self._tickets = count()
        self._offered: dict[int, _Segment] = {}
        self._connections: dict[int, _Connection] = {}
        self._updates = m.Offer([]), m.Crossed([]), m.Stored([])
        self._has_updates = False
        self.is_blocked = False
        self.blocked_s = 0.0

    def put(self, attempt: int, partition: int, frame: bytes) -> None:
        """Queue a segment, waiting for room if need be."""
        if len(frame) < self._allowance_bytes:
            self._allowance_bytes -= len(frame)
            self._carried.append((attempt, partition, frame))
            return
        if self._allowance_bytes:
            self._allowance_bytes = 0
            self._worker.loop.call_soon_threadsafe(self._worker.tell, m.Overflow())
        with self._room:
            if self._held_bytes >= self._limit_bytes:
                self.is_blocked, began_s = True, time.monotonic()
                self._room.wait_for(lambda: self._held_bytes < self._limit_bytes)
                self.is_blocked = False
                self.blocked_s += time.monotonic() - began_s
            self._held_bytes += len(frame)
        self._worker.loop.call_soon_threadsafe(self._offer, _Segment(attempt, partition, frame))

    def take_carried(self) -> list[m.Message]:
        """Return the message, if any, with the segments that are for the driver."""
        carried, self._carried = self._carried, []
        return [m.Carried(carried, time.monotonic())] if carried else []

    def release(self, ticket: int) -> None:
        """Write a segment that has crossed the emulated network."""
        segment = self._offered.pop(ticket)
        segment.released_s = time.monotonic() if self._throttled else segment.offered_s
        if (host := self._homes[segment.partition]) not in self._connections:
            connection = self._connections[host] = _Connection(self._stored, self._dropped)
            self._worker.spawn(connection.run(self._worker.socket_of(host)))
        self._connections[host].write(segment)

    def send_updates(self) -> None:
        """Tell the driver what has happened to segments since the last time."""
        self._has_updates = False
        for message in self._updates:
            if message.segments:
                self._worker.tell(message)
                message.segments.clear()

    def _offer(self, segment: _Segment) -> None:
        ticket, segment.offered_s = next(self._tickets), time.monotonic()
        self._offered[ticket] = segment
        if self._throttled:
            self._next_updates()[0].segments.append((ticket, segment.partition, len(segment.frame)))
        else:
            self.release(ticket)

    def _stored(self, segment: _Segment, received_s: float) -> None:
        self._crossed(segment, received_s)
        self._worker.fire_fault("shuffle")
        self._next_updates()[2].segments.append((segment.attempt, segment.partition))
        with self._room:
            self._held_bytes -= len(segment.frame)
            self._room.notify()

    def _dropped(self, segment: _Segment) -> None:
        self._crossed(segment, time.monotonic())
        self._offer(segment)

    def _crossed(self, segment: _Segment, received_s: float) -> None:
        times_s = segment.offered_s, segment.released_s, received_s
        self._next_updates()[1].segments.append((segment.partition, len(segment.frame), *times_s))

    def _next_updates(self) -> tuple[m.Offer, m.Crossed, m.Stored]:
        """Return the messages that go out together when the loop next turns."""
        if not self._has_updates:
            self._has_updates = True
            self._worker.loop.call_soon(self.send_updates)
        return self._updates


class _Connection:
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
            self._writer.writelines([ADDRESS.pack(segment.partition), segment.frame])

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
