"""Users' values as plain nested tuples, which can be compared whatever their types."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping, Set
from enum import Enum
from typing import Any

import cloudpickle

_NAN = ("not a number",)


class Narrow(float):
    """A number that was computed in fewer than 64 bits."""


def frozen(value: Any, narrow: bool = False) -> Hashable:
    """Return a hashable form that is equal for equal values, and for NaNs."""
    if value is None or isinstance(value, str | int | bytes | Enum | type):
        return value
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        return frozen(value.tolist(), value.dtype.name in ("float16", "float32", "complex64"))
    if isinstance(value, float):
        return _NAN if value != value else Narrow(value) if narrow else value
    if isinstance(value, complex):
        return frozen((value.real, value.imag), narrow)
    if isinstance(value, tuple | list | deque):
        return tuple([frozen(item, narrow) for item in value])
    if isinstance(value, Mapping):
        return _unordered(value.items())
    if isinstance(value, Set):
        return _unordered(value)
    if state := value.__getstate__():
        return type(value).__name__, frozen(state)
    if isinstance(value, Hashable) and type(value).__eq__ is not object.__eq__:
        return value if value == value else _NAN
    return bytes(cloudpickle.dumps(value))


def _unordered(items: Iterable[object]) -> Hashable:
    return tuple(sorted(map(frozen, items), key=repr))
