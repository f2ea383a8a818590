"""`amr mrjob`: an mrjob script with its own arguments, and amr's options among them."""

from __future__ import annotations

import ast
import os
from argparse import ArgumentParser
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING

from amr.cli.inputs import opened_input
from amr.cli.loading import load_module
from amr.cli.running import run_and_report
from amr.cli.workspace import workspace
from amr.model.errors import UsageError
from amr.mrjob.description import describe, instance_of, require_mrjob
from amr.mrjob.jobs import chain_of
from amr.mrjob.stages import OutputForm
from amr.streaming.parts import Parts
from amr.tasks.failures import blaming

if TYPE_CHECKING:
    from mrjob.job import MRJob

_HELP = """\
Usage: amr mrjob JOB.py [ITS ARGUMENTS] [INPUT]... [--OPTIONS]

Run an unchanged mrjob script. Its output goes to standard output unless -o is given.

  JOB.py               The script; also JOB.py:Class, module or module:Class.
  INPUT...             Files, folders, globs or URLs. Default: standard input.
  -o DIR               The folder for part-00000 and on.
  -q                   Show no progress, summary or counters.
  --num-cores N        As many mappers and reducers.
  --inline             Run in this process, for a debugger.

The job's own options work, and so do mrjob's -D, --cmdenv, --files, --dirs, --archives,
--py-files and -c. For the job's options, see: amr mrjob JOB.py --help

amr's options, such as --network, --reducers, --report and --overwrite, work beside these.
See: amr run --help"""
_PROTOCOLS_DECIDE = ("--encoding", "--format", "--output-compression")


def main(argv: list[str]) -> int:
    """Run the job that the arguments after `mrjob` describe."""
    if not argv or argv[0].startswith("-"):
        if argv and argv[0] not in ("-h", "--help"):
            raise UsageError(f"The job comes first, as in: amr mrjob job.py {argv[0]} ...")
        print(_HELP)
        return 0 if argv else 2
    job_class = _job_class(argv[0])
    theirs, ours = _split_arguments(argv[1:], _parser_of(job_class))
    if {"-h", "--help"}.intersection(theirs):
        with workspace() as space:
            space.print(_own_options(job_class))
        return 0
    is_inline = "--inline" in ours
    options, report_path = _options([word for word in ours if word != "--inline"])
    instance = instance_of(job_class, theirs)
    job, given = chain_of(describe(instance), OutputForm.LINES), instance.options
    if given.num_cores:
        options = {"mappers": given.num_cores, "reducers": given.num_cores} | options
    if job.reduce is None:
        options["reducers"] = 0
    if (folder := given.output_dir or options.get("output")) not in (None, "-"):
        if given.cat_output:
            raise UsageError(f"--cat-output is not supported with -o. Run: cat {folder}/part-*")
        options["output"] = Parts(str(folder))
    elif given.cat_output is False:
        raise UsageError("--no-cat-output needs -o DIR, or the output would be lost.")
    with workspace() as space, opened_input(given.args or ["-"], space) as source:
        run_and_report(job, source, options, report_path, inline=is_inline, quiet=given.quiet)
    return 0


def _job_class(name: str) -> type[MRJob]:
    """Return the class that is named, or else the one that the script would run."""
    base = require_mrjob()
    where, _, wanted = name.rpartition(":") if ":" in name else (name, "", "")
    module = load_module(where)
    classes = {
        key: item
        for key, item in vars(module).items()
        if isinstance(item, type) and issubclass(item, base) and item is not base
    }
    if wanted:
        chosen = [wanted] if wanted in classes else []
    else:
        own = [key for key, item in classes.items() if item.__module__ == module.__name__]
        chosen = [key for key in _classes_run_in(module.__file__) if key in classes] or own
    if len(set(chosen)) == 1:
        return classes[chosen[0]]
    if not classes:
        raise UsageError(f"{where} has no subclass of MRJob. For an amr.Job, use: amr run {where}")
    raise UsageError(f"Name the job's class: {', '.join(f'{where}:{key}' for key in classes)}")


def _classes_run_in(path: str | None) -> list[str]:
    """Return each `Name` for which a script has `Name.run()`."""
    if not path or not path.endswith(".py") or not os.path.isfile(path):
        return []
    with open(path, "rb") as file:
        nodes = ast.walk(ast.parse(file.read()))
    return [
        node.value.id
        for node in nodes
        if isinstance(node, ast.Attribute)
        and node.attr == "run"
        and isinstance(node.value, ast.Name)
    ]


class _Configured(BaseException):
    """Stops a job's constructor once its parser is ready, before it asks for its arguments."""


def _parser_of(job_class: type[MRJob]) -> ArgumentParser:
    def stop(_: list[str]) -> None:
        raise _Configured

    job = object.__new__(job_class)
    job.load_args = stop
    with suppress(_Configured), blaming(f"building {job_class.__name__} failed"):
        job.__init__([])
    parser: ArgumentParser = job.arg_parser
    return parser


def _own_options(job_class: type[MRJob]) -> str:
    """Return the help for the options that a class adds to mrjob's."""
    parser, common = _parser_of(job_class), _parser_of(require_mrjob())._option_string_actions
    formatter = parser._get_formatter()
    formatter.start_section(f"Options of {job_class.__name__}")
    formatter.add_arguments(
        action for action in parser._actions if set(action.option_strings).difference(common)
    )
    formatter.end_section()
    return f"{_HELP}\n\n{formatter.format_help()}".rstrip()


def _split_arguments(argv: list[str], parser: ArgumentParser) -> tuple[list[str], list[str]]:
    """Return the job's arguments and amr's. A flag that both have is the job's."""
    theirs: list[str] = []
    ours: list[str] = []
    words = iter(argv)
    for word in words:
        flag, equals, _ = word.partition("=")
        if word == "--":
            theirs += [word, *words]
        elif flag[:2] != "--" or flag in parser._option_string_actions or flag not in _run_flags():
            theirs.append(word)
        elif flag in _PROTOCOLS_DECIDE:
            raise UsageError(f"{flag} does not apply: the job's protocols read and write.")
        else:
            ours += [word, *islice(words, _run_flags()[flag] and not equals)]
    return theirs, ours


@cache
def _run_flags() -> dict[str, bool]:
    """Return whether each flag of `amr run` takes a value."""
    from amr.cli.commands import app

    arguments = app["run"].assemble_argument_collection()
    return {name: not argument.is_flag() for argument in arguments for name in argument.names}


def _options(words: list[str]) -> tuple[dict[str, object], str | None]:
    if not words:  # Loading the parser would be a tenth of a short run.
        return {}, None
    from amr.cli.flags import parse_flags

    return parse_flags(words)
