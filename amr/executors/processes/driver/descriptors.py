"""Makes sure, before a run starts, that the driver has a file descriptor for each worker."""

import errno
import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from amr.model.errors import UsageError

_SPARE = 16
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
            f"This run needs {needed} file descriptors, and the limit is {hard}. "
            "Use fewer mappers and reducers, or raise it with ulimit -n."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
