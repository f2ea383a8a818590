"""Turns what user code raised into one message, with the place and without amr's frames."""

import os
import reprlib
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from amr.model.errors import AmrError, TaskError

T = TypeVar("T")

USER_FAILURES = (Exception, SystemExit)
_PACKAGE = f"{os.path.dirname(os.path.dirname(__file__))}/"
_MOST_MESSAGE_CHARACTERS = 20_000

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120


def short(item: Any) -> str:
    """Return a repr that fits in a message."""
    return _short.repr(item)


def task_error(doing: str, error: BaseException) -> AmrError:
    """Return the error for a failure while `doing` something, such as "map failed at a.txt"."""
    if isinstance(error, AmrError):
        return error
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    trace = traceback.TracebackException.from_exception(error)
    headline = f"{type(error).__name__}: {trace}".removesuffix(": ")
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_PACKAGE)]
    details = "".join(trace.format()) if trace.stack else ""
    if isinstance(error, RecursionError) and not details:
        headline = "a value is nested too deeply to pickle. Keep it within 200 levels."
    message = f"{doing}: {headline[:2000]}\n{details[-_MOST_MESSAGE_CHARACTERS:]}"
    failure = TaskError(message.rstrip())
    failure.__cause__ = error
    return failure


@contextmanager
def blaming(doing: str | Callable[[], str]) -> Iterator[None]:
    """Report whatever the block raises as a failure of user code."""
    try:
        yield
    except USER_FAILURES as error:
        failure = task_error(doing if isinstance(doing, str) else doing(), error)
        raise failure from failure.__cause__


def blamed(items: Callable[[], Iterable[T]], doing: str) -> Iterator[T]:
    """Yield the items, and report a failure to produce one as a failure of user code."""
    with blaming(doing):
        yield from items()
