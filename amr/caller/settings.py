"""The settings of the whole interpreter that change what code computes or raises.

The driver notes them with `Settings.here`. A worker adopts the environment before it imports the
user's modules, which may read it as they load, and all else afterwards.
"""

import os
import re
import sys
import time
import warnings
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from functools import partial, reduce
from importlib import import_module
from itertools import chain
from operator import getitem
from typing import NamedTuple

from amr.model.copies import ATOMS

_SETTINGS = (
    ("sys", "getrecursionlimit", "setrecursionlimit"),
    ("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    ("_csv", "field_size_limit", "field_size_limit"),
    ("calendar", "firstweekday", "setfirstweekday"),
)
"""A module, and its functions that get and set one value."""

_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMBA_NUM_THREADS", "NUMEXPR_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS"),
)
"""Left alone, each of these libraries starts a thread for every core, in every worker."""
_HOSTS_OWN = re.compile(
    r"(PY)?SPARK_.*|PYTHON.*|(LD_LIBRARY_)?PATH|(JAVA_|HADOOP_)?HOME|TMPDIR|USER|LOGNAME|HOSTNAME"
)
"""Variables that an executor of Spark's keeps as it has them."""

_Pattern = re.Pattern[str] | str | None


class _Filter(NamedTuple):
    action: str
    message: _Pattern
    category: tuple[str, str]
    """By name, so that a worker need not import every library that has added a filter."""
    module: _Pattern
    line: int


class Settings(NamedTuple):
    """What the caller has set."""

    values: dict[tuple[str, str, str], object]
    locale: str
    filters: list[_Filter]
    environ: dict[str, str]
    argv: list[str]
    threads: int
    pandas: dict[str, object]
    """The options of pandas that are not at their defaults."""

    @classmethod
    def here(cls, names: Collection[str], threads: int) -> "Settings":
        """Return this process's settings, with the environment variables among these names."""
        import locale

        loaded = (setting for setting in _SETTINGS if setting[0] in sys.modules)
        values = {setting: getattr(sys.modules[setting[0]], setting[1])() for setting in loaded}
        filters = [
            _Filter(action, message, _name(category), module, line)  # type: ignore[arg-type]
            for action, message, category, module, line in warnings.filters
        ]
        named = names if {"environ", "getenv"}.intersection(names) else ()
        environ = {name: os.environ[name] for name in ("TZ", *named) if name in os.environ}
        pandas = _pandas_options(names)
        argv = list(map(str, sys.argv))
        return cls(values, locale.setlocale(locale.LC_ALL), filters, environ, argv, threads, pandas)

    def adopt(self, undo: ExitStack) -> None:
        """Make them this process's."""
        import locale

        for (name, getter, setter), value in self.values.items():
            module = import_module(name)
            _change(getattr(module, getter), getattr(module, setter), value, undo)
        with suppress(locale.Error):  # A host of a cluster may lack the caller's locale.
            either = partial(locale.setlocale, locale.LC_ALL)
            _change(either, either, self.locale, undo)
        if self.pandas:
            options = chain.from_iterable(self.pandas.items())
            with warnings.catch_warnings(action="ignore"):  # The caller has had these already.
                undo.enter_context(import_module("pandas").option_context(*options))
        undo.enter_context(warnings.catch_warnings())
        warnings.resetwarnings()
        warnings.filters[:] = [  # type: ignore[index]
            (*one[:2], _category(one.category), *one[3:]) for one in self.filters
        ]

    def adopt_environment(self, undo: ExitStack) -> None:
        """Set what modules read as they load. Spark's workers have not inherited it."""
        undo.callback(setattr, sys, "argv", sys.argv)
        sys.argv = self.argv
        threads = os.environ.get("OMP_NUM_THREADS", str(self.threads)).partition(",")[0]
        wanted = {name: threads for name in _THREAD_COUNTS if name not in os.environ}
        for name, value in self.environ.items():
            if os.environ.get(name) != value and not (
                name in os.environ and _HOSTS_OWN.fullmatch(name)
            ):
                wanted[name] = value
        if "TZ" in wanted:
            undo.callback(time.tzset)
        for name, value in wanted.items():
            undo.callback(set_variable, name, os.environ.get(name))
            os.environ[name] = value
        if "TZ" in wanted:
            time.tzset()


def _pandas_options(names: Collection[str]) -> dict[str, object]:
    """A job that shows no sign of using pandas is spared its import."""
    config = sys.modules.get("pandas._config.config")
    if config is None or not {"pandas", "to_pandas"}.intersection(names):
        return {}
    options = {}
    for name, option in config._registered_options.items():
        value = reduce(getitem, name.split("."), config._global_config)
        if type(value) in ATOMS and value != option.defval:
            options[name] = value
    return options


def set_variable(name: str, value: str | None) -> None:
    """Set an environment variable or, with None, remove it."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _change(
    get: Callable[[], object], put: Callable[..., object], value: object, undo: ExitStack
) -> None:
    if (before := get()) != value:
        put(value)
        undo.callback(put, before)


def _name(category: type) -> tuple[str, str]:
    return category.__module__, category.__qualname__


class _ByName(type):
    """Makes a stand-in for a warning category that is not imported here. It matches by name."""

    def __subclasscheck__(cls, other: type) -> bool:
        return _name(cls) in map(_name, other.__mro__)


def _category(name: tuple[str, str]) -> type:
    found = getattr(sys.modules.get(name[0]), name[1], None)
    return found or _ByName(name[1], (Warning,), {"__module__": name[0]})
