"""The spawner's process, as its driver holds it. This imports little, so it can start first."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from amr.engine.limits import naming_limits
from amr.engine.standard_streams import fill_standard_descriptors
from amr.executors.processes.driver.descriptors import reserving
from amr.executors.processes.protocol.sockets import listen
from amr.executors.processes.spawner.preload import EXTRAS, spawner_environment
from amr.model.errors import writing_to

_IMPORT_ROOT = __file__.rpartition("/amr/")[0]
_LONGEST_SOCKET_FOLDER = 56
"""A socket's whole path may have about 100 bytes."""
_START = (
    "import sys; sys.path[:] = sys.argv[7:]; "
    "from amr.executors.processes.spawner.server import main; main(*sys.argv[1:7])"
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
    def started(wanted: Collection[str] = ()) -> "Spawner":
        """Start a process. It is not waited for: connections queue while it imports.

        It loads those of the `EXTRAS` that are `wanted`, or that this process has loaded.
        """
        spawner = Spawner()
        spawner._start([name for name in EXTRAS if name in wanted or name in sys.modules])
        return spawner

    def _start(self, extras: list[str]) -> None:
        fill_standard_descriptors()
        with naming_limits(), reserving(0), ExitStack() as stack:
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
                arguments: list[object] = [*passed, os.getpid(), " ".join(extras)]
                arguments += [self.scratch, self.sockets, *_import_path()]
                stack.enter_context(lifeline)
                # Its own session keeps a terminal's Ctrl-C for the driver alone.
                self._process = subprocess.Popen(
                    [sys.executable, *_flags(), "-u", "-c", _START, *map(str, arguments)],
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

    def wake(self) -> None:
        """Let the process go on if something has stopped it. Every run waits for its answers."""
        if process := self._process:
            process.send_signal(signal.SIGCONT)

    @staticmethod
    def _wait(process: subprocess.Popen[bytes]) -> None:
        process.send_signal(signal.SIGCONT)
        process.wait()


def _flags() -> list[str]:
    """Return this interpreter's options, such as -O. Filters of warnings travel with each job."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [flag for flag in flags if not flag.startswith("-W")]


def _import_path() -> list[str]:
    """Return the caller's order of imports, but with the folder of its script last.

    A `secrets.py` there would otherwise stand in for the standard module that NumPy imports.
    """
    own = [] if sys.flags.safe_path else ["", os.path.dirname(os.path.realpath(sys.argv[0]))]
    last = {os.path.realpath(folder) for folder in own} - {os.path.realpath(_IMPORT_ROOT)}
    path = [os.path.abspath(entry) for entry in sys.path]
    return [*sorted(path, key=lambda entry: os.path.realpath(entry) in last), _IMPORT_ROOT]


@contextmanager
def early_spawner(wanted: Collection[str] = ()) -> Iterator[Spawner]:
    """Start a spawner, to load its libraries while the driver does. See `Engine.around`."""
    spawner = Spawner.started(wanted)
    try:
        yield spawner
    finally:
        spawner.stop()
