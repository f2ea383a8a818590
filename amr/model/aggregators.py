"""Reducers that bring their own combiner. The fast kernels must match these definitions."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from itertools import islice
from numbers import Rational
from operator import lt, ne
from typing import Any, Never

from amr.model.arithmetic import MixedSum, gap, plus, summand
from amr.model.checks import check_count
from amr.model.copies import copy_of
from amr.model.errors import UsageError

_FEW_TO_RANK = 64
_Spread = tuple[int, object, float, float]


class Aggregator(ABC):
    """Folds the values of a key into a state. States merge in any order and any grouping."""

    @abstractmethod
    def start(self, value: Any) -> Any:
        """Return the state for one value."""

    @abstractmethod
    def merge(self, a: Any, b: Any) -> Any:
        """Return the state for the values of both states. It may change `a`."""

    def add(self, state: Any, value: Any) -> Any:
        """Return the state with one more value. It may change `state`."""
        return self.merge(state, self.start(value))

    def finish(self, state: Any) -> Any:
        """Return the result for a key's final state."""
        return state


def state_of(aggregator: Aggregator, values: Sequence[Any]) -> Any:
    """Return the state for one or more values."""
    if type(aggregator) is Distinct:
        return set(values)
    if type(aggregator) is Top:
        return aggregator.merge([], values)
    if type(aggregator) is Fields:
        named = aggregator.aggregators.items()
        return tuple([state_of(inner, [value[name] for value in values]) for name, inner in named])
    return reduce(aggregator.add, islice(values, 1, None), aggregator.start(values[0]))


@dataclass(frozen=True, init=False)
class _Plain(Aggregator):
    """An aggregator without settings. Users of SQL may pass it a column, so it explains itself."""

    def __init__(self, *given: Never, **named: Never) -> None:
        if given or named:
            name = type(self).__name__
            raise UsageError(
                f"{name}() takes no arguments: it is fed the values that the map yields.\n"
                f'Yield the field, as in: yield key, row["price"]. For values that are dicts, '
                f"write amr.Fields(price=amr.{name}())."
            )


class Sum(_Plain):
    """The sum of the values that are not None. Integers never wrap, and decimals never round."""

    def start(self, value: Any) -> Any:
        return summand(value)

    def merge(self, a: Any, b: Any) -> Any:
        return b if a is None else a if b is None else plus(a, b)

    def finish(self, state: object) -> Any:
        return float(state) if type(state) is MixedSum else state


class _Extreme(_Plain):
    _pick: Callable[[Any, Any], Any]

    def start(self, value: Any) -> Any:
        return value

    def merge(self, a: Any, b: Any) -> Any:
        if a is None or b != b:
            return b
        if b is None or a != a:
            return a
        # Both `min` and `max` give the first of equals. Of 1 and 1.0, that is always to be 1.
        return self._pick(b, a) if type(b) is int else self._pick(a, b)


class Min(_Extreme):
    """The least value that is not None, or NaN if there is one."""

    _pick = staticmethod(min)


class Max(_Extreme):
    """The greatest value that is not None, or NaN if there is one."""

    _pick = staticmethod(max)


class Count(_Plain):
    """The number of values, None included."""

    def start(self, value: object) -> int:
        return 1

    def merge(self, a: int, b: int) -> int:
        return a + b


class Mean(_Plain):
    """The mean of the values that are not None."""

    def start(self, value: Any) -> tuple[Any, int]:
        return (0, 0) if value is None else (summand(value), 1)

    def merge(self, a: Any, b: Any) -> Any:
        # The zero that stands for no values cannot be added to every type, such as timedelta.
        if not a[1] or not b[1]:
            return a if a[1] else b
        return plus(a[0], b[0]), a[1] + b[1]

    def finish(self, state: Any) -> Any:
        total, count = state
        return total / count if count else None


