"""Pickles a function of an importable module by value, on the worker's import of that module.

So the worker runs the caller's code, whatever the file now says. cloudpickle would give the copy
globals of its own, which the rest of the module would not share.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import _lru_cache_wrapper, cache, wraps
from inspect import signature
from types import CellType, CodeType, FunctionType, ModuleType
from typing import NamedTuple

Reduction = tuple[object, ...]
"""What `__reduce__` returns."""

_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__", "__dict__"),
)


def on_module(function: FunctionType, module: ModuleType, cells: dict[int, "Cell"]) -> Reduction:
    """Return a function's reduction. `cells` lets the functions of a pickle share theirs."""
    closure = function.__closure__ or ()
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES}
    contents = {}
    for index, cell in enumerate(closure):
        with suppress(ValueError):  # It is empty.
            contents[index] = cell.cell_contents
    empty = tuple(cells.setdefault(id(cell), Cell()) for cell in closure)
    # The contents come last, as they may lead back to the function.
    return _function, (function.__code__, module, empty), (attributes, contents), None, None, _fill


class Cell:
    """Unpickles as an empty cell of a closure."""

    def __reduce__(self) -> Reduction:
        return _cell, ()


def _cell() -> CellType:
    return CellType()


def _function(code: CodeType, module: ModuleType, cells: tuple[CellType, ...]) -> FunctionType:
    return FunctionType(code, vars(module), closure=cells)


def _fill(function: FunctionType, state: tuple[dict[str, object], dict[int, object]]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    for index, value in state[1].items():
        (function.__closure__ or ())[index].cell_contents = value


def holds_one_result(item: object) -> bool:
    """Whether this is a cached function of no arguments that has been called: like a global."""
    if type(item) is not _lru_cache_wrapper or not item.cache_info().currsize:
        return False
    return type(item.__wrapped__) is FunctionType and not signature(item.__wrapped__).parameters


def cached_with(function: Callable[[], object], result: object) -> object:
    """Return a cached function that holds this result, until its cache is cleared."""
    held = [result]
    cached = cache(wraps(function)(lambda: held.pop() if held else function()))
    cached()
    return cached


class Script(NamedTuple):
    """What a job takes from a script, a notebook or a test, by name."""

    name: str
    file: str | None
    definitions: dict[str, object]


def stand_in_for(scripts: Iterable[Script], undo: ExitStack) -> None:
    """Let plain pickle find these definitions, as a task's own pool of processes needs it to."""
    for script in scripts:
        before = sys.modules.get(script.name)
        if before is None or script.name == "__main__":
            module = sys.modules[script.name] = ModuleType(script.name)
            vars(module).update(script.definitions, __file__=script.file)
            if before is None:
                undo.callback(sys.modules.pop, script.name, None)
            else:
                undo.callback(sys.modules.__setitem__, script.name, before)
