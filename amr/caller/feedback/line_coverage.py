"""If coverage.py is measuring the caller, workers measure the same files and report to it."""

import glob
import os
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from amr.caller.feedback.relay import in_caller

if TYPE_CHECKING:
    from coverage import CoverageData

_PACKAGE = os.path.realpath(__file__).rpartition("caller/")[0]
_lock = threading.Lock()


class Measured(NamedTuple):
    """What the caller measures."""

    names: dict[str, str]
    """For each file's path, its name in the caller's data, which may be relative."""
    has_branches: bool

    @classmethod
    def here(cls) -> "Measured | None":
        """Return what this process measures, if anything."""
        if (data := _callers_data()) is None:
            return None
        from coverage.files import relative_directory

        paths = {os.path.join(relative_directory(), name): name for name in data.measured_files()}
        names = {path: name for path, name in paths.items() if not path.startswith(_PACKAGE)}
        return cls(names, data.has_arcs()) if names else None

    def start(self, undo: ExitStack) -> Callable[[], None] | None:
        """Measure this worker. Return what reports the lines that have run since it last did."""
        if not find_spec("coverage"):  # Spark's executors may have a Python of their own.
            return None
        from coverage import Coverage

        include = list(map(glob.escape, self.names))
        measuring = Coverage(None, config_file=False, include=include, branch=self.has_branches)
        measuring.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
        measuring.start()
        undo.callback(measuring.stop)

        def report() -> None:
            data = measuring.get_data()
            paths = data.measured_files() & self.names.keys()
            lines = {self.names[path]: data.lines(path) or [] for path in paths}
            arcs = {self.names[path]: data.arcs(path) or [] for path in paths}
            in_caller(_add, lines, arcs)

        return report


def _callers_data() -> "CoverageData | None":
    kind = getattr(sys.modules.get("coverage.control"), "Coverage", None)
    if kind is None or (measuring := kind.current()) is None:
        return None
    # It would warn of modules that have not been imported yet.
    with _lock, warnings.catch_warnings(action="ignore"):
        data: CoverageData = measuring.get_data()
    return data


def _add(lines: dict[str, list[int]], arcs: dict[str, list[tuple[int, int]]]) -> None:
    if (data := _callers_data()) is not None:
        if data.has_arcs():
            data.add_arcs(arcs)
        else:
            data.add_lines(lines)
