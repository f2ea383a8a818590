"""What it takes, beside a key's canonical form, to give the user's very object back.

That is nothing for a plain key, and a pickle for most others. For a tuple, named tuple or dataclass
it is the class and the original of each item, so keys of one shape have the same original.
"""

from typing import Any

from amr.model.columns import assembled
from amr.model.copies import is_named_tuple, is_plain_dataclass
from amr.records.keys.canonical import (
    TUPLE,
    compared_fields,
    decode_plain,
    is_plain,
    joined_items,
    split_items,
)
from amr.records.pickling import pack, unpack


def original_of(key: Any) -> bytes:
    """Return the original of a valid key."""
    if is_plain(key):
        return b""
    kind: Any = type(key)
    if kind is tuple or is_named_tuple(kind):
        items = key[:]
    elif is_plain_dataclass(kind) and tuple(vars(key)) == compared_fields(kind):
        items = vars(key).values()
    else:
        return pack(key)
    return TUPLE + joined_items([shell_of(kind), *map(original_of, items)])


def shell_of(kind: type) -> bytes:
    """Return how an original names the class that holds its items."""
    return b"" if kind is tuple else pack(kind)


def shape_in(original: bytes) -> tuple[type, list[bytes]] | None:
    """Return the class and the originals of its items, if the original is of that sort."""
    if not original.startswith(TUPLE):
        return None
    shell, *originals = split_items(original)
    return unpack(shell) if shell else tuple, originals


def decode_key(encoded: bytes, original: bytes = b"") -> object:
    """Return the user's key."""
    if (shape := shape_in(original)) is None:
        return unpack(original) if original else decode_plain(encoded)
    kind, originals = shape
    items = split_items(encoded)
    # A dataclass has its name before its fields.
    columns = [[key] for key in map(decode_key, items[len(items) - len(originals) :], originals)]
    return assembled(kind, compared_fields(kind), columns, 1)[0]
