"""Builds the batches that `map_batches` takes, and holds each column to one type in a run.

Arrow guesses a column's type from the values at hand, and bends the odd ones to fit. An answer
would then depend on where the input was cut. So values that Arrow would change are refused, a
reader may widen each batch to the `usual` types of its input, and `ColumnTypes` compares the
batches of all tasks.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import TYPE_CHECKING, Any

from amr.model.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Place = Callable[[int], str]
Path = tuple[str | None, ...]
"""A column's name, then the way to a value inside it: a field's name, or None for a list's item."""

MOST_CELLS = 8_000_000
_DECIMAL_DIGITS = 18  # Leaves room for the digits that Arrow's arithmetic adds, up to its 38.
_FAMILIES = (bool, str, bytes, datetime, date, time, timedelta, dict, list, tuple, set, frozenset)
_USE_MAP = "Use map= in place of map_batches= to get each record as it is."


class _Mixed(Exception):
    """A column holds several types. The arguments are its `Path` and their names."""


class _TooWide(ValueError):
    """The records together have too many fields. No single one is to blame."""


def record_batch(
    records: list[object], place: Place, usual: pa.Schema | None = None
) -> pa.RecordBatch:
    """Return records as Arrow columns: `line`, `key` and `value`, a dict's fields, or `value`.

    Only a reader that takes `types=` gives `usual`.
    """
    import pyarrow as pa

    def failure(count: int) -> pa.RecordBatch | Exception:
        try:
            return _batch(records[:count], usual or pa.schema([]))
        except (_Mixed, pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            return error
        except RecursionError:
            return ValueError("a value holds itself")

    if not isinstance(error := failure(len(records)), Exception):
        return error
    if isinstance(error, _TooWide):
        raise InputError(f"The batch from {place(0)} is too wide: {error}.\n{_USE_MAP}")
    # Find the shortest prefix that fails. Its last record is the one to report.
    count = bisect_left(range(len(records)), True, 1, key=lambda n: type(failure(n)) is type(error))
    if isinstance(error := failure(count), _Mixed):
        raise _mixed(error.args[0], error.args[1], f"at {place(count - 1)}", usual is not None)
    raise InputError(f"{place(count - 1)} does not fit Arrow columns: {error}.\n{_USE_MAP}")


def widest(*kinds: pa.DataType) -> pa.DataType | None:
    """Return the type that holds the values of all these, if Arrow knows one."""
    import pyarrow as pa

    try:
        schemas = [pa.schema({"": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


@dataclass
class ColumnTypes:
    """The type of each column so far, and where it was first seen. It holds nothing of Arrow's."""

    seen: dict[tuple[str, Path], tuple[str, str, bool]] = field(default_factory=dict)

    def note(self, schema: pa.Schema, member: str, where: str, takes_types: bool) -> None:
        """Take in a batch, or refuse it. Each `member` of a union has types of its own."""
        kinds = (leaf for own in schema for leaf in _leaves((own.name,), own.type))
        self.absorb(ColumnTypes({(member, at): (kind, where, takes_types) for at, kind in kinds}))

    def absorb(self, other: ColumnTypes) -> None:
        """Take in what another task has seen, or refuse it."""
        for key, (kind, where, takes_types) in other.seen.items():
            first, first_where, _ = self.seen.setdefault(key, (kind, where, takes_types))
            if kind != first:
                places = " and ".join(dict.fromkeys([first_where, where]))
                raise _mixed(key[1], [first, kind], f"in {places}", takes_types)


def _batch(records: list[Any], usual: pa.Schema) -> pa.RecordBatch:
    import pyarrow as pa

    if all(isinstance(record, dict) for record in records):
        columns = _fields(records, usual.names)
    elif all(isinstance(record, str) for record in records):
        columns = {"line": records}
    elif all(isinstance(record, tuple) and len(record) == 2 for record in records):
        columns = {"key": [key for key, _ in records], "value": [value for _, value in records]}
    else:
        columns = {"value": records}
    if not columns:  # Without a column, only this way keeps the number of rows.
        return pa.RecordBatch.from_struct_array(pa.array(records, pa.struct([])))
    kinds = dict(zip(usual.names, usual.types, strict=True))
    return pa.record_batch({n: _column(n, values, kinds.get(n)) for n, values in columns.items()})


def _fields(
    dicts: list[Mapping[str, object]], first: Sequence[str] = ()
) -> dict[str, list[object]]:
    names = dict.fromkeys(chain(first, *dicts))
    if len(dicts) * len(names) > MOST_CELLS:
        raise _TooWide(f"{len(dicts):,} records have {len(names):,} different fields")
    return {name: [item.get(name) for item in dicts] for name in names}


def _column(name: str, values: list[object], usual: pa.DataType | None) -> pa.Array:
    import pyarrow as pa

    _refuse_mixture((name,), values)
    array = pa.array(values)
    kind = array.type
    if pa.types.is_decimal(kind) and kind.precision < _DECIMAL_DIGITS:
        kind = pa.decimal128(_DECIMAL_DIGITS, kind.scale)
    if usual is not None and usual != kind:
        kind, known = widest(usual, array.type) or kind, dict(_leaves((name,), usual))
        for path, own in _leaves((name,), kind):
            if known.get(path, own) != own:
                raise _Mixed(path, [known[path], own])
    # Not a cast, which breaks nested columns of nulls.
    return array if kind == array.type else pa.array(values, kind)


def _refuse_mixture(path: Path, values: list[Any]) -> None:
    """Arrow would turn True into 1.0, a datetime into a date and one time zone into another."""
    kinds = set(map(type, values)) - {type(None)}
    families = set(map(_family, kinds))
    if families == {"datetime"}:
        families = {f"datetime in {item.tzinfo or 'no zone'}" for item in values if item}
        if any(getattr(item, "nanosecond", 0) for item in values):
            raise ValueError("a datetime is finer than a microsecond")
    elif families == {"time"} and any(item.tzinfo for item in values if item):
        raise ValueError("a time of day has a zone")
    if len(families) > 1:
        raise _Mixed(path, sorted(families))
    if families == {"dict"}:
        for name, inner in _fields(list(filter(None, values))).items():
            _refuse_mixture((*path, name), inner)
    elif families == {"list"}:
        _refuse_mixture((*path, None), list(chain.from_iterable(filter(None, values))))


def _family(kind: type) -> str:
    name = next((family for family in _FAMILIES if issubclass(kind, family)), kind).__name__
    if name in ("tuple", "set", "frozenset"):
        return "list"
    return "number" if hasattr(kind, "__float__") and name not in ("bool", "str") else name


def _leaves(path: Path, kind: pa.DataType) -> Iterator[tuple[Path, str]]:
    """Name the type at each path. Encodings such as "large" are left out, and so are nulls."""
    from pyarrow import types

    if types.is_dictionary(kind):
        yield from _leaves(path, kind.value_type)
    elif types.is_nested(kind):
        is_struct = types.is_struct(kind)
        yield path, "dict" if is_struct else "list"
        for inner in map(kind.field, range(kind.num_fields)):
            yield from _leaves((*path, inner.name if is_struct else None), inner.type)
    elif types.is_decimal(kind):
        yield path, f"decimal of scale {kind.scale}"
    elif not types.is_null(kind):
        yield path, str(kind).removeprefix("large_").removesuffix("_view")


def _mixed(path: Path, kinds: Collection[str], where: str, takes_types: bool) -> InputError:
    declared = "str"
    if set(kinds) == {"int64", "double"}:
        declared = "float"
    elif all(kind.startswith("decimal") for kind in kinds):
        scale = max(int(kind.split()[-1]) for kind in kinds)
        declared = f"lambda text: round(Decimal(text), {scale})"
    elif all(kind.startswith(("datetime", "timestamp")) for kind in kinds):
        declared = "lambda text: datetime.fromisoformat(text).astimezone(UTC)"
    for step in reversed(path):
        declared = f"[{declared}]" if step is None else f"{{{step!r}: {declared}}}"
    name = "".join("[]" if step is None else f".{step}" for step in path)[1:]
    fix = f"Declare it: types={declared}" if takes_types else "Give its values one type"
    return InputError(
        f"The column {name!r} holds both {' and '.join(list(kinds)[:2])}, {where}, but has one "
        f"type in all batches.\n{fix}\nOr: {_USE_MAP}"
    )
