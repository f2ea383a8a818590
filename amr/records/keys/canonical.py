r"""The canonical form of one key: the definition that the column-wise code speeds up.

Two keys have the same bytes exactly when a dict would call them equal, and the bytes sort as the
keys do. There are two exceptions: all NaNs are one key, and a datetime with a zone is its instant,
even in the hour that comes twice when the clocks go back. A string is its own UTF-8. Every other
type opens with a byte that UTF-8 never uses, which gives the order of mixed types: str, None,
numbers, bytes, dates and times, enums, tuples, dataclasses, UUIDs.

A number is written as the largest float that is not above it, seven bits to a byte and without
trailing zeros. If the number is not that float, the remainder follows. So `1`, `1.0` and
`Decimal(1)` have one form. Each item of a tuple ends with \0, and is escaped to hold none.
"""

import dataclasses
import math
import struct
import sys
import uuid
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from functools import lru_cache
from reprlib import repr as short_repr
from typing import Any

from amr.records.pickling import key_name

NONE, NEGATIVE, POSITIVE, BYTES, TEMPORAL, ENUM, TUPLE, DATACLASS, UUID = (
    bytes([tag]) for tag in range(0xF5, 0xFE)
)
FLOAT_DIGITS = 9
REST_DIGITS = 2
NAN_BITS = 0x7FF8 << 48
EXACT_INTS = 2**53
MOST_NESTING = 100
MOMENT_DIGITS = 10
NANOSECOND_DIGITS = 2
PLAIN_MOMENTS: dict[bytes, tuple[type, timezone | None]] = {
    b"a": (date, None),
    b"b": (datetime, None),
    b"c": (datetime, UTC),
    b"f": (timedelta, None),
}
"""The type and zone that a moment decodes to, by the letter after its tag."""

_MOST_REST = 128**REST_DIGITS - 1
_NO_TIME = 128**MOMENT_DIGITS // 2
_MICROSECOND = timedelta(microseconds=1)
_COMPLEMENT = bytes.maketrans(b"0123456789", b"9876543210")
_UNIX_EPOCH_NS = (datetime(1970, 1, 1) - datetime.min) // _MICROSECOND * 1000
_BASES = (str, int, float, bytes, Decimal, tuple, uuid.UUID)


class BadKey(Exception):
    """An object cannot be a key."""

    def __init__(self, key: object, why: str | None = None) -> None:
        why = why or f"a {type(key).__name__} cannot be a key"
        super().__init__(
            f"{short_repr(key)}: {why}.\nKeys are None, numbers, str, bytes, dates and times, "
            "enums, UUIDs, and tuples or frozen dataclasses of these. Use a tuple, or serialise "
            "it to bytes."
        )


def encode_key(key: object, depth: int = 0) -> bytes:
    """Return the canonical form."""
    if type(key) not in _BASES and isinstance(key, _BASES) and not _is_numpy(key):
        base = next(base for base in _BASES if isinstance(key, base))
        if type(key).__eq__ is not base.__eq__:
            raise BadKey(key, f"{type(key).__name__} has its own idea of equality")
    if isinstance(key, str):
        return str.encode(key, "utf-8", "surrogatepass")
    if isinstance(key, int | float | Decimal):
        return _encode_number(key)
    if isinstance(key, tuple):
        return TUPLE + _encode_items(key, depth)
    if key is None:
        return NONE
    if isinstance(key, bytes):
        return BYTES + bytes(key)
    if isinstance(key, date | time | timedelta):
        return _encode_temporal(key)
    if isinstance(key, uuid.UUID):
        return UUID + key.bytes
    kind = type(key)
    if isinstance(key, Enum):
        rank = key.value if isinstance(key, Flag) else list(type(key).__members__).index(key.name)
        return ENUM + _encode_items((_class_of(key), rank), depth)
    if dataclasses.is_dataclass(kind):
        params = kind.__dataclass_params__  # type: ignore[attr-defined]
        if not (params.frozen and params.eq):
            raise BadKey(key, "a dataclass key needs @dataclass(frozen=True) and equality by value")
        # The __eq__ that dataclasses write is compiled from a string.
        if getattr(getattr(kind.__eq__, "__code__", None), "co_filename", None) != "<string>":
            raise BadKey(key, f"{kind.__name__} has its own idea of equality")
        fields = [getattr(key, name) for name in compared_fields(kind)]
        return DATACLASS + _encode_items((_class_of(key), *fields), depth)
    if _is_numpy(key):
        return _encode_numpy(key, depth)
    raise BadKey(key)


