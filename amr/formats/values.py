"""What the formats share about values: walking nested ones, and refusing the unwritable."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

Level = tuple[Sequence[Sequence[object]], Sequence[dict[object, object]]]
"""The lists and the dicts at one depth of nesting."""

CONTAINERS = (list, tuple, dict)


class Unwritable(Exception):
    """A format cannot hold a key or value. The message says which, and what to do instead."""

    fits_as_columns = False
    """Whether it is a tuple whose items could each have a column."""

    def __init__(self, item: object, reason: str, fix: str) -> None:
        import reprlib

        super().__init__(f"{reprlib.repr(item)} {reason}.\n{fix}")


def levels(items: Sequence[object]) -> Iterator[Level]:
    """Yield the lists and the dicts at each depth of nesting."""
    most_items = 4 * len(items)
    kinds = set(map(type, items))
    while any(issubclass(kind, CONTAINERS) for kind in kinds):
        lists, dicts = _those_of((list, tuple), items, kinds), _those_of((dict,), items, kinds)
        if len(items) > most_items:
            # A value that holds itself twice would double at every level.
            lists = list({id(item): item for item in lists}.values())
            dicts = list({id(item): item for item in dicts}.values())
        yield lists, dicts
        items = [*chain.from_iterable(lists), *chain.from_iterable(map(dict.values, dicts))]
        kinds = set(map(type, items))


def _those_of(classes: tuple[type, ...], items: Sequence[Any], kinds: set[type]) -> Sequence[Any]:
    """Return the items of some classes. Most levels have all or none, and need no loop."""
    fitting = {kind for kind in kinds if issubclass(kind, classes)}
    if fitting == kinds:
        return items
    return [item for item in items if type(item) in fitting] if fitting else []


def bounded_levels(items: Sequence[object], most: int) -> Iterator[Level]:
    """Yield the `levels` of a column, and refuse it past `most`."""
    # The record that holds a key and a value is one level itself.
    for depth, (lists, dicts) in enumerate(levels(items), 2):
        if depth > most:
            reason = f"lies deeper than the limit of {most} levels"
            raise Unwritable((lists or dicts)[0], reason, "Emit a flatter value.")
        yield lists, dicts


def simplified(item: Any) -> object:
    """Return a set, dataclass, mapping or NumPy value as a plain one, and others as they are."""
    if isinstance(item, set | frozenset):
        if set(map(type, item)) in ({str}, {int}):
            return sorted(item)
        try:
            return sorted(sorted(item, key=repr))
        except TypeError:
            return sorted(item, key=repr)
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if isinstance(item, Mapping) and not isinstance(item, dict):
        return dict(item)
    if type(item).__module__ == "numpy" and hasattr(item, "tolist"):
        return item.astype(str).tolist() if item.dtype.kind in "Mm" else item.tolist()
    return item
