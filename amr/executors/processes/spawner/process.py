"""The spawner's process, as its driver holds it. This imports little, so it can start first."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from amr.engine.standard_streams import fill_standard_descriptors
from amr.executors.processes.driver.descriptors import reserving
from amr.executors.processes.protocol.sockets import listen
from amr.executors.processes.spawner.preload import spawner_environment
from amr.model.errors import writing_to

_IMPORT_ROOT = __file__.rpartition("/amr/")[0]
_LONGEST_SOCKET_FOLDER = 56
"""A socket's whole path may have about 100 bytes."""
_START = (
    "import sys; sys.path[0] = sys.argv[1]; "
    "from amr.executors.processes.spawner.server import main; main(*sys.argv[2:])"
)


class Spawner:
    """The spawner process and its private folders. It belongs to no event loop."""

    def __init__(self) -> None:
        self.scratch = self.sockets = ""
        self.was_closed = False
        """Whether it was stopped while it was still alive."""
        self._stack = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_alive(self) -> bool:
        """Whether it can take a run. A cleaner of old temporary files may have been by."""
        is_running = self._process is not None and self._process.poll() is None
        return is_running and os.path.exists(self.address) and os.path.exists(self.scratch)

    @property
    def address(self) -> str:
        """The socket that runs connect to."""
        return os.path.join(self.sockets, "spawner")

    @staticmethod
    def started() -> "Spawner":
        """Start a process. It is not waited for: connections queue while it imports."""
        spawner = Spawner()
        spawner._start()
        return spawner

    def _start(self) -> None:
        fill_standard_descriptors()
        with reserving(0), ExitStack() as stack:
            with writing_to("the temporary folder"):
                temporary = tempfile.gettempdir()
            with writing_to(temporary):
                self.scratch = self.sockets = tempfile.mkdtemp(prefix="amr-")
                stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
                if len(os.fsencode(temporary)) > _LONGEST_SOCKET_FOLDER:
                    self.sockets = tempfile.mkdtemp(prefix="amr-", dir="/tmp")
                    stack.callback(shutil.rmtree, self.sockets, ignore_errors=True)
                listener = stack.enter_context(listen(self.address))
            lifeline, far_end = socket.socketpair()
            with listener, far_end:
                passed = (listener.fileno(), far_end.fileno())
                arguments = [
                    _IMPORT_ROOT,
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
                    env=spawner_environment(),
                    pass_fds=passed,
                    start_new_session=True,
                )
            stack.callback(self._wait, self._process)
            stack.callback(lifeline.shutdown, socket.SHUT_RDWR)
            self._stack = stack.pop_all()

    def stop(self) -> None:
        """End the process and every worker, and remove the folders."""
        self.was_closed |= self.is_alive
        self._process = None
        with suppress(OSError):
            self._stack.close()

    @staticmethod
    def _wait(process: subprocess.Popen[bytes]) -> None:
        process.send_signal(signal.SIGCONT)
        process.wait()


@contextmanager
def early_spawner() -> Iterator[Spawner]:
    """Start a spawner, to load its libraries while the driver does. See `Engine.around`."""
    spawner = Spawner.started()
    try:
        yield spawner
    finally:
        spawner.stop()
