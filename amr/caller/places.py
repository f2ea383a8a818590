"""Where a value of the caller's lives, and the changes that make a worker's import match.

A `Place` is a path such as `settings.LIMITS["rows"]`. The driver sends a list of changes, each for
one place: `Put` a value there, `Keep` the worker's own, or leave `Only` some members. `apply` makes
them in the worker, and notes how to undo each.
"""

import gc
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from enum import Enum, EnumType, auto
from functools import reduce
from queue import Queue, SimpleQueue
from threading import Event, local
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from amr.caller.origins import Origin, home_of, origin_of
from amr.caller.refusal import Refused
from amr.model.copies import ATOMS
from amr.model.errors import UsageError

if TYPE_CHECKING:
    import sqlite3

_ADDRESSES = ("name", "filename", "url", "dsn", "host", "_name")
"""Attributes that tell one file or connection from another."""
_OF_THE_PROCESS = ("rich", "tqdm", "logging", "ctypes")
"""The settings of these libraries follow from a process's terminal or its addresses in memory."""
_VARYING = re.compile(r"0x|\{")
"""An address in memory, or the order of a set, differs between processes."""
_LAYOUT = ("__slots__", "__match_args__", "_fields")
_DUCKDB_TABLES = """
    select format('"{}"."{}"."{}"', database_name, schema_name, replace(table_name, '"', '""')),
        sql, path is null
    from duckdb_tables() join duckdb_databases() using (database_name)
    union all select view_name, sql, false from duckdb_views() where not internal order by all
"""


class Mark(Enum):
    """A sentinel that survives pickling."""

    ABSENT = auto()


class Place(NamedTuple):
    """A module or a class, and the way from it to a value.

    A step is a dict's key, an attribute's name, or "get()" for the value of a `ContextVar`.
    """

    root: ModuleType | type
    steps: tuple[object, ...] = ()

    def __str__(self) -> str:
        start = self.root.__name__
        if isinstance(self.root, type):
            start = f"{self.root.__module__}.{self.root.__qualname__}"
        return ".".join([start, *map(str, self.steps)])

    def then(self, step: object) -> "Place":
        """Return the place one step further."""
        return Place(self.root, (*self.steps, step))

    @property
    def owner(self) -> "Place":
        """The place one step back."""
        return Place(self.root, self.steps[:-1])

    def read(self) -> object:
        """Return what this process has here."""
        root: object = self.root
        return reduce(_read, self.steps, root)


class Put(NamedTuple):
    """The caller has this value here."""

    place: Place
    value: object


class Keep(NamedTuple):
    """The caller's value cannot be pickled. The worker keeps its own if `fingerprint` matches."""

    place: Place
    fingerprint: str
    refusal: str
    is_shared: bool = False
    """Whether amr itself may use what is here, so that no `Refused` can stand in."""
    in_full: bool = False
    """Whether the fingerprint also spells out the value's contents."""


class Only(NamedTuple):
    """What is here has no members but these."""

    place: Place
    members: Collection[object]


Change = Put | Keep | Only


def members_of(owner: object) -> dict[object, object]:
    """Return each step from an object, with where it leads."""
    if isinstance(owner, ContextVar):
        return {"get()": owner.get(Mark.ABSENT)}
    return dict(owner if isinstance(owner, dict) else getattr(owner, "__dict__", {}))


def per_thread(value: local) -> list[tuple[str, object]]:
    """Return the attributes of all threads. Only the garbage collector can show them to another."""
    tables = (one for one in gc.get_referents(value) if type(one) is dict)
    threads = [own for one in tables for key, own in one.copy().items() if type(key) is not str]
    return [item for own in threads for item in own.copy().items()]


def fingerprint(value: object, depth: int = 2, in_full: bool = False) -> str:
    """Describe a value in words that two processes agree on if they made it in the same way."""
    kind = type(value)
    if kind in ATOMS:
        return repr(value)
    if issubclass(kind, local):  # Its attributes are compared one by one.
        return kind.__qualname__
    words: list[object] = [kind.__module__, kind.__qualname__, in_full and _spelled(value)]
    if isinstance(value, type):
        words += [base.__name__ for base in value.__mro__]
        words += [sorted(vars(value).get(name, ())) for name in _LAYOUT]
        if isinstance(value, EnumType):
            members: Iterable[Enum] = value.__members__.values()
            words += [(member.name, fingerprint(member.value)) for member in members]
    elif isinstance(value, FunctionType):
        words.append(value.__code__.co_qualname)
    elif isinstance(value, list | tuple) and depth:
        words += [fingerprint(item, depth - 1) for item in value]
    elif isinstance(value, getattr(sys.modules.get("sqlite3"), "Connection", ())):
        connection = cast("sqlite3.Connection", value)
        with suppress(Exception):  # It serves only the thread that opened it.
            path = connection.execute("PRAGMA database_list").fetchone()[2]
            words += [path, connection.in_transaction]
            if not path:  # The database is in memory, so a worker has only what the import put in.
                schema = connection.execute("PRAGMA schema_version").fetchone()[0]
                words += [schema, connection.total_changes]
    elif isinstance(value, getattr(sys.modules.get("duckdb"), "DuckDBPyConnection", ())):
        # A cursor is a second connection, and so leaves the caller's pending result alone.
        with suppress(Exception), cast(Any, value).cursor() as cursor:
            for name, definition, is_in_memory in cursor.execute(_DUCKDB_TABLES).fetchall():
                rows = f"select count(*), sum(hash(amr_row)) from {name} amr_row"
                words += [name, definition, is_in_memory and cursor.execute(rows).fetchall()]
    elif isinstance(value, Event):
        words.append(value.is_set())
    elif isinstance(value, Queue | SimpleQueue):
        words.append(value.qsize())
    elif kind.__module__.partition(".")[0] not in ("threading", "tempfile"):  # Random names.
        for name in _ADDRESSES:
            with suppress(Exception):
                if type(address := getattr(value, name)) is str or name == "url":
                    words.append(str(address))
        words += _settings(value)
    return repr(words)


