"""Asks an mrjob class, in the driver, what it runs and what its tasks need.

The class is built as mrjob's own command line builds it, and describes its steps itself. Options
are combined as for mrjob's local runner, `mrjob.conf` included. What amr cannot honour is refused
here, before any worker starts.
"""

from __future__ import annotations

import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from amr.model.errors import UsageError
from amr.model.urls import shown
from amr.tasks.failures import blaming

if TYPE_CHECKING:
    from mrjob.job import MRJob

_ROLES = ("mapper", "combiner", "reducer")
_INTERNAL_FLAG = "is only for the tasks that mrjob's own runners start. Leave it out"
_OWN_PYTHON = "Tasks run in amr's own Python: install amr where the job's packages are"
_REFUSED_OPTIONS = {
    "setup": "--setup is not supported. Run it beforehand, and give variables with --cmdenv",
    "python_bin": f"--python-bin is not supported. {_OWN_PYTHON}",
    "task_python_bin": f"--task-python-bin is not supported. {_OWN_PYTHON}",
    "sort_bin": "--sort-bin is not supported: amr sorts by bytes. Leave it out",
    "step_output_dir": "--step-output-dir is not supported. Leave it out",
    **{f"run_{role}": f"--{role} {_INTERNAL_FLAG}" for role in (*_ROLES, "spark")},
}
_BYPASSED_METHODS = ("run_mapper", "run_combiner", "run_reducer")
_NEED_HADOOP = ("hadoop_input_format", "hadoop_output_format", "partitioner", "libjars")


@dataclass(frozen=True)
class Substep:
    """One step's mapper, combiner or reducer, which is its `role`. Steps count from 0."""

    step: int
    role: str
    jobconf: Mapping[str, str]
    command: str | None
    pre_filter: str | None
    is_raw: bool
    acts_without_input: bool
    """Whether it has an init or final method, or a command, which may print from no input."""
    reads_own_lines: bool
    """Whether its input was written by the protocol that reads it, and so is well-formed."""

    def __str__(self) -> str:
        return f"the {self.role} of step {self.step + 1}"


@dataclass(frozen=True)
class Program:
    """An mrjob class with all that its tasks need. Files are by their name in a task's folder."""

    job_class: type[MRJob]
    key: str
    substeps: tuple[Substep, ...]
    task_args: tuple[str, ...]
    files: Mapping[str, str]
    archives: Mapping[str, str]
    py_files: tuple[str, ...]
    cmdenv: Mapping[str, str]
    shell: tuple[str, ...]
    sorts_values: bool
    pickled_classes: tuple[type, ...]
    """The classes of the job's module, if a protocol may pickle them by name."""


def require_mrjob() -> type[MRJob]:
    """Return mrjob's base class, or say how to install it."""
    try:
        with (
            _deferred("distutils.spawn", "find_executable"),
            _deferred("distutils.version", "LooseVersion"),
        ):
            base: type[MRJob] = import_module("mrjob.job").MRJob
    except ImportError as error:
        raise UsageError(
            f'mrjob cannot be imported: {error}.\nRun: pip install "amr-engine[mrjob]"'
        ) from None
    return base


@contextmanager
def _deferred(module: str, name: str) -> Iterator[None]:
    """Make `from module import name` give a function that imports the real one when it is called.

    distutils loads all of setuptools, which is most of the time that importing mrjob takes. Few
    jobs ever call what mrjob takes from it.
    """
    stand_in = ModuleType(module)
    setattr(stand_in, name, lambda *args, **kw: getattr(import_module(module), name)(*args, **kw))
    sys.modules.setdefault(module, stand_in)
    try:
        yield
    finally:
        if sys.modules.get(module) is stand_in:
            del sys.modules[module]


def instance_of(job_class: type[MRJob], args: Sequence[str | os.PathLike[str]]) -> MRJob:
    """Build the class with a command line's arguments."""
    base = require_mrjob()
    if not (isinstance(job_class, type) and issubclass(job_class, base)):
        raise UsageError(f"{job_class!r:.100} is not a subclass of MRJob. Give the class itself.")
    if isinstance(args, str):
        raise UsageError(f"args={args!r} must be a list: use shlex.split(text).")
    with blaming(f"building {job_class.__name__} failed"):
        try:
            return job_class([os.fspath(word) for word in args])
        except ValueError as error:  # Given a list, mrjob's parser raises this in place of exiting.
            raise UsageError(f"{job_class.__name__} refuses its arguments: {error}") from None


def describe(job: MRJob) -> Program:
    """Return what a job runs, or refuse it."""
    with blaming(f"describing {type(job).__name__} failed"):
        return _describe(job)


