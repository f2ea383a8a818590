"""The clocks that time a task."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from amr.report.measurements import Reading


@dataclass(frozen=True)
class Clocks:
    """Reads the time, the CPU time and the waits of the calling thread."""

    blocked_s: Callable[[], float] = float
    """Gives the time that it has waited for room to send."""
    cpu_s: Callable[[], float] = time.process_time

    def __call__(self) -> Reading:
        try:
            descriptor = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
        except OSError:  # Only Linux tells how long a thread has waited for a core.
            return Reading(time.monotonic(), self.cpu_s(), self.blocked_s(), 0.0)
        try:
            # Reading the CPU time often costs a thread its core. That wait must be on both clocks
            # or on neither, or it would pass for a wait of the task's own.
            cpu_s, queued_s = self.cpu_s(), _queued_s(descriptor)
            while True:
                now_s = time.monotonic()
                if queued_s == (queued_s := _queued_s(descriptor)):
                    return Reading(now_s, cpu_s, self.blocked_s(), queued_s)
        finally:
            os.close(descriptor)


def _queued_s(descriptor: int) -> float:
    """Return how long this thread has been ready to run but had no core."""
    return int(os.pread(descriptor, 100, 0).split()[1]) / 1e9
