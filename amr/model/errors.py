"""The errors that amr raises. Each crosses processes as text, since its cause may not pickle."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class AmrError(Exception):
    """The base of every error that amr raises."""

    stage: int | None = None
    """Which job of the run failed, from 0, as in `Progress.stage` and `report["stages"]`."""
    phase: str | None = None
    """One of "read", "map", "combine", "partition", "order_by", "reduce" or "write"."""
    place: str | None = None
    """Where in the data, as in "pets.txt, line 12" or "key 'cat'"."""

    table: object = None
    """From `amr.compare`, the comparison of the runs that had finished, if any had."""

    def at(self, phase: str | None, place: str | None = None) -> Self:
        """Set the `phase` and the `place`, unless they are known already, and return this error."""
        if self.phase is None:
            self.phase, self.place = phase, place
        return self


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


@contextmanager
def raising_as(kind: type[AmrError], doing: str) -> Iterator[None]:
    """Turn an error of the user's code in the driver into one of amr's, which names the step."""
    try:
        yield
    except AmrError:
        raise
    except Exception as error:
        raise kind(f"{doing} raised {type(error).__name__}: {error}") from error