def decode_plain(encoded: bytes) -> object:
    """Return the plain key with this canonical form."""
    tag = encoded[:1]
    if tag < NONE:
        return encoded.decode("utf-8", "surrogatepass")
    if tag in (NEGATIVE, POSITIVE):
        return _decode_number(encoded)
    if tag == TUPLE:
        return tuple(map(decode_plain, split_items(encoded)))
    if tag == TEMPORAL:
        return _decode_moment(encoded)
    if tag == UUID:
        return uuid.UUID(bytes=encoded[1:])
    return encoded[1:] if tag == BYTES else None


def is_plain(key: Any) -> bool:
    """Whether the canonical form alone gives this very key back."""
    kind = type(key)
    if kind is int:
        return bool(-(2**64) < key < 2**64)
    if kind is float:
        return not key.is_integer()
    if kind is tuple:
        return all(map(is_plain, key))
    if kind is datetime:
        return not key.fold and (key.tzinfo is None or key.tzinfo is UTC)
    if kind is uuid.UUID:
        return key.is_safe is uuid.SafeUUID.unknown
    return key is None or kind in (str, bytes, date, timedelta)


@lru_cache(maxsize=256)
def compared_fields(kind: Any) -> tuple[str, ...]:
    """Return the fields that make up a dataclass key, and none for a tuple."""
    fields = () if issubclass(kind, tuple) else dataclasses.fields(kind)
    return tuple(field.name for field in fields if field.compare)


def joined_items(items: Iterable[bytes]) -> bytes:
    """Return items as they follow a tuple's tag."""
    return b"".join([escape(item) + b"\0" for item in items])


def split_items(encoded: bytes) -> list[bytes]:
    """Return the items after a tag."""
    return list(map(unescape, encoded[1:].split(b"\0")[:-1]))


def escape(item: bytes) -> bytes:
    """Remove zero bytes and keep the order."""
    return item.replace(b"\1", b"\1\2").replace(b"\0", b"\1\1")


def unescape(item: bytes) -> bytes:
    """Undo `escape`."""
    return item.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1")


def _class_of(key: object) -> str:
    if name := key_name(type(key)):
        return name
    raise BadKey(
        key,
        f"its class {type(key).__qualname__} was made inside a worker, so other workers cannot tell"
        " it from another of that name. Assign the class to a global at the top of its module",
    )


def _encode_items(items: tuple[object, ...], depth: int) -> bytes:
    if depth >= MOST_NESTING:
        raise BadKey(items, f"a key may be nested {MOST_NESTING} deep")
    # A subclass may iterate over something other than the items that it is compared by.
    return joined_items([encode_key(item, depth + 1) for item in tuple.__iter__(items)])


def _digits(number: int, count: int) -> bytes:
    return bytes([number >> shift & 0x7F | 0x80 for shift in range(7 * count - 7, -1, -7)])


def _number_of(digits: bytes) -> int:
    return sum((digit & 0x7F) << 7 * place for place, digit in enumerate(reversed(digits)))


def _encode_float(number: float) -> bytes:
    bits = NAN_BITS if math.isnan(number) else int.from_bytes(struct.pack(">d", abs(number)))
    if number < 0:
        return NEGATIVE + _digits(2**63 - bits, FLOAT_DIGITS)
    return POSITIVE + _digits(bits, FLOAT_DIGITS)


def _encode_number(number: int | float | Decimal) -> bytes:
    if isinstance(number, float) or (isinstance(number, int) and abs(number) <= EXACT_INTS):
        return _encode_float(float(number)).rstrip(b"\x80")
    exact = Decimal(number)
    if exact.is_nan():
        return _encode_number(math.nan)
    floor = float(exact)
    if Decimal.from_float(floor) == exact:
        return _encode_number(floor)
    if Decimal.from_float(floor) > exact:
        floor = math.nextafter(floor, -math.inf)
    if EXACT_INTS <= abs(floor) < sys.float_info.max:
        rest = min(math.floor(exact) - int(floor), _MOST_REST)
        head = _encode_float(floor) + _digits(rest, REST_DIGITS)
        return head if exact == int(floor) + rest else head + _encode_decimal(exact)
    return _encode_float(floor) + _digits(0, REST_DIGITS) + _encode_decimal(exact)


