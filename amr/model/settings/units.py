"""Sizes, rates and times, as users type them and as amr prints them."""

import math
import re
from collections.abc import Callable
from numbers import Real

from amr.model.errors import UsageError

_QUANTITY = re.compile(r"\s*((?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(\S*)\s*")
_PREFIXES = {"": 1} | {
    prefix + binary: base**power
    for power, prefix in enumerate("kmgt", 1)
    for binary, base in (("", 1000), ("i", 1024))
}
_SECONDS = {"": 1, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_SECONDS |= {"m": 60, "min": 60, "h": 3600}


def parse_size(value: float | str, name: str) -> int:
    """Return bytes for a number or for text such as "64MB"."""
    size = _parse(value, name, _size_unit, 'a size such as 1000000, "64MB" or "1GiB"')
    if size < 1:
        raise UsageError(f"{name}={value!r} must be at least one byte.")
    return int(size)


def parse_rate(value: float | str, name: str) -> float:
    """Return bytes a second for a number or for text such as "100Mbit/s"."""
    rate = _parse(value, name, _rate_unit, 'a rate such as "100Mbit/s", "100Mbps" or "12MB/s"')
    if rate == 0:
        raise UsageError(f"{name}={value!r} must be above zero.")
    return rate


def parse_seconds(value: float | str, name: str) -> float:
    """Return seconds for a number or for text such as "2ms"."""
    return _parse(value, name, _SECONDS.get, 'a time such as 0.5, "2ms" or "10s"')


def format_size(size_bytes: float) -> str:
    """Return text such as "1.61 MB"."""
    return _format(size_bytes, "B")


def format_rate(bytes_per_s: float) -> str:
    """Return text such as "100 Mbit/s"."""
    return _format(bytes_per_s * 8, "bit/s")


def _parse(
    value: object, name: str, unit_of: Callable[[str], float | None], expected: str
) -> float:
    number = math.nan
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
    elif isinstance(value, str) and (match := _QUANTITY.fullmatch(value)):
        number = float(match[1].replace("_", "")) * (unit_of(match[2]) or math.nan)
    if not 0 <= number < math.inf:
        raise UsageError(f"{name}={value!r} is not {expected}.")
    return number


def _size_unit(unit: str) -> float | None:
    return _PREFIXES.get(unit.lower().removesuffix("b"))


def _rate_unit(unit: str) -> float | None:
    if not unit:
        return 1
    # The one place where letter case matters: "Mb/s" is bits and "MB/s" is bytes.
    match = re.fullmatch(r"(?i)([kmgt]i?)?(?:(bits?)(?:/s|ps)?|(b)(?:/s|ps))", unit)
    if not match:
        return None
    return _PREFIXES[(match[1] or "").lower()] / (1 if match[3] == "B" else 8)


def _format(number: float, unit: str) -> str:
    for prefix in ("", "k", "M", "G"):
        if abs(number) < 999.5:
            return f"{number:.3g} {prefix}{unit}"
        number /= 1000
    return f"{number:.3g} T{unit}"
