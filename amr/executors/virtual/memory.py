"""Remembers each task that has really run by its inputs, so that it need not run again.

A run has a memory of its own, which spares backups and retries. `compare` lends its runs a shared
one, so that a sweep maps each split once and all its settings share the same noise.
"""

import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from amr.model.errors import writing_to
from amr.tasks.recordings import Recording


@dataclass
class Memory:
    """The recordings, and the folder that holds their segments and parts."""

    folder: str
    recordings: dict[Hashable, Recording] = field(default_factory=dict)


shared_memory: ContextVar[Memory | None] = ContextVar("amr memory", default=None)


@contextmanager
def remembering(parent: str | None) -> Iterator[None]:
    """Let the virtual runs of this block share their tasks, in a folder that goes when it ends."""
    with writing_to(parent or tempfile.gettempdir()):
        folder = tempfile.TemporaryDirectory(prefix="amr-", dir=parent, ignore_cleanup_errors=True)
    token = shared_memory.set(Memory(folder.name))
    try:
        yield
    finally:
        shared_memory.reset(token)
        folder.cleanup()
