"""Pickles that outlive their run, although they hold instances of a script's own classes.

A class that can be imported is pickled by name, as usual. One from a script or a notebook is listed
once in the part's index, with its definition, and the pickles refer to it by number. The run that
reads the part takes the class of that name if its caller has one, so that `isinstance` and `==`
work, and loads the definition otherwise.
"""

import io
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from types import FunctionType
from typing import NamedTuple

import cloudpickle

from amr.formats.values import Unwritable
from amr.records.pickling import class_from, definition_of, goes_by_name

_SCRIPT = re.compile(r"__main__|__job_\d+__")
"""The module of a file that is run by `python` or by `amr run`."""


class SavedClass(NamedTuple):
    """A class that cannot be imported."""

    module: str
    name: str
    token: str
    definition: bytes

    @staticmethod
    def of(kind: type) -> "SavedClass":
        """Describe a class, in the worker that writes its instances."""
        return SavedClass(kind.__module__, kind.__qualname__, *definition_of(kind))

    def callers_class(self) -> type | None:
        """Return the caller's class of this name."""
        is_script = _SCRIPT.fullmatch(self.module)
        modules = filter(_SCRIPT.fullmatch, list(sys.modules)[::-1]) if is_script else [self.module]
        for module in map(sys.modules.get, modules):
            try:
                found = attrgetter(self.name)(module)
            except AttributeError:
                continue
            if isinstance(found, type) and found.__qualname__ == self.name:
                return found
        return None


def resolved(classes: Sequence[SavedClass]) -> tuple[type, ...]:
    """Return a part's classes, in the driver. Those that share a name cannot be found by it."""
    names = [saved.name for saved in classes]
    return tuple(
        (saved.callers_class() if names.count(saved.name) == 1 else None)
        or class_from(saved.token, saved.definition)
        for saved in classes
    )


def dumps(columns: tuple[list[object], list[object]], classes: dict[type, int]) -> bytes:
    """Pickle keys and values, and add the classes that they need to `classes`."""
    stream = io.BytesIO()
    try:
        _Pickler(stream, classes).dump(columns)
    except Exception as error:  # A class's own `__reduce__` may raise anything.
        keys, values = columns
        for key, value in zip(keys, values, strict=True) if len(keys) > 1 else ():
            dumps(([key], [value]), classes)
        fix = "Emit what it takes to make the object again."
        raise Unwritable((keys[0], values[0]), f"cannot be pickled: {error}", fix) from None
    return stream.getvalue()


def loads(data: bytes, classes: Sequence[type]) -> tuple[list[object], list[object]]:
    """Return the keys and values of a pickle."""
    columns: tuple[list[object], list[object]] = _Unpickler(data, classes).load()
    return columns


def listed_class(number: int) -> type:
    """Stands in pickles for a look-up in the part's classes. Its name is part of the format."""
    raise pickle.UnpicklingError(f"class {number} is in the part's index: read it with amr.saved")


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, classes: dict[type, int]) -> None:
        super().__init__(stream, 5)
        self._classes = classes

    def reducer_override(self, obj: object) -> tuple[Callable[..., object], tuple[object]]:
        if isinstance(obj, type) and obj.__module__ != "builtins" and not goes_by_name(obj):
            return listed_class, (self._classes.setdefault(obj, len(self._classes)),)
        if isinstance(obj, FunctionType) and obj is not listed_class:
            return pickle.loads, (cloudpickle.dumps(obj),)
        return NotImplemented  # type: ignore[no-any-return]


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, classes: Sequence[type]) -> None:
        super().__init__(io.BytesIO(data))
        self._classes = classes

    def find_class(self, module: str, name: str) -> object:
        if name == "listed_class" and module.startswith("amr."):
            return self._classes.__getitem__
        return super().find_class(module, name)
