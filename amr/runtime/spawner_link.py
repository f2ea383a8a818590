"""The driver's side of the spawner: its process, and each run's connection to it."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from amr.engine.threads import to_the_end
from amr.model.errors import writing_to
from amr.runtime import messages as m

_LONGEST_SOCKET_FOLDER = 56
"""A socket's whole path may have about 100 bytes."""
_START = "import sys; sys.path[0] = sys.argv[1]; from amr.runtime.spawner import main; main(*sys.argv[2:])"


class Spawner:
    """The spawner process and its private folders. It belongs to no event loop."""

    def __init__(self) -> None:
        self.scratch = self.sockets = ""
        self._stack = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_alive(self) -> bool:
        """Whether it can take a run."""
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Start the process. It is not waited for: connections queue while it imports."""
        with ExitStack() as stack, socket.socket(socket.AF_UNIX) as listener:
            temporary = tempfile.gettempdir()
            with writing_to(temporary):
                self.scratch = self.sockets = tempfile.mkdtemp(prefix="amr-")
                stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
                if len(os.fsencode(temporary)) > _LONGEST_SOCKET_FOLDER:
                    self.sockets = tempfile.mkdtemp(prefix="amr-", dir="/tmp")
                    stack.callback(shutil.rmtree, self.sockets, ignore_errors=True)
                listener.bind(os.path.join(self.sockets, "spawner"))
            listener.listen(socket.SOMAXCONN)
            lifeline, far_end = socket.socketpair()
            with far_end:
                passed = (listener.fileno(), far_end.fileno())
                arguments = [
                    Path(__file__).parents[2],
                    *passed,
                    os.getpid(),
                    self.scratch,
                    self.sockets,
                ]
                stack.enter_context(lifeline)
                # Its own session keeps a terminal's Ctrl-C for the driver alone.
                self._process = subprocess.Popen(
                    [sys.executable, "-u", "-c", _START, *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    pass_fds=passed,
                    start_new_session=True,
                )
            stack.callback(self._wait, self._process)
            stack.callback(lifeline.shutdown, socket.SHUT_RDWR)
            self._stack = stack.pop_all()

    def stop(self) -> None:
        """End the process and every worker, and remove the folders."""
        self._process = None
        with suppress(OSError):
            self._stack.close()

    @staticmethod
    def _wait(process: subprocess.Popen[bytes]) -> None:
        process.send_signal(signal.SIGCONT)
        process.wait()

    @asynccontextmanager
    async def session(self) -> AsyncIterator["Session"]:
        """Open a run's connection. Leaving kills its workers and removes its folders."""
        with writing_to(self.scratch):
            scratch = tempfile.mkdtemp(prefix="", dir=self.scratch)
            sockets = os.path.join(self.sockets, os.path.basename(scratch))
            os.makedirs(sockets, 0o700, exist_ok=True)
        reader, writer = await asyncio.open_unix_connection(os.path.join(self.sockets, "spawner"))
        session = Session(writer, scratch, sockets)
        listening = asyncio.create_task(session.listen(reader))
        try:
            path = [os.path.abspath(entry) for entry in sys.path]
            session.send(
                m.Surroundings(path, os.getcwd(), dict(os.environ), list(map(str, sys.argv)))
            )
            for folder in (scratch, sockets):
                session.send(m.Own(folder))
            yield session
        finally:
            if not writer.is_closing():
                writer.write_eof()
            try:
                await to_the_end(listening)
            finally:
                writer.close()


class Session:
    """One run's connection to the spawner."""

    def __init__(self, writer: asyncio.StreamWriter, scratch: str, sockets: str) -> None:
        self._writer = writer
        self.scratch = scratch
        self.sockets = sockets
        self.is_over = False
        self._answered = asyncio.Event()
        self.on_message: Callable[[Any], None] = lambda _: None
        """Gets each message, and None when the spawner has gone."""

    def send(self, message: tuple[Any, ...]) -> None:
        """Tell the spawner something."""
        m.send(self._writer, message)

    async def ready(self) -> None:
        """Wait for the spawner to have started, so that a stage's times leave start-up out."""
        await self._answered.wait()

    async def listen(self, reader: asyncio.StreamReader) -> None:
        """Pass on what the spawner says, until it closes the connection."""
        async for message in m.received(reader):
            self._answered.set()
            self.on_message(message)
        self.is_over = True
        self._answered.set()
        self.on_message(None)
