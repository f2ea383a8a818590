"""Where a module comes from, which decides how much of it travels with a job.

One that a worker could not import is a script. Of the rest, those in the standard library or in a
folder of installed packages are installed, and all others are the user's own. See `Origin`.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from functools import cache, lru_cache
from glob import glob
from importlib import invalidate_caches
from operator import attrgetter
from types import FunctionType, ModuleType

import cloudpickle

from amr.caller.refusal import is_mock

Stamps = Mapping[str, tuple[int, int]]
"""For each of the user's modules, when its file last changed, and its size."""

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_ENGINES = ("amr", "pyspark", "py4j")
"""A worker is running these already, wherever they lie."""


class Origin(Enum):
    """The three kinds of module."""

    SCRIPT = auto()
    """A script, a notebook or a test. No worker imports it: what it defines is pickled."""
    OWN = auto()
    """The user's. A worker imports it, and the caller's present values are laid over that."""
    INSTALLED = auto()
    """The standard library or a package. A worker's import is trusted."""


def origin_of(module: ModuleType | None) -> Origin:
    """Return the kind of a module. Code that has none counts as a script's."""
    if module is None or not worker_can_import(module):
        return Origin.SCRIPT
    if _is_installed(module):
        return Origin.INSTALLED
    by_value = cloudpickle.list_registry_pickle_by_value()
    if any(f"{module.__name__}.".startswith(f"{name}.") for name in by_value):
        return Origin.SCRIPT
    return Origin.OWN


def module_of(function: FunctionType) -> ModuleType | None:
    """Return the module whose globals a function uses. Decorators overwrite `__module__`."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is function.__globals__ else None


def home_of(definition: object) -> ModuleType | None:
    """Return the module that a class or a function says it belongs to."""
    return sys.modules.get(getattr(definition, "__module__", None) or "")


def is_named_in(module: ModuleType | None, definition: object) -> bool:
    """Whether a definition's name leads to it. After `fast = lru_cache(slow)` it does not."""
    try:
        return attrgetter(getattr(definition, "__qualname__", ""))(module) is definition
    except AttributeError:
        return False


def patched_name(definition: object) -> str | None:
    """Return the name of a library's class or function, if the user has put their own there."""
    home, name = home_of(definition), getattr(definition, "__qualname__", "")
    present = getattr(home, "__dict__", {}).get(name, definition)
    if home is None or present is definition or origin_of(home) is not Origin.INSTALLED:
        return None
    is_patch = is_mock(present) or origin_of(home_of(present)) is not Origin.INSTALLED
    return f"{home.__name__}:{name}" if is_patch and callable(present) else None


@lru_cache(maxsize=4096)
def worker_can_import(module: ModuleType) -> bool:
    """A script cannot be imported, nor a file loaded by path; a test module would load pytest."""
    spec = getattr(module, "__spec__", None)
    if module.__name__ == "__main__" or spec is None:
        return module.__name__ != "__main__" and not hasattr(module, "__file__")
    if type(spec.loader).__name__ == "AssertionRewritingHook":
        return module.__name__.partition(".")[0] == "amr"
    if not spec.has_location or "." in spec.name:
        return True
    found = (finder.find_spec(spec.name, None) for finder in sys.meta_path)
    return any(other is not None and other.origin == spec.origin for other in found)


def _is_installed(module: ModuleType) -> bool:
    names = vars(module)
    if names.get("__file__") is None and "__path__" in names:  # A folder with no __init__.py.
        return all(
            _is_installed_file(f"{at}/__init__.py", module.__name__) for at in module.__path__
        )
    return _is_installed_file(names.get("__file__") or "", module.__name__)


@cache
def _is_installed_file(path: str, module: str) -> bool:
    if not path.endswith(".py") or path.startswith(_STANDARD_LIBRARY):
        return True
    top = module.partition(".")[0]
    if top in _ENGINES or "/site-packages/" in path or "/dist-packages/" in path:
        return True
    depth = module.count(".") + 1 + path.endswith("/__init__.py")
    return top in _installed_in(path.rsplit("/", depth)[0])


@cache
def _installed_in(folder: str) -> set[str]:
    """Return the names that `pip install --target` has put into a folder."""
    names: set[str] = set()
    for record in glob("*.dist-info/RECORD", root_dir=folder):
        with suppress(OSError), open(os.path.join(folder, record), errors="replace") as lines:
            names.update(line.partition("/")[0].partition(".")[0] for line in lines)
    return names


def own_stamps() -> Stamps:
    """Return the stamp of each module of the user's that this process has imported."""
    stamps = {}
    for name, module in sys.modules.copy().items():
        # Subclasses are skipped: reading an attribute of a lazy module would load it.
        path = vars(module).get("__file__") if type(module) is ModuleType else None
        if path and not _is_installed_file(path, name) and worker_can_import(module):
            with suppress(OSError):
                status = os.stat(path)
                stamps[name] = status.st_mtime_ns, status.st_size
    return stamps


_imported_under: Stamps = {}


def forget_stale_modules(stamps: Stamps) -> None:
    """Have a worker import the user's modules again if it holds other versions than these.

    Spark keeps its workers from run to run. And any worker may hold a standard module, such as
    `secrets`, for which the user has one of their own.
    """
    global _imported_under
    loaded = stamps.keys() & sys.modules.keys()
    if any(_imported_under.get(name) != stamps[name] for name in loaded):
        for name in loaded:
            del sys.modules[name]
    if stamps != _imported_under:
        invalidate_caches()
    _imported_under = stamps
