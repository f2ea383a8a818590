"""The worker processes of one stage, as the driver sees them.

A host outlives its processes. One is lost only once it has exited, and after all that it said has
been heard, so two never share an inbox, a socket or a task. The pool kills a worker that stalls or
raises, and its owner then hears of that as of any other death.
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from amr.cluster.layout import HostId
from amr.engine.threads import to_the_end
from amr.executors.processes.driver.spawner_link import Session
from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.channel import LoopChannel
from amr.executors.processes.protocol.crash_note import read_crash_note
from amr.executors.processes.protocol.sockets import listen
from amr.executors.processes.spawner.server import kill_worker
from amr.model.errors import ERRORS_BY_NAME, AmrError, UsageError, WorkerLost, writing_to
from amr.records.pickling import pack_input
from amr.schedule.events import Lost

_TICK_S = 0.1


class StagePaths(NamedTuple):
    """Where a stage keeps its files and its sockets, and the file that holds it pickled."""

    scratch: str
    sockets: str
    stage_file: str


@dataclass(eq=False)
class Process:
    """One process of a worker. A worker that is replaced gets a new one."""

    host: HostId
    name: str
    serial: int
    beat_s: float
    pid: int | None = None
    channel: LoopChannel | None = None
    unsent: list[m.Message] = field(default_factory=list)
    quiet_s: float = 0.0
    input_bytes: int = 0
    has_partitioner: bool = False
    killed_for: str | None = None
    """Why the driver killed it."""
    error: AmrError | None = None


class Heard(NamedTuple):
    """A worker's message, or `Exited` from the spawner. Give it to `WorkerPool.handle`."""

    process: Process
    message: m.Message


class Death(NamedTuple):
    """A worker is gone. `fault` is the step in which `faults` killed it."""

    lost: Lost
    fault: str | None


class Heartbeat:
    """Comes ten times a second. Give it to `WorkerPool.check_stalls`."""


