"""Lets a unit test call a job's functions directly, as if a task were running."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from amr.model.context import Context, Scope, entered
from amr.model.errors import UsageError
from amr.model.settings.options import Options


class TaskContext:
    """What the functions that were called in a `task_context` block have counted."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def counters(self) -> dict[str, dict[str, float]]:
        """The totals by group and name, as in a report's `user_counters`."""
        groups: dict[str, dict[str, float]] = {}
        for (group, name), total in self._scope.counters.items():
            groups.setdefault(group, {})[name] = total
        return groups


@contextmanager
def task_context(
    params: Mapping[str, object] | None = None, path: str | os.PathLike[str] | None = None
) -> Iterator[TaskContext]:
    """Make `amr.context()` and counters work in this block, as in the first attempt of "map-0"."""
    if not isinstance(path, str | os.PathLike | None):
        raise UsageError(f"path={path!r} must be a str or a pathlib.Path.")
    checked = Options(params={} if params is None else params).params
    scope = Scope(Context(checked, None if path is None else os.fspath(path), "map-0", 1))
    with entered(scope):
        yield TaskContext(scope)
