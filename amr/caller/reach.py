"""Finds the globals and class attributes that a job can reach.

The pickler shows this every function, class and module that it meets. A function leads to the
globals that it names. A class or a module leads to those of its members whose names occur anywhere
in the code met so far. Their values are pickled in turn, and show more, until nothing is new. That
may find too much, which costs only time.
"""

import builtins
import gc
import sys
from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import cached_property, partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace

from amr.caller.code_names import ANY_ITEM, Names, names_in
from amr.caller.origins import Origin, home_of, is_named_in, module_of, origin_of
from amr.caller.places import Change, Keep, Mark, Only, Place, Put, fingerprint, reload_advice
from amr.caller.refusal import is_mock
from amr.model.copies import ATOMS

_ANY_GLOBAL = frozenset({"globals", "eval", "exec"})
_ANY_MEMBER = frozenset({"getattr", "vars", "__dict__", "attrgetter", "getmembers"})
_ANY_MODULE = frozenset({"import_module", "__import__", "modules"})
_METHODS = (FunctionType, staticmethod, classmethod, property, cached_property)
_IMMUTABLE_TYPE = 1 << 8
_MOST_HELD = 1000


class Reach:
    """Call `see` for what is pickled, and pickle what `changes` yields."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        """Every name in the user's code that was met."""
        self.packages: set[str] = set()
        """The packages that all this comes from."""
        self.named_objects: list[object] = []
        """The functions of installed modules that it names."""
        self._seen: dict[int, object] = {}
        self._places: set[Place] = set()
        self._waiting: deque[Change] = deque()
        self._unnamed: dict[ModuleType | type, set[str]] = {}
        """For each module and class, the members that no code has named yet."""
        self._assigning: list[Names] = []

    def see(self, item: object, has_own_globals: bool = False) -> None:
        """Take note of a class, a module, or a function, whose pickle may hold its globals."""
        if id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(home := item if isinstance(item, ModuleType) else home_of(item), ModuleType):
            self.packages.add(home.__name__.partition(".")[0])
        if isinstance(item, FunctionType):
            self._see_function(item, has_own_globals)
        elif isinstance(item, type):
            self._see_class(item)
        elif isinstance(item, ModuleType) and item is not sys:
            self._see_module(item)

    def see_inside(self, item: object) -> None:
        """Look for code in what is not pickled, such as the wrapper that a decorator made."""
        level = [item]
        for _ in range(4):
            held: list[object] = []
            for one in level:
                if issubclass(type(one), FunctionType | type | ModuleType):
                    self.see(one)
                if type(one) is FunctionType:
                    held += [*(one.__closure__ or ()), one.__defaults__, vars(one)]
                elif not issubclass(type(one), type | ModuleType):
                    referents = gc.get_referents(one)
                    held += [part for part in referents if not _is_globals(part)]
            level = held[:_MOST_HELD]

    def see_wrapper(self, wrapper: object) -> None:
        """Take note of a decorated function of the user's, which a worker finds by its name."""
        self.see_inside(wrapper)
        place = _home(wrapper)
        if place is None or place.read() is not wrapper:
            return
        self._waiting.append(Keep(place, fingerprint(wrapper), _differs(place)))
        inner = wrapper
        while inner is not None and len(place.steps) < 32:
            if isinstance(inner, FunctionType) and origin_of(module_of(inner)) is Origin.OWN:
                for name in ("__code__", "__defaults__", "__kwdefaults__"):
                    self._carry(place.then(name), getattr(inner, name))
            inner = getattr(inner, "__dict__", {}).get("__wrapped__")
            place = place.then("__wrapped__")

    def changes(self) -> Iterator[Change]:
        """Yield what a worker must change, which grows while it is pickled."""
        while True:
            while self._waiting:
                yield self._waiting.popleft()
            known = len(self._seen)
            for owner, unnamed in list(self._unnamed.items()):
                self._carry_named(owner, unnamed)
            if not self._waiting and len(self._seen) == known:
                return

    def made_on_demand(self, place: Place) -> list[Place]:
        """If the job's own code fills this place, return it with the places filled beside it.

        So a connection that is opened at its first use stays with the flag that says it is open.
        """
        places: list[Place] = []
        for names in self._assigning:
            for size in range(1, len(place.steps) + 1):
                at = Place(place.root, place.steps[:size])
                if at.steps[-1] in names.stored:
                    places += map(at.owner.then, names.stored)
            is_item = isinstance(place.owner.read(), dict) and ANY_ITEM in names.stored
            if is_item and place.steps[-2] in names.every:
                places.append(place)
        return places

    def writes(self, name: str, value: object) -> bool:
        """Whether the job's own code, as far as it was met, sets this attribute or fills it."""
        if type(value) is dict and "setdefault" in self.names:
            return True
        return any(
            name in names.stored or (type(value) is dict and ANY_ITEM in names.stored)
            for names in self._assigning
        )

    def _see_function(self, function: FunctionType, has_own_globals: bool) -> None:
        module = module_of(function)
        origin = origin_of(module)
        if origin is Origin.INSTALLED:
            return
        names = names_in(function.__code__)
        self.names |= names.every
        if names.stored and function.__name__ != "__init__":
            self._assigning.append(names)
        self.see(builtins)
        for imported in _imported_by(function, names):
            self.see(imported)
        if module is None or origin is Origin.SCRIPT or has_own_globals:
            return
        members = vars(module).copy()
        for name in sorted(members if names.globals & _ANY_GLOBAL else names.globals):
            if not _is_special(name) and (name in members or not hasattr(builtins, name)):
                self._carry(Place(module, (name,)), members.get(name, Mark.ABSENT))
        # Pickle finds a function by its name, so that must lead to the copy.
        if (home := _home(function)) and len(home.steps) == 1 and home.read() is function:
            self._carry(home, function)

    def _see_class(self, kind: type) -> None:
        for base in (*kind.__bases__, type(kind)):
            self.see(base)
        home = home_of(kind)
        origin = origin_of(home)
        if origin is Origin.SCRIPT or kind.__flags__ & _IMMUTABLE_TYPE:
            return
        if not is_named_in(home, kind):
            return  # It is pickled whole.
        members = dict(vars(kind))
        self._unnamed[kind] = {name for name in members if not _is_special(name)}
        if origin is Origin.OWN:
            place = Place(kind)
            self._waiting.append(Keep(place, fingerprint(kind), _differs(place), is_shared=True))
            self._waiting.append(Only(place, list(members)))
            for name, value in members.items():
                # Python and libraries call methods whose names the user's code never mentions.
                is_method = name == "__init__" or _is_users(value) or is_mock(value)
                if (is_method and not _is_machinery(value)) or (name[0] != "_" and _is_data(value)):
                    self._carry(place.then(name), value)

    def _see_module(self, module: ModuleType) -> None:
        origin = origin_of(module)
        if origin is Origin.SCRIPT:
            return
        members = vars(module).copy()
        self._unnamed[module] = {name for name in members if not _is_special(name)}
        if origin is Origin.OWN:
            for name, value in members.items():
                # Handed to a library, as settings often are, a module is read under any name.
                if name == "__getattr__" or (type(value) in ATOMS and not _is_special(name)):
                    self._carry(Place(module, (name,)), value)

    def _carry_named(self, owner: ModuleType | type, unnamed: set[str]) -> None:
        module = owner if isinstance(owner, ModuleType) else home_of(owner)
        is_own = origin_of(module) is Origin.OWN
        takes_all = is_own and owner is module and self.names & _ANY_MEMBER
        for name in sorted(unnamed if takes_all else unnamed & self.names):
            unnamed.remove(name)
            place = Place(owner, (name,))
            value = place.read()
            if isinstance(owner, type) and _is_machinery(value, owner):
                continue
            if is_own or _may_be_replaced(place, value):
                self._carry(place, value)
            elif issubclass(type(value), type | ModuleType):
                self.see(value)
            elif callable(value):
                self.named_objects.append(value)

    def _carry(self, place: Place, value: object) -> None:
        if place not in self._places:
            self._places.add(place)
            self._waiting.append(Put(place, value))


