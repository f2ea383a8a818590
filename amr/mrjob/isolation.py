"""Gives a task what it would have in a process of its own, as mrjob's local runner starts one.

That is a working folder with the job's files, environment variables, and the job's class and module
as they were before any other task ran. The folder and the variables belong to the whole process, so
they are in place only while the job's own code runs. `inside` and `outside` swap them in and out
at each block.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from operator import is_
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FunctionType, ModuleType
from typing import TypeVar

from amr.caller.code_names import with_nested
from amr.caller.settings import set_variable
from amr.model.context import Scope, beat
from amr.model.urls import is_url
from amr.mrjob.description import Program, Substep
from amr.streaming.process.environment import input_properties
from amr.streaming.process.script import task_scope
from amr.tasks.failures import blaming

T = TypeVar("T")
_Container = dict[object, object] | list[object] | set[object] | deque[object]

_CONTAINERS = (dict, list, set, deque)
_ABSENT = object()
_one_at_a_time = threading.RLock()
"""InlineEngine's runs are threads, which would otherwise change each other's working folder."""


class Sandbox:
    """The working folder and the environment variables of one run of a substep."""

    def __init__(self, folder: Path, variables: Mapping[str, str], imports: list[str]) -> None:
        self.folder = folder
        self._variables = variables
        self._other_folder = str(folder)
        self._other_variables: Mapping[str, str | None] = variables
        self._other_path = [*imports, *sys.path]

    def environ(self) -> dict[str, str]:
        """Return the whole environment, for a command."""
        return {**os.environ, **self._variables}

    def inside(self, items: Iterator[T]) -> Iterator[T]:
        """Yield items that are each made inside the sandbox."""
        while True:
            while not _one_at_a_time.acquire(timeout=0.1):
                beat()
            try:
                made = self._swapped_next(items)
            finally:
                _one_at_a_time.release()
            if not made:
                return
            yield made.pop()

    def outside(self, items: Iterator[T]) -> Iterator[T]:
        """Yield, to code inside the sandbox, items that are each made outside it."""
        while made := self._swapped_next(items):
            yield made.pop()

    def _swapped_next(self, items: Iterator[T]) -> list[T]:
        self._swap()
        try:
            return next(([item] for item in items), [])
        finally:
            self._swap()

    def _swap(self) -> None:
        folder, variables = self._other_folder, self._other_variables
        self._other_folder = os.getcwd()
        self._other_variables = {name: os.environ.get(name) for name in variables}
        sys.path, self._other_path = self._other_path, sys.path
        os.chdir(folder)
        for name, value in variables.items():
            set_variable(name, value)


@contextmanager
def sandbox(program: Program, substep: Substep) -> Iterator[Sandbox]:
    """Make a substep's working folder, and remove it afterwards."""
    scope = task_scope()
    scratch = scope.stage.scratch
    with TemporaryDirectory(prefix="mrjob-", dir=scratch, ignore_cleanup_errors=True) as home:
        shipped = Path(scratch or home, f"{program.key}-{os.getpid()}").absolute()
        if not shipped.exists():
            _unpack(program, shipped)
        folder = Path(home, "work").absolute()
        folder.mkdir()
        for name in (*program.files, *program.archives):
            (folder / name).symlink_to(shipped / name)
        variables = _variables(program, substep, scope, folder)
        paths = program.cmdenv.get("PYTHONPATH", "").split(os.pathsep)
        imports = [str(shipped), *program.py_files, *(str(folder / p) for p in paths if p)]
        yield Sandbox(folder, variables, imports)


def _unpack(program: Program, folder: Path) -> None:
    """Gather the job's files once for each worker. Modules that it imports outlive a task."""
    from mrjob.util import unarchive

    folder.mkdir()
    for name, path in program.files.items():
        (folder / name).symlink_to(path)
    for name, path in program.archives.items():
        with blaming(f"unpacking {path} failed"):
            unarchive(path, str(folder / name))


