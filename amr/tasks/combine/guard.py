"""Tries a job's combiner on three values of a key, whole and in uneven parts.

It must never reject a lawful combiner, so it objects only when all of this holds:

- the combiner computes different numbers. A number that was merely picked from the values says
  nothing, as ties, samples and order are free; nor does a difference that rounding could make;
- the job's reducer does not make the answers equal again. It is called in no other case;
- both give the same answers every time, and neither raises.

Values of different keys are never mixed. User code runs as a copy, and what it counts is dropped.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.checks import name_of
from amr.model.columns import as_list
from amr.model.comparable import frozen
from amr.model.context import Scope, context, entered
from amr.model.errors import CombinerError
from amr.model.job import BlockReducer
from amr.records.batch import Batch
from amr.records.values.columns import Values
from amr.tasks.calls.job_copies import separate_copy
from amr.tasks.combine.regrouping import GENERAL_FIX, combined, known_fix, pairs_of
from amr.tasks.failures import USER_FAILURES, short
from amr.tasks.reduce.batches import BatchReducer
from amr.tasks.reduce.paging import LargeGroup
from amr.tasks.stage import Stage

_TRIALS = 4
_MOST_VALUES_SCANNED = 1 << 17
_MOST_TRIAL_BYTES = 1 << 18
_REPEATS = 30


class Guard:
    """Looks at the groups that pass one place in a task, until it has made its few trials."""

    def __init__(self, stage: Stage) -> None:
        self._job = stage.job
        can_try = not isinstance(stage.job.combiner, BlockReducer | None)
        self._trials = _TRIALS if can_try and stage.combines and stage.guarded else 0
        self._to_scan = _MOST_VALUES_SCANNED

    def watching(self, groups: Iterable[Batch | LargeGroup]) -> Iterator[Batch | LargeGroup]:
        """Pass on a reducer's groups. Only here do the values of different splits meet."""
        # A real call goes before a trial that may touch its module's state. Any other reducer has
        # the last word, in case it writes somewhere.
        reduces_first = self._job.reduce is self._job.combiner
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
        for row, window in self._samples(batch):
            if not self._trials:
                return
            self._trials -= 1
            if window.bytes_before(len(window)) > _MOST_TRIAL_BYTES:
                continue
            try:
                with entered(Scope(context())):
                    (key,), values = (
                        as_list(batch.slice(row, row + 1).user_keys()),
                        window.to_list(),
                    )
                    objection = self._objection(key, values[:1] * (3 - len(values)) + values)
            except USER_FAILURES:
                continue
            if objection:
                raise CombinerError(objection)

    def _samples(self, batch: Batch) -> Iterator[tuple[int, Values]]:
        """Yield rows with up to three of their values. A shorter sample is filled with repeats."""
        is_first = self._to_scan == _MOST_VALUES_SCANNED
        for position in self._changes(batch)[: self._trials - is_first]:
            row = int(batch.bounds.searchsorted(position, "right")) - 1
            first, end = batch.bounds[row : row + 2].tolist()
            start = max(first, min(position, end - 3))
            yield row, batch.values.slice(start, min(start + 3, end))
        if is_first:
            # Among values such as 2 and 3, a count would look like one that was picked.
            yield 0, batch.values.slice(0, 1)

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
        return list(dict.fromkeys(found[[0, len(found) // 2, -1]].tolist()))

    @cached_property
    def _combiner(self) -> Any:
        return separate_copy(self._job.combiner)

    def _objection(self, key: Any, values: list[Any]) -> str | None:
        whole = combined(self._combiner, key, values)
        for cut in (2, 1):
            parts = values[:cut], values[cut:]
            if _plainly_differ(whole, self._in_parts(key, parts), values):
                # Looking closer is costly, so it is done once.
                self._trials = 0
                return self._confirmed(key, values, parts)
        return None

    def _in_parts(self, key: Any, parts: Sequence[list[Any]]) -> list[Any]:
        partial = [value for part in parts for value in combined(self._combiner, key, part)]
        return combined(self._combiner, key, partial)

    def _confirmed(self, key: Any, values: list[Any], parts: Sequence[list[Any]]) -> str | None:
        def regrouped() -> tuple[list[Any], list[Any]]:
            return combined(self._combiner, key, values), self._in_parts(key, parts)

        partial = regrouped()
        if any(frozen(regrouped()) != frozen(partial) for _ in range(_REPEATS)):
            return None
        if isinstance(self._job.reduce, BlockReducer):
            return None
        reducer = separate_copy(self._job.reduce)
        if self._job.reduce_batches is not None:
            reducer = BatchReducer(separate_copy(self._job.reduce_batches), 0).one_group

        def answers() -> list[Any]:
            return [pairs_of(reducer, key, side) for side in (values, *partial)]

        plain, *others = first = answers()
        if not any(_plainly_differ(plain, other, values) for other in others):
            return None
        if any(frozen(answers()) != frozen(first) for _ in range(_REPEATS)):
            return None
        return (
            f"The combiner {name_of(self._job.combiner)} changes the answer "
            f"for the key {short(key)}.\n"
            f"It makes {short(partial[0])} of the sample {short(values)}, but {short(partial[1])} "
            f"when {short(parts[0])} and {short(parts[1])} are combined first.\n"
            f"{known_fix(self._combiner, key) or GENERAL_FIX}"
        )


def _plainly_differ(first: Any, second: Any, values: list[Any]) -> bool:
    """Whether one answer holds a computed number that the other has nothing close to."""
    forms = frozen(first), frozen(second)
    if forms[0] == forms[1]:
        return False
    given = set(_numbers(frozen(values)))
    # A combiner may drop a total of zero.
    ours, theirs = (sorted({0, *_numbers(form)}) for form in forms)
    if not all(map(math.isfinite, ours + theirs)):
        return False
    scale = max((abs(number) for number in given if math.isfinite(number)), default=0)
    for numbers, others in ((ours, theirs), (theirs, ours)):
        for number in set(numbers) - given:
            place = bisect_left(others, number)
            if not any(_close(number, n, scale) for n in others[max(0, place - 1) : place + 1]):
                return True
    return False


def _numbers(form: Hashable) -> Iterator[float]:
    if isinstance(form, tuple):
        for item in form:
            yield from _numbers(item)
    elif isinstance(form, int | float | Decimal):
        yield form if isinstance(form, int) else float(form)


def _close(a: float, b: float, scale: float) -> bool:
    """Whether rounding may explain a difference. A sum that cancels is off by a part of `scale`."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    gap, size = abs(a - b), max(abs(a), abs(b))
    if gap <= 1e-9 * size + 1e-12 * scale:
        return True
    with np.errstate(over="ignore"):
        for kind in (np.float16, np.float32):
            is_narrow = float(kind(a)) == a and float(kind(b)) == b
            if is_narrow and gap <= 4 * float(np.finfo(kind).eps) * max(size, scale):
                return True
    # As round(total, 2) does.
    places = max(-int(Decimal(repr(n)).normalize().as_tuple().exponent) for n in (a, b))
    return places > 0 and gap <= 2.5 * 10.0**-places
