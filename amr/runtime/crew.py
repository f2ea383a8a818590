"""The worker processes of one stage, as the driver sees them.

A worker's name outlives its processes. What a stopped process still says is dropped, and its
replacement starts only when it has exited, so two never share an inbox or a socket.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from amr.engine.threads import to_the_end
from amr.runtime import messages as m
from amr.runtime.spawner import kill_worker
from amr.runtime.spawner_link import Session


@dataclass(eq=False)
class Process:
    """One life of a worker."""

    name: str
    serial: int
    pid: int | None = None
    writer: asyncio.StreamWriter | None = None
    unsent: list[tuple[Any, ...]] = field(default_factory=list)
    quiet_s: float = 0.0
    input_bytes: int = 0
    has_partitioner: bool = False


class Heard(NamedTuple):
    """A worker's message, or `Exited` from the spawner."""

    process: Process
    message: Any


class Crew:
    """Starts and stops workers, and passes on what they say. None means the spawner has gone."""

    def __init__(
        self,
        session: Session,
        sockets: str,
        serials: Iterator[int],
        hear: Callable[[Heard | None], None],
    ) -> None:
        self._session = session
        self._control = os.path.join(sockets, "control")
        self._serials = serials
        self._hear = hear
        self._forked: dict[int, Process] = {}
        self._all_exited = asyncio.Event()
        self._connections: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}
        self.current: dict[str, Process] = {}

    @asynccontextmanager
    async def working(self, workers: int) -> AsyncIterator[None]:
        """Listen for workers. When the block ends, all of them have exited."""
        self._session.on_message = self._on_spawner_message
        if self._session.is_over:
            self._hear(None)
        server = await asyncio.start_unix_server(self._accept, self._control, backlog=workers + 8)
        try:
            yield
        finally:
            await to_the_end(self._dismiss(server))

    def spawn(self, name: str) -> Process:
        """Start a worker. Messages to it wait until it has connected."""
        process = self.current[name] = Process(name, next(self._serials))
        if not any(other.name == name for other in self._forked.values()):
            self._fork(process)
        return process

    def stop(self, name: str) -> None:
        """Kill a worker."""
        self._session.send(m.Kill(self.current.pop(name).serial))

    def send(self, name: str, message: tuple[Any, ...]) -> None:
        """Tell a worker something."""
        process = self.current[name]
        if process.writer is None:
            process.unsent.append(message)
        else:
            m.send(process.writer, message)

    def _fork(self, process: Process) -> None:
        self._forked[process.serial] = process
        self._session.send(m.Fork(process.serial, self._control))

    def _on_spawner_message(self, message: Any) -> None:
        match message:
            case m.Forked(serial, pid):
                self._forked[serial].pid = pid
            case m.Exited(serial):
                process = self._forked.pop(serial)
                heir = self.current.get(process.name)
                if heir is process:
                    self._hear(Heard(process, message))
                elif heir is not None:
                    self._fork(heir)
            case None:
                for process in self._forked.values():
                    if process.pid is not None:
                        kill_worker(process.pid)
                self._forked.clear()
                self._hear(None)
        if not self._forked and not self.current:
            self._all_exited.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = self._connections[writer] = asyncio.create_task(self._listen(reader, writer))
        task.add_done_callback(lambda _: self._connections.pop(writer))

    async def _listen(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        process = None
        with closing(writer):
            async for message in m.received(reader):
                if isinstance(message, m.Hello) and (process := self._forked.get(message.serial)):
                    process.writer = writer
                    while process.unsent:
                        m.send(writer, process.unsent.pop(0))
                elif process is not None:
                    self._hear(Heard(process, message))

    async def _dismiss(self, server: asyncio.Server) -> None:
        for name in list(self.current):
            self.stop(name)
        self._all_exited.clear()
        if self._forked and not self._session.is_over:
            await self._all_exited.wait()
        server.close()
        for writer in list(self._connections):
            writer.transport.abort()
        await asyncio.gather(*self._connections.values())
