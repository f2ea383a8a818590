"""Whether two runs gave the same output, the order of pairs and float rounding aside."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import Any

from amr.records.comparable import Narrow, frozen
from amr.records.pickling import pack

Pair = tuple[Any, Any]

_TOLERANCE, _NARROW_TOLERANCE = 1e-7, 1e-3
# A sum that cancels is off by a part of its terms, not of itself.
_NEAR_ZERO = 1e-9


def first_difference(first: list[Pair], second: list[Pair]) -> tuple[int, object] | None:
    """Return a pair that only one output has, after that output's index, or None."""
    if pack(first) == pack(second):  # The usual case, and many times as quick to tell.
        return None
    outputs = first, second
    forms = [[frozen(pair) for pair in pairs] for pairs in outputs]
    ours, theirs = Counter(forms[0]), Counter(forms[1])
    # What is not exactly equal is sorted by its shape, which is all of it but its floats.
    by_shape: defaultdict[Hashable, tuple[list[object], list[object]]] = defaultdict(
        lambda: ([], [])
    )
    for side, surplus in enumerate((ours - theirs, theirs - ours)):
        for form in surplus.elements():
            floats: list[float] = []
            by_shape[_shape(form, floats)][side].append((floats, form))
    for sides in by_shape.values():
        if unmatched := _unmatched(*sides):
            side, form = unmatched
            return side, outputs[side][forms[side].index(form)]
    return None


def _unmatched(ours: list[Any], theirs: list[Any]) -> tuple[int, object] | None:
    """Pair off entries of one shape. Sorting puts an entry's match at or near the front."""

    def order(entry: Any) -> list[float]:
        return [float(f"{number:.4e}") for number in entry[0]] + list(entry[0])

    def close(a: float, b: float) -> bool:
        tolerance = _NARROW_TOLERANCE if isinstance(a, Narrow) else _TOLERANCE
        return math.isclose(a, b, rel_tol=tolerance, abs_tol=_NEAR_ZERO)

    candidates = deque(sorted(theirs, key=order))
    for floats, form in sorted(ours, key=order):
        for index, (others, _) in enumerate(candidates):
            if all(map(close, floats, others)):
                del candidates[index]
                break
        else:
            return 0, form
    return (1, candidates[0][1]) if candidates else None


def _shape(form: Hashable, floats: list[float]) -> Hashable:
    """Return a form without its floats, which are added to `floats`."""
    if isinstance(form, tuple):
        return tuple([_shape(item, floats) for item in form])
    if isinstance(form, float):
        floats.append(form)
        return float
    return form
