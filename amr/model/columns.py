"""Blocks of records and pairs, as sources and sinks exchange them with tasks."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import repeat
from operator import iadd, setitem
from typing import Any

Column = Any
"""A list of any objects, or a `pyarrow.Array` of int64, float64, bool, large_string, large_binary
or null, whose `to_pylist()` gives exactly the user's objects."""


def as_list(column: Column) -> list[Any]:
    """Return a column's objects."""
    return column if isinstance(column, list) else column.to_pylist()


@dataclass(frozen=True)
class Pairs:
    """Some pairs, as two columns of one length."""

    keys: Column
    values: Column

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(as_list(self.keys), as_list(self.values), strict=True)


def fields_of(rows: Iterable[Iterable[object]], width: int) -> list[list[object]]:
    """Return a column for each field of tuples of one width. This beats `zip` and `itemgetter`."""
    items: list[object] = reduce(iadd, rows, [])
    return [items[field::width] for field in range(width)]


def rows_of(
    names: Sequence[str], columns: Iterable[list[object]], count: int
) -> list[dict[str, object]]:
    """Return a dict for each row. Filling a column at a time beats `dict(zip(...))` per row."""
    rows = list(map(dict.copy, repeat(dict.fromkeys(names), count)))
    for name, column in zip(names, columns, strict=True):
        deque(map(setitem, rows, repeat(name), column), maxlen=0)
    return rows


def assembled(
    kind: Any, names: Sequence[str], columns: list[list[object]], count: int
) -> list[Any]:
    """Return tuples, named tuples, dicts or plain dataclasses from a column for each field."""
    if issubclass(kind, tuple):
        tuples = zip(*columns, strict=True) if columns else repeat((), count)
        return list(tuples if kind is tuple else map(tuple.__new__, repeat(kind), tuples))
    rows = rows_of(names, columns, count)
    if kind is dict:
        return rows
    objects: list[object] = list(map(object.__new__, repeat(kind, count)))
    deque(map(object.__setattr__, objects, repeat("__dict__"), rows), maxlen=0)
    return objects
