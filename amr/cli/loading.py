"""Finds the job that a word of a command names."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from types import ModuleType

from amr.formats.text.source import text
from amr.jobs import builtins
from amr.model.checks import suggest
from amr.model.errors import AmrError, UsageError
from amr.model.job import Job
from amr.tasks.failures import USER_FAILURES, task_error

_FORMS = "A job is file.py, file.py:name, module:name or a built-in."


def load_job(name: str, params: Mapping[str, str], encoding: str | None = None) -> Job:
    """Return the job that a name stands for. `encoding` is that of its input."""
    if name == "aggregate":
        return builtins.aggregate_from(params, encoding or "utf-8")
    if name == "join":
        from amr.jobs.join.command import join_from

        return join_from(params, encoding or "utf-8")
    job = builtins.FIXED.get(name) or _users_job(name)
    if name in builtins.FIXED and params:
        raise UsageError(f"{name} takes no -p, and was given {min(params)}. See: amr run --help")
    if encoding is not None and job.read is not None:
        raise UsageError(f"{name} has a read function of its own. Give the encoding there.")
    return replace(job, read=partial(text, encoding=encoding)) if encoding else job


def load_function(name: str, flag: str) -> Callable[[object], object]:
    """Return the function that a flag names as file.py:name or module:name."""
    where, _, attribute = name.rpartition(":")
    function: object = getattr(load_module(where), attribute, None) if where else None
    if not callable(function):
        raise UsageError(f"{flag} {name} names no function. Write file.py:name or module:name.")
    return function


def _users_job(name: str) -> Job:
    where, _, attribute = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not where:
        if os.path.isfile(f"{name}.py"):
            raise UsageError(f"There is no job {name!r}. Did you mean {name}.py?")
        if os.path.exists(name):
            raise UsageError(f"{name} is no job. The job comes first, as in: wordcount {name}")
        raise UsageError(f"There is no job {name!r}. {_FORMS}\n{suggest(name, builtins.NAMES)}")
    members = vars(load_module(where))
    jobs = {key: job for key, job in members.items() if isinstance(job, Job)}
    if attribute in jobs:
        return jobs[attribute]
    if attribute in members:
        kind = type(members[attribute]).__name__
        raise UsageError(
            f"{name} is a {kind}, not a job. Write: job = amr.Job(map=..., reduce=...)"
        )
    if not jobs:
        raise UsageError(f"{where} has no job. Add at its top level: job = amr.Job(map=..., ...)")
    if attribute:
        raise UsageError(f"{where} has no job {attribute!r}. {suggest(attribute, list(jobs))}")
    if "job" not in jobs and len(jobs) > 1:
        choices = ", ".join(f"{where}:{key}" for key in jobs)
        raise UsageError(f"{where} has several jobs. Name one: {choices}")
    return jobs.get("job") or next(iter(jobs.values()))


@cache
def load_module(where: str) -> ModuleType:
    """Run a file, or import a module, that holds a job."""
    is_file = where.endswith(".py")
    if is_file and not os.path.isfile(where):
        raise UsageError(f"The job file {where} does not exist. {_FORMS}")
    sys.path.insert(0, os.path.dirname(os.path.realpath(where)) if is_file else os.getcwd())
    try:
        return _run_file(where) if is_file else importlib.import_module(where)
    except USER_FAILURES as error:
        if isinstance(error, ModuleNotFoundError) and f"{where}.".startswith(f"{error.name}."):
            raise UsageError(f"There is no module {where!r}. {_FORMS}") from None
        if isinstance(error, AmrError):
            raise type(error)(f"In {where}: {error}") from None
        raise task_error(f"loading {where} failed", error) from None


def _run_file(path: str) -> ModuleType:
    # Under a name that cannot be imported, its functions travel by value, and it runs only once.
    name = f"__job_{len(sys.modules)}__"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = os.path.abspath(path)
    with open(path, "rb") as file:
        exec(compile(file.read(), module.__file__, "exec"), vars(module))
    return module
