"""Calls a combiner or reducer outside a run's data path, to see what kind of function it is."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

from amr.model.copies import copy_of
from amr.model.job import Reducer
from amr.tasks.calls.emitter import as_pair, output_of
from amr.tasks.failures import USER_FAILURES

MEAN_FIX = (
    "A mean of means is not the mean. Carry (sum, count) and divide in the reducer, "
    "or use reduce=amr.Mean()."
)
SUBTRACTION_FIX = "Subtraction depends on grouping and order. Give each value its sign in the map."
GENERAL_FIX = (
    "A combiner may run zero, one or many times, on any part of a key's values. Make it yield "
    "partial results that can be combined again, and finish in the reducer; or leave it out."
)
COUNT_FIX = (
    "After a combiner, len(values) counts partial results. Emit 1 in the map and add up with "
    "sum(values), or use reduce=amr.Count()."
)
_PROBE = (1, 2, 9)
_FIX_BY_ANSWER: dict[object, str] = {
    4: MEAN_FIX,
    3: COUNT_FIX,
    2: "A median of medians is not the median. Leave the combiner out, or count each value.",
    -10: SUBTRACTION_FIX,
}


def pairs_of(function: Any, key: object, values: Sequence[object]) -> list[tuple[object, object]]:
    """Return what a function, or a fresh copy of a `Reducer`, yields for copies of these values."""
    if not values:
        return []
    values = tuple(map(copy_of, values))
    if not isinstance(function, Reducer):
        return _taken(function(key, values))
    task = deepcopy(function)
    task.setup()
    return _taken(task.reduce(key, values)) + _taken(task.cleanup())


def combined(combiner: object, key: object, values: Sequence[object]) -> list[object]:
    """Return the values that a combiner makes of these."""
    return [value for _, value in pairs_of(combiner, key, values)]


def known_fix(function: object, key: object) -> str | None:
    """Return the fix, if the function answers as one of the usual mistakes does."""
    with suppress(*USER_FAILURES):
        (answer,) = combined(function, key, _PROBE)
        return _FIX_BY_ANSWER.get(answer)
    return None


def _taken(returned: object) -> list[tuple[object, object]]:
    return [(key, copy_of(value)) for key, value in map(as_pair, output_of(returned))]
