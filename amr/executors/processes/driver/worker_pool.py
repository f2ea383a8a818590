"""The worker processes of one stage, as the driver sees them.

A worker's name outlives its processes. One is lost only once it has exited, and after all that it
said has been heard, so two never share an inbox, a socket or a task.
"""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr.engine.threads import to_the_end
from amr.executors.processes.driver.spawner_link import Session
from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.channel import LoopChannel
from amr.executors.processes.protocol.sockets import listen
from amr.executors.processes.spawner.server import kill_worker
from amr.model.errors import AmrError, WorkerLost, writing_to


class Verdict(NamedTuple):
    """Why the driver killed a worker."""

    reason: str
    error: AmrError | None = None


@dataclass(eq=False)
class Process:
    """One life of a worker."""

    name: str
    serial: int
    pid: int | None = None
    channel: LoopChannel | None = None
    unsent: list[tuple[Any, ...]] = field(default_factory=list)
    quiet_s: float = 0.0
    input_bytes: int = 0
    has_partitioner: bool = False
    verdict: Verdict | None = None


class Heard(NamedTuple):
    """A worker's message, or `Exited` from the spawner."""

    process: Process
    message: Any


class WorkerPool:
    """Starts and stops workers, and passes on what they say."""

    def __init__(
        self,
        session: Session,
        sockets: str,
        serials: Iterator[int],
        hear: Callable[[Heard | AmrError], None],
    ) -> None:
        self._session = session
        self._control = os.path.join(sockets, "control")
        self._serials = serials
        self._hear = hear
        self._forked: dict[int, Process] = {}
        self._all_exited: asyncio.Future[None] | None = None
        self._channels: set[LoopChannel] = set()
        self.current: dict[str, Process] = {}

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Listen for workers. When the block ends, all of them have exited."""
        loop = asyncio.get_running_loop()
        self._session.on_message = self._on_spawner_message
        with writing_to(os.path.dirname(self._control)):
            listener = listen(self._control)
        loop.add_reader(listener.fileno(), self._accept, listener)
        try:
            yield
        finally:
            loop.remove_reader(listener.fileno())
            try:
                for name in list(self.current):
                    self.stop(name)
                if self._forked and not self._session.is_over:
                    self._all_exited = loop.create_future()
                    await to_the_end(self._all_exited)
            finally:
                self._session.on_message = None
                listener.close()
                while self._channels:
                    self._channels.pop().close()

    def spawn(self, name: str) -> None:
        """Start a worker. Messages to it wait until it has connected."""
        process = self.current[name] = Process(name, next(self._serials))
        self._forked[process.serial] = process
        self._session.send(m.Fork(process.serial, self._control))

    def condemn(self, process: Process, verdict: Verdict) -> None:
        """Kill a worker, whose exit is then heard like any other."""
        process.verdict = verdict
        self._session.send(m.Kill(process.serial))

    def stop(self, name: str) -> None:
        """Kill a worker, and give up its name."""
        self._session.send(m.Kill(self.current.pop(name).serial))

    def send(self, name: str, message: tuple[Any, ...]) -> None:
        """Tell a worker something."""
        process = self.current[name]
        if process.channel is None:
            process.unsent.append(message)
        else:
            process.channel.send(message)

    def _on_spawner_message(self, message: Any) -> None:
        match message:
            case m.Forked(serial, pid):
                self._forked[serial].pid = pid
            case m.Exited(serial):
                process = self._forked.pop(serial)
                if process.channel is not None:
                    process.channel.deliver()
                self._hear(Heard(process, message))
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
            self._hear(WorkerLost(f"A worker cannot connect: {error.strerror}. See ulimit -n."))

    def _greet(self, connection: socket.socket) -> None:
        process: Process | None = None

        def hear(message: Any) -> None:
            nonlocal process
            if message is None:
                self._channels.discard(channel)
            elif process is not None:
                self._hear(Heard(process, message))
            elif isinstance(message, m.Hello) and (process := self._forked.get(message.serial)):
                process.channel = channel
                while process.unsent:
                    channel.send(process.unsent.pop(0))

        channel = LoopChannel(connection, asyncio.get_running_loop(), hear)
        self._channels.add(channel)
