"""Stands, in a worker, for an object that could not travel.

What a job reaches is judged by its names, so it includes code that never runs in a worker, such as
a sink's `commit`. The refusal therefore comes when the object is used, and not before.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from amr.model.errors import UsageError

MOCK_ADVICE = (
    "is a mock, which cannot be sent to the workers. Run this test on amr.testing.InlineEngine, "
    "or patch with a plain function."
)
_OPERATIONS = (
    "getattribute setattr call bool len iter next contains getitem setitem delitem enter exit "
    "aenter aexit await eq ne lt le gt ge hash str repr format int float index fspath "
    "add radd sub rsub mul rmul truediv rtruediv instancecheck"
)
_used: list[str] = []


class Refused:
    """Raises `UsageError` at any use."""

    def __init__(self, message: str) -> None:
        object.__setattr__(self, "message", message)


def _refuse(self: Refused, *_: object, **__: object) -> NoReturn:
    _used[:] = [object.__getattribute__(self, "message")]
    raise UsageError(_used[0])


for _operation in _OPERATIONS.split():
    setattr(Refused, f"__{_operation}__", _refuse)


@contextmanager
def raising_refusals() -> Iterator[None]:
    """Raise a refusal again if the block hid it, in an `except` or as a skipped record."""
    _used.clear()
    yield
    if _used:
        raise UsageError(_used[0])


def is_mock(value: object) -> bool:
    """Whether `unittest.mock` made it."""
    mock = sys.modules.get("unittest.mock")
    return mock is not None and issubclass(type(value), mock.NonCallableMock)
