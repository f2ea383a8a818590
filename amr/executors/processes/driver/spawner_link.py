"""A run's connection to the spawner."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from amr.engine.threads import in_thread, to_the_end
from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.channel import LoopChannel
from amr.executors.processes.protocol.sockets import connect
from amr.executors.processes.spawner.process import Spawner
from amr.executors.processes.spawner.server import remove_folder
from amr.model.errors import UsageError, WorkerLost, writing_to

_WAKE_S = 0.25
_DIED = "The process that starts amr's workers died. The engine's next run starts a new one."


@asynccontextmanager
async def open_session(spawner: Spawner) -> AsyncIterator["Session"]:
    """Open a run's connection. Leaving kills its workers and removes its folders.

    If the spawner goes, the block is cancelled wherever it is, and raises the reason.
    """
    session = Session(spawner)
    try:
        async with asyncio.timeout(None) as block:
            try:
                session.open(lambda: block.reschedule(0))
                yield session
            finally:
                await session.close()
    except Exception:
        if session.was_closed:
            raise UsageError(
                "The engine was closed while this run was going. "
                "Await its runs before leaving the engine's block."
            ) from None
        if block.expired():
            raise WorkerLost(_DIED) from None
        raise


class Session:
    """One run's connection to the spawner."""

    def __init__(self, spawner: Spawner) -> None:
        self._spawner = spawner
        name = os.urandom(4).hex()
        self.scratch = os.path.join(spawner.scratch, name)
        self.sockets = os.path.join(spawner.sockets, name)
        self._channel: LoopChannel | None = None
        self._interrupt: Callable[[], None] | None = None
        self._answered = asyncio.Event()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.on_message: Callable[[m.Message | None], None] | None = None
        """Gets each message, and None when the spawner has gone."""

    @property
    def is_over(self) -> bool:
        """Whether the spawner has closed the connection."""
        return self._over.done()

    @property
    def was_closed(self) -> bool:
        """Whether the engine stopped the spawner, which then killed the workers itself."""
        return self._spawner.was_closed

    def open(self, interrupt: Callable[[], None]) -> None:
        """Connect, and make the run's folders. `interrupt` is called if the spawner goes."""
        try:
            connection = connect(self._spawner.address)
        except OSError as error:
            raise WorkerLost(_DIED) from error
        self._interrupt = interrupt
        self._channel = LoopChannel(connection, asyncio.get_running_loop(), self._hear)
        self._keep_awake()
        for folder in {self.scratch, self.sockets}:
            with writing_to(os.path.dirname(folder)):
                os.mkdir(folder, 0o700)
            self.send(m.Own(folder))
        try:
            path, folder = [os.path.abspath(entry) for entry in sys.path], os.getcwd()
        except FileNotFoundError:
            raise UsageError("The working folder has been removed: change to another.") from None
        argv = list(map(str, sys.argv))
        self.send(m.Surroundings(path, folder, dict(os.environ), argv, _umask()))

    async def close(self) -> None:
        """Return when the run's workers and folders are gone."""
        self._interrupt = None
        if self._channel is not None:
            self.send(m.End())
            await to_the_end(self._over)
        for folder in {self.scratch, self.sockets}:
            if os.path.exists(folder):  # The spawner died first.
                await in_thread(remove_folder, folder)

    def send(self, message: m.Message) -> None:
        """Tell the spawner something."""
        assert self._channel is not None
        self._channel.send(message)

    async def ready(self) -> None:
        """Wait for the spawner to have started, so that a stage's times leave start-up out."""
        await self._answered.wait()

    def _keep_awake(self) -> None:
        if not self.is_over:
            self._spawner.wake()
            asyncio.get_running_loop().call_later(_WAKE_S, self._keep_awake)

    def _hear(self, message: m.Message | None) -> None:
        if message is not None:
            self._answered.set()
        else:
            self._over.set_result(None)
            if self._interrupt is not None:
                self._interrupt()
        if self.on_message is not None:
            self.on_message(message)


def _umask() -> int | None:
    """Return the umask, on Linux. `os.umask` would change it for a moment, under every thread."""
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        return next((int(line[6:], 8) for line in status if line.startswith(b"Umask:")), None)
    return None
