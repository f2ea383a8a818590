"""The names that a function uses, read from its bytecode."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from opcode import opmap
from types import CodeType

ANY_ITEM = "[]"
"""Stands among the stored names for an assignment such as `cache[key] = value`."""

_EXTENDED_ARG, _LOAD_GLOBAL, _LOAD_NAME, _IMPORT_NAME, _STORE_SUBSCR, *_STORES = (
    opmap[name]
    for name in (
        *("EXTENDED_ARG", "LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME", "STORE_SUBSCR"),
        *("STORE_GLOBAL", "STORE_ATTR"),
    )
)


@dataclass
class Names:
    """What a function names, the functions nested in it included."""

    every: set[str] = field(default_factory=set)
    """Globals, attributes, and strings that could be given to `getattr`."""
    globals: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    """The globals and attributes that it assigns to."""


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Return the names. `dis` would do it in twenty times the time, which every run would pay."""
    names = Names(every=set(code.co_names))
    high = 0
    for operation, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        argument, high = high | low, (high | low) << 8 if operation == _EXTENDED_ARG else 0
        if operation == _LOAD_GLOBAL:
            names.globals.add(code.co_names[argument >> 1])
        elif operation == _LOAD_NAME:
            names.globals.add(code.co_names[argument])
        elif operation == _IMPORT_NAME:
            names.imports.add(code.co_names[argument])
        elif operation in _STORES:
            names.stored.add(code.co_names[argument])
        elif operation == _STORE_SUBSCR:
            names.stored.add(ANY_ITEM)
    if "setdefault" in names.every:
        names.stored.add(ANY_ITEM)
    for constant in code.co_consts:
        if isinstance(constant, str) and constant.replace(".", "_").isidentifier():
            names.every.add(constant)
        elif isinstance(constant, CodeType):
            for kind, inner in vars(names_in(constant)).items():
                vars(names)[kind] |= inner
    return names


def with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yield some code, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)
