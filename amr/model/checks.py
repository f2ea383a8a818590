"""Checks of arguments, whose messages show the fix."""

from collections.abc import Collection
from dataclasses import fields
from functools import wraps
from numbers import Integral
from typing import Any, TypeVar

from amr.model.errors import UsageError

T = TypeVar("T")


def check_count(value: object, name: str, least: int, most: int | None = None) -> int:
    """Return the value, which must be a whole number in range."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        count = int(value)
        if least <= count and (most is None or count <= most):
            return count
    span = f"of at least {least}" if most is None else f"from {least} to {most}"
    raise UsageError(f"{name}={value!r} must be a whole number {span}.")


def check_choice(value: object, name: str, choices: Collection[str]) -> None:
    """Refuse a value that is not one of the choices."""
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{name}={value!r} is not known. {suggest(str(value), choices)}")


def explains_arguments(cls: type[T]) -> type[T]:
    """Make a dataclass answer a wrong call with the fix, in place of Python's `TypeError`."""
    record: Any = cls
    given = [field for field in fields(record) if field.init and not field.metadata.get("inner")]
    names, most = [field.name for field in given], sum(not field.kw_only for field in given)
    build = record.__init__

    @wraps(build)
    def checked(self: T, /, *values: object, **named: object) -> None:
        if strays := named.keys() - record.__dataclass_fields__.keys():
            stray = min(strays)
            raise UsageError(f"amr.{cls.__name__} takes no {stray!r}. {suggest(stray, names)}")
        if len(values) > most:
            example = ", ".join(["..."] * most + [f"{name}=..." for name in names[most:]])
            raise UsageError(f"Give the arguments by name, as in amr.{cls.__name__}({example}).")
        build(self, *values, **named)

    record.__init__ = checked
    return cls


def name_of(function: object) -> str:
    """Return what a user calls a function, or an instance's class."""
    return str(getattr(function, "__name__", type(function).__name__))


def suggest(word: str, choices: Collection[str]) -> str:
    """Return a sentence with the nearest choice, and one with them all."""
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower(), choices, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}The choices are: {', '.join(choices)}."
