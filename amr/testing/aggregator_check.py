"""Checks that an aggregator's result depends on its values alone."""

import random
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from typing import NamedTuple

from amr.model.aggregators import Aggregator, state_of
from amr.model.checks import name_of
from amr.model.context import Context, Scope, entered
from amr.model.copies import copy_of
from amr.model.errors import CombinerError, UsageError
from amr.records.pickling import pack, unpack
from amr.tasks.calls.job_copies import separate_copy
from amr.tasks.combine.regrouping import MEAN_FIX, SUBTRACTION_FIX
from amr.tasks.failures import task_error
from amr.testing.answers import Answer, shown
from amr.testing.shrinking import smallest

MOST_VALUES = 1000
_SHUFFLES = 8

GROUPING_FIX = (
    "merge must give the same state however the values are grouped. Keep all that is needed in "
    "the state, and work out the result in finish."
)
_FIX_BY_RESULT: dict[object, str] = {12: MEAN_FIX, -23: SUBTRACTION_FIX}
_ORDER_FIX = "merge(a, b) must equal merge(b, a). Sort in finish, or choose with min or max."

Way = Callable[[Aggregator, list[object]], object]
"""One way to get the state of some values."""


class _Law(NamedTuple):
    how: str
    way: Way
    fix: str


def check_aggregator(aggregator: Aggregator, values: Iterable[object]) -> None:
    """Raise `CombinerError` if grouping, order, pickling or another key changes the result.

    Give at least three different values. The first 1,000 are used.
    """
    if not isinstance(aggregator, Aggregator):
        raise UsageError(
            f"check_aggregator takes an instance of amr.Aggregator, not {shown(aggregator)}. "
            "For a combiner function, use check_job."
        )
    given = [copy_of(value) for value in islice(values, MOST_VALUES)]
    if not given:
        raise UsageError("check_aggregator needs values, best three or more different ones.")
    if error := _answer(aggregator, state_of, given).error:
        raise error
    for law in _laws():
        if _breaks(aggregator, law, given):
            least = smallest(given, partial(_breaks, aggregator, law))
            results = [_answer(aggregator, way, least) for way in (state_of, law.way)]
            plain, other = (r if r.error else shown(r.pairs[0][1]) for r in results)
            raise CombinerError(
                f"{name_of(aggregator)} gives two results for the values {shown(least)}.\n"
                f"  added one by one: {plain}\n  {law.how}: {other}\n"
                f"{known_aggregator_fix(aggregator) or law.fix}"
            ) from results[1].error


def known_aggregator_fix(aggregator: Aggregator) -> str | None:
    """Return the fix, if the aggregator answers as one of the usual mistakes does."""
    with suppress(IndexError, TypeError):
        result = _answer(aggregator, state_of, [2, 4, 21]).pairs[0][1]
        return _FIX_BY_RESULT.get(result)
    return None


def _laws() -> Iterable[_Law]:
    yield _Law(
        "after another key with the same values",
        _after_another_key,
        "Keys share state. Make a new state in start, and keep nothing on self or in the module.",
    )
    yield _Law("with merge in place of add", _merged, "add(s, v) must equal merge(s, start(v)).")
    yield _Law("with the states pickled", _pickled, "A state must survive pickle: use plain data.")
    yield _Law("merged from the right", _from_the_right, GROUPING_FIX)
    yield _Law("merged half by half", _in_halves, GROUPING_FIX)
    yield _Law("in reverse order", lambda a, values: state_of(a, values[::-1]), _ORDER_FIX)
    for seed in range(_SHUFFLES):
        yield _Law("shuffled, and merged half by half", partial(_shuffled, seed), _ORDER_FIX)


def _after_another_key(aggregator: Aggregator, values: list[object]) -> object:
    state_of(aggregator, [copy_of(value) for value in values])
    return state_of(aggregator, values)


def _merged(aggregator: Aggregator, values: list[object]) -> object:
    return reduce(aggregator.merge, map(aggregator.start, values))


def _pickled(aggregator: Aggregator, values: list[object]) -> object:
    states = [unpack(pack(aggregator.start(value))) for value in values]
    return unpack(pack(reduce(aggregator.merge, states)))


def _from_the_right(aggregator: Aggregator, values: list[object]) -> object:
    return reduce(lambda b, a: aggregator.merge(a, b), map(aggregator.start, reversed(values)))


def _in_halves(aggregator: Aggregator, values: Sequence[object]) -> object:
    if len(values) <= 2:
        return state_of(aggregator, values)
    half = len(values) // 2
    return aggregator.merge(*(_in_halves(aggregator, p) for p in (values[:half], values[half:])))


def _shuffled(seed: int, aggregator: Aggregator, values: list[object]) -> object:
    return _in_halves(aggregator, random.Random(seed).sample(values, len(values)))


def _breaks(aggregator: Aggregator, law: _Law, values: list[object]) -> bool:
    plain = _answer(aggregator, state_of, values)
    return not plain.error and not plain.agrees_with(_answer(aggregator, law.way, values))


def _answer(aggregator: Aggregator, way: Way, values: list[object]) -> Answer:
    try:
        with entered(Scope(Context({}, None, "reduce-0", 1))):
            copied = separate_copy(aggregator)
            result = copied.finish(way(copied, [copy_of(value) for value in values]))
            return Answer([(None, copy_of(result))])
    except Exception as error:
        return Answer([], task_error(f"{name_of(aggregator)} failed", error))
