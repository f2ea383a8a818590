"""Runs a map's or a reduce's generator function as one that fills two lists.

Making a generator, resuming it and unpacking its pair cost more than a typical map's own work. So
`yields` rewrites the function's `yield`s as appends, `recompiling` compiles that copy, and this
module calls it on record after record until a block of pairs is full. The copy must behave as the
generator does. If either step declines, the function runs as it was written.
"""

import builtins
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from inspect import CO_GENERATOR
from itertools import islice
from operator import length_hint
from types import CodeType, FunctionType, MethodType

from amr.model.columns import Column
from amr.model.copies import ATOMS, copy_of
from amr.records.values.columns import repeated
from amr.tasks.calls.bulk_split import words_in
from amr.tasks.calls.recompiling import recompiled
from amr.tasks.calls.snapshots import STRIDE, Snapshots, Taken
from amr.tasks.calls.yields import Appending

Filled = tuple[Column, Taken, bool]
"""Keys, their values, and whether more may follow."""
Fill = Callable[[list[object], int], Filled]
"""Appends about so many keys, or texts that hold them, to a list, and returns the pairs."""
_Call = Callable[[object], Iterator[None]]


class _Out:
    """What the rewritten function uses beside the user's own names.

    It must pause at `room` keys, and checks for that after every `stride` pairs. A value that fills
    the block sets `room` to 0, which makes it pause at once.
    """

    __slots__ = (
        *("_snapshots", "atoms", "failure", "keys", "list", "room", "scalars", "str", "stride"),
        *("integer", "text", "values", "wanted"),
    )

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots = snapshots
        self.atoms, self.list, self.str = ATOMS, list, str
        self.failure: Exception | None = None

    def begin(self, keys: builtins.list[object], wanted: int) -> None:
        self.keys, self.values = keys, list[object]()
        self.wanted, self.room, self.stride = wanted, wanted, min(wanted, STRIDE)
        self.scalars = self._snapshots.scalars
        # While values are pickled, every one must go through `take`, so no type may match.
        self.integer: type | None = int if self.scalars else None
        self.text: type | None = str if self.scalars else None

    def take(self, value: object) -> object:
        try:
            taken = self._snapshots.take(value)
        except Exception as error:
            return self._fail(error)
        if self._snapshots.room_bytes < 0:
            self.room = 0
        return taken

    def copy(self, key: object) -> object:
        try:
            return copy_of(key)
        except Exception as error:
            return self._fail(error)

    def _fail(self, error: Exception) -> object:
        # Raised here, it could be swallowed by a `try` of the user's, and a pair be lost.
        self.failure, self.room = self.failure or error, 0
        return None


def recompiled_fill(
    function: object,
    items: Iterator[object],
    snapshots: Snapshots,
    copies_keys: bool = False,
    groups: Iterator[object] | None = None,
) -> Fill | None:
    """Return what gathers the pairs of `function(item)` for each item of a list, if it can.

    With `groups`, each call gets the next of them as a second argument.
    """
    plain = function.__func__ if isinstance(function, MethodType) else function
    if not isinstance(plain, FunctionType) or not plain.__code__.co_flags & CO_GENERATOR:
        return None
    if _is_watched():
        return None
    if plain.__code__.co_argcount < 1 + (groups is not None) + isinstance(function, MethodType):
        return None  # The record would land in an added parameter, and hide the wrong signature.
    code, form = _rewritten(plain.__code__, plain.__code__.co_filename, copies_keys)
    if code is None:
        return None
    out = _Out(snapshots)
    defaults = (*(plain.__defaults__ or ()), out, type, len)
    copied = FunctionType(code, plain.__globals__, None, defaults, plain.__closure__)
    copied.__kwdefaults__ = plain.__kwdefaults__
    bound = MethodType(copied, function.__self__) if isinstance(function, MethodType) else copied
    call: _Call = bound if groups is None else lambda key: bound(key, next(groups))
    steps = (_with_pauses if code.co_flags & CO_GENERATOR else _straight)(call, items, out)
    return partial(_fill, steps, out, form, snapshots)


def _is_watched() -> bool:
    """A debugger or a coverage tool must see the function as it was written."""
    if sys.version_info >= (3, 12):
        tools = sys.monitoring.DEBUGGER_ID, sys.monitoring.COVERAGE_ID
        if any(map(sys.monitoring.get_tool, tools)):
            return True
    return sys.gettrace() is not None


@lru_cache(maxsize=16)
def _rewritten(code: CodeType, _file: str, copies_keys: bool) -> tuple[CodeType | None, Appending]:
    """Code of two files may compare equal, so the file is part of the cache's key."""
    appending = Appending(copies_keys)
    return recompiled(code, appending.rewrite), appending


def _fill(
    steps: Iterator[None],
    out: _Out,
    form: Appending,
    snapshots: Snapshots,
    keys: list[object],
    wanted: int,
) -> Filled:
    snapshots.begin()
    out.begin(keys, wanted)
    if form.defers_split:  # It counts the length of its texts itself.
        goes_on = next(steps, False) is None
    else:
        goes_on = True
        while goes_on and out.room and (start := len(keys)) < wanted and not snapshots.is_full:
            out.room = min(wanted, start + STRIDE)
            goes_on = next(steps, False) is None
            snapshots.weigh(keys[start:])
    if out.failure is not None:
        raise out.failure
    if form.constant is None:
        return keys, snapshots.column(out.values), goes_on
    column = words_in(keys) if form.defers_split else keys
    return column, repeated(form.constant.value, len(column)), goes_on


def _straight(call: _Call, items: Iterator[object], out: _Out) -> Iterator[None]:
    """Call a copy that has no loop to pause in, and yield whenever a block is full."""
    while length_hint(items):
        for item in islice(items, out.stride):
            call(item)
            if not out.room:
                break
        if len(out.keys) >= out.room:
            yield


def _with_pauses(call: _Call, items: Iterator[object], out: _Out) -> Iterator[None]:
    """The same for a copy that is still a generator, of pauses."""
    for item in items:
        for _ in call(item):
            if len(out.keys) >= out.room:
                yield
        if len(out.keys) >= out.room:
            yield
