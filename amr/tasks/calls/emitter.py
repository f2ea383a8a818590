"""Calls a user's function on each item and gathers the pairs that it yields.

This is the only loop that runs Python for every pair, so it is kept bare. Where the loop is, for an
error or a sign of life, is read off the input's iterator afterwards and never counted.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from operator import length_hint
from typing import Any

from amr.formats.rows import column_hint
from amr.model.checks import name_of
from amr.model.columns import Pairs
from amr.model.context import Pulse, current_scope, set_aside
from amr.model.copies import ATOMS, copy_of, rough_size
from amr.model.errors import AmrError, OutputError, TaskError
from amr.model.job import Mapper, Reducer
from amr.model.stores import gather
from amr.records.values.columns import Values, repeated
from amr.tasks.calls.batch_output import Output, as_pairs
from amr.tasks.calls.pausing import feeds_user_code, held_back, is_inside_with
from amr.tasks.calls.recompiled_map import Fill, Filled, recompiled_fill
from amr.tasks.calls.snapshots import BLOCK_BYTES, SHORT_TEXT, STRIDE, Snapshots, Taken
from amr.tasks.failures import USER_FAILURES, short, task_error
from amr.tasks.stage import Stage

_MOST_PAIRS = 16_384
_MOST_TEXT_PAIRS = 4096
"""Text keys need no encoding, so they gain more from a block that stays in the cache."""
_RECOMPILE_PAST_PAIRS = 20_000
"""Compiling takes some milliseconds, which a small job would not win back."""


class NotAPair(Exception):
    """A function gave something other than pairs. The argument says what."""


class Emitter:
    """Runs one function of a job. `phase` is "map", "combine" or "reduce"."""

    def __init__(self, phase: str, pulse: Pulse) -> None:
        self._phase = phase
        self._pulse = pulse
        # Pairs may be huge, so blocks start small and grow while they stay light.
        self.block_pairs = 16
        self._pairs: Counter[str] = Counter()
        self._snapshots: Snapshots | None = None

    def run(
        self,
        function: Callable[..., object] | None,
        place: Callable[[int], str],
        items: list[object],
        *more: Iterable[object],
    ) -> Iterator[Output]:
        """Yield the pairs of `function(item, *more)` for each item; with None, items are pairs."""
        stage: Stage | None = scope.stage if (scope := current_scope()) else None
        self._pairs = stage.pairs_so_far if stage else self._pairs
        start, others = 0, list(map(iter, more))
        may_hold_back = stage is not None and feeds_user_code(stage, self._phase)
        while start < len(items):
            todo = items[start:]
            cursor = iter(todo)
            was_large = self._is_large(stage, len(todo))
            fill = self._filler(stage, function, cursor, others, was_large)
            blocks = self._blocks(fill, cursor)
            try:
                for block in blocks:
                    holds_back = may_hold_back and is_inside_with(fill)
                    if holds_back or (not was_large and self._is_large(stage, 0)):
                        # Stop after this item: to end its `with` block, or to go on recompiled.
                        del todo[len(todo) - length_hint(cursor) :]
                    if stage and holds_back:
                        yield from held_back(chain([block], blocks), stage.scratch)
                    else:
                        yield block
            except USER_FAILURES as error:
                index = start + len(todo) - length_hint(cursor) - 1
                failure = self.failure(function, place(index), error)
                if hint := column_hint(error, items[index]):
                    failure.args = (f"{failure}\n{hint}",)
                raise failure from failure.__cause__
            start += len(todo)

    def _is_large(self, stage: Stage | None, items: int) -> bool:
        """Whether recompiling pays, going by the pairs so far and the items that wait."""
        is_large = self._pairs[self._phase] + items > _RECOMPILE_PAST_PAIRS
        return is_large or bool(stage and stage.recompiles_at_once)

    def _filler(
        self,
        stage: Stage | None,
        function: Callable[..., object] | None,
        items: Iterator[object],
        others: list[Iterator[object]],
        recompiles: bool,
    ) -> Fill:
        # The shuffle refuses a key that can change, but a sink takes any that has a hash.
        copies_keys = self._phase == "reduce" or bool(stage and not stage.options.reducers)
        snapshots = self._snapshots or Snapshots(stage, "sink" if copies_keys else "shuffle")
        self._snapshots = snapshots
        if recompiles and (
            fill := recompiled_fill(function, items, snapshots, copies_keys, *others)
        ):
            return fill
        return partial(_gather, _pairs_of(function, items, *others), snapshots, copies_keys)

    def _blocks(self, fill: Fill, cursor: Iterator[object]) -> Iterator[Output]:
        goes_on = True
        while goes_on:
            keys: list[object] = []
            self._pulse.position = partial(_position, cursor, keys)
            column, values, goes_on = fill(keys, self.block_pairs)
            self._pulse.beats += 1
            self._pairs[self._phase] += len(column)
            if keys:
                self._resize(keys, values)
            if len(column):
                yield (column, values) if isinstance(values, Values) else Pairs(column, values)

    def clean_up(self, instance: Mapper | Reducer) -> Iterator[Pairs]:
        """Yield the pairs of a mapper's or a reducer's `cleanup`."""
        return map(as_pairs, self.run(type(instance).cleanup, lambda _: "cleanup()", [instance]))

    def run_skipping(
        self,
        function: Callable[[object], object] | None,
        place: Callable[[int], str],
        items: list[object],
    ) -> Iterator[Output]:
        """Like `run`, but a record that fails is set aside, with all that it has yielded."""

        def whole_or_nothing(item: object, index: int) -> Iterator[object]:
            try:
                pairs = [item] if function is None else output_of(function(item))
                blocks = gather(map(as_pair, pairs))
                drawn = list(islice(blocks, 2))
                if len(drawn) == 2:  # The rest may be any number, so they wait in a file.
                    blocks = held_back(blocks, scratch)
                    drawn += islice(blocks, 1)
            except OutputError:
                raise  # A full disk is no fault of the record.
            except Exception as error:
                set_aside(place(index), self.failure(function, place(index), error))
            else:
                for block in chain(drawn, blocks):
                    yield from block

        scratch = scope.stage.scratch if (scope := current_scope()) and scope.stage else None
        return self.run(whole_or_nothing, place, items, range(len(items)))

    def failure(self, function: object, where: str, error: BaseException) -> AmrError:
        """Return the error for what a call raised."""
        if not isinstance(error, NotAPair):
            return task_error(f"{self._phase} failed at {where}", error)
        if function is None:
            return TaskError(
                f"The job has no map, and the record at {where} is not a pair: {error.args[1]}.\n"
                "Give it a map function, for example: map=lambda line: [(line, 1)]"
            ).at(self._phase, where)
        if error.args[1].startswith("<coroutine") and self._phase == "map":
            return TaskError(
                f"{name_of(function)}() returned a coroutine at {where}.\n"
                "To have it awaited, make the map itself an async def."
            ).at(self._phase, where)
        return TaskError(
            f"{name_of(function)}() {' '.join(error.args)} at {where}.\n"
            f"A {self._phase} function yields (key, value) pairs, for example: yield word, 1\n"
            "To return them, put them in a list: return [(word, 1)]"
        ).at(self._phase, where)

    def _resize(self, keys: list[object], values: Taken) -> None:
        """Choose the next block's length. Its last pair shows huge numbers, which go unweighed."""
        pair_bytes = max(rough_size(keys[0]), rough_size(keys[-1]))
        if isinstance(values, list) and values and type(values[-1]) in ATOMS:
            pair_bytes += rough_size(values[-1])
        assert self._snapshots is not None
        weighed_bytes = (BLOCK_BYTES - self._snapshots.room_bytes) // len(keys)
        fitting = max(1, BLOCK_BYTES // max(pair_bytes, weighed_bytes))
        most = _MOST_TEXT_PAIRS if type(keys[0]) is str else _MOST_PAIRS
        self.block_pairs = min(fitting, 8 * self.block_pairs, most)


def as_pair(pair: object) -> tuple[object, object]:
    """Return a key and a value. A pattern, unlike unpacking, refuses a two-letter string."""
    match pair:
        case (key, value):
            return key, value
    raise NotAPair("yielded", short(pair))


def output_of(returned: object) -> Iterable[object]:
    """Return the pairs that a function returned."""
    if returned is None:
        return ()
    if isinstance(returned, str | bytes | dict) or not isinstance(returned, Iterable):
        raise NotAPair("returned", short(returned))
    return returned


def _position(items: Iterator[object], keys: list[object]) -> tuple[int, int]:
    return length_hint(items), len(keys)


def _pairs_of(
    function: Callable[..., Any] | None, items: Iterator[object], *more: Iterable[object]
) -> Iterator[object]:
    if function is None:
        return items
    calls = map if inspect.isgeneratorfunction(function) else _checked_calls
    return chain.from_iterable(calls(function, items, *more))


def _checked_calls(function: Callable[..., object], *columns: Iterable[object]) -> Iterator[Any]:
    # Not map(): it would take a StopIteration from the function for the end of the input.
    for arguments in zip(*columns, strict=False):
        returned = function(*arguments)
        yield returned if type(returned) is list else output_of(returned)


def _gather(
    all_pairs: Iterator[object],
    snapshots: Snapshots,
    copies_keys: bool,
    keys: list[object],
    wanted: int,
) -> Filled:
    """Append the keys, and return them with the values as they were when emitted."""
    snapshots.begin()
    scalars, texts, take = snapshots.scalars, snapshots.texts, snapshots.take
    pairs: Iterator[Any] = chain.from_iterable(_strides(all_pairs, snapshots, keys, wanted))
    values: list[object] = []
    for pair in pairs:
        key, first = as_pair(pair)
        if type(first) in scalars and not copies_keys:
            keys.append(key)
            # Counting jobs emit one value over and over, so that case touches only the keys.
            for pair in pairs:
                try:
                    key, value = pair
                except (TypeError, ValueError):
                    break
                if value is not first:
                    break
                keys.append(key)
            else:
                return keys, repeated(first, len(keys)), len(keys) == wanted or snapshots.is_full
            values = [first] * len(keys)
        pairs = chain([pair], pairs)
        break
    for pair in pairs:
        match pair:
            case (key, value):
                keys.append(copy_of(key) if copies_keys and type(key) is not str else key)
                if type(value) in scalars or (type(value) in texts and len(value) < SHORT_TEXT):
                    values.append(value)
                    continue
                values.append(take(value))
                if snapshots.room_bytes < 0:
                    break
            case _:
                as_pair(pair)
    return keys, snapshots.column(values), len(keys) == wanted or snapshots.is_full


def _strides(
    pairs: Iterator[object], snapshots: Snapshots, keys: list[object], wanted: int
) -> Iterator[Iterator[object]]:
    """Yield a few pairs at a time, and weigh the keys that they add, until the block is full."""
    while (start := len(keys)) < wanted and not snapshots.is_full:
        yield islice(pairs, min(STRIDE, wanted - start))
        if len(keys) == start:
            return
        snapshots.weigh(keys[start:])
