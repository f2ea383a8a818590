"""Blocks of records and pairs, as sources and sinks exchange them with tasks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import repeat
from operator import setitem
from typing import Any

from amr.model.errors import InputError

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


def rows_of(names: Sequence[str], columns: Iterable[list[Any]], count: int) -> list[dict[str, Any]]:
    """Return a dict for each row. Filling a column at a time beats `dict(zip(...))` per row."""
    rows = list(map(dict.copy, repeat(dict.fromkeys(names), count)))
    for name, column in zip(names, columns, strict=True):
        deque(map(setitem, rows, repeat(name), column), maxlen=0)
    return rows


def assembled(kind: Any, names: Sequence[str], columns: list[list[Any]], count: int) -> list[Any]:
    """Return tuples, named tuples, dicts or plain dataclasses from a column for each field."""
    if issubclass(kind, tuple):
        tuples = zip(*columns, strict=True) if columns else repeat((), count)
        return list(tuples if kind is tuple else map(tuple.__new__, repeat(kind), tuples))
    rows = rows_of(names, columns, count)
    if kind is dict:
        return rows
    objects: list[Any] = list(map(object.__new__, repeat(kind, count)))
    deque(map(object.__setattr__, objects, repeat("__dict__"), rows), maxlen=0)
    return objects


def record_batch(records: list[Any], place: Callable[[int], str]) -> Any:
    """Return records as Arrow columns: `line`, `key` and `value`, a dict's fields, or `value`."""
    import pyarrow as pa

    if all(isinstance(record, str) for record in records):
        columns = {"line": records}
    elif all(isinstance(record, dict) for record in records):
        names = dict.fromkeys(name for record in records for name in record)
        columns = {name: [record.get(name) for record in records] for name in names}
    elif all(isinstance(record, tuple) and len(record) == 2 for record in records):
        columns = {"key": [key for key, _ in records], "value": [value for _, value in records]}
    else:
        columns = {"value": records}
    try:
        for name, column in columns.items():
            _refuse_mixture(name, column)
        return pa.record_batch(columns)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"The records from {place(0)} on do not fit Arrow columns: {error}.\n"
            "Use map= in place of map_batches= for records of mixed types."
        ) from None


def _refuse_mixture(name: str, column: list[Any]) -> None:
    """Arrow would turn one type into the other, and so change values and merge keys."""
    kinds = set(map(type, column)) - {type(None)}
    if {str, bytes} <= kinds:
        raise TypeError(f"{name!r} holds both str and bytes")
    for temporal in (datetime, date, time, timedelta):
        if len({issubclass(kind, temporal) for kind in kinds}) > 1:
            raise TypeError(f"{name!r} holds both {temporal.__name__} and another type")
    if datetime in kinds and len({item.tzinfo is None for item in column if item}) > 1:
        raise TypeError(f"{name!r} holds datetimes both with and without a time zone")