@dataclass(frozen=True)
class Variance(Aggregator):
    """The variance of the values that are not None. `ddof=1` gives the sample variance.

    A state is `(count, base, mean, squares)`. `base` is one of the values, exactly as it came, and
    `mean` is measured from it, so that large numbers which lie close together keep their digits.
    `squares` is the sum of the squared distances from the mean.
    """

    ddof: int = 0

    def __post_init__(self) -> None:
        check_count(self.ddof, "ddof", 0)

    def start(self, value: object) -> _Spread:
        if value is None:
            return 0, 0, 0.0, 0.0
        base = summand(value)
        if not math.isfinite(base):
            return 1, 0.0, math.nan, math.nan
        return 1, base if isinstance(base, Rational | Decimal) else float(base), 0.0, 0.0

    def merge(self, a: _Spread, b: _Spread) -> _Spread:
        # Chan's update: a plain sum of squares loses every digit when the mean is large.
        (ours, base, mean, squares), (theirs, their_base, their_mean, their_squares) = a, b
        if not ours or not theirs:
            return a if ours else b
        count, apart = ours + theirs, gap(base, their_base) + (their_mean - mean)
        squares += their_squares + apart * apart * ours * theirs / count
        return count, base, mean + apart * theirs / count, squares

    def finish(self, state: _Spread) -> float | None:
        count, _, _, squares = state
        return squares / (count - self.ddof) if count > self.ddof else None


class Distinct(_Plain):
    """The set of values. All NaNs are one value."""

    def start(self, value: object) -> set[object]:
        return {value}

    def merge(self, a: set[object], b: set[object]) -> set[object]:
        a |= b
        return a

    def finish(self, state: set[object]) -> set[object]:
        if not any(map(ne, state, state)):
            return state
        return {math.nan if value != value else value for value in state}


class _ByRepr:
    """Breaks ties the same way whichever value came first."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __lt__(self, other: "_ByRepr") -> bool:
        return repr(self.value) < repr(other.value)


@dataclass(frozen=True)
class Top(Aggregator):
    """The `k` largest values that are not None, descending. NaN is the largest of all."""

    k: int
    key: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        check_count(self.k, "k", 1)
        if self.key is not None and not callable(self.key):
            raise UsageError(
                f'key={self.key!r:.80} must be a function, as in key=lambda row: row["price"].'
            )

    def start(self, value: object) -> list[object]:
        return [] if value is None else [value]

    def merge(self, a: Iterable[object], b: Iterable[object]) -> list[object]:
        values = [value for value in (*a, *b) if value is not None]
        ranks: list[Any] = values if self.key is None else list(map(self.key, values))
        if not any(map(ne, ranks, ranks)):
            # Without NaN, the ranks alone decide, unless some of the best are tied.
            # Asked for all of them, `nlargest` sorts in C, which is quicker for a few.
            wanted = len(ranks) if len(ranks) < _FEW_TO_RANK else self.k + 1
            rows = heapq.nlargest(wanted, range(len(ranks)), key=ranks.__getitem__)[: self.k + 1]
            best = [ranks[row] for row in rows]
            if all(map(lt, best[1:], best)):
                return [values[row] for row in rows[: self.k]]
            least = best[: self.k][-1]
            values = [value for value, rank in zip(values, ranks, strict=True) if not rank < least]
        return heapq.nlargest(self.k, values, key=self._rank)

    def _rank(self, value: object) -> tuple[bool, object, _ByRepr]:
        rank = value if self.key is None else self.key(value)
        return (True, 0, _ByRepr(value)) if rank != rank else (False, rank, _ByRepr(value))


@dataclass(frozen=True)
class Fold(Aggregator):
    """The values merged by an associative, commutative `fn(a, b)`, which may change `a`."""

    fn: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.fn):
            raise UsageError(f"Fold({self.fn!r}) needs a function, as in Fold(operator.or_).")

    def start(self, value: Any) -> Any:
        return value

    def merge(self, a: Any, b: Any) -> Any:
        return self.fn(a, b)

    add = merge  # type: ignore[assignment]


class Fields(Aggregator):
    """A dict of results: each aggregator is fed `value[name]`."""

    def __init__(self, /, **aggregators: Aggregator) -> None:
        if not aggregators or not all(isinstance(a, Aggregator) for a in aggregators.values()):
            raise UsageError("Fields needs aggregators by name, as in Fields(price=amr.Mean()).")
        self.aggregators = aggregators

    def start(self, value: Any) -> tuple[Any, ...]:
        return tuple([inner.start(value[name]) for name, inner in self.aggregators.items()])

    def merge(self, a: Any, b: Any) -> tuple[Any, ...]:
        inners = self.aggregators.values()
        return tuple([inner.merge(x, y) for inner, x, y in zip(inners, a, b, strict=True)])

    def finish(self, state: Any) -> dict[str, Any]:
        named = zip(self.aggregators.items(), state, strict=True)
        return {name: copy_of(inner.finish(part)) for (name, inner), part in named}

    def __repr__(self) -> str:
        return f"Fields({', '.join(f'{n}={a!r}' for n, a in self.aggregators.items())})"
