"""Times, decimals, enum members, counters and NumPy's values as one array, and back, exactly."""

from collections import Counter, deque
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from itertools import repeat
from operator import attrgetter, countOf, methodcaller, sub
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from amr.records.arrays import BINARY, TEXT, Array, binary_from, used_bytes
from amr.records.pickling import pack, unpack

_arguments_of = methodcaller("__getinitargs__")
_layout_of = attrgetter("dtype", "dtype.metadata", "shape", "strides")


class Coding(NamedTuple):
    """A type, and the fixed zone of its datetimes. These count microseconds from the year 1."""

    kind: Any
    zone: tuple[Any, ...] = ()
    """The arguments of a `timezone`. Zones themselves compare equal whatever their names."""
    dtype: str = ""
    """For NumPy's arrays and numbers, which are kept as their bytes."""
    shape: tuple[int, ...] = ()

    @staticmethod
    def of(kind: type, zone: Any) -> "Coding":
        """Return the coding for a `timezone`, or for None."""
        return Coding(kind, () if zone is None else _arguments_of(zone))

    @property
    def can_change(self) -> bool:
        """Whether the objects are mutable."""
        return self.kind in (Counter, np.ndarray)

    @property
    def first(self) -> datetime:
        """The moment that is counted from."""
        return datetime.min.replace(tzinfo=timezone(*self.zone) if self.zone else None)


def coded(items: list[Any], kind: type) -> tuple[Coding, Array] | None:
    """Return items of exactly this type as an array, if that gives them back."""
    if kind is date:
        return Coding(kind), pa.array(list(map(date.toordinal, items)), pa.int64())
    if kind is Decimal:
        return Coding(kind), pa.array(list(map(str, items)), TEXT)
    if kind is Counter:  # Pickled as itself, it runs Python code at both ends.
        return Coding(kind), pa.array(list(map(pack, map(dict, items))), BINARY)
    if kind is timedelta:
        try:
            return Coding(kind), _microseconds(items)
        except (pa.ArrowInvalid, OverflowError):  # Past 290,000 years.
            return None
    if kind is datetime and (coding := _one_coding(items)):
        return coding, _microseconds(list(map(sub, items, repeat(coding.first))))
    if issubclass(kind, Enum):
        numbers = {id(member): number for number, member in enumerate(kind)}
        array = pa.array(list(map(numbers.get, map(id, items))), pa.int64())
        return None if array.null_count else (Coding(kind), array)  # Flags may be combined.
    if kind is np.ndarray or (issubclass(kind, np.generic) and kind.__module__ == "numpy"):
        return _numpy_bytes(items, kind)
    return None


def decoded(coding: Coding, array: Array) -> list[object]:
    """Undo `coded`."""
    kind = coding.kind
    if coding.dtype:
        rows = used_bytes(array).view(coding.dtype).reshape(len(array), *coding.shape)
        return list(map(np.ndarray.copy, rows) if coding.shape else rows)
    if kind is Counter:
        counters: list[Any] = list(map(dict.__new__, repeat(kind, len(array))))
        deque(map(dict.update, counters, map(unpack, array.to_pylist())), maxlen=0)
        return counters
    if kind in (datetime, timedelta):
        spans: list[Any] = array.to_numpy().view("m8[us]").tolist()
        return spans if kind is timedelta else list(map(coding.first.__add__, spans))
    make = date.fromordinal if kind is date else kind if kind is Decimal else list(kind).__getitem__
    return list(map(make, array.to_pylist()))


def _numpy_bytes(items: list[Any], kind: type) -> tuple[Coding, Array] | None:
    first = items[0]
    if first.dtype.kind not in "biufc" or not first.dtype.isnative or first.dtype.metadata:
        return None
    if kind is np.ndarray and not (
        first.ndim
        and first.size
        and first.flags.c_contiguous
        and countOf(map(_layout_of, items), _layout_of(first)) == len(items)
    ):
        return None
    data = np.array(items, first.dtype).reshape(-1).view(np.uint8)
    coding = Coding(kind, dtype=first.dtype.char, shape=first.shape)
    return coding, binary_from(np.full(len(items), first.nbytes), data)


def _microseconds(spans: list[timedelta]) -> Array:
    array = pa.array(spans, pa.duration("us")).view(pa.int64())
    if array.to_numpy().min() == np.iinfo(np.int64).min:  # NumPy would read it as "not a time".
        raise OverflowError
    return array


def _one_coding(moments: list[datetime]) -> Coding | None:
    zones = list(map(attrgetter("tzinfo"), moments))
    kinds = set(map(type, zones))
    if any(map(attrgetter("fold"), moments)) or kinds not in ({NoneType}, {timezone}):
        return None
    if kinds == {NoneType}:
        return Coding(datetime)
    alike = len(set(map(_arguments_of, zones))) == 1
    return Coding.of(datetime, zones[0]) if alike else None
