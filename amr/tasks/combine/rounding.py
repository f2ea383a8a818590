"""Tells whether two answers differ by more than rounding can explain.

No fixed tolerance can: a pooled variance of timestamps is off in its fourth digit and is right,
while a mean of timestamps is off in its ninth and is wrong. So the rounding of a computation is
measured. Its inputs are shaken, first in their last bits and then ever harder, until each number in
its answers has moved. That first step is as fine as the computation can resolve, whether the cause
is float32, cancellation or a call of `round`. A gap of a step or two is rounding.
"""

import io
import math
import pickle
import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import numpy as np

from amr.records.arrays import Numbers
from amr.records.comparable import Narrow, frozen
from amr.tasks.calls.job_copies import Restoring
from amr.tasks.failures import USER_FAILURES

Shake = Callable[[list[object]], list[object]]
Compute = Callable[[Shake], tuple[object, object]]
"""Gives two answers that should agree, and passes the input of each call through the `Shake`."""

_STRENGTHS = [2.0**power for power in range(-50, 1, 2)]
"""By what share of itself a number is shaken."""
_STRONGEST_FOR_ALL = 2.0**-8
_STEPS = 2.5


class Gap(NamedTuple):
    """A computed number of one answer, and the nearest in the other."""

    number: float
    nearest: float


def numbers_in(form: Hashable) -> Iterator[float]:
    """Yield the numbers of a `frozen` value."""
    if isinstance(form, tuple):
        for item in form:
            yield from numbers_in(item)
    elif isinstance(form, int | float | Decimal):
        yield float(form) if isinstance(form, Decimal) else form


def gaps(first: object, second: object, values: list[object], is_exact: bool) -> list[Gap]:
    """Find computed numbers that the other answer lacks. If `is_exact`, look at more digits.

    A number that was merely picked from `values` says nothing, as ties, samples and order are free.
    """
    forms = frozen(first), frozen(second)
    if forms[0] == forms[1]:
        return []
    # A combiner may drop a total of zero.
    ours, theirs = (sorted({0, *numbers_in(form)}) for form in forms)
    if not all(map(math.isfinite, ours + theirs)):
        return []
    given = set(numbers_in(frozen(values)))
    scale = max((abs(number) for number in given if math.isfinite(number)), default=0)
    found = [
        Gap(number, _nearest(number, others))
        for numbers, others in ((ours, theirs), (theirs, ours))
        for number in set(numbers) - given
    ]
    return [gap for gap in found if not _is_slight(*gap, 1e-13 if is_exact else 1e-9, scale)]


def is_rounding(found: list[Gap], compute: Compute) -> bool:
    """Whether all these gaps are within a few of the steps that shaking shows."""
    rng = random.Random(0)
    still = _flat(compute(list))

    def moved(strength: float) -> Numbers:
        most = np.zeros(len(still))
        for _ in range(3):
            # The user's code may refuse a shaken number.
            with suppress(*USER_FAILURES), np.errstate(all="ignore"):
                shaken = _flat(compute(partial(_shaken, strength, rng)))
                if len(shaken) == len(still):
                    most = np.fmax(most, abs(shaken - still))
        return most

    first_steps = np.zeros(len(still))
    for strength in _STRENGTHS:
        if first_steps.all():
            break
        before = first_steps
        first_steps = np.where(before > 0, before, moved(strength))
        if (first_steps > before).any():
            # One coarse number, such as a rounded mean, makes those coarse that follow from it.
            steps = np.maximum(first_steps, moved(min(16 * strength, _STRONGEST_FOR_ALL)))
            step = defaultdict(float, sorted(zip(still.tolist(), steps.tolist(), strict=True)))
            if all(abs(a - b) <= _STEPS * max(step[float(a)], step[float(b)]) for a, b in found):
                return True
    return False


def _flat(answers: object) -> Numbers:
    return np.fromiter(numbers_in(frozen(answers)), np.float64)


def _nearest(number: float, ascending: list[float]) -> float:
    place = bisect_left(ascending, number)
    return min(ascending[max(0, place - 1) : place + 1], key=lambda other: abs(other - number))


def _is_slight(a: float, b: float, share: float, scale: float) -> bool:
    """Spare everyday sums the measuring. One that cancels is off by a part of `scale`."""
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    if isinstance(a, Narrow):
        return abs(a - b) <= 2.0**-21 * max(abs(a), scale)
    return abs(a - b) <= share * abs(a) + 1e-14 * scale


def _shaken(strength: float, rng: random.Random, values: list[object]) -> list[object]:
    """Return a copy with each inexact number a little off. Pickle finds them in any object."""
    stream = io.BytesIO()
    shaking = _Shaking(stream, strength, rng)
    shaking.dump(values)
    return list(Restoring(io.BytesIO(stream.getvalue()), shaking.kept).load())


class _Shaking(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, strength: float, rng: random.Random) -> None:
        super().__init__(stream)
        self.kept: list[object] = []
        self._factor = partial(rng.uniform, 1 - strength, 1 + strength)

    def persistent_id(self, item: object) -> int | None:
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "fc":
            item = np.multiply(item, np.float64(self._factor())).astype(item.dtype)
        elif type(item) is float:
            item *= self._factor()
        elif type(item) is Decimal:
            item *= Decimal.from_float(self._factor())
        elif type(item) is int and abs(item) > 2**53:  # It is rounded once it meets a float.
            item = int(item * self._factor())
        elif not isinstance(item, type):  # A class may have no name for pickle to find it by.
            return None
        self.kept.append(item)
        return len(self.kept) - 1
