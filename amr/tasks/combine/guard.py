"""Tries a job's combiner on a few values of a key, whole and in uneven parts.

Each sample is tried as it is, and lopsided: one value four times and another once, after each has
been through the combiner. That pulls a mean of means far from the mean, however it is rounded.

It must never reject a lawful combiner, so it objects only when all of this holds:

- the job's answer has different numbers, by more than `rounding` explains;
- the user's functions give the same answers every time, and do not raise.

The reducer is called if the combiner's results differ, as it may make them equal again. Otherwise
it is tried only if `purity` can make a harmless copy, to find one that counts partial results.

Values of different keys are never mixed. User code runs as a copy, and what it counts is dropped.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.checks import name_of
from amr.model.columns import as_list
from amr.model.context import Scope, context, entered
from amr.model.errors import CombinerError
from amr.model.job import BlockReducer
from amr.records.arrays import Numbers
from amr.records.batch import Batch
from amr.records.comparable import frozen
from amr.records.values.columns import Values
from amr.tasks.calls.job_copies import separate_copy
from amr.tasks.combine.purity import harmless_copy
from amr.tasks.combine.regrouping import GENERAL_FIX, combined, known_fix, pairs_of
from amr.tasks.combine.rounding import Compute, Shake, gaps, is_rounding, numbers_in
from amr.tasks.failures import USER_FAILURES, short
from amr.tasks.reduce.batches import BatchReducer
from amr.tasks.reduce.paging import LargeGroup
from amr.tasks.stage import Stage, Tally

_TRIALS = 3
_MOST_VALUES_SCANNED = 1 << 17
_MOST_TRIAL_BYTES = 1 << 18
_SMALL_VALUE_BYTES = 1 << 10
_REPEATS = 30
_MEASUREMENTS = 2

_Parts = tuple[list[object], list[object]]


class Guard:
    """Looks at the groups that pass one place in a task, until it has made its few trials."""

    def __init__(self, stage: Stage) -> None:
        self._job = stage.job
        can_try = not isinstance(stage.job.combiner, BlockReducer | None)
        self._trials = _TRIALS if can_try and stage.combines and stage.guarded else 0
        self._to_scan = _MOST_VALUES_SCANNED
        self._measurements = _MEASUREMENTS
        self._is_reducing = False

    def watching(self, groups: Iterable[Batch | LargeGroup]) -> Iterator[Batch | LargeGroup]:
        """Pass on a reducer's groups. Only here do the values of different splits meet."""
        # A real call goes before a trial that may touch its module's state. Any other reducer has
        # the last word, in case it writes somewhere.
        reduces_first = self._job.reduce is self._job.combiner
        self._is_reducing = True
        for whole in groups:
            if reduces_first:
                yield whole
            if self._trials:
                self.inspect(whole if isinstance(whole, Batch) else next(whole.pages()))
            if not reduces_first:
                yield whole

    def inspect(self, batch: Batch) -> None:
        """Raise `CombinerError` if regrouping values of this batch plainly changes an answer."""
        if not (self._trials and self._to_scan and batch.records):
            return
        for row, sample in self._samples(batch):
            self._trials -= 1
            if sum(one.bytes_before(1) for one in sample) > _MOST_TRIAL_BYTES:
                continue
            objection = None
            with suppress(*USER_FAILURES), entered(Scope(context())):
                (key,) = as_list(batch.slice(row, row + 1).user_keys())
                objection = self._objection(key, [one.to_list()[0] for one in sample])
            if objection:
                raise CombinerError(objection)

    def _samples(self, batch: Batch) -> Iterator[tuple[int, list[Values]]]:
        """Yield rows with three of their values, not all equal; and once, a row with one value."""
        is_first = self._to_scan == _MOST_VALUES_SCANNED
        for at in self._changes(batch)[: self._trials - is_first]:
            row = int(batch.bounds.searchsorted(at, "right")) - 1
            first, end = batch.bounds[row : row + 2].tolist()
            # In sorted values, neighbours are alike and the ends are not.
            places = (at, at + 1, end - 1) if at + 2 < end else (first, at, at + 1)
            yield row, [batch.values.slice(place, place + 1) for place in places]
        if is_first:
            scanned = np.arange(min(batch.records, _MOST_VALUES_SCANNED))
            at = int(_preferring_small(batch, scanned)[0])
            yield int(batch.bounds.searchsorted(at, "right")) - 1, [batch.values.slice(at, at + 1)]

    def _changes(self, batch: Batch) -> list[int]:
        """Find values that differ from the next of their key: a mean of equal ones is right."""
        count = min(batch.records, self._to_scan)
        self._to_scan -= count
        differs = np.zeros(max(0, count - 1), bool)
        if count > 1 and batch.sizes is not None:
            for array in batch.values.arrays:
                if array.type != pa.null():
                    unequal = pc.not_equal(array[: count - 1], array[1:count]).fill_null(False)
                    differs |= unequal.to_numpy(zero_copy_only=False)
            starts = batch.bounds[1 : batch.bounds.searchsorted(count)]
            differs[starts - 1] = False
        found = np.flatnonzero(differs)
        if not len(found):
            return []
        found = _preferring_small(batch, found)
        return list(dict.fromkeys(found[[0, len(found) // 2]].tolist()))

    @cached_property
    def _combiner(self) -> object:
        return separate_copy(self._job.combiner)

    @cached_property
    def _reducer(self) -> object:
        return self._per_group(separate_copy(self._job.reduce_batches or self._job.reduce))

    def _per_group(self, reducer: Any) -> object:
        return BatchReducer(reducer, 0, Tally()).one_group if self._job.reduce_batches else reducer

    def _objection(self, key: object, values: list[object]) -> str | None:
        if len(values) > 1 and (objection := self._tried(key, (values[:1], values[1:]))):
            return objection
        other = max(values, key=partial(_distance, values[0]))
        often, once = (combined(self._combiner, key, [value]) for value in (values[0], other))
        return self._tried(key, (often * 4, once), is_lopsided=True)

    def _tried(self, key: object, parts: _Parts, is_lopsided: bool = False) -> str | None:
        """Return the objection to combining these parts first, if there is one."""
        combine, values = partial(combined, self._combiner, key), [*parts[0], *parts[1]]

        def results(shake: Shake) -> list[object]:
            return [result for part in parts for result in combine(shake(part))]

        def combine_both_ways(shake: Shake) -> tuple[object, object]:
            return combine(shake(values)), combine(shake(results(shake)))

        def reduce_both_ways(shake: Shake) -> tuple[object, object]:
            return reduce(shake(values)), reduce(shake(results(shake)))

        def reduce(some: list[object]) -> object:
            return pairs_of(reducer, key, some)

        whole, early = combine(values), results(list)
        late = combine(early)
        # If the parts gave back what they were given, no rounding has come between the two ways.
        is_exact = is_lopsided and frozen(early) == frozen(values[: len(parts[0]) // 4] + parts[1])
        heading = (
            f"The combiner {name_of(self._job.combiner)} changes the answer "
            f"for the key {short(key)}.\n"
        )
        first = f"when {short(parts[0])} and {short(parts[1])} are combined first.\n"
        if self._differ((whole, late), combine_both_ways, values, is_exact):
            self._trials = 0  # The reducer may have effects, so it is asked once.
            if isinstance(self._job.reduce, BlockReducer):
                return None
            reducer = self._reducer
            plain, *others = answers = list(map(reduce, (values, whole, late)))
            if not any(gaps(plain, other, values, is_exact) for other in others):
                return None
            again = (list(map(reduce, (values, whole, late))) for _ in range(_REPEATS))
            if all(frozen(repeat) == frozen(answers) for repeat in again):
                return (
                    f"{heading}It makes {short(whole)} of the sample {short(values)}, but "
                    f"{short(late)} {first}{known_fix(self._combiner, key) or GENERAL_FIX}"
                )
        elif is_lopsided and self._is_reducing:
            given = self._job.reduce_batches or self._job.reduce
            if (harmless := harmless_copy(given, values)) is None:
                return None
            reducer = self._per_group(harmless)
            plain, other = reduce(values), reduce(early)
            if self._differ((plain, other), reduce_both_ways, values, is_exact):
                return (
                    f"{heading}The reducer {name_of(given)} makes {short(plain)} of the "
                    f"sample {short(values)}, but {short(other)} {first}"
                    f"{known_fix(reducer, key) or GENERAL_FIX}"
                )
        return None

    def _differ(
        self, answers: tuple[object, object], again: Compute, values: list[object], is_exact: bool
    ) -> bool:
        """Whether two answers differ by more than rounding, and do so every time."""
        if not (found := gaps(*answers, values, is_exact)):
            return False
        if not is_exact:
            self._measurements -= 1  # Each takes some hundred calls.
            if self._measurements < 0 or is_rounding(found, again):
                return False
        return all(frozen(again(list)) == frozen(answers) for _ in range(_REPEATS))


def _preferring_small(batch: Batch, places: Numbers) -> Numbers:
    """Keep the places of small values, if there are any. Trying large ones can outlast the task."""
    before = batch.values.bytes_before_each
    small: Numbers = places[before(places + 1) - before(places) <= _SMALL_VALUE_BYTES]
    return small if len(small) else places


def _distance(a: object, b: object) -> float:
    pairs = zip(numbers_in(frozen(a)), numbers_in(frozen(b)), strict=False)
    return sum(abs(x - y) for x, y in pairs)
