"""Two answers that should agree."""

import reprlib
from dataclasses import dataclass, replace
from typing import Any

from amr.lab.sweeps.outputs import first_difference
from amr.records.comparable import frozen

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 200
_repr.maxlist = _repr.maxtuple = _repr.maxdict = _repr.maxset = 12
shown = _repr.repr


@dataclass(frozen=True)
class Answer:
    """The pairs that came out, or the error that came instead."""

    pairs: list[tuple[object, object]]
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
