"""Finds the side and the key of each record of a join."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

from amr.model.checks import suggest
from amr.model.context import beat, set_aside
from amr.model.errors import AmrError, TaskError, UsageError
from amr.model.stores import Chunk
from amr.tasks.failures import USER_FAILURES, short, task_error

KeyFunction = Callable[[Any], object]  # Of the user's own kind of record.
Key = KeyFunction | str | int | Sequence[str | int]

SIDES = ("left", "right")
UNION = "amr.union(left=..., right=...)"


class Keyed(NamedTuple):
    """Some records of one side, each with its key."""

    keys: list[object]
    records: list[object]


@dataclass(frozen=True)
class Keys:
    """How to get the key of each side's records."""

    left: Key
    right: Key

    def __post_init__(self) -> None:
        for side, key in zip(SIDES, (self.left, self.right), strict=True):
            if not callable(key) and not all(type(name) in (str, int) for name in _columns(key)):
                raise UsageError(
                    f"{side}_key={key!r:.80} must be a function of a record, the name of a column, "
                    "or a tuple of names."
                )
        counts = {len(_columns(key)) for key in (self.left, self.right) if not callable(key)}
        if len(counts) > 1:
            raise UsageError(
                f"left_key={self.left!r} and right_key={self.right!r} can never be equal. "
                "Give both the same number of columns."
            )

    def function(self, side: str) -> KeyFunction:
        """Return the function that gives the key of a record of one side."""
        key = self._given(side)
        return key if callable(key) else itemgetter(*_columns(key))

    def of(self, chunk: Chunk) -> dict[str, Keyed]:
        """Return each side's part of a chunk of `(side, record)`."""
        sides = {side: Keyed([], []) for side in SIDES}
        work = {side: (self.function(side), *keyed) for side, keyed in sides.items()}
        for index, named in enumerate(chunk.records):
            try:
                side, record = named
                function, keys, records = work[side]
            except (TypeError, ValueError, KeyError):
                raise UsageError(
                    f"A join reads {UNION}, but {chunk.place(index)} is {short(named)}."
                ) from None
            try:
                keys.append(function(record))
                records.append(record)
            except USER_FAILURES as error:
                place = chunk.place(index)
                set_aside(place, self._failure(side, record, place, error))
            if not index & 63:
                beat()
        return sides

    def _given(self, side: str) -> Key:
        return self.left if side == "left" else self.right

    def _failure(self, side: str, record: object, place: str, error: BaseException) -> AmrError:
        if callable(key := self._given(side)):
            return task_error(f"map failed, calling {side}_key, at {place}", error)
        advice = "Read the input as rows, as amr.csv does, or give a function."
        if isinstance(record, Mapping):
            missing = next(name for name in _columns(key) if name not in record)
            advice = suggest(str(missing), list(map(str, record))[:50])
        message = f"{side}_key={key!r} is no column of {short(record)} at {place}. {advice}"
        return TaskError(message).at("map", place)


def near(chunk: Chunk, before: str = "") -> str:
    """Say roughly where a chunk's records are. Finding a line's number is slow, so call it late."""
    return f"{before}{chunk.place(0)} or soon after"


def _columns(key: object) -> Sequence[object]:
    return key if isinstance(key, tuple | list) and key else [key]
