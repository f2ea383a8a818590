"""A job, pickled together with the caller's state that it reaches.

A worker imports the user's modules afresh, and so would miss whatever the caller has done to them
since: a setting, a patch, a filled table. So after the job come the present values of the globals
and class attributes that it reaches (`reach.py`), in the same pickle, so that what is one object
here is one object there. The worker lays them over its import (`places.py`).

A value that cannot be pickled is taken apart if it is a dict or one of the user's objects. What
remains, such as a lock or a connection, is left to the worker's import, if that makes one like it.

The stream is a series of pickles. All but the first share one memo:

1. A header: the stamps of the user's files, and the settings, logging and coverage to adopt.
2. The job.
3. For each change, the name of its place, for errors, and then the change.
4. A `_Trailer`.

How a definition travels depends on its module's `Origin`: a SCRIPT, which no worker can import, the
user's OWN importable module, or an INSTALLED library. `home_of` is the module that a definition
names as its own, and `module_of` is the one whose globals it uses. Decorators make them differ.
"""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar
from functools import _lru_cache_wrapper
from pkgutil import resolve_name
from threading import local
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import NamedTuple, Protocol

from amr.caller import generators
from amr.caller.feedback.line_coverage import Measured
from amr.caller.feedback.messages import Messages
from amr.caller.functions import (
    Cell,
    Reduction,
    Script,
    cached_with,
    holds_one_result,
    on_module,
    stand_in_for,
)
from amr.caller.origins import (
    Origin,
    forget_stale_modules,
    home_of,
    is_named_in,
    module_of,
    origin_of,
    own_stamps,
    patched_name,
)
from amr.caller.places import (
    Change,
    Keep,
    Mark,
    Only,
    Place,
    Put,
    apply,
    fingerprint,
    members_of,
    per_thread,
)
from amr.caller.reach import Reach
from amr.caller.refusal import MOCK_ADVICE, Refused, is_mock
from amr.caller.settings import Settings
from amr.caller.task_state import CallerState
from amr.model.copies import ATOMS
from amr.model.errors import UsageError

BY_VALUE: Reduction = ()
"""Asks the pickler for its own copy of a function, with the globals that it names."""

_MOST_STEPS = 6
_OF_A_THREAD = (
    "cannot be sent to the workers: it belongs to a thread, and importing its module does not make "
    "the same. Pass it in params=, set it in Mapper.setup(), or use a contextvars.ContextVar."
)
_SINGLETONS = (
    *("os:environ", "dataclasses:MISSING", "dataclasses:_HAS_DEFAULT_FACTORY"),
    *("sys:__stdout__", "sys:__stderr__", "sys:stdin", "sys:stdout", "sys:stderr"),
)


class Pickler(Protocol):
    """A pickler that can send a script's definitions by value."""

    classes: dict[str, type]

    def dump(self, item: object, /) -> None: ...


Reducer = Callable[[object], Reduction | None]
NewPickler = Callable[[io.IOBase, Reducer], AbstractContextManager[Pickler]]
"""Makes a pickler that asks the reducer first."""


class _Shipment(NamedTuple):
    pickled: memoryview
    classes: dict[str, type]
    names: set[str]


class _Trailer(NamedTuple):
    """The last item of the stream: what is known only once everything else is pickled."""

    left: set[Place]
    """Places that tasks fill on first use, such as a connection. The worker keeps its own."""
    scripts: list[Script]
    state: CallerState | None
    streams: list[generators.Stream]
    classes: dict[str, type]


def pack(job: object, state: CallerState, threads: int, new_pickler: NewPickler) -> bytes:
    """Pickle a job, and fill in its `state`. `threads` limits a worker's numeric libraries."""
    shipment = _packed(job, state, new_pickler)
    settings = Settings.here(shipment.names, threads)
    header = pickle.dumps((own_stamps(), settings, Messages.here(), Measured.here()))
    return header + shipment.pickled


def classes_by_value(job: object, new_pickler: NewPickler) -> dict[str, type]:
    """Return the classes that `pack` sends whole, each by its token."""
    return _packed(job, None, new_pickler).classes


