"""Users' keys and names as strict JSON, and as text without control characters for a terminal."""

import math
from enum import Enum
from typing import Any

_LONGEST_KEY = 200
_LONGEST_INT_BITS = 512


def valid_text(text: str) -> str:
    """Return text that UTF-8 can hold: lone surrogates are spelled out."""
    return text.encode(errors="backslashreplace").decode()


def json_key(key: Any) -> object:
    """Return a key as a JSON value: tuples as lists, other types as text, long ones cut short."""
    if isinstance(key, Enum):
        return f"{type(key).__name__}.{key.name}"
    if type(key).__module__ == "numpy" and key.dtype.kind not in "mM":
        key = key.item()
    if isinstance(key, tuple):
        return [json_key(part) for part in tuple.__getitem__(key, slice(_LONGEST_KEY))]
    if isinstance(key, int) and key.bit_length() > _LONGEST_INT_BITS:
        key = hex(key)  # str() refuses very long integers.
    if key is None or isinstance(key, int) or (isinstance(key, float) and math.isfinite(key)):
        return key
    return shorten(valid_text(repr(key) if isinstance(key, bytes) else str(key)), _LONGEST_KEY)


def json_number(number: float) -> float | None:
    """Return a number, or None for one that JSON cannot hold."""
    if isinstance(number, int):
        return number
    return float(number) if math.isfinite(number) else None


def printable(text: object) -> str:
    """Return text with control characters, line ends and the like spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def key_label(key: object, width: int = 40) -> str:
    """Return a key of a report as one short line. Quotes show where blanks would not."""
    if isinstance(key, list):
        return shorten(f"({', '.join(key_label(part, width) for part in key)})", width)
    if isinstance(key, str) and (not key or key != key.strip()):
        key = repr(key)
    return shorten(printable(key), width)


def shorten(text: str, width: int) -> str:
    """Cut text to a width, and mark the cut."""
    return text if len(text) <= width else text[: width - 3] + "..."


def format_seconds(seconds: float) -> str:
    """Return text such as "1.25 s" or "40 ms"."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.{0 if seconds >= 0.00995 else 1}f} ms"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:,.0f} s"
