"""Turns what user code raised into one message, with the place and without amr's frames."""

import os
import re
import reprlib
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from amr.model.errors import AmrError, TaskError

T = TypeVar("T")

USER_FAILURES = (Exception, SystemExit)
_PACKAGE = f"{os.path.dirname(os.path.dirname(__file__))}/"
_MOST_MESSAGE_CHARACTERS = 20_000

_DOING = re.compile(
    r"(?P<phase>read|map|combine|partition|order_by|reduce|writ)\w* "
    r"(?:(?P<subject>.*) failed$|.*?\b(?:at|in|on) (?:the batch from )?(?P<place>.*))?",
    re.DOTALL,
)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 120


def short(item: object) -> str:
    """Return a repr that fits in a message."""
    return _short.repr(item)


def task_error(doing: str, error: BaseException) -> AmrError:
    """Return the error for a failure while `doing` something.

    That phrase gives its phase and place, as in "map failed at a.txt" or "reading a.txt failed".
    """
    phase = place = None
    if found := _DOING.match(doing):
        phase, place = found["phase"].replace("writ", "write"), found["place"] or found["subject"]
    if isinstance(error, AmrError):
        # Such an error may come from deeper down, and knows its own place better.
        return error.at(phase)
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    trace = traceback.TracebackException.from_exception(error)
    headline = f"{type(error).__name__}: {trace}".removesuffix(": ")
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith(_PACKAGE)]
    details = "".join(trace.format()) if trace.stack else ""
    if isinstance(error, RecursionError) and not details:
        headline = "a value is nested too deeply to pickle. Keep it within 200 levels."
    message = f"{doing}: {headline[:2000]}\n{details[-_MOST_MESSAGE_CHARACTERS:]}"
    failure = TaskError(message.rstrip()).at(phase, place)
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
