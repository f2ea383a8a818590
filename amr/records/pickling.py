"""Pickles that carry users' objects between processes.

A class from a script or a notebook cannot be imported by name, and cloudpickle would put its whole
definition into every value. So the classes in a job travel once, with the job, and values refer to
them by token. That also gives the driver its own classes back, untouched.
"""

import io
import marshal
import math
import os
import pickle
import sys
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import _lru_cache_wrapper as _CachedFunction
from functools import cached_property, lru_cache
from operator import length_hint
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, Protocol, Self
from weakref import WeakKeyDictionary, WeakValueDictionary

import cloudpickle

from amr.caller import shipment
from amr.caller.feedback.relay import open_relay
from amr.caller.origins import is_named_in, worker_can_import
from amr.caller.task_state import CallerState
from amr.model.settings.cores import usable_cores
from amr.model.settings.options import Options

_PROTOCOL = 5
_BUILT_IN = frozenset({tuple, list, dict, set, int, float, str, bytes, type(None)})
_NAMES_GLOBAL = pickle.STACK_GLOBAL[0]
_SMALL = 64
_DEFINITIONS = (type, FunctionType, _CachedFunction)
_CODE = (*_DEFINITIONS, CodeType, cached_property)
_classes: WeakValueDictionary[str, type] = WeakValueDictionary()
_tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_received: dict[type, tuple[str, bytes, str | None]] = {}
_job_tokens: dict[type, str] = {}
_needs_tokens: set[type] = set()
_by_value_lock = threading.RLock()
_KEY_NAME = "__amr_key_name__"
_key_names: WeakKeyDictionary[type, str | None] = WeakKeyDictionary()
_namesakes: Counter[str] = Counter()
_is_worker = False
_adopted = ExitStack()

unpack = pickle.loads


def pack(item: object) -> bytes:
    """Pickle a value in a worker, for a process that has shipped or received the same job."""
    kind, has_tokens = type(item), _job_tokens or _received
    is_small = has_tokens and kind in _BUILT_IN and length_hint(item) < _SMALL
    if kind not in _needs_tokens and (not has_tokens or is_small):
        try:
            packed = pickle.dumps(item, _PROTOCOL)
        except (pickle.PicklingError, AttributeError):
            _needs_tokens.add(kind)
        else:
            # Without that opcode it names no class or function. Data may hold the byte by chance.
            if not has_tokens or _NAMES_GLOBAL not in packed:
                return packed
    stream = io.BytesIO()
    _TokenPickler(stream, _PROTOCOL).dump(item)
    return stream.getvalue()


class _Stage(Protocol):
    @property
    def caller(self) -> CallerState: ...

    @property
    def options(self) -> Options: ...


def ship(stage: _Stage) -> bytes:
    """Pickle a stage in the driver, with the caller's state and a token for each class by value."""
    options = stage.options
    share = usable_cores() // max(options.mappers, options.reducers)
    threads = max(1, share) if options.clock == "real" else 1
    return shipment.pack(stage, stage.caller, threads, _JobPickler)


def shipped_classes(stage: object) -> tuple[type, ...]:
    """Return the classes that `ship` gives a token."""
    return tuple(shipment.classes_by_value(stage, _JobPickler).values())


class TooLarge(Exception):
    """A pickle passed its limit."""


class _LimitedStream(io.BytesIO):
    def __init__(self, most_bytes: float) -> None:
        self._most_bytes = most_bytes

    def write(self, data: Any) -> int:
        if self.tell() > self._most_bytes:
            raise TooLarge
        return super().write(data)


def pack_input(records: object, most_bytes: float = math.inf) -> bytes:
    """Pickle records in the driver, with the definitions that a worker cannot import.

    It gives up with `TooLarge` soon after `most_bytes`.
    """
    stream = _LimitedStream(most_bytes)
    with _InputPickler(stream) as pickler:
        pickler.dump(records)
    return stream.getvalue()


def receive(shipped: bytes, scratch: str | None = None) -> Any:
    """Load a stage in a worker, which takes on the caller's state until `release`.

    What tasks log goes to the stage's scratch folder, or to this worker's own `scratch`.
    """
    global _is_worker
    _is_worker = True
    release()
    stage: Any
    stage, classes = shipment.unpack(shipped, _adopted)
    open_relay(scratch or stage.scratch, _adopted)
    _classes.update(classes)
    _job_tokens.clear()
    _job_tokens.update({kind: token for token, kind in classes.items()})
    return stage


def release() -> None:
    """Give a worker its own state back, if it goes on to other work than amr's."""
    _adopted.close()


def key_name(kind: type) -> str | None:
    """Return a name that no other class has, and that is the same in every process of a run.

    The classes of one factory share a qualified name. Each is known by the global that holds it, or
    else by a number from the driver. One that a worker has made for itself has no such name.
    """
    if shipped := vars(kind).get(_KEY_NAME):
        return str(shipped)
    name = f"{kind.__qualname__} {kind.__module__}"
    if is_named_in(sys.modules.get(kind.__module__), kind):
        return name
    with _by_value_lock:
        if kind not in _key_names:
            place = _global_holding(kind)
            if place is None or f"{name} {place}" in _key_names.values():
                _namesakes[name] += 1
                place = None if _is_worker else f"{_namesakes[name]:06}"
            _key_names[kind] = place and f"{name} {place}"
        return _key_names[kind]


def _global_holding(kind: type) -> str | None:
    """Modules are listed as their imports end, so the one that made the class comes first."""
    for module in filter(lambda item: type(item) is ModuleType, list(sys.modules.values())):
        for name, value in list(vars(module).items()):
            if value is kind and worker_can_import(module):
                return f"{module.__name__}:{name}"
    return None


class DriverPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle's list of modules that go by value is global, so it is borrowed under a lock."""

    def __init__(self, stream: io.IOBase) -> None:
        # cloudpickle's own is a ChainMap, whose lookups run Python for every object.
        self.dispatch_table = dict(cloudpickle.Pickler.dispatch_table)
        super().__init__(stream, _PROTOCOL)
        self.classes: dict[str, type] = {}
        self._modules: list[ModuleType] = []

    def __enter__(self) -> Self:
        _by_value_lock.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        for module in self._modules:
            cloudpickle.unregister_pickle_by_value(module)
        _by_value_lock.release()

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, CodeType):
            # cloudpickle drops the file's name, which the user's traceback needs.
            return marshal.loads, (marshal.dumps(obj),)
        if type(obj) is cached_property:  # Before Python 3.12 it holds a lock.
            return cached_property, (obj.func,), {"attrname": obj.attrname}
        if not isinstance(obj, _DEFINITIONS):
            return NotImplemented
        module = sys.modules.get(obj.__module__)
        if module is not None and not worker_can_import(module):
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                self._modules.append(module)
        elif isinstance(obj, _CachedFunction) and is_named_in(module, obj):
            return NotImplemented
        if isinstance(obj, _CachedFunction):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and isinstance(obj, type):
            self.classes[_token(obj)] = obj
            return _completed(obj, reduced)
        return reduced


class _JobPickler(DriverPickler):
    def __init__(self, stream: io.IOBase, reduce: shipment.Reducer) -> None:
        super().__init__(stream)
        self._reduce = reduce

    def reducer_override(self, obj: object) -> object:
        reduced = self._reduce(obj)
        if reduced == shipment.BY_VALUE:
            return self._dynamic_function_reduce(obj)
        return reduced or super().reducer_override(obj)


class _InputPickler(DriverPickler):
    def reducer_override(self, obj: object) -> object:
        if not isinstance(obj, _CODE):  # Records and splits come by the million.
            return NotImplemented
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented or not isinstance(obj, type):
            return reduced
        return _defined, _definition(obj)


def _completed(kind: type, reduced: tuple[Any, ...]) -> tuple[object, ...]:
    """Add what cloudpickle drops: a class's full name and slots, an enum's aliases and fields."""
    if len(reduced) == 2:  # A built-in type without a name to import.
        return reduced
    make, arguments, state, _, _, set_state = reduced
    namespace = arguments[3]
    if issubclass(kind, Enum) or is_dataclass(kind):
        state[0][_KEY_NAME] = key_name(kind)
    if not issubclass(kind, Enum):
        state[0]["__qualname__"] = kind.__qualname__
        if "__slots__" in vars(kind) and NamedTuple not in vars(kind).get("__orig_bases__", ()):
            namespace["__slots__"] = vars(kind)["__slots__"]
        return reduced
    namespace.clear()
    fields = {}
    for name, member in kind.__members__.items():
        namespace[name] = member._value_
        state[0].pop(name, None)
        fields[name] = {n: v for n, v in vars(member).items() if not n[0] == n[-1] == "_"}
    return make, arguments, (set_state, state, fields), None, None, _fill_enum


def _fill_enum(kind: type[Enum], filling: tuple[Any, object, dict[str, dict[str, object]]]) -> None:
    set_state, state, fields = filling
    set_state(kind, state)
    for name, own in fields.items():
        vars(kind.__members__[name]).update(own)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


class _TokenPickler(pickle.Pickler):
    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, type) and obj.__module__ != "builtins":
            if obj in _job_tokens:
                return _class_for, (_job_tokens[obj],)
            if obj in _received or not goes_by_name(obj):
                if obj not in _received:
                    _received[obj] = _definition(obj)
                return _defined, _received[obj]
        if isinstance(obj, FunctionType) and obj.__module__ != __name__:
            return pickle.loads, (cloudpickle.dumps(obj),)
        return NotImplemented


@lru_cache(maxsize=256)
def goes_by_name(kind: type) -> bool:
    """Whether any process can import a class."""
    if kind.__module__.startswith("amr.") and "<" not in kind.__qualname__:
        return True  # Trying each of amr's own would cost every fresh worker a millisecond.
    with DriverPickler(io.BytesIO()) as pickler:
        return pickler.reducer_override(kind) is NotImplemented


def definition_of(kind: type) -> tuple[str, bytes]:
    """Return the token by which the driver knows a class, and the pickle of the class."""
    token, definition, _ = _received.get(kind) or _definition(kind)
    return _job_tokens.get(kind, token), definition


def class_from(token: str, definition: bytes) -> type:
    """Return the class of a `definition_of`: the very one, if it came from this process."""
    return _defined(token, definition, None)


def _class_for(token: str) -> type:
    return _classes[token]


def _token(kind: type) -> str:
    token = _tokens.setdefault(kind, os.urandom(6).hex())
    _classes[token] = kind
    return token


def _definition(kind: type) -> tuple[str, bytes, str | None]:
    """Return the token, the pickle and the global of a class that did not come with the job."""
    stream = io.BytesIO()
    with DriverPickler(stream) as pickler:
        pickler.dump(kind)
    return _token(kind), stream.getvalue(), _global_holding(kind) if _is_worker else None


def _defined(token: str, definition: bytes, place: str | None) -> type:
    """Load a class once: loading it again would write copies over its methods."""
    if (kind := _classes.get(token)) is None:
        with suppress(ImportError, AttributeError):
            kind = resolve_name(place) if place else None  # This process's own, and not a copy.
        if not isinstance(kind, type):
            kind = pickle.loads(definition)
        _classes[token], _received[kind] = kind, (token, definition, place)
    return kind