def _variables(program: Program, substep: Substep, scope: Scope, folder: Path) -> dict[str, str]:
    from mrjob.compat import translate_jobconf_for_all_versions
    from mrjob.conf import combine_local_envs

    number = str(scope.task_number)
    task = f"{program.key}_{substep.role}_{substep.step:04d}{number}"
    own = {
        "mapreduce.job.id": program.key,
        "mapreduce.job.local.dir": str(folder),
        "mapreduce.task.id": f"task_{task}",
        "mapreduce.task.attempt.id": f"attempt_{task}_{scope.context.attempt - 1}",
        "mapreduce.task.ismap": str(substep.role == "mapper").lower(),
        "mapreduce.task.partition": number,
    }
    for kind, paths in (("files", program.files), ("archives", program.archives)):
        names = sorted(paths)
        own[f"mapreduce.job.cache.{kind}"] = ",".join(f"{paths[name]}#{name}" for name in names)
        own[f"mapreduce.job.cache.local.{kind}"] = ",".join(str(folder / name) for name in names)
    if (path := scope.context.path) and scope.split:
        own |= input_properties(scope, path if is_url(path) else f"file://{path}")
    jobconf = dict(substep.jobconf) | {
        spelling: value
        for name, value in own.items()
        for spelling in translate_jobconf_for_all_versions(name)
    }
    exported = {name.replace(".", "_"): value for name, value in jobconf.items()}
    inherited = {name: os.environ[name] for name in program.cmdenv if name in os.environ}
    variables: dict[str, str] = combine_local_envs(inherited, exported, program.cmdenv)
    return {name: str(value) for name, value in variables.items()}


@contextmanager
def isolated(program: Program) -> Iterator[None]:
    """Undo, after a task, what it did to the data of the job's classes and of their module.

    A job may count into `totals = {}` in its class body, and yield that from `mapper_final`. A
    worker's next task would then yield those counts again.
    """
    for kind in program.pickled_classes:  # A script's classes arrive without their module.
        module = sys.modules.setdefault(kind.__module__, ModuleType(kind.__module__))
        vars(module).setdefault(kind.__name__, kind)
    classes = [
        kind
        for kind in program.job_class.__mro__
        if kind.__module__ not in ("mrjob.job", "builtins")
    ]
    attributes = [(kind, dict(vars(kind))) for kind in classes]
    members = [item for _, saved in attributes for name, item in saved.items() if name[:2] != "__"]
    members += [saved.get("__init__") for _, saved in attributes]
    variables = list(_globals_of(members))
    contents = _contents_of([*members, *(value for _, _, value in variables)])
    try:
        yield
    finally:
        for kind, saved in attributes:
            for name in vars(kind).keys() - saved.keys():
                delattr(kind, name)
            for name, value in saved.items():
                if vars(kind).get(name, _ABSENT) is not value:
                    setattr(kind, name, value)
        for namespace, name, value in variables:
            if value is _ABSENT:
                namespace.pop(name, None)
            else:
                namespace[name] = value
        for container, before in contents:
            _restore(container, before)


def _globals_of(members: list[object]) -> Iterator[tuple[dict[str, object], str, object]]:
    """Yield the globals that some methods name, or the functions of their module that they call."""
    unwrapped = (getattr(member, "__func__", member) for member in members)
    pending = [(f.__globals__, f.__code__) for f in unwrapped if isinstance(f, FunctionType)]
    seen = set()
    while pending:
        namespace, code = pending.pop()
        for name in (name for inner in with_nested(code) for name in inner.co_names):
            if (id(namespace), name) not in seen and not name.startswith("__"):
                seen.add((id(namespace), name))
                yield namespace, name, (value := namespace.get(name, _ABSENT))
                if isinstance(value, FunctionType) and value.__globals__ is namespace:
                    pending.append((namespace, value.__code__))


def _contents_of(items: list[object]) -> list[tuple[_Container, _Container]]:
    """Return each container among the items, or within another, with a shallow copy of it."""
    found: dict[int, tuple[_Container, _Container]] = {}
    while items:
        item = items.pop()
        if isinstance(item, _CONTAINERS) and id(item) not in found:
            found[id(item)] = item, copy(item)
            inner = item.values() if isinstance(item, dict) else item
            if any(issubclass(kind, _CONTAINERS) for kind in set(map(type, inner))):
                items += inner
    return list(found.values())


def _restore(container: _Container, before: _Container) -> None:
    is_same = len(container) == len(before) and all(map(is_, container, before))
    if isinstance(container, dict) and isinstance(before, dict):
        if not (is_same and all(map(is_, container.values(), before.values()))):
            container.clear()
            container.update(before)
    elif not is_same:
        container.clear()
        fill = container.extend if isinstance(container, list | deque) else container.update
        fill(before)  # type: ignore[arg-type]
