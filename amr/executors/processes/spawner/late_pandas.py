"""Keeps Arrow from importing pandas until something needs it.

Where pandas is installed, Arrow imports it for its first array, only to ask whether a list is a
Series. That is two fifths of the spawner's start, and makes every fork dearer. So Arrow's first
look finds no pandas, and it looks again as soon as the answer could matter: when anyone imports
pandas, and when a time's nanoseconds call for a `pandas.Timestamp`.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

import pyarrow as pa


def defer_pandas() -> None:
    """Call this before anything else makes an Arrow array."""
    sys.meta_path.insert(0, watch := _Watch())
    pa.array([])
    watch.is_hiding = False
    pa.lib._pandas_api = _Importing(pa.lib._pandas_api)


class _Watch:
    """Finds pandas as Python would, and tells Arrow once it has loaded."""

    def __init__(self) -> None:
        self.is_hiding = True
        self._is_finding = False

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name != "pandas" or self._is_finding:
            return None
        if self.is_hiding:
            raise ModuleNotFoundError(name)
        self._is_finding = True
        try:
            spec = find_spec(name)
        finally:
            self._is_finding = False
        if spec is not None and spec.loader is not None:
            spec.loader.exec_module = _then_tell_arrow(spec.loader.exec_module)  # type: ignore[method-assign,assignment]
        return spec


def _then_tell_arrow(execute: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
    def execute_and_tell(module: ModuleType) -> None:
        execute(module)
        if module.__name__ == "pandas":
            with suppress(ImportError, AttributeError):  # It is too old, or a user's own module.
                pa.lib._pandas_api.pd  # noqa: B018

    return execute_and_tell


class _Importing:
    """Stands for Arrow's access to pandas where it makes Python objects of times."""

    def __init__(self, access: object) -> None:
        self._access = access
        self._has_tried = False

    def __getattr__(self, name: str) -> object:
        if not self._has_tried:
            self._has_tried = True
            with suppress(ImportError):
                import_module("pandas")
        return getattr(self._access, name)
