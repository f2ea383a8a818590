"""The `key=` and `value=` of `result.to_arrow` and `amr.Files`: which columns a pair becomes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from operator import countOf, itemgetter
from typing import TYPE_CHECKING, Any

from amr.formats.tables.arrays import array_of
from amr.formats.tables.stored import Buffers, Fields, Stored, column_in, objects_in
from amr.formats.values import Unwritable
from amr.model.columns import Column, as_list
from amr.model.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

Names = str | Sequence[str]


class ColumnNames:
    """One name makes one column. Several spread a tuple, or pick fields of a dict or dataclass."""

    def __init__(self, key: Names = "key", value: Names = "value") -> None:
        self.key, self.value = _checked(key, "key"), _checked(value, "value")
        self.all = [
            n for own in (self.key, self.value) for n in ([own] if isinstance(own, str) else own)
        ]
        if not self.all:
            raise UsageError("key=() and value=() leave no column. Name at least one.")
        if twice := [name for name in self.all if self.all.count(name) > 1]:
            raise UsageError(f"key and value name two columns {twice[0]!r}. Rename one of them.")

    @property
    def is_plain(self) -> bool:
        """Whether these are the default names."""
        return (self.key, self.value) == ("key", "value")

    def columns(self, keys: Column | Stored, values: Column | Stored) -> list[Column]:
        """Return a column for each name."""
        spread = [*_spread(keys, self.key, "key"), *_spread(values, self.value, "value")]
        return list(map(column_in, spread))

    def batch(self, keys: Column | Stored, values: Column | Stored) -> pa.RecordBatch:
        """Return pairs as Arrow columns."""
        import pyarrow as pa

        arrays = []
        for name, column in zip(self.all, self.columns(keys, values), strict=True):
            try:
                arrays.append(array_of(column))
            except Unwritable as error:
                hint = self._hint(name, column)
                error.args = (f"in the column {name!r}, {error}{hint}",)
                error.fits_as_columns = bool(hint)
                raise
        return pa.record_batch(arrays, self.all)

    def _hint(self, name: str, column: Column) -> str:
        if name not in (self.key, self.value) or not isinstance(column[0], tuple):
            return ""
        names = tuple(f"{name}_{number}" for number in range(1, len(column[0]) + 1))
        side = "key" if name == self.key else "value"
        return f"\nOr give each item of the tuples a column of its own: {side}={names!r:.200}."


def _checked(names: Names, side: str) -> str | tuple[str, ...]:
    if isinstance(names, str):
        return names
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return tuple(names)
    raise UsageError(
        f'{side}={names!r:.100} must be the name of a column, or several, as in ("hour", "url").'
    )


def _spread(column: Column | Stored, names: Names, side: str) -> list[Column | Stored]:
    if isinstance(names, str) or not names:
        return [column] if isinstance(names, str) else []
    if isinstance(column, Fields):
        if column.kind is tuple and len(column.columns) == len(names):
            return list(column.columns)
        if set(names) <= set(column.names):
            return [column.columns[column.names.index(name)] for name in names]
    items: list[Any] = (
        objects_in(column) if isinstance(column, Buffers | Fields) else as_list(column)
    )
    is_tuples = countOf(map(type, items), tuple) == len(items)
    if not (is_tuples and countOf(map(len, items), len(names)) == len(items)):
        items = [_row(item, names, side) for item in items]
    return [list(map(itemgetter(index), items)) for index in range(len(names))]


def _row(item: object, names: Sequence[str], side: str) -> Sequence[object]:
    if item is None:
        return [None] * len(names)
    if isinstance(item, tuple | list):
        if len(item) == len(names):
            return item
        reason, fix = f"has {len(item)} items", "Give one name for each item."
    elif isinstance(item, Mapping) or is_dataclass(item):
        try:
            return [item[n] if isinstance(item, Mapping) else getattr(item, n) for n in names]
        except (KeyError, AttributeError) as error:
            reason = f"has no field {getattr(error, 'name', None) or error.args[0]!r}"
            fix = f"Name only fields that every {side} has, or emit None for a missing one."
    else:
        reason = "is no tuple, dict or dataclass"
        fix = f"For a single column, give a single name: {side}={names[0]!r}."
    raise Unwritable(item, f"{reason}, but {side}={names!r}", fix)


KEY_AND_VALUE = ColumnNames()