def _describe(job: MRJob) -> Program:
    from mrjob import conf
    from mrjob.setup import WorkingDirManager, parse_legacy_hash_path

    _refuse_unsupported(job)
    module = sys.modules.get(type(job).__module__)
    # A notebook's class has no file, and mrjob looks for FILES beside one.
    script = getattr(module, "__file__", None) and job.mr_job_script()
    job.mr_job_script = lambda: script or os.path.abspath("job.py")
    layers = [*_conf_options(job.options.conf_paths), vars(job.options) | job._job_kwargs()]

    def each(name: str) -> list[object]:
        return [layer.get(name) for layer in layers]

    for name, reason in _REFUSED_OPTIONS.items():
        if any(each(name)):
            raise UsageError(f"The mrjob option {reason}.")
    for name in _NEED_HADOOP:
        if getattr(job, name)():
            logging.getLogger("amr").warning(
                "%s needs Hadoop, and is ignored as by mrjob's local runner.", name.upper()
            )

    folder = WorkingDirManager()
    extra_args = job._non_option_kwargs()["extra_args"]
    if script and os.path.exists(script):
        folder.add("file", script)
    for kind in ("file", "dir", "archive"):
        for path in conf.combine_path_lists(*each(f"upload_{kind}s")):
            named = parse_legacy_hash_path(kind, path, must_name=f"upload_{kind}s")
            folder.add("archive" if kind == "archive" else "file", named["path"], named["name"])
    for word in extra_args:
        if isinstance(word, dict):
            folder.add(**word)
    task_args = [folder.name(**word) if isinstance(word, dict) else word for word in extra_args]

    substeps = tuple(_substeps(job, each("jobconf")))
    pickles = any(
        "Pickle" in type(protocol).__name__
        for protocol in (job.input_protocol(), job.internal_protocol(), job.output_protocol())
    )
    return Program(
        job_class=type(job),
        key=f"{type(job).__name__}.{uuid.uuid4().hex[:12]}",
        substeps=substeps,
        task_args=tuple(task_args),
        files={name: _local(path) for name, path in folder.name_to_path("file").items()},
        archives={name: _local(path) for name, path in folder.name_to_path("archive").items()},
        py_files=tuple(map(_local, conf.combine_path_lists(*each("py_files")))),
        cmdenv=conf.combine_local_envs(*each("cmdenv")),
        shell=tuple(conf.combine_cmds("/bin/sh -e", *each("sh_bin"))),
        sorts_values=bool(job.sort_values()),
        pickled_classes=tuple(
            item
            for item in (vars(module).values() if pickles and module else ())
            if isinstance(item, type) and item.__module__ == type(job).__module__
        ),
    )


def _refuse_unsupported(job: MRJob) -> None:
    if job.options.runner not in (None, "local", "inline"):
        raise UsageError(f"-r {job.options.runner} is not supported: amr is the runner. Drop -r.")
    for name in _BYPASSED_METHODS:
        if getattr(type(job), name) is not getattr(require_mrjob(), name):
            raise UsageError(
                f"{type(job).__name__} overrides {name}(), which amr does not call. "
                f"Move that code to {name[4:]}_init() or {name[4:]}_final()."
            )


def _conf_options(conf_paths: list[str] | None) -> list[dict[str, object]]:
    """Return the local runner's options from each `mrjob.conf`."""
    from mrjob import conf

    log = logging.getLogger("mrjob.conf")
    was_disabled, log.disabled = log.disabled, True  # It warns when there is no such file.
    try:
        return [options for _, options in conf.load_opts_from_mrjob_confs("local", conf_paths)]
    finally:
        log.disabled = was_disabled


def _substeps(job: MRJob, jobconfs: list[object]) -> Iterator[Substep]:
    from mrjob.conf import combine_jobconfs

    steps = job.steps()
    if not steps:
        raise UsageError(f"{type(job).__name__} has no steps. Give it a mapper or a reducer.")
    for number, step in enumerate(steps):
        if step.description(number)["type"] != "streaming":
            raise UsageError(
                f"Step {number + 1} of {type(job).__name__} is a {type(step).__name__}, which "
                "needs Spark or Java. amr runs only MRStep: run this job with mrjob."
            )
    written_by: object = None
    for number, step in enumerate(steps):
        described = step.description(number)
        if number and described.get("input_manifest"):
            raise UsageError(f"Step {number + 1} has mapper_raw, which only the first step may.")
        for role in filter(described.get, _ROLES):
            command, pre_filter = map(described[role].get, ("command", "pre_filter"))
            reads, writes = map(
                _protocol, (None, None) if command else job.pick_protocols(number, role)
            )
            is_own = reads is not None and reads is written_by and not pre_filter
            yield Substep(
                step=number,
                role=role,
                jobconf=combine_jobconfs(*jobconfs, described.get("jobconf")),
                command=command,
                pre_filter=pre_filter,
                is_raw=role == "mapper" and bool(described.get("input_manifest")),
                acts_without_input=any(
                    step[f"{role}_{part}"] for part in ("init", "final", "cmd", "pre_filter")
                ),
                reads_own_lines=is_own,
            )
            # With combine="off", what a combiner would have read goes straight to the reducer.
            written_by = writes if role != "combiner" or (is_own and writes is reads) else None


def _protocol(method: Callable[..., object] | None) -> type | None:
    owner = getattr(method, "__self__", None)
    return None if owner is None else type(owner)


def _local(path: str) -> str:
    path = path.removeprefix("file://")
    if not os.access(path, os.R_OK):
        raise UsageError(
            f"The file {shown(path)}, which the job ships, is missing, unreadable or not on this "
            "machine."
        )
    return os.path.abspath(path)
