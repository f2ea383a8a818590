"""The search for the least input on which a check fails."""

from collections.abc import Callable
from itertools import combinations
from typing import TypeVar

T = TypeVar("T")

_MOST_TRIES = 400
_FEW_ITEMS = 8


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
