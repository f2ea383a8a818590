"""The errors that amr raises. Each is one message, so it crosses processes as text."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class AmrError(Exception):
    """The base of every error that amr raises."""


class UsageError(AmrError):
    """A job or an option is wrong."""


class InputError(AmrError):
    """The input is missing or cannot be read."""


class OutputError(AmrError):
    """The output or a scratch file cannot be written."""


class TaskError(AmrError):
    """User code failed. The message has the phase, the place and the user's traceback."""


class WorkerLost(AmrError):
    """A worker died or stalled on every allowed attempt."""


class CombinerError(AmrError):
    """A combiner or aggregator changes the job's answer."""


ERRORS_BY_NAME = {error.__name__: error for error in AmrError.__subclasses__()}


@contextmanager
def writing_to(folder: object) -> Iterator[None]:
    """Report a failure to write scratch files."""
    try:
        yield
    except OSError as error:
        hint = " Free some space, or set TMPDIR." if error.errno == errno.ENOSPC else ""
        raise OutputError(
            f"Cannot write scratch files in {folder}: {error.strerror}.{hint}"
        ) from None