def _packed(job: object, state: CallerState | None, new_pickler: NewPickler) -> _Shipment:
    try:
        return _Packer(new_pickler, tries_each_value=False).pack(job, state)
    except Exception:
        # A failure spoils a pickle, so this time each value is first tried alone.
        return _Packer(new_pickler, tries_each_value=True).pack(job, state)


def unpack(pickled: bytes, undo: ExitStack) -> tuple[object, dict[str, type]]:
    """Load a job in a worker, and adopt the caller's state until `undo` is closed."""
    stream = io.BytesIO(pickled)
    stamps, settings, messages, measured = pickle.load(stream)
    forget_stale_modules(stamps)
    settings.adopt_environment(undo)
    messages.before_imports(undo)
    unpickler = pickle.Unpickler(stream)
    job, changes = unpickler.load(), []
    while isinstance(item := unpickler.load(), str):
        try:
            changes.append(unpickler.load())
        except Exception as error:
            raise UsageError(
                f"{item} cannot be unpickled: {type(error).__name__}: {error}. "
                "Create it inside the task, for example in Mapper.setup()."
            ) from error
    apply(changes, item.left, undo)
    stand_in_for(item.scripts, undo)
    settings.adopt(undo)  # Last, since imports add filters of warnings, and may warn.
    messages.adopt(undo)
    item.state.streams = item.streams
    item.state.report_coverage = measured and measured.start(undo)
    return job, item.classes


class _Discard(io.RawIOBase):
    def write(self, data: object) -> int:
        return 0


