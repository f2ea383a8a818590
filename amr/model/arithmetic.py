"""The addition behind `Sum` and `Mean`, whose result must not depend on how values are grouped.

Python's `+` does for many types: NumPy's integers wrap, decimals are rounded to the context's
precision, sequences are joined, and a `Counter` drops what is not positive. So each value is first
made a `summand`, which widens or refuses it, and `plus` then adds without loss. Only floats round.
"""

import decimal
import sys
from array import array
from collections import Counter, deque
from decimal import Decimal
from fractions import Fraction
from numbers import Integral
from typing import Any, Self

_MOST_DIGITS = 10_000
_EXACT = decimal.Context(
    _MOST_DIGITS,
    decimal.ROUND_HALF_EVEN,
    decimal.MIN_EMIN,
    decimal.MAX_EMAX,
    traps=[decimal.Inexact, decimal.InvalidOperation],
)
_AS_GOOD_AS_FLOATS = decimal.Context(30, traps=[])
_JOINS = {kind.__add__ for kind in (tuple, list, deque, bytearray, array)}
_WIDEST = {"b": "int64", "i": "int64", "u": "int64", "f": "float64", "c": "complex128"}
"""By the `kind` of a NumPy type."""


class MixedSum(float):
    """A sum of integers and floats. The integers stay exact until the aggregator finishes."""

    __slots__ = ("parts",)
    parts: tuple[int, float]

    def __new__(cls, integers: int, floats: float) -> Self:
        total = super().__new__(cls, integers + floats)
        total.parts = integers, floats
        return total

    def __reduce__(self) -> tuple[type, tuple[int, float]]:
        return MixedSum, self.parts


PLAIN_NUMBERS = frozenset({int, float, MixedSum})


def parts_of(number: float | None) -> tuple[int | None, float | None]:
    """Return how much of a number comes from integers, and how much from floats."""
    if isinstance(number, MixedSum):
        return number.parts
    return (number, None) if isinstance(number, int) else (None, number)


def summand(value: Any) -> Any:
    """Return the value in a type that has room for its sums."""
    if type(value) is int or type(value) is float or type(value) is Decimal:
        return value
    if isinstance(value, str | bytes):
        raise TypeError(f"{value!r:.80} is text, not a number; convert it with int() or float()")
    if getattr(type(value), "__add__", None) in _JOINS:
        raise TypeError(
            f"{value!r:.80} is a {type(value).__name__}, which + joins and does not add up.\n"
            "To add item by item, yield a NumPy array, or a dict for amr.Fields(a=amr.Sum(), "
            "b=amr.Sum()). To join lists, use amr.Fold(operator.add)"
        )
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind is None and hasattr(type(value), "__arrow_c_stream__"):
        return _widened_table(value)
    if kind not in _WIDEST:
        return int(value) if kind is None and isinstance(value, Integral) else value
    if value.ndim == 0:
        return value.item()
    if kind == "u" and value.size and value.max() >= 2**63:
        return value.astype(object)
    is_narrow = value.dtype.itemsize < (16 if kind == "c" else 8)
    widest = _WIDEST[kind]
    if hasattr(value.dtype, "na_value"):  # One of pandas' own types, which may hold NA.
        widest = widest.capitalize()
    return value.astype(widest) if is_narrow or kind == "u" else value


def _widened_table(table: Any) -> Any:
    """Widen the numbers of a data frame, or of a Polars series."""
    package = type(table).__module__.partition(".")[0]
    if package != "polars":
        return table.apply(summand) if package == "pandas" else table
    if hasattr(table, "get_columns"):
        return type(table)(list(map(_widened_table, table.get_columns())))
    if table.dtype.is_integer():
        return table.cast(int)
    return table.cast(float) if table.dtype.is_float() else table


def plus(a: Any, b: Any) -> object:
    """Return the sum of two summands, and change neither."""
    if type(a) is type(b) and (type(a) is int or type(a) is float):
        return a + b
    if type(a) in PLAIN_NUMBERS and type(b) in PLAIN_NUMBERS:
        (i, x), (j, y) = parts_of(a), parts_of(b)
        return MixedSum((i or 0) + (j or 0), (x or 0.0) + (y or 0.0))
    if isinstance(a, Decimal | int) and isinstance(b, Decimal | int):
        return _decimal_sum(a, b)
    if type(a) is Counter and type(b) is Counter:
        counts = a.copy()
        counts.update(b)
        return counts
    total = a + b
    return _unbounded(a) + _unbounded(b) if _has_wrapped(a, b, total) else total


def gap(a: Any, b: Any) -> float:
    """Return `b - a` for finite numbers of any types, rounded only after the subtraction."""
    if type(a) is type(b) and type(a) in (int, float):
        return float(b - a)
    if isinstance(a, Fraction) or isinstance(b, Fraction):
        return float(Fraction(b) - Fraction(a))
    a, b = (n if isinstance(n, Decimal) else Decimal.from_float(n) for n in (a, b))
    return float(_AS_GOOD_AS_FLOATS.subtract(b, a))


def _decimal_sum(a: Decimal | int, b: Decimal | int) -> Decimal:
    try:
        return _EXACT.add(a, b)
    except decimal.Inexact:
        raise ValueError(
            f"the exact sum of {a:.6g} and {b:.6g} has over {_MOST_DIGITS:,} digits. "
            "Round the values in the map, with quantize() or float()"
        ) from None


def _unbounded(integers: Any) -> Any:
    return integers if isinstance(integers, int) else integers.astype(object)


def _has_wrapped(a: object, b: object, total: object) -> bool:
    """Whether a sum of integer arrays overflowed: it then has the sign of neither term."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(total, numpy.ndarray) or total.dtype.kind != "i":
        return False
    return bool((((a ^ total) & (b ^ total)) < 0).any())