def _home(function: object) -> Place | None:
    module = home_of(function)
    if module is None or origin_of(module) is not Origin.OWN:
        return None
    return Place(module, tuple(getattr(function, "__qualname__", "").split(".")))


def _differs(place: Place) -> str:
    return f"{place} is not what a worker gets by importing it. {reload_advice(place)}"


def _imported_by(function: FunctionType, names: Names) -> Iterator[ModuleType]:
    """Yield the loaded modules that the imports within a function may mean."""
    package = (function.__globals__.get("__package__") or "").split(".")
    for name in names.imports | (names.every if names.every & _ANY_MODULE else set()):
        relative = (".".join([*package[: n + 1], name]).rstrip(".") for n in range(len(package)))
        for candidate in (name, name.partition(".")[0], *relative):
            if isinstance(module := sys.modules.get(candidate), ModuleType):
                yield module


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_globals(item: object) -> bool:
    return type(item) is dict and "__builtins__" in item


def _is_machinery(value: object, owner: type | None = None) -> bool:
    """Slots, enum members and the fields of an ORM's model are tied to the class that made them."""
    kind = type(value)
    if kind is owner and issubclass(kind, Enum):
        return True
    is_method = issubclass(kind, _METHODS) or "__wrapped__" in getattr(value, "__dict__", ())
    return hasattr(kind, "__get__") and not is_method and not is_mock(value)