class _Packer:
    def __init__(self, new_pickler: NewPickler, tries_each_value: bool) -> None:
        self._new_pickler = new_pickler
        self._tries_each_value = tries_each_value
        self._reach = Reach()
        self._is_packing_state = False
        """False while the job is pickled, and True for the caller's state after it.

        The job has to travel, so it is pickled as cloudpickle would. The state replaces values that
        the worker's import has made. So its functions must use that import's globals, and a value
        whose copy would be wrong raises, which leaves the worker's own in place.
        """
        self._cells: dict[int, Cell] = {}
        self._generators: dict[int, generators.Generator] = {}
        self._scripts: dict[str, Script] = {}
        self._cached_seen: set[int] = set()
        self._kept: list[Place] = []
        self._names = _singletons()
        """For each object that goes by its name and not as a copy, that name."""
        self._plain: set[type] = set()
        """The classes whose instances need no attention. A table may hold millions."""

    def pack(self, job: object, state: CallerState | None) -> _Shipment:
        stream, reach = io.BytesIO(), self._reach
        if state:
            state.streams = []
        with self._new_pickler(stream, self._visit) as pickler:
            pickler.dump(job)
            self._is_packing_state = True
            for wanted in reach.changes():
                for change in self._sendable_changes(wanted):
                    pickler.dump(str(change.place))
                    pickler.dump(change)
            for named in reach.named_objects:
                if generators.is_generator(owner := getattr(named, "__self__", None)):
                    self._visit(owner)
            left = {place for kept in self._kept for place in reach.made_on_demand(kept)}
            streams = generators.streams_of([*self._generators.values()]) if state else []
            classes = dict(pickler.classes)
            scripts = [
                one._replace(definitions={**one.definitions}) for one in self._scripts.values()
            ]
            pickler.dump(_Trailer(left, scripts, state, streams, classes))
        if state:
            state.streams = streams
        return _Shipment(stream.getbuffer(), classes, reach.names | reach.packages)

    def _visit(self, item: object) -> Reduction | None:
        """Take note of an object on its way into the pickle, and reduce it if it is special."""
        kind = type(item)
        if kind in self._plain and id(item) not in self._names:
            return None
        if isinstance(item, _lru_cache_wrapper) and id(item) not in self._cached_seen:
            self._cached_seen.add(id(item))  # Mark first: the cached result may refer to it.
            is_users = origin_of(home_of(item)) is not Origin.INSTALLED
            if is_users and holds_one_result(item) and self._pickling_error(item()) is None:
                return cached_with, (item.__wrapped__, item())
        if generators.is_generator(item):
            self._generators[id(item)] = item
        elif issubclass(kind, FunctionType | type | ModuleType | _lru_cache_wrapper):
            home = home_of(item)
            is_named = is_named_in(home, item)
            self._reach.see(item, has_own_globals=not (is_named or self._is_packing_state))
            if home is not None and is_named:
                origin = origin_of(home)
                if origin is Origin.SCRIPT:
                    script = Script(home.__name__, vars(home).get("__file__"), {})
                    name = getattr(item, "__qualname__", "")
                    self._scripts.setdefault(script.name, script).definitions[name] = item
                elif (
                    origin is Origin.OWN
                    and not isinstance(item, type)
                    and self._uses_workers_import(item)
                ):
                    self._reach.see_wrapper(item)
                    return None
        elif not (
            callable(item)
            or is_mock(item)
            or _is_file(kind)
            or _needs_arguments(kind)
            or hasattr(kind, "__getattr__")
        ):
            self._plain.add(kind)
        return self._reduce(item)

    def _uses_workers_import(self, function: object) -> bool:
        """Whether a worker is to use its own import of a function that has a name."""
        if not isinstance(function, FunctionType):
            return True
        if (origin := origin_of(module_of(function))) is not Origin.OWN:
            return origin is Origin.INSTALLED
        return self._tries_each_value and self._pickling_error(function) is not None

    def _reduce(self, item: object) -> Reduction | None:
        kind = type(item)
        if is_mock(item):
            return Refused, (f"{item!r} {MOCK_ADVICE}",)
        if isinstance(item, FunctionType):
            return self._reduce_function(item)
        if issubclass(kind, type | BuiltinFunctionType) and (original := patched_name(item)):
            return resolve_name, (original,)  # A worker loads the job before it patches anything.
        if self._is_packing_state and _is_made_by_library(item):
            raise TypeError(f"a library made its class, {item!r}, at run time")
        if issubclass(kind, type | ModuleType):
            return None
        if name := self._names.get(id(item)):
            return resolve_name, (name,)
        if not self._is_packing_state:
            return None
        if _is_file(kind):
            raise TypeError("it is an open file")
        if _needs_arguments(kind):
            raise TypeError(f"pickle cannot make a {kind.__name__} without its arguments")
        if hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__"):
            # Pickle would ask the empty object for `__setstate__`, and such a class may recurse.
            reduced = item.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            if len(reduced) == 5 and isinstance(reduced[2], dict):
                return *reduced, _set_attributes
        return None

    def _reduce_function(self, function: FunctionType) -> Reduction | None:
        """Return how to send a function. None leaves it to cloudpickle: by name if it can."""
        module, home = module_of(function), home_of(function)
        origin = origin_of(module)
        if is_named_in(home, function) and origin_of(home) is not Origin.SCRIPT:
            if origin is Origin.INSTALLED:
                return None  # By name.
            if origin is Origin.SCRIPT:
                # A script's patch has taken the name of what it replaces, so it must go by value.
                # With no module it is generated code, which the worker's import makes too.
                return None if module is None else BY_VALUE
        elif origin is Origin.SCRIPT or not self._is_packing_state:
            return None  # By value, with its own globals, so that it needs no import.
        assert module is not None
        return on_module(function, module, self._cells)

    def _pickling_error(self, value: object) -> Exception | None:
        """Return why a value cannot be pickled. Named functions in it are checked on their own."""

        def reduce(item: object) -> Reduction | None:
            return None if item is not value and _can_go_by_name(item) else self._reduce(item)

        try:
            with self._new_pickler(_Discard(), reduce) as pickler:
                pickler.dump(value)
        except Exception as error:
            return error
        return None

    def _sendable_changes(self, change: Change) -> Iterator[Change]:
        """Yield a change or, if its value cannot be pickled, a `Keep` and changes for its parts."""
        if not isinstance(change, Put) or type(change.value) in ATOMS:
            yield change
            return
        place, value = change
        root = place.root if isinstance(place.root, ModuleType) else home_of(place.root)
        is_shared = origin_of(root) is Origin.INSTALLED
        if is_mock(value) or (type(value) is FunctionType and is_mock(vars(value).get("mock"))):
            yield Keep(place, "a mock", f"{place} {MOCK_ADVICE}", is_shared)
            return
        self._note_if_sentinel(place, value)
        may_fail = self._tries_each_value and (is_shared or not _can_go_by_name(value))
        if not may_fail or (error := self._pickling_error(value)) is None:
            yield change
            return
        refusal = (
            f"{place} cannot be sent to the workers ({error}), and importing its module does not "
            "make the same. Create it inside the task, for example in Mapper.setup(), from "
            "settings that can be pickled. Or run on amr.testing.InlineEngine."
        )
        members = members_of(value) if _has_parts(value) and len(place.steps) < _MOST_STEPS else {}
        yield Keep(place, fingerprint(value), refusal, is_shared)
        if isinstance(value, local):
            # Jobs are pickled on a thread of amr's, which cannot tell the caller's values from
            # those of other threads. So they are only compared with what the import gives.
            members, held = {}, per_thread(value)
            yield Only(place, [name for name, _ in held])
            for name, member in held:
                if self._reach.writes(name, member):
                    continue  # A cache or a count, of which each worker keeps its own.
                at, own = place.then(name), fingerprint(member, in_full=True)
                yield Keep(at, own, f"{at} {_OF_A_THREAD}", in_full=True)
                if type(member) not in ATOMS:
                    self._kept.append(at)
        if not members or not ATOMS.issuperset(map(type, members)):
            self._kept.append(place)
            self._reach.see_inside(value)
            return
        self._reach.see(type(value))
        yield Only(place, list(members))
        for step, member in members.items():
            if member is not Mark.ABSENT and member is not value:
                yield from self._sendable_changes(Put(place.then(step), member))

    def _note_if_sentinel(self, place: Place, value: object) -> None:
        """After `from library import MISSING`, a copy would not be the library's."""
        kind, name = type(value), place.steps[-1]
        if kind is object or (kind.__eq__ is object.__eq__ and getattr(value, "__dict__", 0) == {}):
            for module in list(sys.modules.values()):
                holds = type(module) is ModuleType and vars(module).get(str(name)) is value
                if holds and module is not place.root and origin_of(module) is Origin.INSTALLED:
                    self._names.setdefault(id(value), f"{module.__name__}:{name}")


