"""Finds a column by its name as a user typed it."""

from collections.abc import Iterable, Sequence

from amr.model.errors import InputError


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