def _is_users(value: object) -> bool:
    """Whether this is a function that the user wrote, bare or wrapped."""
    kind = type(value)
    if isinstance(value, FunctionType) and kind is FunctionType:
        is_generated = value.__code__.co_filename == "<string>" and value.__name__[0] == "_"
        if origin_of(module_of(value)) is not Origin.INSTALLED and not is_generated:
            return True
    if issubclass(kind, staticmethod | classmethod | MethodType | property | cached_property):
        return any(_is_users(getattr(value, name, None)) for name in ("__func__", "fget", "func"))
    inner = vars(value).get("__wrapped__") if callable(value) and kind.__dictoffset__ else None
    return inner is not None and inner is not value and _is_users(inner)


def _is_data(value: object, depth: int = 3) -> bool:
    if type(value) is dict:
        return depth > 0 and all(_is_data(item, depth) for item in value.items())
    if isinstance(value, tuple | list | set | frozenset) and type(value).__module__ == "builtins":
        return depth > 0 and all(_is_data(item, depth - 1) for item in value)
    return type(value) in ATOMS


def _may_be_replaced(place: Place, value: object) -> bool:
    """Whether a member of an installed module or class may not be what its import gives."""
    kind, name = type(value), str(place.steps[-1])
    if _is_data(value):
        return not name.startswith("_")
    if is_mock(value) or _is_users(value) or kind is SimpleNamespace:
        return True
    if isinstance(value, partial):
        return _is_users(value.func)
    if kind is FunctionType and is_mock(vars(value).get("mock")):
        return True
    if issubclass(kind, ModuleType):
        return False
    if not issubclass(kind, type | FunctionType | BuiltinFunctionType):
        return home_of(kind) is not None and origin_of(home_of(kind)) is not Origin.INSTALLED
    home = home_of(value)
    if home is None or origin_of(home) is not Origin.INSTALLED:
        return home is not None
    # One library function in place of another, as in `json.loads = orjson.loads`.
    package = home.__name__.partition(".")[0]
    is_native = package == str(place).partition(".")[0] or package in sys.stdlib_module_names
    return is_named_in(home, value) and not (is_native and getattr(value, "__name__", "") == name)