class WorkerPool:
    """Starts and stops workers, and posts what they say."""

    def __init__(
        self,
        post: Callable[[Heard | Heartbeat | AmrError], None],
        *,
        session: Session,
        paths: StagePaths,
        serials: Iterator[int],
        run: int,
        timeout_s: float,
    ) -> None:
        self._post = post
        self._session = session
        self._paths = paths
        self._control = os.path.join(paths.sockets, "control")
        self._serials = serials
        self._run = run
        self._timeout_s = timeout_s
        self._tick_s = min(_TICK_S, timeout_s / 5)
        self._ticker: asyncio.TimerHandle
        self._forked: dict[int, Process] = {}
        self._all_exited: asyncio.Future[None] | None = None
        self._channels: set[LoopChannel] = set()
        self.current: dict[HostId, Process] = {}

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Listen for workers, and kill them when the block ends.

        After a failure they may be writing, so their exits are awaited. Otherwise they are idle,
        and the run goes on while they exit. The end of the session waits for them.
        """
        loop = asyncio.get_running_loop()
        self._session.on_message = self._on_spawner_message
        with writing_to(os.path.dirname(self._control)):
            listener = listen(self._control)
        loop.add_reader(listener.fileno(), self._accept, listener)
        self._await_tick()
        are_idle = False
        try:
            yield
            are_idle = True
        finally:
            self._ticker.cancel()
            loop.remove_reader(listener.fileno())
            try:
                for host in list(self.current):
                    self.stop(host)
                if self._forked and not (are_idle or self._session.is_over):
                    self._all_exited = loop.create_future()
                    await to_the_end(self._all_exited)
            finally:
                self._session.on_message = None
                listener.close()
                while self._channels:
                    self._channels.pop().close()

    @property
    def input_bytes(self) -> int:
        """What the living workers have read."""
        return sum(process.input_bytes for process in self.current.values())

    def spawn(
        self,
        host: HostId,
        name: str,
        *,
        homes: list[int],
        faults: list[str],
        tells_progress: bool,
        allowance_bytes: int = 0,
        giver: HostId | None = None,
    ) -> None:
        """Give a host a new process, or the idle one of `giver`. Messages wait till it connects."""
        if giver is None:
            # Beats that carry no progress serve only to tell a stall, and each disturbs a task.
            beat_s = self._tick_s if tells_progress else max(self._tick_s, self._timeout_s / 100)
            process = Process(host, name, next(self._serials), beat_s)
            self._forked[process.serial] = process
            self._session.send(m.Fork(process.serial, self._control))
        else:
            process = self.current.pop(giver)
            process.host, process.name, process.has_partitioner = host, name, False
        self.current[host] = process
        self.send(
            host,
            m.Setup(host, self._run, *self._paths, process.beat_s, faults, homes, allowance_bytes),
        )

    def kill(self, host: HostId, reason: str, error: AmrError | None = None) -> None:
        """Kill a worker, if the host has one. Its exit is then heard like any other."""
        if (process := self.current.get(host)) and process.killed_for is None:
            process.killed_for, process.error = reason, error
            self._session.send(m.Kill(process.serial))

    def stop(self, host: HostId) -> None:
        """Kill a worker, and hear no more of it."""
        self._session.send(m.Kill(self.current.pop(host).serial))

    def send(self, host: HostId, message: m.Message) -> None:
        """Tell a worker something."""
        process = self.current[host]
        if process.channel is None:
            process.unsent.append(message)
        else:
            process.channel.send(message)

    async def handle(self, heard: Heard) -> m.Message | Death | None:
        """Handle heartbeats, errors and exits. Return what the pool's owner must handle."""
        process, message = heard
        if self.current.get(process.host) is not process:
            return None
        match message:
            case m.Exited(serial, how):
                task, fault = await asyncio.to_thread(read_crash_note, self._paths.scratch, serial)
                del self.current[process.host]
                if fault == "reduce" and process.killed_for:
                    fault = None  # That attempt was given up already, so the next one gets it.
                reason = process.killed_for or f"{process.name} {how}"
                return Death(
                    Lost(process.host, reason, (task,) if task else (), process.error), fault
                )
            case _ if process.killed_for is not None:
                pass
            case m.Beat(input_bytes):
                process.quiet_s, process.input_bytes = 0, input_bytes
            case m.Raised(kind, text, may_retry, phase, place):
                error = ERRORS_BY_NAME.get(kind, AmrError)(text).at(phase, place)
                if not may_retry:
                    raise error
                self.kill(process.host, text.partition("\n")[0], error)
            case _:
                return message
        return None

    def check_stalls(self) -> None:
        """Kill the workers that have made no progress for too long."""
        # Ticks are counted, not the clock read, so a busy caller's loop cannot look like a stall.
        self._await_tick()
        for process in self.current.values():
            process.quiet_s += self._tick_s if process.pid else 0
            if process.quiet_s > self._timeout_s + process.beat_s:
                limit = f"task_timeout={self._timeout_s:g} s"
                self.kill(process.host, f"{process.name} stalled: no progress within {limit}")

    def _await_tick(self) -> None:
        self._ticker = asyncio.get_running_loop().call_later(self._tick_s, self._post, Heartbeat())

    def _on_spawner_message(self, message: m.Message | None) -> None:
        match message:
            case m.Forked(serial, pid) if serial in self._forked:
                self._forked[serial].pid = pid
            case m.Exited(serial) if serial in self._forked:  # Or it is an earlier stage's.
                process = self._forked.pop(serial)
                if process.channel is not None:
                    process.channel.deliver()
                self._post(Heard(process, message))
            case None:
                for process in self._forked.values():
                    if process.pid is not None and not self._session.was_closed:
                        kill_worker(process.pid)
                self._forked.clear()
        if not self._forked and self._all_exited is not None and not self._all_exited.done():
            self._all_exited.set_result(None)

    def _accept(self, listener: socket.socket) -> None:
        try:
            while True:
                self._greet(listener.accept()[0])
        except (BlockingIOError, ConnectionError):
            pass
        except OSError as error:
            self._post(WorkerLost(f"A worker cannot connect: {error.strerror}. See ulimit -n."))

    def _greet(self, connection: socket.socket) -> None:
        process: Process | None = None

        def hear(message: m.Message | None) -> None:
            nonlocal process
            if message is None:
                self._channels.discard(channel)
            elif process is not None:
                self._post(Heard(process, message))
            elif isinstance(message, m.Hello) and (process := self._forked.get(message.serial)):
                process.channel = channel
                channel.send(*process.unsent)
                process.unsent.clear()

        channel = LoopChannel(connection, asyncio.get_running_loop(), hear)
        self._channels.add(channel)


def packed(orders: object) -> bytes:
    """Pickle orders for a worker."""
    try:
        return pack_input(orders)
    except Exception as error:
        raise UsageError(f"The source's splits cannot be sent to the workers: {error}.") from error
