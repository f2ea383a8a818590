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
from operator import length_hint
from types import FunctionType, ModuleType
from typing import Any, TypeVar
from uuid import UUID

T = TypeVar("T")

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, Decimal, UUID}
    | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
)
"""Types whose instances never change."""

SCALARS = ATOMS - {str, bytes}
"""Those of them that have no length."""

_all_atoms = ATOMS.issuperset
_CONTAINERS = frozenset({list, set, dict})
_ITEM_BYTES = 32
_CODE = (type, FunctionType, ModuleType)
_PICKLE_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__")


def copy_of(item: T) -> T:
    """Return the item as it is now."""
    return item if type(item) in ATOMS else sized_copy(item)[0]


def sized_copy(item: Any) -> tuple[Any, int]:
    """Return the item as it is now, and about how many bytes it takes."""
    kind: Any = type(item)
    if kind in ATOMS:
        return item, _ITEM_BYTES + length_hint(item)
    if kind is tuple:
        copies, size_bytes = [], _ITEM_BYTES * (1 + len(item))
        for part in item:
            if type(part) is str:
                size_bytes += len(part)
            elif type(part) not in SCALARS:
                part, part_bytes = sized_copy(part)
                size_bytes += part_bytes
            copies.append(part)
        return tuple(copies), size_bytes
    if kind is list or kind is set:
        parts = item
    elif kind is dict or kind is Counter:
        parts = item.values()
    elif _is_numpys(kind) and not item.dtype.hasobject:
        return item.copy("K"), 4 * _ITEM_BYTES + item.nbytes
    elif isinstance(item, Enum):
        return item, _ITEM_BYTES
    elif is_plain_dataclass(kind):
        parts = vars(item).values()
    else:
        parts = item[:] if is_named_tuple(kind) else [item]
    size_bytes = _ITEM_BYTES * (1 + len(parts))
    for part in parts:
        if type(part) is str or type(part) is bytes:
            size_bytes += len(part)
        elif type(part) not in ATOMS:
            break
    else:
        if kind in _CONTAINERS:
            return item.copy(), size_bytes
        if isinstance(item, tuple):
            return item, size_bytes
        if kind is Counter:  # Its own `copy` is written in Python.
            dict.update(copied := dict.__new__(kind), item)
            return copied, size_bytes
        copied = object.__new__(kind)
        vars(copied).update(vars(item))
        return copied, size_bytes
    try:
        pickled = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        return pickle.loads(pickled), len(pickled)
    except (pickle.PicklingError, AttributeError):
        # Ten times slower, but it needs no importable class.
        return deepcopy(item), rough_size(item)


@lru_cache(maxsize=256)
def is_plain_dataclass(kind: type) -> bool:
    """Whether an instance is no more than its class and its `__dict__`."""
    return (
        dataclasses.is_dataclass(kind)
        and not any(vars(base).get("__slots__") for base in kind.__mro__)
        and all(getattr(kind, hook, None) is getattr(object, hook, None) for hook in _PICKLE_HOOKS)
    )


@lru_cache(maxsize=256)
def _is_numpys(kind: type) -> bool:
    """Whether this is NumPy's own array or one of its numbers. The driver may not have NumPy."""
    numpy = sys.modules.get("numpy") if kind.__module__ == "numpy" else None
    return numpy is not None and (kind is numpy.ndarray or issubclass(kind, numpy.number))


def is_named_tuple(kind: type) -> bool:
    """Whether an instance is no more than its class and its items, which `len` and `[]` tell."""
    return (
        issubclass(kind, tuple)
        and hasattr(kind, "_make")
        and not kind.__dictoffset__
        and kind.__len__ is tuple.__len__
        and kind.__getitem__ is tuple.__getitem__
    )


def rough_size(item: object) -> int:
    """Return the bytes of an item and of all that it holds, taken a level at a time."""
    size_bytes, seen, level = 0, set[int](), [item]
    while not _all_atoms(map(type, level)):
        size_bytes += sum([sys.getsizeof(part) for part in level if type(part) in ATOMS])
        holders = {id(part): part for part in level if type(part) not in ATOMS}
        level = [p for n, p in holders.items() if n not in seen and not isinstance(p, _CODE)]
        seen.update(holders)
        # An array that does not own its buffer leaves it out of getsizeof.
        size_bytes += sum(max(sys.getsizeof(part), _buffer_bytes(part)) for part in level)
        level = gc.get_referents(*level)
    return size_bytes + sum(map(sys.getsizeof, level))


def _buffer_bytes(item: Any) -> int:
    return item.nbytes if hasattr(type(item), "nbytes") and type(item.nbytes) is int else 0
