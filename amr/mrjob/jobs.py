"""Builds a chain of amr jobs from an mrjob class.

Each reducer ends one job of the chain. All the mappers and combiners before it run in that job's
map tasks, one feeding the next, so a step without a reducer costs no shuffle.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from zlib import crc32

from amr.model.errors import UsageError
from amr.model.job import Job
from amr.mrjob.description import Program, Substep, describe, instance_of
from amr.mrjob.inputs import LineFiles, WholeFiles
from amr.mrjob.stages import OutputForm, StageMapper, StageReducer

if TYPE_CHECKING:
    from mrjob.job import MRJob


def job(job_class: type[MRJob], args: Sequence[str | os.PathLike[str]] = ()) -> Job:
    """Return the job that an mrjob class describes, given its command line's `args`.

    Its pairs are the lines that mrjob would print, as the class's output protocol reads them.
    """
    instance = instance_of(job_class, args)
    if instance.options.args or instance.options.output_dir:
        raise UsageError(
            f"args names the path {[*instance.options.args, instance.options.output_dir][0]}. "
            "Give the input and the output to amr.run."
        )
    return chain_of(describe(instance), OutputForm.PAIRS)


def chain_of(program: Program, ending: OutputForm) -> Job:
    """Return the jobs that run a program, of which the last gives its output as `ending`."""
    substeps, chain = program.substeps, None
    while substeps:
        roles = [substep.role for substep in substeps]
        count = roles.index("reducer") if "reducer" in roles else len(roles)
        is_first = chain is None
        one = _stage(program, substeps[:count], substeps[count:], is_first, ending)
        chain = one if chain is None else chain.then(one, **({} if one.reduce else {"reducers": 0}))
        substeps = substeps[count + 1 :]
    assert chain is not None
    return chain


def _stage(
    program: Program,
    mapping: tuple[Substep, ...],
    rest: tuple[Substep, ...],
    is_first: bool,
    ending: OutputForm,
) -> Job:
    """Return one job. `rest` is its reducer, if it has one, and all that follows."""
    read = (WholeFiles if mapping[0].is_raw else LineFiles) if is_first else None
    if not rest:
        return Job(map=StageMapper(program, mapping, is_first, ending), read=read)
    reducer, later = rest[0], rest[1:]
    most = _reducer_count(reducer)
    return Job(
        map=StageMapper(program, mapping, is_first, _form_for(rest)),
        reduce=StageReducer(program, reducer, _form_for(later) if later else ending),
        order_by=bytes if program.sorts_values else None,
        partition=_AtMost(most) if most else None,
        read=read,
    )


def _form_for(later: tuple[Substep, ...]) -> OutputForm:
    needs_marks = any(substep.acts_without_input for substep in later)
    return OutputForm.MARKED_COLUMNS if needs_marks else OutputForm.COLUMNS


def _reducer_count(reducer: Substep) -> int:
    from mrjob.compat import jobconf_from_dict

    given = str(jobconf_from_dict(reducer.jobconf, "mapreduce.job.reduces", "0")).strip()
    if not given.removeprefix("-").isdecimal():
        raise UsageError(f"The jobconf mapreduce.job.reduces={given!r} must be a whole number.")
    return max(int(given), 0)


@dataclass(frozen=True)
class _AtMost:
    """Places keys on only so many of the reducers. The others get no input, and so do not run."""

    count: int

    def __call__(self, key: bytes, reducers: int) -> int:
        return crc32(key) % min(self.count, reducers)
