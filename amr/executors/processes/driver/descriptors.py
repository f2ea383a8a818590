"""Makes sure, before a run starts, that there is a file descriptor for each connection."""

import errno
import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from amr.model.errors import UsageError

_SPARE = 16
_AMPLE = 4096
"""Enough for the most workers, since an engine starts before it knows how many its runs have."""
_SYSTEM_MOSTS = (1 << 20, 1 << 16, 24576, 10240)
"""macOS calls its hard limit unlimited, and yet refuses more than one of these, by version."""
_lock = threading.Lock()
_reserved: list[int] = []


@contextmanager
def reserving(count: int) -> Iterator[None]:
    """Keep room for this many more descriptors, raising the soft limit if that is allowed."""
    with _lock:
        _make_room(sum(_reserved) + count)
        _reserved.append(count)
    try:
        yield
    finally:
        with _lock:
            _reserved.remove(count)


def raise_to_the_most() -> None:
    """Let this process, and the workers that it forks, open as many files as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in (hard, *(most for most in _SYSTEM_MOSTS if most > soft)):
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
            return


def _make_room(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        needed = len(os.listdir("/dev/fd")) + wanted + _SPARE
    except OSError as error:
        needed = (soft if error.errno == errno.EMFILE else 0) + wanted + _SPARE
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise UsageError(
            f"This run needs more file descriptors than the limit of {hard}. Use fewer mappers "
            f"and reducers, or raise it with: ulimit -n {max(2 * needed, _AMPLE)}"
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
