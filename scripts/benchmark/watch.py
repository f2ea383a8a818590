"""Watches a tree of processes that the benchmark started: its peak memory and its deadline."""

import threading
import time
from contextlib import suppress
from typing import Any, Self

import psutil  # type: ignore[import-untyped]

_LEAST_PAUSE_S = 0.05
_PAUSE_PER_WORK = 50
"""Sampling takes at most a fiftieth of one core."""


def _tree(pid: int) -> list[Any]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def kill_tree(pid: int) -> None:
    """Kill a process and all that it started."""
    for process in _tree(pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _memory_bytes(pid: int) -> int:
    """Pages that forked workers share count once, where the system can tell."""
    total = 0
    for process in _tree(pid):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


class Watch:
    """Within its block, samples the tree's memory. Kills it at the limit, or on an exception."""

    def __init__(self, pid: int, limit_s: float) -> None:
        self.peak_bytes = 0
        self.expired = False
        self._pid = pid
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample)
        self._deadline = threading.Timer(limit_s, self._expire)

    def __enter__(self) -> Self:
        self._sampler.start()
        self._deadline.start()
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._deadline.cancel()
        self._done.set()
        self._sampler.join()
        if error_type:
            kill_tree(self._pid)

    def _expire(self) -> None:
        self.expired = True
        kill_tree(self._pid)

    def _sample(self) -> None:
        pause_s = _LEAST_PAUSE_S
        while not self._done.wait(pause_s):
            start_s = time.thread_time()
            self.peak_bytes = max(self.peak_bytes, _memory_bytes(self._pid))
            pause_s = max(_LEAST_PAUSE_S, (time.thread_time() - start_s) * _PAUSE_PER_WORK)
