"""Keeps the spawner of `amr.run` and `amr.run_sync` for a few idle seconds, so that a loop is warm.

A process keeps the environment, limits and streams that it started with. So the kept spawner serves
a run only if a new one would inherit the same. It ends when its time is up, or with the driver.
"""

import atexit
import os
import resource
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from amr.executors.processes.spawner.process import Spawner

_IDLE_S = 10.0
_LIMITS = [value for name, value in vars(resource).items() if name.startswith("RLIMIT_")]


class _Kept(NamedTuple):
    spawner: Spawner
    inherited: list[object]
    timer: threading.Timer


_kept: dict[int, _Kept] = {}
"""By process id, since a fork of the driver must leave its parent's spawner alone."""


@contextmanager
def lent_spawner() -> Iterator[Spawner]:
    """Lend the kept spawner or a new one, and keep it afterwards unless the block fails."""
    spawner = _take(inherited := _inherited_state()) or Spawner.started()
    try:
        yield spawner
    except BaseException:
        spawner.stop()
        raise
    timer = threading.Timer(_IDLE_S, stop_kept_spawner)
    timer.daemon = True
    kept = _Kept(spawner, inherited, timer)
    if _kept.setdefault(os.getpid(), kept) is not kept:  # An overlapping run has left its own.
        spawner.stop()
        return
    try:
        timer.start()
    except RuntimeError:  # There is no room for a thread, or Python is shutting down.
        stop_kept_spawner()


@atexit.register
def stop_kept_spawner() -> None:
    """End the kept spawner, if there is one."""
    _take(None)


def _take(inherited: list[object] | None) -> Spawner | None:
    """Return the kept spawner if it inherited the same, and otherwise end it."""
    if (kept := _kept.pop(os.getpid(), None)) is None:
        return None
    kept.timer.cancel()
    if kept.inherited == inherited and kept.spawner.is_alive:
        return kept.spawner
    kept.spawner.stop()
    return None


def _inherited_state() -> list[object]:
    """Return what a new spawner would take from this process."""
    inherited: list[object] = [dict(os.environ), list(sys.path)]
    inherited += [os.geteuid(), os.getegid(), os.nice(0), *map(resource.getrlimit, _LIMITS)]
    with suppress(OSError):
        inherited.append(tempfile.gettempdir())
        inherited += [os.fstat(stream)[1:3] for stream in (1, 2)]
    # Asking for the umask any other way changes it for a moment, under every thread.
    with suppress(OSError), open("/proc/self/status") as status:
        inherited += [line for line in status if line.startswith(("Umask", "Cpus_allowed:"))]
    return inherited
