"""A few bytes on disk that tell the driver what a worker was doing when it died."""

import mmap
import struct

from amr.model.errors import writing_to
from amr.schedule.tasks import Kind, Task

_NOTE = struct.Struct("<16pq16p")
"""The kind and the number of the last task, and the step of a fault."""


def read_crash_note(scratch: str, serial: int) -> tuple[Task | None, str | None]:
    """Return the last task that a worker started, and the `faults` step that killed it."""
    try:
        with open(_path(scratch, serial), "rb") as file:
            kind, number, fault = _NOTE.unpack(file.read())
    except (OSError, struct.error):
        return None, None
    return Task(Kind(kind.decode()), number) if kind else None, fault.decode() or None


def _path(scratch: str, serial: int) -> str:
    return f"{scratch}/worker-{serial}"


class CrashNote:
    """Written straight to the file, since a message could be lost with the process."""

    def __init__(self, scratch: str, serial: int) -> None:
        with writing_to(scratch), open(_path(scratch, serial), "w+b") as file:
            file.write(bytes(_NOTE.size))
            file.flush()
            self._mapped = mmap.mmap(file.fileno(), 0)

    def note_task(self, task: Task) -> None:
        """Record that a task is starting."""
        self._mapped[:] = _NOTE.pack(task.kind.encode(), task.number, b"")

    def note_fault(self, during: str) -> None:
        """Record that the worker is about to be killed on purpose."""
        self._mapped[:] = _NOTE.pack(*_NOTE.unpack(self._mapped)[:2], during.encode())
