"""The outputs of a run: its own, and those that `then(other, output=...)` gives jobs of a chain.

All are claimed before any work starts. A job's own output is committed as soon as that job ends, so
it outlives a failure of a later one.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from amr.engine.threads import in_thread
from amr.formats.files import Files
from amr.formats.spool import SpoolSink, Written
from amr.model.checks import name_of
from amr.model.errors import AmrError, OutputError, UsageError, raising_as
from amr.model.hooks import refuse_async, run_hook
from amr.model.job import Job
from amr.model.settings.options import SPLITS_PER_CORE, Options
from amr.model.stores import Sink


@dataclass
class _Output:
    """The driver's calls to a sink. Each runs to its end, so cancelling leaves no half state."""

    sink: Sink
    stage: int
    overwrite: bool
    is_open: bool = False
    is_committed: bool = False

    def begin(self, inputs: Sequence[str]) -> None:
        self.sink, self.is_open = self.sink.begin(self.overwrite, inputs), True

    def finish(self, receipts: Sequence[object], report_json: str) -> None:
        self.sink.finish(receipts, report_json)
        self.is_open, self.is_committed = False, True

    async def call(self, step: str, function: Callable[[], None]) -> None:
        with raising_as(OutputError, f"{type(self.sink).__name__}.{step}()"):
            await in_thread(function)


class Outputs:
    """Every output of a plan. Its first options hold the run's `output`, the rest their own."""

    def __init__(self, plan: Sequence[tuple[Job, Options]]) -> None:
        self._jobs = [job for job, _ in plan]
        self._options = [options for _, options in plan]
        self._last = len(plan) - 1
        self._all = []
        for number in (*range(1, len(plan)), 0):
            options = plan[number][1]
            if (given := options.output) is not None:
                sink = given if isinstance(given, Sink) else Files(given)
                refuse_async(sink, "write")
                self._all.append(_Output(sink, number or self._last, options.overwrite))
        _refuse_overlaps([output.sink for output in self._all])

    async def begin(self, inputs: Sequence[str]) -> list[os.PathLike[str] | str]:
        """Claim every output, and return the folders to remove if the driver is killed."""
        for output in self._all:
            await output.call("prepare", partial(output.begin, inputs))
        return [folder for output in self._all for folder in output.sink.leftovers()]

    def of(self, stage: int) -> Sink | None:
        """Return the output that stands for a stage in its report and its result."""
        return own[-1].sink if (own := self._own(stage)) else None

    def sink(self, stage: int, scratch: str) -> Sink:
        """Return what the tasks of a stage write to."""
        sinks = tuple(output.sink for output in self._own(stage))
        if stage == self._last and len(sinks) == 1:
            return sinks[0]
        least_splits = 1
        if stage < self._last and (following := self._options[stage + 1]).cluster:
            parts = self._options[stage].reducers or following.map_cores
            least_splits = -(-SPLITS_PER_CORE * following.map_cores // parts)
        return SpoolSink(scratch, stage, sinks, least_splits)

    async def finish(self, stage: int, receipts: Sequence[object], report_json: str) -> None:
        """Commit the outputs of a stage, given the receipts of its `sink`."""
        outputs = self._own(stage)
        is_direct = stage == self._last and len(outputs) == 1
        for index, output in enumerate(outputs):
            copies = [part.copies[index] for part in receipts if isinstance(part, Written)]
            own = receipts if is_direct else copies
            await output.call("commit", partial(output.finish, own, report_json))

    async def abort(self) -> None:
        """Drop what has not been committed."""
        for output in self._all:
            if output.is_open:
                with suppress(AmrError):  # The error that ended the run is the one to report.
                    await output.call("abort", partial(run_hook, output.sink, "abort"))

    @contextmanager
    def naming(self, stage: int) -> Iterator[None]:
        """Make an error name the job of a chain that it came from, and what is safe already."""
        try:
            yield
        except AmrError as error:
            error.stage = stage
            if self._last:
                job, names = f"job {stage + 1} of {self._last + 1}", _label(self._jobs[stage])
                error.args = (f"In {job} (stage {stage}{names}): {error}{self._kept()}",)
            raise

    def _own(self, stage: int) -> list[_Output]:
        return [output for output in self._all if output.stage == stage]

    def _kept(self) -> str:
        for output in reversed(self._all):
            if output.is_committed and isinstance(files := output.sink, Files):
                kept = f"\nThe pairs of job {output.stage + 1} are kept in {files}."
                go_on = f" To go on, run the jobs after it on amr.saved({str(files)!r})."
                return kept + go_on * (files.format == "amr")
        return ""


def _label(job: Job) -> str:
    parts = (job.map, job.map_batches, job.reduce, job.reduce_batches)
    names = [name_of(part) for part in parts if part is not None]
    return "".join(f", {name}" for name in names if name != "<lambda>")


def _refuse_overlaps(sinks: Sequence[Sink]) -> None:
    """If two outputs overlap, the later commit would fail or replace the earlier one."""
    for one, other in combinations(sinks, 2):
        is_shared = one is other
        if isinstance(one, Files) and isinstance(other, Files):
            outer, inner = sorted(f"{os.path.realpath(sink.path)}/" for sink in (one, other))
            is_shared = inner.startswith(outer)
        if is_shared:
            raise UsageError(
                f"The outputs {one} and {other} of this chain are the same, or one holds the "
                "other. Give each a place of its own."
            )
