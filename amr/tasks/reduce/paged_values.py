"""The values of a key that is too large for memory. They behave as their tuple would.

The pages that the sorter wrote never change. Beside them, a table on disk holds single pickled
values by position, which take the place of the pages' own. It serves two ends.

- Indexing. To read a page for one value takes a millisecond, so a page that is asked often is
  copied to the table, where a value takes microseconds.
- Changes. A reducer may change a value and meet it again. So a value that can change stays in
  memory, as the same object, for as long as the reducer holds it or any part of it. After that it
  goes to the table, unless it is known to be unchanged.
"""

import gc
import os
import sqlite3
import sys
import tempfile
import weakref
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import cached_property
from itertools import chain
from types import FunctionType, ModuleType
from typing import overload

import xxhash

from amr.model.context import beat
from amr.model.copies import ATOMS
from amr.model.errors import OutputError, writing_to
from amr.records.batch import Batch
from amr.records.pickling import pack, unpack
from amr.records.values.codings import Coding
from amr.records.values.columns import PACKED, Record, Shape
from amr.tasks.reduce.spill import Place, SpillFile

_READS_BEFORE_COPYING = 8
_LONGEST_TUPLE = 64
"""A longer slice stays on disk."""
_RELEASE_PAST_BYTES = 1 << 18
_SHARED = (type, FunctionType, ModuleType, Enum)


class Pages:
    """The store behind a group's values and all slices of them."""

    def __init__(self, scratch: str | None) -> None:
        self._scratch = scratch or tempfile.gettempdir()
        self._file = SpillFile(scratch)
        self._places: list[Place] = []
        self.starts = [0]
        """The position of each page's first value, and then the number of values."""
        self._can_change = False
        self._reads: Counter[int] = Counter()
        self._has_table = False
        self._lent: dict[int, object] = {}
        """The values that were handed out and can change, by position."""
        self._digests: list[tuple[list[int], int | None]] = []
        """Positions that were lent together, and what their values were then."""
        self._lent_bytes = self._still_held = 0

    def append(self, page: Batch) -> None:
        """Add a page at the end."""
        self._places += self._file.write([page])
        self.starts.append(self.starts[-1] + page.records)
        self._can_change |= _can_change(page.values.shape)

    def batches(self) -> Iterator[Batch]:
        """Yield the pages as they were written."""
        return map(self._read, range(len(self._places)))

    def page(self, number: int) -> list[object]:
        """Return the values of one page."""
        self._release_unused()
        batch, (start, stop) = self._read(number), self.starts[number : number + 2]
        values = batch.values.to_list()
        if not self._can_change:
            return values
        if self._has_table:
            query = "SELECT position, value FROM saved WHERE position >= ? AND position < ?"
            for position, packed in self._table.execute(query, (start, stop)):
                values[position - start] = unpack(packed)
        new = [position for position in range(start, stop) if position not in self._lent]
        values = list(map(self._lent.setdefault, range(start, stop), values))
        self._digests.append((new, self._digest(new)))
        self._lent_bytes += batch.size_bytes
        return values

    def value(self, position: int) -> object:
        """Return one value."""
        if position in self._lent:
            return self._lent[position]
        packed = self._packed(position)
        if not self._can_change:
            return unpack(packed)
        self._release_unused()
        self._lent_bytes += len(packed)
        return self._lent.setdefault(position, unpack(packed))

    def _packed(self, position: int) -> bytes:
        query = "SELECT value FROM saved WHERE position = ?"
        if self._has_table and (row := self._table.execute(query, (position,)).fetchone()):
            return bytes(row[0])
        number = bisect_right(self.starts, position) - 1
        values, start = self._read(number).values, self.starts[number]
        self._reads[number] += 1
        if self._reads[number] > _READS_BEFORE_COPYING:
            self._save("IGNORE", enumerate(map(pack, values.to_list()), start))
        return pack(values.slice(position - start, position - start + 1).to_list()[0])

    def _read(self, number: int) -> Batch:
        beat()
        return self._file.read(self._places[number])

    def _release_unused(self) -> None:
        """Drop values that the reducer no longer holds. The more it holds, the rarer this is."""
        if self._lent_bytes < _RELEASE_PAST_BYTES or len(self._lent) < 2 * self._still_held:
            return
        held = _held_elsewhere(self._lent)
        doubtful = self._lent.keys() - held
        for positions, digest in self._digests:
            if digest is not None and digest == self._digest(positions):
                doubtful.difference_update(positions)
        rows = []
        for position in sorted(doubtful):
            try:
                rows.append((position, pack(self._lent[position])))
            except Exception:  # The reducer has put something in it that must stay in memory.
                held.add(position)
        if rows:
            self._save("REPLACE", rows)
        self._lent = {position: self._lent[position] for position in held}
        self._digests, self._lent_bytes, self._still_held = [], 0, len(held)

    def _digest(self, positions: list[int]) -> int | None:
        try:
            return xxhash.xxh3_128_intdigest(pack(list(map(self._lent.__getitem__, positions))))
        except Exception:
            return None

    def _save(self, on_conflict: str, rows: Iterable[tuple[int, bytes]]) -> None:
        self._has_table = True
        try:
            self._table.executemany(f"INSERT OR {on_conflict} INTO saved VALUES (?, ?)", rows)
        except sqlite3.OperationalError as error:
            raise OutputError(f"Cannot write to {self._scratch}: {error}.") from error

    @cached_property
    def _table(self) -> sqlite3.Connection:
        """Its file has no name and is never committed, so it is gone however the process ends."""
        with writing_to(self._scratch):
            descriptor, path = tempfile.mkstemp(dir=self._scratch)
        os.close(descriptor)
        table = sqlite3.connect(path, check_same_thread=False)
        weakref.finalize(self, table.close)
        table.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;"
            "CREATE TABLE saved (position INTEGER PRIMARY KEY, value BLOB)"
        )
        os.unlink(path)
        return table