def _settings(value: object) -> Iterator[str]:
    """Describe an object's public dicts, and what is named as an argument of its constructor.

    Those are its settings, such as `api_key`. Other attributes change with use, and say nothing.
    """
    if type(value).__module__.partition(".")[0] in _OF_THE_PROCESS:
        return
    held = getattr(value, "__dict__", {})
    if origin_of(home_of(type(value))) is Origin.INSTALLED:  # The user's own are sent in parts.
        for name, member in sorted(held.items()):
            if type(member) in (dict, ChainMap) and not name.startswith("_"):
                yield f"{name}={_spelled(member, depth=6)}"
    made_by = (vars(base).get("__init__") for base in type(value).__mro__)
    for code in (one.__code__ for one in made_by if isinstance(one, FunctionType)):
        for name in code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]:
            with suppress(Exception):  # Not a property, which may ask the machine.
                yield f"{name}={_spelled(held[name] if name in held else held[f'_{name}'])}"


def _spelled(value: object, depth: int = 3) -> str:
    """Return the contents of plain data and of objects that compare by value, or else nothing."""
    if type(value) in ATOMS:
        return repr(value)
    if isinstance(value, FunctionType):
        return value.__code__.co_qualname
    if isinstance(value, Mapping | Set | list | tuple):
        items = value.items() if isinstance(value, Mapping) else value
        return repr(sorted(_spelled(item, depth - 1) for item in items)) if depth else ""
    is_value = type(value).__eq__ is not object.__eq__
    return text if is_value and not _VARYING.search(text := repr(value)) else ""


def apply(changes: Iterable[Change], left: Collection[Place], undo: ExitStack) -> None:
    """Make the changes, except at or below the places `left`, which keep this process's values."""
    passed = set(left)
    for change in changes:
        place = change.place
        if any(Place(place.root, place.steps[: n + 1]) in passed for n in range(len(place.steps))):
            continue
        if isinstance(change, Put):
            _put(place, change.value, undo)
        elif isinstance(change, Only):
            owner = place.read()
            for step, value in members_of(owner).items():
                # Libraries note things of their own on a class, so only a method is taken away.
                is_removable = not isinstance(owner, type) or type(value) is FunctionType
                if step not in change.members and is_removable:
                    _put(place.then(step), Mark.ABSENT, undo)
        elif fingerprint(place.read(), in_full=change.in_full) != change.fingerprint:
            if change.is_shared:
                raise UsageError(change.refusal)
            _put(place, Refused(change.refusal), undo)
            passed.add(place)


def _put(place: Place, value: object, undo: ExitStack) -> None:
    owner, step = place.owner.read(), place.steps[-1]
    before = _read(owner, step)
    if value is before or (value is Mark.ABSENT and type(before) is ModuleType):
        return  # A package gains a member when its submodule is imported.
    try:
        undo.callback(_write(owner, step, value, before))
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"A worker cannot set {place}: {error}. {reload_advice(place)}") from None


def reload_advice(place: Place) -> str:
    """Return the advice for a module that no longer imports as it did for the caller."""
    module = place.root.__module__ if isinstance(place.root, type) else place.root.__name__
    return (
        f"If {module} was edited after this program imported it, "
        f"restart the program or call importlib.reload({module})."
    )


def _read(owner: object, step: object) -> object:
    if type(owner) is Refused:
        return Mark.ABSENT
    if isinstance(owner, FunctionType):
        return getattr(owner, str(step), Mark.ABSENT)
    if isinstance(owner, ContextVar):
        return owner.get(Mark.ABSENT)
    members = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
    return members.get(step, Mark.ABSENT)


def _write(owner: object, step: object, value: object, before: object) -> Callable[[], object]:
    """Set or remove a member, and return what undoes that."""
    if isinstance(owner, ContextVar):
        token = owner.set(value)
        return lambda: owner.reset(token)
    if isinstance(owner, type | FunctionType):
        if value is Mark.ABSENT:
            delattr(owner, str(step))
        else:
            setattr(owner, str(step), value)
    else:
        members = cast(dict[object, object], owner if isinstance(owner, dict) else vars(owner))
        if value is Mark.ABSENT:
            members.pop(step, None)
        else:
            members[step] = value
    return lambda: _write(owner, step, before, value)
