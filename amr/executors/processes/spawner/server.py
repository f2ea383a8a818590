"""The process that forks an engine's workers, and clears up after them.

It is a fresh interpreter that imports the heavy libraries once and never runs user code, so a fork
is quick and carries nothing stale. Each run is one connection. When that ends, for any reason,
the run's workers are killed and its folders removed; when the lifeline closes, everything is.

From its second run on, it forks workers ahead of need. A spare has run no user code, and serves
one run. While it waits it rehearses a job, so that the real one need not copy shared pages.
"""

import gc
import os
import selectors
import shutil
import signal
import socket
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from amr.executors.processes.driver.descriptors import raise_to_the_most
from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.channel import Channel
from amr.executors.processes.spawner import preload
from amr.model.settings.cores import usable_cores

_PARENT_CHECK_S = 0.5
_MOST_SPARES = 4
_IDLE_S = 0.001
"""Spares are forked only when no run has had anything to ask for this long."""


@dataclass(eq=False)
class _Run:
    channel: Channel
    surroundings: m.Surroundings | None = None
    pids: dict[int, int] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)


class _Spare(NamedTuple):
    pid: int
    channel: Channel


class _Spawner:
    def __init__(self, listener: socket.socket, lifeline: int, driver: int) -> None:
        self._listener = listener
        self._lifeline = lifeline
        self._driver = driver
        self._runs: list[_Run] = []
        self._spares: list[_Spare] = []
        self._spares_wanted = 0
        self._most_spares = min(usable_cores(), _MOST_SPARES)
        self._has_served = False
        self._environ: dict[str, str] | None = None
        self._selector = selectors.PollSelector()
        self._signals = socket.socketpair()

    def serve(self) -> None:
        self._signals[1].setblocking(False)
        signal.set_wakeup_fd(self._signals[1].fileno(), warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        self._listener.setblocking(False)
        for source in (self._listener, self._lifeline, self._signals[0]):
            self._selector.register(source, selectors.EVENT_READ)
        try:
            while self._step():
                pass
        finally:
            self._read_pending_folders()
            for run in list(self._runs):
                self._end(run)
            while self._spares:
                _stop_spare(self._spares.pop())

    def _step(self) -> bool:
        for run in self._runs:
            writing = selectors.EVENT_WRITE if run.channel.unsent else 0
            self._selector.modify(run.channel.connection, selectors.EVENT_READ | writing, run)
        events = self._selector.select(_IDLE_S if self._spares_wanted else _PARENT_CHECK_S)
        if self._spares_wanted and not events:
            self._fork_spare()
        for key, _ in events:
            if key.fileobj == self._lifeline:
                return False
            if key.fileobj is self._listener:
                self._accept()
            elif key.data is not None:
                self._serve_run(key.data)
            elif signal.SIGTERM in self._signals[0].recv(4096):
                return False
            else:
                self._reap()
        # A fork of the driver may hold the lifeline open after the driver has died.
        return os.getppid() == self._driver

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while True:
                run = _Run(Channel(self._listener.accept()[0]))
                self._runs.append(run)
                self._selector.register(run.channel.connection, selectors.EVENT_READ, run)

    def _read_pending_folders(self) -> None:
        """A driver that died early may have named folders that were not yet read."""
        with suppress(OSError):
            self._accept()
        for run in self._runs:
            run.folders += [one.folder for one in run.channel.receive() if isinstance(one, m.Own)]

    def _serve_run(self, run: _Run) -> None:
        run.channel.flush()
        heard = run.channel.receive()
        is_over = run.channel.peer_has_gone or any(isinstance(one, m.End) for one in heard)
        for message in heard:
            match message:
                case m.Surroundings():
                    run.surroundings = message
                    run.channel.send(m.Ready())
                case m.Own(folder):
                    run.folders.append(folder)
                case m.Fork() if not is_over:
                    self._fork(run, message)
                case m.Kill(serial) if serial in run.pids:
                    kill_worker(run.pids[serial])
        if is_over:
            self._end(run)

    def _fork(self, run: _Run, order: m.Fork) -> None:
        surroundings = run.surroundings
        assert surroundings is not None
        self._adopt(surroundings)
        try:
            pid = self._use_spare(surroundings, order) or os.fork()
        except OSError as error:
            run.channel.send(m.Exited(order.serial, f"could not be started: {error.strerror}"))
            return
        if not pid:
            self._become_worker(lambda: (surroundings, order))
        run.pids[order.serial] = pid
        run.channel.send(m.Forked(order.serial, pid))
        if self._has_served and len(self._spares) + self._spares_wanted < self._most_spares:
            self._spares_wanted += 1

    def _use_spare(self, surroundings: m.Surroundings, order: m.Fork) -> int | None:
        """Pass an order to the oldest spare, and return its process id."""
        while self._spares:
            spare = self._spares.pop(0)
            spare.channel.receive()
            spare.channel.send(surroundings, order)
            if not spare.channel.peer_has_gone and not spare.channel.unsent:
                spare.channel.connection.close()
                return spare.pid
            _stop_spare(spare)
        return None

    def _fork_spare(self) -> None:
        def rehearse_and_wait() -> tuple[m.Surroundings, m.Fork]:
            from amr.executors.processes.worker.rehearsal import rehearse

            ours.close()
            rehearse()
            surroundings, order = _await_order(theirs)
            self._adopt(surroundings)
            return surroundings, order

        self._spares_wanted -= 1
        with suppress(OSError):  # A run that needs the process will say what is lacking.
            ours, theirs = socket.socketpair()
            with theirs:
                if not (pid := os.fork()):
                    self._become_worker(rehearse_and_wait)
                self._spares.append(_Spare(pid, Channel(ours)))

    def _adopt(self, surroundings: m.Surroundings) -> None:
        """Set the environment here, since each worker would copy two hundred pages to do it."""
        environ = surroundings.environ
        if surroundings.umask is not None:
            os.umask(surroundings.umask)
        if environ != self._environ:
            self._environ = environ
            os.environ.clear()
            os.environ.update(environ)
            time.tzset()

    def _become_worker(self, await_order: Callable[[], tuple[m.Surroundings, m.Fork]]) -> NoReturn:
        try:
            # A group of its own lets one signal end the worker and whatever it has started.
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            for held in (
                self._listener,
                *self._signals,
                *(run.channel.connection for run in self._runs),
                *(spare.channel.connection for spare in self._spares),
            ):
                held.close()
            os.close(self._lifeline)
            from amr.executors.processes.worker.main import work

            work(await_order)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        for run in self._runs:
            for serial, pid in list(run.pids.items()):
                reaped, status = os.waitpid(pid, os.WNOHANG)
                if reaped:
                    del run.pids[serial]
                    with suppress(OSError):
                        os.killpg(pid, signal.SIGKILL)
                    run.channel.send(m.Exited(serial, _describe(os.waitstatus_to_exitcode(status))))

    def _end(self, run: _Run) -> None:
        for pid in run.pids.values():
            kill_worker(pid)
        for pid in run.pids.values():
            os.waitpid(pid, 0)
        for folder in run.folders:
            remove_folder(folder)
        self._runs.remove(run)
        self._has_served = True
        self._selector.unregister(run.channel.connection)
        run.channel.connection.close()


def _await_order(connection: socket.socket) -> tuple[m.Surroundings, m.Fork]:
    channel, heard = Channel(connection), []
    with connection, selectors.PollSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        while not channel.peer_has_gone:
            selector.select()
            heard += channel.receive()
    match heard:
        case m.Surroundings() as surroundings, m.Fork() as order:
            return surroundings, order
    os._exit(1)  # The spawner has died.


def _stop_spare(spare: _Spare) -> None:
    spare.channel.connection.close()
    kill_worker(spare.pid)
    os.waitpid(spare.pid, 0)


def kill_worker(pid: int) -> None:
    """Kill a worker, which may not have made its group yet, and then its group."""
    for kill in (os.kill, os.killpg):
        with suppress(OSError):
            kill(pid, signal.SIGKILL)


def remove_folder(folder: str) -> None:
    """Move a folder aside first, so that a late writer neither adds to it nor publishes half."""
    with suppress(OSError):
        os.rename(folder, f"{folder}-gone")
        folder += "-gone"
    shutil.rmtree(folder, ignore_errors=True)


def _describe(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else "a signal"
    return f"was killed by {name} ({-code})"


def main(listener: str, lifeline: str, driver: str, extras: str, *folders: str) -> NoReturn:
    """Serve until the driver goes, then remove the engine's folders."""
    try:
        # Held back until `serve` can clear up.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        raise_to_the_most()
        gc.disable()
        preload.load_libraries(extras.split())
        # Collections would write to every shared page, in every worker.
        gc.freeze()
        gc.enable()
        _Spawner(socket.socket(fileno=int(listener)), int(lifeline), int(driver)).serve()
    except BaseException:
        traceback.print_exc()
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)
