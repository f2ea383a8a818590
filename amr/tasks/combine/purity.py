"""Makes a copy of a reducer whose calls have no effects, so that the guard can try it.

A reducer may write to a database, and must then see each group just once. So this looks at all that
its code names. Constants and well-known libraries of arithmetic stay. Functions, lists and dicts
are copied, and logging and printing are silenced. If it names anything else, there is no copy.
"""

import builtins
import copy
import dis
import logging
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass, replace
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Self, TypeVar, cast

import numpy as np

from amr.caller.code_names import with_nested
from amr.model.context import Context, Counter, context, counter
from amr.model.copies import ATOMS, is_named_tuple
from amr.model.job import Reducer

T = TypeVar("T")

_LIBRARIES = frozenset(
    {"builtins", "math", "statistics", "decimal", "fractions", "numpy", "datetime", "json", "re"}
    | {"bisect", "collections", "functools", "heapq", "itertools", "operator"}
)
_MODULES = _LIBRARIES | {"pyarrow", "pyarrow.compute"}
_REACHING_OUT = re.compile(
    r"open|input|exec|eval|breakpoint|[gs]etattr|globals|vars|__(?!name__)\w+__"
    r"|save\w*|tofile|dump|memmap|lib|random|set(err|context|_\w+)|getcontext"
    r"|write_\w+|output_stream|OSFile"
)
"""Names by which those libraries do more than compute."""
_MOST_COPIED = 20_000
"""A reducer that names a larger table is not worth the time to copy it."""


class _Unknown(Exception):
    """The reducer names something that may have effects."""


class _Silent:
    """Stands for a logger, a stream or `print`: it takes any call, and does nothing."""

    def __getattr__(self, name: str) -> Self:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: object, **__: object) -> Self:
        return self

    def __bool__(self) -> bool:
        return False


def harmless_copy(reducer: object, values: list[object]) -> object | None:
    """Return a reducer that can be called with copies of these values and harm nothing, or None."""
    with suppress(_Unknown):
        copier = _Copier()
        copier.copy(values)
        if not copier.needs_stand_ins:  # The values' own methods are called as they are.
            return _Copier().copy(reducer)
    return None


def _copied_context() -> Context:
    return replace(context(), params=_Copier().copy(dict(context().params)))


def _stand_in(item: object) -> object | None:
    if item is context:
        return _copied_context
    if item is sys.modules["amr"]:
        return SimpleNamespace(counter=counter, context=_copied_context)
    if item is sys:
        return SimpleNamespace(stdout=_Silent(), stderr=_Silent(), maxsize=sys.maxsize)
    is_voice = any(item is one for one in (print, logging, warnings, warnings.warn))
    return (
        _Silent() if is_voice or isinstance(item, logging.Logger | logging.LoggerAdapter) else None
    )


def _is_constant(item: object) -> bool:
    if isinstance(item, Enum | re.Pattern | Counter) or item is counter:
        return True
    if isinstance(item, ModuleType):
        return item.__name__ in _MODULES
    if isinstance(item, FunctionType | BuiltinFunctionType | type | np.ufunc | type(np.mean)):
        owner = getattr(item, "__self__", builtins)  # As of `seen.add`, a bound method.
        if (getattr(item, "__module__", "numpy") or "").split(".")[0].lstrip("_") in _LIBRARIES:
            return isinstance(owner, ModuleType) and not _REACHING_OUT.fullmatch(item.__name__)
    return isinstance(item, type) and (is_named_tuple(item) or is_dataclass(item))


class _Copier:
    def __init__(self) -> None:
        self.needs_stand_ins = False
        """Whether some function that was met is harmless only as its copy."""
        self._copies: dict[int, tuple[object, object]] = {}
        """Each original, held so that its id stays its own, and its copy."""
        self._room = _MOST_COPIED

    def copy(self, item: T) -> T:
        self._room -= 1
        if self._room < 0:
            raise _Unknown
        if type(item) in ATOMS:
            return item
        if id(item) not in self._copies:
            self._copies[id(item)] = item, self._new(item)
        return cast(T, self._copies[id(item)][1])

    def _begun(self, item: object, new: T) -> T:
        """Note a copy before it is filled, as its parts may lead back to it."""
        self._copies[id(item)] = item, new
        return new

    def _new(self, item: object) -> object:
        if (stand_in := _stand_in(item)) is not None:
            return stand_in
        if _is_constant(item):
            return item
        if isinstance(item, FunctionType):
            return self._function(item)
        if isinstance(item, np.ndarray | np.generic):
            self._room -= item.size
            if item.dtype.hasobject or self._room < 0:
                raise _Unknown
            return item.copy()
        if isinstance(item, partial):
            return partial(self.copy(item.func), *self.copy(item.args), **self.copy(item.keywords))
        if is_named_tuple(type(item)) or type(item) in (tuple, frozenset, set):
            make = cast(Callable[[object], object], getattr(item, "_make", type(item)))
            return make(map(self.copy, cast(tuple[object], item)))
        if isinstance(item, list | deque | dict) and _is_constant(type(item)):
            return self._container(item)
        if isinstance(item, type | ModuleType | BuiltinFunctionType):
            raise _Unknown
        return self._instance(item)

    def _container(self, item: list[object] | deque[object] | dict[object, object]) -> object:
        if len(item) > self._room:
            raise _Unknown
        self.copy(getattr(item, "default_factory", None))
        new = self._begun(item, copy.copy(item))
        new.clear()
        if isinstance(new, dict) and isinstance(item, dict):
            for key, value in item.items():
                new[self.copy(key)] = self.copy(value)
        elif not isinstance(new, dict):
            new.extend(map(self.copy, item))
        return new

    def _instance(self, item: object) -> object:
        """Copy an object into a subclass that holds copies of its class's members."""
        kind = type(item)
        if kind.__new__ is not object.__new__ or not hasattr(item, "__dict__"):
            raise _Unknown
        bases = [base for base in reversed(kind.__mro__) if base not in (Reducer, object)]
        if any({"__del__", "__init_subclass__"} & vars(base).keys() for base in bases):
            raise _Unknown
        members = {
            name: member
            for base in bases
            for name, member in vars(base).items()
            if name == "__call__" or not name.startswith(("__", "_abc_"))
        }
        new: object = object.__new__(type(kind.__name__, (kind,), self.copy(members)))
        vars(self._begun(item, new)).update(self.copy(vars(item)))
        return new

    def _function(self, function: FunctionType) -> FunctionType:
        if vars(function):
            raise _Unknown
        code, old_globals = function.__code__, {"print": print, **function.__globals__}
        cells = tuple(CellType() for _ in code.co_freevars)
        new = self._begun(function, FunctionType(code, {}, function.__name__, None, cells))
        new.__defaults__ = self.copy(function.__defaults__)
        new.__kwdefaults__ = self.copy(function.__kwdefaults__)
        reached = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell, old in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.copy(old.cell_contents)
            reached.append(old.cell_contents)
        for inner in with_nested(code):
            if any(map(_REACHING_OUT.fullmatch, inner.co_names)):
                raise _Unknown
            for step in dis.get_instructions(inner):
                if step.opname == "IMPORT_NAME":
                    raise _Unknown
                if step.opname == "LOAD_GLOBAL" and step.argval in old_globals:
                    new.__globals__[step.argval] = self.copy(old_globals[step.argval])
                    reached.append(old_globals[step.argval])
                is_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
                self.needs_stand_ins |= is_outer or step.opname == "STORE_GLOBAL"
        self.needs_stand_ins |= any(
            self.copy(one) is not one and not isinstance(one, FunctionType) for one in reached
        )
        return new
