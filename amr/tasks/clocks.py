"""The clocks that time a task."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from amr.report.measurements import Reading


@dataclass(frozen=True)
class Clocks:
    """Reads the time, the CPU time and the waits of the calling thread."""

    blocked_s: Callable[[], float] = float
    """Gives the time that it has waited for room to send."""
    cpu_s: Callable[[], float] = time.process_time

    def __call__(self) -> Reading:
        return Reading(time.monotonic(), self.cpu_s(), self.blocked_s(), _queued_s())


def _queued_s() -> float:
    """Return how long this thread has been ready to run but had no core. Only Linux tells."""
    with suppress(OSError), open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
        return int(file.read(100).split()[1]) / 1e9
    return 0.0
