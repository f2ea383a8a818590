"""Checks that a job's answer depends on its input alone.

A sample of the input is run once plainly, and then in each of the `settings`. If an answer differs,
the sample is shrunk to the fewest records that still show it, and the error names the likely fix.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from amr.engine.executor import Watcher, shipped
from amr.engine.pipeline import resolve
from amr.executors.inline.executor import InlineStage
from amr.model.aggregators import Aggregator
from amr.model.checks import name_of
from amr.model.context import Context, Pulse, Scope, entered
from amr.model.copies import copy_of
from amr.model.errors import CombinerError, TaskError, UsageError
from amr.model.job import BlockReducer, Job, ReduceFunction, Reducer
from amr.model.stores import Sink, Split
from amr.tasks.calls.job_copies import separate_copy
from amr.tasks.combine.kernels import has_kernel
from amr.tasks.combine.regrouping import COUNT_FIX, combined, known_fix, pairs_of
from amr.tasks.stage import Stage
from amr.testing.aggregator_check import GROUPING_FIX, known_aggregator_fix
from amr.testing.answers import Answer, shown
from amr.testing.samples import Sample, SampleSource, splits_of, take_samples
from amr.testing.settings import PLAIN, Setting, other_settings, plain_setting
from amr.testing.shrinking import smallest

_OPTIONS = ("params", "reducers", "partition", "skip_bad_records")
_SHAPE_FIX = (
    "The combiner changes the type of the values. The reducer, and the combiner itself, may get "
    "values from the map and from the combiner alike, so make both yield the same kind of value."
)


@dataclass(frozen=True)
class Checked:
    """What a check that passed has covered."""

    records: int
    is_whole_input: bool
    """False if `records` is a sample."""
    settings: int

    def __str__(self) -> str:
        which = "all" if self.is_whole_input else "a sample of"
        records = f"{which} {self.records:,} records"
        return f"The job gave one answer in {self.settings} settings, on {records}."


def check_job(job: Job, records: object, *, reorder: bool = True, **options: object) -> Checked:
    """Raise `CombinerError` if combining, splits, order, reducers or spills change the answer.

    `records` is any input; of a large one, 1,000 records are used. `reorder=False` keeps their
    order. The options `params`, `reducers`, `partition` and `skip_bad_records` hold in every run.
    """
    for name in options.keys() - _OPTIONS:
        raise UsageError(f"check_job takes reorder, {', '.join(_OPTIONS)}, and not {name}.")
    first, first_options = resolve(job, PLAIN, options)[0]
    check = _Check(job, options)
    for stage in check.stages(plain_setting(0)):
        shipped(stage)
    samples, is_whole = take_samples(records, first, first_options)
    if not samples:
        raise UsageError("check_job needs records, best three or more for some key.")
    plain = check.answer(plain_setting(len(samples)), samples)
    settings = list(other_settings(job, len(samples), reorder))
    for setting in settings:
        other = check.answer(setting, samples)
        if isinstance(other.error, CombinerError):
            raise other.error
        if not plain.agrees_loosely_with(other):
            raise check.failure(setting, samples, (plain, other)) from other.error
    if plain.error:
        raise plain.error
    return Checked(len(samples), is_whole, len(settings) + 1)


class _Kept(Sink):
    """Hands a part's pairs back as its receipt."""

    def write(self, part: str, attempt: int, pairs: Iterable[tuple[object, object]]) -> object:
        return [copy_of(pair) for pair in pairs]

    def commit(self, receipts: Sequence[object]) -> None:
        pass


@dataclass(frozen=True)
class _Check:
    job: Job
    options: Mapping[str, object]

    def stages(self, setting: Setting) -> Iterator[Stage]:
        for job, options in resolve(self.job, {**PLAIN, **setting.options}, self.options):
            if setting.recombines and not isinstance(job.combiner, BlockReducer | None):
                job = replace(job, combiner=_Recombining(job.combiner))
            stage = Stage(job, SampleSource(), _Kept(), options, None, guarded=setting.guarded)
            yield replace(stage, recompiles_at_once=setting.recompiles)

    def answer(self, setting: Setting, samples: Sequence[Sample]) -> Answer:
        splits = splits_of(_laid_out(setting, samples))
        try:
            for stage in self.stages(setting):
                parts = _run(stage, splits)
                splits = splits_of(
                    [Sample(0, pair, "a pair of the job before") for pair in part] for part in parts
                )
        except (TaskError, CombinerError) as error:
            return Answer([], error)
        return Answer([pair for part in parts for pair in part])

    def failure(
        self, setting: Setting, samples: list[Sample], answers: tuple[Answer, Answer]
    ) -> CombinerError:
        reference = plain_setting(len(samples))
        failing = [bool(answer.error) for answer in answers]

        def fails(some: list[Sample]) -> bool:
            nonlocal answers
            plain, other = self.answer(reference, some), self.answer(setting, some)
            raised = [bool(plain.error), bool(other.error)]
            if raised != failing or plain.agrees_loosely_with(other):
                return False
            answers = plain, other
            return True

        least = smallest(samples, fails)
        groups = [[s.plain() for s in group] for group in _laid_out(setting, least)]
        records = [sample.plain() for sample in least]
        layout = "" if groups == [records] else f", as {', '.join(map(shown, groups))}"
        return CombinerError(
            f"The job gives two answers for the records {shown(records)}.\n"
            f"  {reference.how}: {answers[0]}\n  {setting.how}{layout}: {answers[1]}\n"
            f"{self._fix(setting, any(failing))}"
        )

    def _fix(self, setting: Setting, raised: bool) -> str:
        for stage in self.stages(replace(setting, recombines=False)) if setting.combines else ():
            job = separate_copy(stage.job)
            if isinstance(job.reduce, Aggregator):
                if not has_kernel(job.reduce):
                    return known_aggregator_fix(job.reduce) or GROUPING_FIX
            elif job.combiner is not None:
                with entered(Scope(Context(stage.options.params, None, "reduce-0", 1))):
                    counts = known_fix(job.reduce, "key") == COUNT_FIX
                    fix = known_fix(job.combiner, "key") or (COUNT_FIX if counts else None)
                if raised or fix:
                    return _SHAPE_FIX if raised else str(fix)
        return setting.fix


class _Recombining:
    """A combiner that meets its own output, alone and beside a value from the map."""

    def __init__(self, combiner: ReduceFunction | Reducer) -> None:
        self._combiner = combiner
        self.__name__ = name_of(combiner)

    def __call__(self, key: object, values: Sequence[object]) -> list[tuple[object, object]]:
        combine = partial(combined, self._combiner, key)
        mixed = combine([*combine(combine(values[:-1])), values[-1]])
        return pairs_of(self._combiner, key, mixed)


def _laid_out(setting: Setting, samples: Sequence[Sample]) -> list[list[Sample]]:
    by_number = {sample.number: sample for sample in samples}
    groups = ([by_number[n] for n in numbers if n in by_number] for numbers in setting.layout)
    return list(filter(None, groups))


def _run(stage: Stage, splits: Sequence[Split]) -> list[list[tuple[object, object]]]:
    receipts = InlineStage(stage, Watcher(), Pulse()).run_now(splits).tally.receipts
    return [part for _, part in sorted(receipts.items())]
