"""Records in memory, cut into map tasks by the user."""

from collections.abc import Iterable
from dataclasses import dataclass

from amr.model.errors import UsageError


@dataclass(frozen=True)
class Listed:
    """One iterable of records for each map task. The engine writes each to a scratch file."""

    tasks: tuple[Iterable[object], ...]


def splits(*tasks: Iterable[object]) -> Listed:
    """Make each list of records one map task."""
    for task in tasks:
        if isinstance(task, str | bytes) or not isinstance(task, Iterable):
            raise UsageError(
                f'splits takes lists of records, as in amr.splits(["a"], ["b"]), not {task!r}.'
            )
    return Listed(tasks)
