"""Python's numbers, texts, bytes and None as one Arrow array that gives them back exactly."""

import struct
from contextlib import suppress
from operator import countOf
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from amr.records.arrays import BINARY, TEXT, Array

NATIVE_TYPES = {
    int: pa.int64(),
    float: pa.float64(),
    str: TEXT,
    bytes: BINARY,
    bool: pa.bool_(),
    NoneType: pa.null(),
}
_STRUCT_CODES: dict[type, str] = {int: "q", float: "d"}


def kind_of(items: list[Any]) -> type:
    """Return the exact type of all items, or else `object`. None may be among a native type's."""
    kind = type(items[0]) if items else NoneType
    if countOf(map(type, items), kind) == len(items):
        return kind
    kinds = set(map(type, items)) - {NoneType}
    return kinds.pop() if len(kinds) == 1 and kinds <= NATIVE_TYPES.keys() else object


def native_array(items: list[Any], kind: type) -> Array | None:
    """Return items of exactly this type, or None, as an array, if Arrow can hold them."""
    if kind not in NATIVE_TYPES:
        return None
    if code := _STRUCT_CODES.get(kind):  # It takes half of Arrow's time.
        with suppress(struct.error):  # A None, or an integer that is too large.
            return pa.array(np.frombuffer(struct.pack(f"{len(items)}{code}", *items), f"={code}"))
    try:
        return pa.array(items, NATIVE_TYPES[kind])
    except (OverflowError, UnicodeEncodeError):
        return None
