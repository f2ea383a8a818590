"""Quick copies and sizes of users' objects, so that later changes do not reach a buffer."""

import dataclasses
import datetime
import gc
import pickle
import sys
from collections import Counter
from copy import deepcopy
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, Decimal, UUID}
    | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
)
"""Types whose instances never change."""

_all_atoms = ATOMS.issuperset
_CODE = (type, FunctionType, ModuleType)
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__")


def copy_of(item: Any) -> Any:
    """Return the item as it is now."""
    kind: Any = type(item)
    if kind is tuple:
        return item if _all_atoms(map(type, item)) else tuple(map(copy_of, item))
    if kind in ATOMS:
        return item
    if kind is dict or kind is Counter:
        if _all_atoms(map(type, item.values())):
            return item.copy()
    elif kind is list or kind is set:
        if _all_atoms(map(type, item)):
            return item.copy()
    elif isinstance(item, Enum):
        return item
    elif is_plain_dataclass(kind):
        copied = object.__new__(kind)
        fields = vars(item)
        if _all_atoms(map(type, fields.values())):
            vars(copied).update(fields)
            return copied
    elif is_named_tuple(kind) and _all_atoms(map(type, item[:])):
        return item
    try:
        return pickle.loads(pickle.dumps(item, pickle.HIGHEST_PROTOCOL))
    except (pickle.PicklingError, AttributeError):
        # Ten times slower, but it needs no importable class.
        return deepcopy(item)


@lru_cache(maxsize=256)
def is_plain_dataclass(kind: type) -> bool:
    """Whether an instance is no more than its class and its `__dict__`."""
    return (
        dataclasses.is_dataclass(kind)
        and not any(vars(base).get("__slots__") for base in kind.__mro__)
        and all(getattr(kind, hook, None) is getattr(object, hook, None) for hook in _PICKLE_HOOKS)
    )


def is_named_tuple(kind: type) -> bool:
    """Whether an instance is no more than its class and its items, which `len` and `[]` tell."""
    return (
        issubclass(kind, tuple)
        and hasattr(kind, "_make")
        and not kind.__dictoffset__
        and kind.__len__ is tuple.__len__
        and kind.__getitem__ is tuple.__getitem__
    )


def rough_size(item: Any) -> int:
    """Return the bytes of an item and of all that it holds."""
    if type(item) in ATOMS:
        return sys.getsizeof(item)
    if type(item) is tuple and _all_atoms(map(type, item)):
        return 56 + sum(map(sys.getsizeof, item))
    size_bytes, seen, waiting = 0, set(), [item]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, _CODE):
            continue
        seen.add(id(item))
        # An array that does not own its buffer leaves it out of getsizeof.
        buffer_bytes = item.nbytes if hasattr(type(item), "nbytes") else 0
        size_bytes += max(sys.getsizeof(item), buffer_bytes if type(buffer_bytes) is int else 0)
        parts = gc.get_referents(item)
        if _all_atoms(map(type, parts)):
            size_bytes += sum(map(sys.getsizeof, parts))
        else:
            waiting += parts
    return size_bytes
