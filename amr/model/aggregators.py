"""Reducers that bring their own combiner. The fast kernels must match these definitions."""

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from numbers import Integral
from typing import Any, Never

from amr.model.checks import check_count
from amr.model.errors import UsageError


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


def _summand(value: Any) -> Any:
    """NumPy's integers wrap and its narrow floats overflow, so both become Python's own."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r:.80} is text, not a number; convert it with int() or float()")
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind in ("b", "i", "u", "f") and getattr(value, "ndim", None) == 0:
        value = value.item()
    return int(value) if kind is None and isinstance(value, Integral) else value


@dataclass(frozen=True, init=False)
class _Plain(Aggregator):
    """An aggregator without settings. In SQL and data frames, its argument would be a column."""

    def __init__(self, *given: Never, **named: Never) -> None:
        if given or named:
            name = type(self).__name__
            raise UsageError(
                f"{name}() takes no arguments: it is fed the values that the map yields.\n"
                f'Yield the field, as in: yield key, row["price"]. For values that are dicts, '
                f"write amr.Fields(price=amr.{name}())."
            )


class Sum(_Plain):
    """The sum of the values that are not None. Integers never wrap."""

    def start(self, value: Any) -> Any:
        return _summand(value)

    def merge(self, a: Any, b: Any) -> Any:
        return b if a is None else a if b is None else a + b


class _Extreme(_Plain):
    _pick: Callable[[Any, Any], Any]

    def start(self, value: Any) -> Any:
        return value

    def merge(self, a: Any, b: Any) -> Any:
        if a is None or b != b:
            return b
        return a if b is None or a != a else self._pick(a, b)


class Min(_Extreme):
    """The least value that is not None, or NaN if there is one."""

    _pick = staticmethod(min)


class Max(_Extreme):
    """The greatest value that is not None, or NaN if there is one."""

    _pick = staticmethod(max)


class Count(_Plain):
    """The number of values, None included."""

    def start(self, value: Any) -> int:
        return 1

    def merge(self, a: Any, b: Any) -> Any:
        return a + b


class Mean(_Plain):
    """The mean of the values that are not None."""

    def start(self, value: Any) -> tuple[Any, int]:
        return (0, 0) if value is None else (_summand(value), 1)

    def merge(self, a: Any, b: Any) -> Any:
        # The zero that stands for no values cannot be added to every type, such as timedelta.
        if not a[1] or not b[1]:
            return a if a[1] else b
        return a[0] + b[0], a[1] + b[1]

    def finish(self, state: Any) -> Any:
        total, count = state
        return total / count if count else None


@dataclass(frozen=True)
class Variance(Aggregator):
    """The variance of the values that are not None. `ddof=1` gives the sample variance."""

    ddof: int = 0

    def __post_init__(self) -> None:
        check_count(self.ddof, "ddof", 0)

    def start(self, value: Any) -> tuple[int, float, float]:
        if value is None:
            return 0, 0.0, 0.0
        mean = float(_summand(value))
        return 1, mean, 0.0 if math.isfinite(mean) else math.nan

    def merge(self, a: Any, b: Any) -> Any:
        # Chan's update: a plain sum of squares loses every digit when the mean is large.
        if not a[0] or not b[0]:
            return a if a[0] else b
        count, gap = a[0] + b[0], b[1] - a[1]
        return count, a[1] + gap * b[0] / count, a[2] + b[2] + gap * gap * a[0] * b[0] / count

    def finish(self, state: Any) -> float | None:
        count, _, squares = state
        return squares / (count - self.ddof) if count > self.ddof else None


class Distinct(_Plain):
    """The set of values. All NaNs are one value."""

    def start(self, value: Any) -> set[Any]:
        return {value}

    def merge(self, a: Any, b: Any) -> Any:
        a |= b
        return a

    def finish(self, state: Any) -> set[Any]:
        return {math.nan if value != value else value for value in state}


class _ByRepr:
    """Breaks ties the same way whichever value came first."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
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

    def start(self, value: Any) -> list[Any]:
        return [] if value is None else [value]

    def merge(self, a: Any, b: Any) -> list[Any]:
        return heapq.nlargest(self.k, [v for v in (*a, *b) if v is not None], key=self._rank)

    def _rank(self, value: Any) -> tuple[bool, Any, _ByRepr]:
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
        return {name: inner.finish(part) for (name, inner), part in named}

    def __repr__(self) -> str:
        return f"Fields({', '.join(f'{n}={a!r}' for n, a in self.aggregators.items())})"