class PagedValues(Sequence[object]):
    """The values at some positions of `Pages`."""

    def __init__(self, pages: Pages, positions: range) -> None:
        self._pages = pages
        self._positions = positions

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[object]:
        return chain.from_iterable(self._page_by_page())

    def __reversed__(self) -> Iterator[object]:
        return iter(self[::-1])

    @overload
    def __getitem__(self, index: int) -> object: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[object]: ...
    def __getitem__(self, index: int | slice) -> object:
        chosen = self._positions[index]
        if not isinstance(chosen, range):
            return self._pages.value(chosen)
        if len(chosen) <= _LONGEST_TUPLE:
            return tuple(map(self._pages.value, chosen))
        return PagedValues(self._pages, chosen)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple | PagedValues):
            return NotImplemented
        return len(self) == len(other) and all(map(_same, self, other))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __add__(self, other: tuple[object, ...]) -> tuple[object, ...]:
        return tuple(self) + other

    def __radd__(self, other: tuple[object, ...]) -> tuple[object, ...]:
        return other + tuple(self)

    def __reduce__(self) -> tuple[type, tuple[list[object]]]:
        return tuple, (list(self),)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def _page_by_page(self) -> Iterator[list[object]]:
        rest, starts = self._positions, self._pages.starts
        while rest:
            number = bisect_right(starts, rest[0]) - 1
            start, stop = starts[number : number + 2]
            count = bisect_left(rest, True, key=lambda position: not start <= position < stop)
            yield self._pages.page(number)[rest[0] - start :: rest.step][:count]
            rest = rest[count:]


def _same(a: object, b: object) -> bool:
    return a is b or bool(a == b)


def _can_change(shape: Shape) -> bool:
    if isinstance(shape, Record):
        return not issubclass(shape.kind, tuple) or any(map(_can_change, shape.fields))
    return shape.can_change if isinstance(shape, Coding) else shape == PACKED


def _held_elsewhere(lent: dict[int, object]) -> set[int]:
    """Return the positions of the values that something else refers to, in whole or in part.

    A value that was just loaded is a tree: each part has one holder. So a part with more references
    than a fresh list has is held elsewhere. One that many values share, such as a time zone,
    belongs to the process and not to the reducer.
    """
    control: list[object] = [[]]
    parts = _parts([control[0], *lent.values()])
    counts = list(map(sys.getrefcount, parts))
    held = {id(part) for part, count in zip(parts, counts, strict=True) if count > counts[0]}
    positions = {position for position, value in lent.items() if id(value) in held}
    held.difference_update(map(id, lent.values()))
    if held:
        times = Counter(map(id, parts))
        held = {number for number in held if times[number] == 1}
    if held:
        positions |= {p for p, value in lent.items() if held.intersection(map(id, _parts([value])))}
    return positions


def _parts(level: list[object]) -> list[object]:
    """Return the objects here and below that are no atoms, once for each reference to them."""
    parts: list[object] = []
    seen: set[int] = set()
    while level:
        kinds = {kind for kind in set(map(type, level)) - ATOMS if not issubclass(kind, _SHARED)}
        level = [part for part in level if type(part) in kinds] if kinds else []
        parts += level
        new = [part for part in level if id(part) not in seen]
        seen.update(map(id, new))
        level = gc.get_referents(*new)
    return parts
