"""The mapper and the reducer of one job of the chain, as the engine calls them.

What travels between tasks is the lines that the job's protocols wrote, so keys group and sort as in
mrjob. Each line is cut before its first tab, into a key and the rest.

mrjob starts no reducer that has no input, unless the whole step has none: then it starts one, whose
`reducer_final` may report a count of zero. A reducer cannot see that by itself. So where that
matters, each map task sends a mark: a special pair that says whether the task had output. All marks
have one key, so they meet in one reducer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from typing import TYPE_CHECKING

from amr.formats.text.parts import Verbatim
from amr.model.columns import Pairs
from amr.model.errors import UsageError
from amr.model.job import BlockMapper, BlockReducer
from amr.model.stores import Chunk
from amr.mrjob.description import Program, Substep
from amr.mrjob.isolation import isolated
from amr.streaming.process.script import task_scope

if TYPE_CHECKING:  # The driver must not load Arrow, so the tasks import these for themselves.
    from amr.mrjob.lines import Block


class OutputForm(Enum):
    """The form in which a task gives its lines to the engine."""

    COLUMNS = auto()
    """Keys and the rest of their lines, for a later task."""
    MARKED_COLUMNS = auto()
    """The same, for later tasks of which one must run even if there are no lines."""
    LINES = auto()
    """Whole lines, for the output of the command line."""
    PAIRS = auto()
    """What the output protocol reads from them."""


@dataclass(frozen=True)
class StageMapper(BlockMapper):
    """Runs mappers and combiners over a split, each on the lines of the one before."""

    program: Program
    substeps: tuple[Substep, ...]
    is_first: bool
    form: OutputForm

    is_columnar = False

    @property
    def combines(self) -> bool:  # type: ignore[override]
        """Whether one of the substeps is a combiner."""
        return any(substep.role == "combiner" for substep in self.substeps)

    def map_split(self, batches: Iterator[Chunk]) -> Iterator[Pairs]:
        """Yield the pairs of one split."""
        from amr.mrjob import calls, lines

        options = task_scope().stage.options
        if not options.reducers and self.form in (OutputForm.COLUMNS, OutputForm.MARKED_COLUMNS):
            raise UsageError(f"{self.program.job_class.__name__} has a reducer: drop reducers=0.")
        if options.skip_bad_records:
            raise UsageError(
                "skip_bad_records does not apply to an mrjob class, which runs its own loop. "
                "Drop the option, and catch the error in the mapper."
            )
        blocks: Iterator[Block] = batches
        if not self.is_first:
            blocks = lines.without_marks(map(lines.from_records, batches), set())
        reduced_steps = {one.step for one in self.program.substeps if one.role == "reducer"}
        with isolated(self.program):
            for substep in self.substeps:
                if substep.role != "combiner":
                    blocks = calls.run(self.program, substep, blocks)
                elif options.combine != "off" or substep.step not in reduced_steps:
                    blocks = calls.combine(self.program, substep, blocks)
            has_output = False
            for pairs in _in_form(self.program, blocks, self.form):
                has_output = True
                yield pairs
        if self.form is OutputForm.MARKED_COLUMNS:
            yield lines.mark(has_output)


@dataclass(frozen=True)
class StageReducer(BlockReducer):
    """Runs a reducer over a partition."""

    program: Program
    substep: Substep
    form: OutputForm

    def reduce_sorted(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Yield the reducer's output, if mrjob would have started it."""
        from amr.mrjob import calls, lines

        marks: set[bool] = set()
        given = lines.without_marks(blocks, marks)
        first = next(given, None)
        if first is None and marks != {False}:
            return
        has_output = False
        with isolated(self.program):
            output = calls.run(self.program, self.substep, chain([first] if first else [], given))
            for pairs in _in_form(self.program, output, self.form):
                has_output = True
                yield pairs
        if self.form is OutputForm.MARKED_COLUMNS and not has_output:
            yield lines.mark(False)  # With no pair at all, the next job would have no map task.


def _in_form(program: Program, blocks: Iterator[Block], form: OutputForm) -> Iterable[Pairs]:
    import pyarrow as pa

    from amr.mrjob import calls, lines

    if form is OutputForm.PAIRS:
        return calls.parse_output(program, blocks)
    if form is OutputForm.LINES:
        return (Verbatim(whole, pa.nulls(len(whole))) for whole in map(lines.as_array, blocks))
    return filter(len, map(lines.as_columns, blocks))
