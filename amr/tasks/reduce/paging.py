"""Makes groups whole again after sorting has cut them into blocks, on disk if they are large."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from amr.model.columns import as_list
from amr.records.batch import Batch
from amr.records.grouping import merge_neighbours
from amr.records.keys.originals import decode_key
from amr.tasks.reduce.paged_values import PagedValues, Pages
from amr.tasks.stage import Stage


class LargeGroup:
    """One key whose values are on disk."""

    def __init__(self, scratch: str | None) -> None:
        self._pages = Pages(scratch)
        self.weight = 0
        self._head: Batch | None = None

    def add(self, piece: Batch) -> None:
        """Append a row of this key."""
        self._pages.append(piece)
        self.weight += int(piece.row_weights[0])
        if self._head is None or _original(piece) < _original(self._head):
            self._head = piece

    @property
    def values(self) -> PagedValues:
        """What the reducer is given."""
        return PagedValues(self._pages, range(self._pages.starts[-1]))

    @property
    def key(self) -> object:
        """The user's key."""
        assert self._head is not None
        return decode_key(self._head.key_at(0), _original(self._head))

    def pages(self) -> Iterator[Batch]:
        """Yield the rows, all under the one key that stands for the group."""
        assert self._head is not None
        return (replace(page, originals=self._head.originals) for page in self._pages.batches())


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
