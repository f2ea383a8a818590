"""Names the `ulimit` behind a failure.

When processes, memory or descriptors run out, Python and its libraries can fail anywhere, each with
a different message. So errors are checked in one place, as they leave the run.
"""

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from amr.model.errors import AmrError, UsageError, WorkerLost

_NO_THREAD = ("can't start new thread", os.strerror(errno.EAGAIN))
_NO_MEMORY = (
    *("MemoryError", "bad_alloc", "failed to map segment", "Allocation error"),
    *("can't allocate", os.strerror(errno.ENOMEM)),
)
_FEW_PROCESSES = 1024
"""Nearly every system has a limit on processes. One above this is blamed only on clear signs."""


@contextmanager
def naming_limits() -> Iterator[None]:
    """Add the cause and the way out to an error that a limit has led to."""
    try:
        yield
    except Exception as error:
        if not (advice := _advice(error)):
            raise
        if isinstance(error, AmrError):
            error.args = (f"{error}\n{advice}",)
            raise
        raise UsageError(f"amr cannot run: {type(error).__name__}: {error}\n{advice}") from error


def _advice(error: Exception) -> str:
    said = f"{type(error).__name__}: {error}"
    if "ulimit" in said:
        return ""
    lacks_thread = any(sign in said for sign in _NO_THREAD)
    # A library that cannot load, or cannot start its threads, may just end the process.
    has_died = isinstance(error, WorkerLost) and "task_timeout" not in said
    lacks_memory = any(sign in said for sign in _NO_MEMORY) or isinstance(error, SystemError)
    advice = []
    processes, files = _limit(resource.RLIMIT_NPROC), _limit(resource.RLIMIT_NOFILE)
    is_low = processes is not None and processes <= _FEW_PROCESSES
    if processes is not None and (lacks_thread or (has_died and is_low)):
        advice.append(
            f"This user may have {processes} processes and threads in all. Raise that with "
            "ulimit -u, or use fewer mappers and reducers."
        )
    for flag, kind in (("v", resource.RLIMIT_AS), ("d", resource.RLIMIT_DATA)):
        if (size := _limit(kind)) and (lacks_memory or lacks_thread or has_died):
            advice.append(
                f"A process may have {size >> 20:,} MiB of address space, and libraries reserve "
                f"much more of that than they use. Raise it with ulimit -{flag}."
            )
    if os.strerror(errno.EMFILE) in said:
        advice.append(f"A process may have {files} open files. Raise that with ulimit -n.")
    if lacks_thread and not advice:
        advice.append("The system has no room for more processes or threads. See ulimit -a.")
    return "\n".join(advice)


def _limit(kind: int) -> int | None:
    soft = resource.getrlimit(kind)[0]
    return None if soft == resource.RLIM_INFINITY else soft
