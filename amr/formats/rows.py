"""Rows as dicts: finds a column by its name as a user typed it, and turns batches into rows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from amr.model.columns import rows_of
from amr.model.context import set_aside
from amr.model.errors import InputError
from amr.model.stores import Chunk

if TYPE_CHECKING:
    import pyarrow as pa


def columns_like(name: str, header: Iterable[object]) -> list[str]:
    """Return the column of this name, or else those that differ in case or outer spaces."""
    columns = [column for column in header if isinstance(column, str)]
    if name in columns:
        return [name]
    return [column for column in columns if column.strip().casefold() == name.strip().casefold()]


def resolve_column(name: str, header: Sequence[str], where: str = "The input") -> str:
    """Return the header's spelling of a column that a user named, or raise `InputError`."""
    found = columns_like(name, header)
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{where} has several columns like {name!r}: {found}. Name one exactly.")
    raise InputError(f"{where} has no column {name!r}. Its columns are {list(header)!r:.500}.")


def resolve_columns(names: Sequence[str], header: Sequence[str], where: str) -> dict[str, str]:
    """Return the user's spelling of each named column, by the header's spelling."""
    exact = set(header)
    return {name if name in exact else resolve_column(name, header, where): name for name in names}


def column_hint(error: BaseException, record: object) -> str:
    """Return a line that explains the `KeyError` of a missing column, or "" for other errors."""
    name = error.args[0] if isinstance(error, KeyError) and error.args else None
    if not isinstance(name, str) or not isinstance(record, dict) or name in record:
        return ""
    if found := columns_like(name, record):
        return f"This file spells the column {found[0]!r}, not {name!r}."
    if columns_like(name, record.values()):
        return (
            f"This row holds {name!r} as a value. For a title above the header, pass skip_lines=1."
        )
    if len(record) == 1 and (marks := [m for m in ";\t|" if m in str(*record.values())]):
        return f"The file was read as one column. Under a title, pass delimiter={marks[0]!r}."
    return f"The record's fields are {list(record)!r:.500}."


def refuse_repeats(names: Sequence[str], where: str, fix: str) -> None:
    """Raise `InputError` if two columns share a name, as a dict would keep only one."""
    seen = set()
    for name in names:
        if name in seen:
            raise InputError(f"{where} has two columns named {name!r}.\n{fix}")
        seen.add(name)


def objects_of(column: pa.Array) -> list[object]:
    """Return the objects in an Arrow column of any type, or raise `ValueError` with a way out."""
    import pyarrow as pa

    try:
        # With pandas, Arrow would drop the nanoseconds of a time. The cast refuses to.
        exact = column.cast(pa.time64("us")) if column.type == pa.time64("ns") else column
        objects: list[object] = exact.to_pylist()
    except OverflowError:
        raise ValueError(
            f"a value of {column.type} lies outside the range of Python's dates and times.\n"
            "map_batches takes it as it is"
        ) from None
    except ValueError as error:
        if column.type != pa.time64("ns") and "Nanosecond" not in str(error):
            raise
        raise ValueError(
            f"a column of {column.type} is finer than a microsecond, which Python's times cannot "
            'hold.\nIn map_batches, keep the nanoseconds with column.cast("int64"), or drop them '
            'with pyarrow.compute.floor_temporal(column, unit="microsecond")'
        ) from None
    return objects


def as_dicts(chunk: Chunk) -> Chunk:
    """Turn a batch into dicts. A row with a value that Python cannot hold is a bad record."""
    batch, names = chunk.records, chunk.records.schema.names
    with suppress(ValueError):
        rows = rows_of(names, map(objects_of, batch.columns), len(batch))
        return Chunk(rows, chunk.place, chunk.size_bytes)
    good = {}
    for index in range(len(batch)):
        row = {}
        try:
            for name, column in zip(names, batch.columns, strict=True):
                (row[name],) = objects_of(column[index : index + 1])
            good[index] = row
        except ValueError as error:
            place = chunk.place(index)
            set_aside(place, InputError(f"{place}, column {name!r}: {error}."))
    kept = list(good) or [0]
    return Chunk(list(good.values()), lambda at: chunk.place(kept[at]), chunk.size_bytes)
