"""Quick copies and sizes of users' objects, so that later changes do not reach a buffer."""

import datetime
import sys
from copy import deepcopy
from decimal import Decimal
from typing import Any

ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, Decimal}
    | {datetime.date, datetime.datetime, datetime.time, datetime.timedelta}
)
"""Types whose instances never change."""


def copy_of(item: Any) -> Any:
    """Return the item as it is now."""
    kind = type(item)
    if kind in ATOMS:
        return item
    if kind is tuple:
        return item if ATOMS.issuperset(map(type, item)) else tuple(map(copy_of, item))
    if kind is list and ATOMS.issuperset(map(type, item)):
        return item.copy()
    if kind is dict and ATOMS.issuperset(map(type, item.values())):
        return item.copy()
    return deepcopy(item)


def rough_size(item: Any) -> int:
    """Return the bytes of an item and of what it directly holds."""
    kind = type(item)
    if kind is tuple or kind is list:
        return 56 + sum(map(sys.getsizeof, item))
    if kind is dict:
        return 184 + sum(map(sys.getsizeof, item.values()))
    return sys.getsizeof(item)
