"""Two answers that should agree, and the search for the least input on which they do not."""

import reprlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeVar

from amr.lab.outputs import first_difference
from amr.model.forms import frozen

T = TypeVar("T")

_MOST_TRIES = 400
_FEW_ITEMS = 8

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 200
_repr.maxlist = _repr.maxtuple = _repr.maxdict = _repr.maxset = 12
shown = _repr.repr


@dataclass(frozen=True)
class Answer:
    """The pairs that came out, or the error that came instead."""

    pairs: list[tuple[Any, Any]]
    error: Exception | None = None

    def agrees_with(self, other: "Answer") -> bool:
        """Whether both failed, or both have the same pairs, their order and rounding aside."""
        if self.error or other.error:
            return bool(self.error and other.error)
        return first_difference(self.pairs, other.pairs) is None

    def agrees_loosely_with(self, other: "Answer") -> bool:
        """The same, with the order within lists aside too: joining lists is a lawful combiner."""
        if self.agrees_with(other):
            return True
        ours, theirs = (replace(one, pairs=_with_sorted_lists(one.pairs)) for one in (self, other))
        return ours.agrees_with(theirs)

    def __str__(self) -> str:
        return str(self.error).partition("\n")[0] if self.error else shown(self.pairs)


def _with_sorted_lists(item: Any) -> Any:
    if isinstance(item, list):
        return sorted(map(_with_sorted_lists, item), key=lambda inner: repr(frozen(inner)))
    if isinstance(item, tuple):
        return tuple(map(_with_sorted_lists, item))
    if isinstance(item, dict):
        return {name: _with_sorted_lists(inner) for name, inner in item.items()}
    return item


def smallest(items: list[T], fails: Callable[[list[T]], bool]) -> list[T]:
    """Drop ever shorter stretches of the items, for as long as the rest still fails."""
    tries, width = 0, len(items) // 2
    while width and tries < _MOST_TRIES:
        before, start = len(items), 0
        while start < len(items) > width and tries < _MOST_TRIES:
            rest = items[:start] + items[start + width :]
            tries += 1
            if fails(rest):
                items = rest
            else:
                start += width
        if width > 1 or len(items) == before:
            width = max(width // 2, width > 1)
    # Some items can go only together, as from a median.
    for size in range(1, len(items) - 1) if len(items) <= _FEW_ITEMS else ():
        for some in map(list, combinations(items, size)):
            if fails(some):
                return some
    return items