def _singletons() -> dict[int, str]:
    return {id(resolve_name(name)): name for name in (*_SINGLETONS, *generators.global_names())}


def _is_file(kind: type) -> bool:
    """Pickling an open file or a memory map would copy all that it holds."""
    return kind is io.TextIOWrapper or kind.__name__ == "memmap"


def _needs_arguments(kind: type) -> bool:
    """Such an object, as a template of Jinja's, would pickle and then fail to load."""
    new: object = kind.__new__
    if not isinstance(new, FunctionType) or kind in copyreg.dispatch_table:
        return False
    hooks = ("__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__")
    has_hook = any(getattr(kind, name, None) is not getattr(object, name, None) for name in hooks)
    return not has_hook and new.__code__.co_argcount - len(new.__defaults__ or ()) > 1


def _is_made_by_library(item: object) -> bool:
    """A copy of such a class, as of those in a `ctypes.CDLL`, may pickle and then fail to load."""
    is_local = issubclass(type(item), type) and "<locals>" in getattr(item, "__qualname__", "")
    return is_local and origin_of(home_of(item)) is Origin.INSTALLED


def _can_go_by_name(item: object) -> bool:
    if not isinstance(item, FunctionType) or is_mock(item):
        return False
    return is_named_in(home_of(item), item) and origin_of(module_of(item)) is not Origin.SCRIPT


def _has_parts(value: object) -> bool:
    """A library's object is not taken apart: half of a connection's state is worse than none."""
    kind = type(value)
    if issubclass(kind, dict | SimpleNamespace | ContextVar) or kind.__module__ == "argparse":
        return True
    return not issubclass(kind, type) and origin_of(home_of(kind)) is Origin.OWN


def _set_attributes(item: object, attributes: dict[str, object]) -> None:
    vars(item).update(attributes)
