"""A worker's last words: a few bytes on disk that say what it was doing if it dies."""

import mmap

from amr.model.errors import writing_to
from amr.schedule.tasks import Task

_FIELD_BYTES = 32


def read_crash_note(scratch: str, serial: int) -> tuple[Task | None, str | None]:
    """Return the last task that a worker started, and the `faults` step that killed it."""
    try:
        with open(_path(scratch, serial), "rb") as file:
            content = file.read()
    except OSError:
        return None, None
    task, fault = (
        field.strip(b"\0").decode() for field in (content[:_FIELD_BYTES], content[_FIELD_BYTES:])
    )
    return Task.named(task) if task else None, fault or None


def _path(scratch: str, serial: int) -> str:
    return f"{scratch}/worker-{serial}"


class CrashNote:
    """Written straight to the file, since a message could be lost with the process."""

    def __init__(self, scratch: str, serial: int) -> None:
        with writing_to(scratch), open(_path(scratch, serial), "w+b") as file:
            file.write(bytes(2 * _FIELD_BYTES))
            file.flush()
            self._mapped = mmap.mmap(file.fileno(), 0)

    def note_task(self, task: Task) -> None:
        """Record that a task is starting."""
        self._write(task.name, 0)

    def note_fault(self, during: str) -> None:
        """Record that the worker is about to be killed on purpose."""
        self._write(during, _FIELD_BYTES)

    def _write(self, text: str, offset: int) -> None:
        self._mapped[offset : offset + _FIELD_BYTES] = text.encode().ljust(_FIELD_BYTES, b"\0")
