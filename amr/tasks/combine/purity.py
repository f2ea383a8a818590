"""Tells whether a reducer only computes, so that one more call of it can harm nothing.

A reducer may write to a database or count in a global, and must then see each group just once. This
looks at all that its code names, and says yes only if that is constants, well-known libraries of
arithmetic, and more functions of the same kind. Whatever it does not know is a no.
"""

import builtins
import dis
import re
from collections import deque
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

import numpy as np

from amr.model.context import Counter, counter
from amr.model.copies import ATOMS, is_named_tuple
from amr.model.job import Reducer

_LIBRARIES = frozenset(
    {"builtins", "math", "statistics", "decimal", "fractions", "numpy", "datetime", "json", "re"}
    | {"bisect", "collections", "functools", "heapq", "itertools", "operator"}
)
_REACHING_OUT = re.compile(
    r"print|open|input|exec|eval|breakpoint|[gs]etattr|globals|vars|__\w+__"
    r"|save\w*|tofile|dump|memmap|lib|random|set(err|context|_\w+)|getcontext"
    r"|context|run|run_sync|\w*Engine"
)
"""Names by which those libraries, and amr, do more than compute."""
_CHANGING = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"})


def only_computes(reducer: object, values: list[object]) -> bool:
    """Whether a call with copies of these values, on a copy of any instance, has no effects."""
    return _is_harmless([reducer, values], set(), is_copied=True)


def _is_harmless(item: object, seen: set[int], is_copied: bool = False) -> bool:
    def all_harmless(*parts: object) -> bool:
        return all(_is_harmless(part, seen, is_copied) for part in parts)

    if type(item) in ATOMS or isinstance(item, Enum | re.Pattern | Counter) or item is counter:
        return True
    if isinstance(item, ModuleType):
        return item.__name__ in _LIBRARIES or item.__name__ == "amr"
    if isinstance(item, FunctionType | BuiltinFunctionType | type | np.ufunc | type(np.mean)):
        owner = getattr(item, "__self__", builtins)  # As of `seen.add`, a bound method.
        if (getattr(item, "__module__", "numpy") or "").split(".")[0].lstrip("_") in _LIBRARIES:
            return isinstance(owner, ModuleType) and not _REACHING_OUT.fullmatch(item.__name__)
        if isinstance(item, FunctionType):
            return _is_harmless_function(item, seen)
        return isinstance(item, type) and (is_named_tuple(item) or is_dataclass(item))
    if isinstance(item, tuple | frozenset):
        return all_harmless(*item)
    if isinstance(item, partial):
        return _is_harmless((item.func, *item.args, *item.keywords.values()), seen)
    if not is_copied:
        return False
    if isinstance(item, list | set | deque):
        return all_harmless(*item)
    if isinstance(item, dict):
        return all_harmless(*item.items())
    if isinstance(item, np.ndarray | np.generic):
        return not item.dtype.hasobject
    members = [
        member
        for kind in type(item).__mro__
        if kind not in (Reducer, object)
        for name, member in vars(kind).items()
        if name == "__call__" or not name.startswith(("__", "_abc_"))
    ]
    has_dict = hasattr(item, "__dict__")
    return has_dict and all_harmless(vars(item)) and _is_harmless(tuple(members), seen)


def _is_harmless_function(function: FunctionType, seen: set[int]) -> bool:
    if id(function) in seen:
        return True
    seen.add(id(function))
    reached = [cell.cell_contents for cell in function.__closure__ or ()]
    reached += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    codes, outer_names = [function.__code__], function.__code__.co_freevars
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        if any(map(_REACHING_OUT.fullmatch, code.co_names)):
            return False
        for step in dis.get_instructions(code):
            if step.opname in _CHANGING:
                return False
            if step.opname == "STORE_DEREF" and step.argval in outer_names:
                return False
            if step.opname == "LOAD_GLOBAL":
                reached.append(function.__globals__.get(step.argval))  # None for a built-in.
    return not vars(function) and _is_harmless(tuple(reached), seen)
