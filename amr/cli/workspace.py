"""What a command that runs jobs holds: its engine, a scratch folder and the real stdout."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amr.executors.processes.engine import Engine

_current: ContextVar["Workspace"] = ContextVar("amr workspace")


class Workspace:
    """While it is open, descriptor 1 is standard error, so no `print` can reach the pairs."""

    def __init__(self, stack: ExitStack, stdout: int) -> None:
        self._stack = stack
        self._engine: Engine | None = None
        self.stdout = stdout
        """The descriptor of the real standard output."""

    def engine(self, *libraries: str) -> "Engine":
        """Return the process engine, which is opened on first use, with these loaded."""
        if self._engine is None:
            from amr.executors.processes.spawner.process import early_spawner

            spawner = self._stack.enter_context(early_spawner(libraries))
            from amr.executors.processes.engine import Engine

            self._engine = self._stack.enter_context(Engine.around(spawner))
        return self._engine

    @cached_property
    def scratch(self) -> str:
        """A private folder. Inside the engine's, it goes even if this process is killed."""
        import tempfile

        parent = self._engine.scratch if self._engine else None
        return self._stack.enter_context(
            tempfile.TemporaryDirectory(prefix="amr-", dir=parent, ignore_cleanup_errors=True)
        )

    def print(self, text: object) -> None:
        """Write lines to the real standard output."""
        with open(self.stdout, "w", errors="backslashreplace", closefd=False) as stdout:
            print(text, file=stdout)


@contextmanager
def workspace() -> Iterator[Workspace]:
    """Open the command's workspace, or join the one that is open."""
    if space := _current.get(None):
        yield space
        return
    with ExitStack() as stack:
        sys.stdout.flush()
        stdout = os.dup(1)
        stack.callback(os.close, stdout)
        stack.callback(os.dup2, stdout, 1)
        os.dup2(2, 1)
        stack.enter_context(redirect_stdout(sys.stderr))
        space = Workspace(stack, stdout)
        stack.callback(_current.reset, _current.set(space))
        yield space
