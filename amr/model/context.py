"""What user code can see and count while a task runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from numbers import Integral, Real
from typing import Any

from amr.model.errors import AmrError, UsageError

MOST_COUNTERS = 100_000


@dataclass(frozen=True)
class Context:
    """The running task: the run's `params`, the input `path`, its name and its attempt, from 1."""

    params: Mapping[str, Any]
    path: str | None
    task: str
    attempt: int


@dataclass
class Pulse:
    """Signs of progress, read from another thread to tell a slow task from a stalled one."""

    beats: int = 0
    input_bytes: int = 0
    position: Callable[[], object] = tuple
    """Says where the innermost loop is, so that the loop itself need not count."""


@dataclass
class Scope:
    """Everything that one attempt's user code reads and writes."""

    context: Context
    pulse: Pulse = field(default_factory=Pulse)
    counters: dict[tuple[str, str], float] = field(default_factory=dict)
    skipped: list[dict[str, str]] = field(default_factory=list)
    may_skip: int = 0
    stage: Any = None
    """The `Stage`, for adapters that need its options or its scratch folder."""
    split: Any = None
    """The `Split` of a map task, for the same adapters."""
    task_number: int = 0
    """The number in the task's name, for the same adapters."""
    is_map: bool = False
    totals: dict[str, int] = field(default_factory=dict)
    """What a `BlockMapper` adds to amr's own counters, such as `combine_input_records`."""
    caller_state: Callable[[], AbstractContextManager[None]] = nullcontext
    """Gives the task the caller's decimal context, and random streams of its own."""


_scope: ContextVar[Scope] = ContextVar("amr task")
_process_scopes: list[Scope] = []


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    """Make a scope current, also for threads that user code starts."""
    token = _scope.set(scope)
    _process_scopes.append(scope)
    try:
        with scope.caller_state():
            yield
    finally:
        _process_scopes[:] = [other for other in _process_scopes if other is not scope]
        _scope.reset(token)


def current_scope() -> Scope | None:
    """Return the scope of the running task, if any."""
    return _scope.get(None) or (_process_scopes[-1] if _process_scopes else None)


def context() -> Context:
    """Return the running task's `params`, `path`, `task` and `attempt`."""
    scope = current_scope()
    if scope is None:
        raise UsageError(
            "amr.context() works only inside a map, combine or reduce function. "
            "In a unit test, use: with amr.testing.task_context(params=...):"
        )
    return scope.context


def beat() -> None:
    """Show that the running task is making progress."""
    if scope := current_scope():
        scope.pulse.beats += 1


def set_aside(place: str, error: AmrError) -> None:
    """Skip one bad record if `skip_bad_records` allows another, and raise its error if not."""
    scope = current_scope()
    if scope is None or not scope.may_skip:
        raise error
    if scope.stage and isinstance(error.__cause__, scope.stage.options.retry_types):
        raise error  # A temporary failure: the record itself may be good.
    if len(scope.skipped) >= scope.may_skip:
        error.args = (f"More than skip_bad_records={scope.may_skip} records failed.\n{error}",)
        raise error
    scope.skipped.append({"place": place, "error": str(error).partition("\n")[0]})


class Counter:
    """A named total. Only committed attempts add to it."""

    __slots__ = ("_name",)

    def __init__(self, group: str, name: str) -> None:
        self._name = (group, name)

    def increment(self, n: float = 1) -> None:
        """Add `n`. Outside a task, as in a plain unit test of a mapper, this does nothing."""
        if type(n) is not int:
            if not isinstance(n, Real):
                raise TypeError(f"a counter is incremented by a number, not by {n!r}")
            n = int(n) if isinstance(n, Integral) else float(n)
        if scope := current_scope():
            scope.counters[self._name] = scope.counters.get(self._name, 0) + n
            scope.pulse.beats += 1
            if len(scope.counters) > MOST_COUNTERS:
                raise ValueError(f"a task may have {MOST_COUNTERS:,} counters; emit pairs instead")


def counter(group: str | Enum, name: str | None = None) -> Counter:
    """Return the counter with this group and name, or the one that an enum member names."""
    if isinstance(group, Enum) and name is None:
        return Counter(type(group).__name__, group.name)
    if name is None:
        raise UsageError(f'A counter needs a group and a name: amr.counter({group!r}, "name").')
    return Counter(str(group), str(name))
