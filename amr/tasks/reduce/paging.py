"""Makes groups whole again after sorting has cut them into blocks, on disk if they are large."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from amr.model.columns import as_list
from amr.model.context import beat
from amr.records.batch import Batch
from amr.records.grouping import merge_neighbours
from amr.records.keys.originals import decode_key
from amr.tasks.reduce.spill import Place, SpillFile
from amr.tasks.stage import Stage


class PagedValues(Sequence[Any]):
    """The values of a key that is too large for memory. It behaves as their tuple would."""

    def __init__(self, scratch: str | None) -> None:
        self._file = SpillFile(scratch)
        self._places: list[Place] = []
        self._starts = [0]
        self._page: tuple[int, list[Any]] = (-1, [])

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(page.values.to_list() for page in self._pages())

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return tuple(map(self.__getitem__, chosen))
        number = bisect_right(self._starts, chosen) - 1
        if self._page[0] != number:
            self._page = number, self._file.read(self._places[number]).values.to_list()
        return self._page[1][chosen - self._starts[number]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | PagedValues) and tuple(self) == tuple(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def _append(self, page: Batch) -> None:
        self._places += self._file.write([page])
        self._starts.append(len(self) + page.records)

    def _pages(self) -> Iterator[Batch]:
        for place in self._places:
            beat()
            yield self._file.read(place)


class LargeGroup:
    """One key whose values are on disk."""

    def __init__(self, scratch: str | None) -> None:
        self.values = PagedValues(scratch)
        self.weight = 0
        self._head: Batch | None = None

    def add(self, piece: Batch) -> None:
        """Append a row of this key."""
        self.values._append(piece)
        self.weight += int(piece.row_weights[0])
        if self._head is None or _original(piece) < _original(self._head):
            self._head = piece

    @property
    def key(self) -> Any:
        """The user's key."""
        assert self._head is not None
        return decode_key(self._head.key_at(0), _original(self._head))

    def pages(self) -> Iterator[Batch]:
        """Yield the rows, all under the one key that stands for the group."""
        assert self._head is not None
        return (replace(page, originals=self._head.originals) for page in self.values._pages())


def whole_groups(blocks: Iterable[Batch], stage: Stage) -> Iterator[Batch | LargeGroup]:
    """Yield sorted blocks such that no key is in two of them."""
    # As Python objects, values take several times what they take in a column.
    most_bytes = stage.buffer_bytes // 8
    pieces: list[Batch] = []
    large: LargeGroup | None = None
    held_bytes = 0
    for block, goes_on in _looking_ahead(blocks):
        head = 1 if pieces or large else 0
        tail = len(block) - goes_on
        if head:
            pieces.append(block.slice(0, 1))
            held_bytes += pieces[-1].size_bytes
            if large or held_bytes > most_bytes:
                large = large or LargeGroup(stage.scratch)
                while pieces:
                    large.add(pieces.pop(0))
            if head > tail:
                continue
            yield large or merge_neighbours(Batch.concat(pieces))
            pieces, large = [], None
        if head < tail:
            yield block.slice(head, tail)
        if goes_on:
            pieces = [block.slice(tail, len(block))]
            held_bytes = pieces[0].size_bytes


def _looking_ahead(blocks: Iterable[Batch]) -> Iterator[tuple[Batch, bool]]:
    """Yield each block, and whether its last key goes on in the next."""
    held = None
    for block in blocks:
        if held is not None:
            yield held, held.key_at(len(held) - 1) == block.key_at(0)
        held = block
    if held is not None:
        yield held, False


def _original(row: Batch) -> bytes:
    original: bytes = as_list(row.row_originals)[0]
    return original