def _encode_decimal(number: Decimal) -> bytes:
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    text = f"{number.adjusted() + 5 * 10**18}{digits}".encode()
    return text.translate(_COMPLEMENT) + b"~" if number < 0 else text


def _decode_number(encoded: bytes) -> int | float:
    bits = _number_of(encoded[1 : 1 + FLOAT_DIGITS].ljust(FLOAT_DIGITS, b"\x80"))
    if encoded[:1] == NEGATIVE:
        bits = 2**64 - bits
    number: float = struct.unpack(">d", bits.to_bytes(8))[0]
    if not number.is_integer():
        return number
    return int(number) + _number_of(encoded[1 + FLOAT_DIGITS :][:REST_DIGITS])


def _encode_temporal(key: date | time | timedelta) -> bytes:
    if key != key:  # pandas' NaT, which is one key with NumPy's NaT and with NaN.
        return _encode_number(math.nan)
    if isinstance(key, timedelta):
        return _moment(b"f", key // _MICROSECOND * 1000 + getattr(key, "nanoseconds", 0))
    if isinstance(key, time):
        kind, since = b"de", datetime.combine(date.min, key, None) - datetime.min
    elif isinstance(key, datetime):
        kind, since = b"bc", datetime.combine(key, key.time()) - datetime.min
    else:
        return _moment(b"a", key.toordinal() * 1000)
    offset = key.utcoffset()
    nanoseconds = (since - (offset or timedelta())) // _MICROSECOND * 1000
    if offset is None:
        return _moment(kind[:1], nanoseconds + getattr(key, "nanosecond", 0))
    encoded = _moment(kind[1:], nanoseconds + getattr(key, "nanosecond", 0))
    if isinstance(key, datetime) and key.tzinfo is not UTC:
        clock = datetime.combine(key, key.timetz())
        before, after = (clock.replace(fold=fold).utcoffset() or timedelta() for fold in (0, 1))
        if before < after:
            # The clocks skipped this hour, so it is no instant. It equals only itself, in its zone.
            nanoseconds = (since - before) // _MICROSECOND * 1000
            return _moment(b"c", nanoseconds) + str(key.tzinfo).encode()
    return encoded


def _moment(letter: bytes, thousandths: int) -> bytes:
    count, rest = divmod(thousandths, 1000)
    return (
        TEMPORAL
        + letter
        + _digits(count + _NO_TIME, MOMENT_DIGITS)
        + _digits(rest, NANOSECOND_DIGITS)
    )


def _decode_moment(encoded: bytes) -> date | timedelta:
    kind, zone = PLAIN_MOMENTS[encoded[1:2]]
    count = _number_of(encoded[2 : 2 + MOMENT_DIGITS]) - _NO_TIME
    if kind is date:
        return date.fromordinal(count)
    span: timedelta = count * _MICROSECOND
    return span if kind is timedelta else datetime.min.replace(tzinfo=zone) + span


def _is_numpy(key: object) -> bool:
    return "numpy" in sys.modules and isinstance(key, sys.modules["numpy"].generic)


def _encode_numpy(key: Any, depth: int) -> bytes:
    kind = key.dtype.kind
    if kind in "Mm":
        if key != key:
            return _encode_number(math.nan)
        coarse = key.astype(f"{kind}8[us]")
        extra = int((key - coarse).astype("m8[ns]").astype(int))
        nanoseconds = int(coarse.astype(int)) * 1000 + extra
        return _moment(
            *((b"b", nanoseconds + _UNIX_EPOCH_NS) if kind == "M" else (b"f", nanoseconds))
        )
    if kind not in "biuf" or key.dtype.itemsize > 8:
        raise BadKey(key)
    return encode_key(key.item(), depth)
