"""Checks of arguments, whose messages show the fix."""

import difflib
from collections.abc import Collection
from numbers import Integral

from amr.model.errors import UsageError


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


def suggest(word: str, choices: Collection[str]) -> str:
    """Return a sentence with the nearest choice, and one with them all."""
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{guess}The choices are: {', '.join(choices)}."
