"""Draws records from an iterable in the driver, a split at a time, into scratch files.

A split stays on disk until it commits, so a retry never needs the iterable again.
"""

import math
import os
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import length_hint
from typing import BinaryIO

from amr.engine.input.shares import Shares
from amr.engine.threads import UserThread, in_thread
from amr.formats.spool import Spooled, SpoolSource
from amr.model.copies import sized_copy
from amr.model.errors import InputError, raising_as, writing_to
from amr.model.stores import Split
from amr.records.pickling import TooLarge, pack_input

_MOST_BLOCK_RECORDS = 4096
_BLOCK_BYTES = 1 << 20
_MOST_BLOCK_BYTES = 4 * _BLOCK_BYTES
_SLOW_SOURCE_S = 0.5


@dataclass(frozen=True)
class Drawn:
    """Records that have been drawn into scratch files, and whose number is therefore known."""

    splits: Sequence[Split]
    count: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[object]:
        return chain.from_iterable(SpoolSource().read(split.part) for split in self.splits)


class Spooler:
    """Writes blocks of records, and cuts them into splits. `split_bytes=None` never cuts."""

    def __init__(self, folder: str, name: str, split_bytes: int | None) -> None:
        self._folder = folder
        self._name = name
        self._split_bytes = split_bytes
        self._path: str | None = None
        self._block_bytes: list[int] = []
        self._first = self._next = 1
        self._due_s = 0.0
        self.wanted = 1
        """How many records the next block should have. Their size is learnt on the way."""

    @property
    def full(self) -> bool:
        """Whether the open split has reached its size."""
        return self._split_bytes is not None and sum(self._block_bytes) >= self._split_bytes

    @property
    def waits_until_s(self) -> float:
        """When a split begun now is cut short, so that a slow source's records get mapped."""
        return math.inf if self._split_bytes is None else time.monotonic() + _SLOW_SOURCE_S

    def write(self, records: list[object]) -> None:
        """Add records to the open split: as one block, or as more if they are large."""
        try:
            block = pack_input(records, _MOST_BLOCK_BYTES if len(records) > 1 else math.inf)
        except TooLarge:
            self.write(records[: len(records) // 2])
            self.write(records[len(records) // 2 :])
            return
        except Exception as error:
            where = f"{self._name}, from record {self._next}"
            raise InputError(f"A record cannot be pickled ({where}): {error}") from error
        self.append(block, len(records))
        fitting = min(self._split_bytes or _BLOCK_BYTES, _BLOCK_BYTES) * len(records) // len(block)
        self.wanted = max(1, min(fitting, 16 * self.wanted, _MOST_BLOCK_RECORDS))

    def append(self, block: bytes, records: int) -> None:
        """Add an encoded block of so many records to the open split."""
        with writing_to(self._folder), self._open() as file:
            file.write(block)
        self._block_bytes.append(len(block))
        self._next += records

    def cut(self) -> Split:
        """Close the open split."""
        spooled = Spooled(self._path or os.devnull, 0, self._block_bytes, self._name, self._first)
        self._path, self._block_bytes, self._first = None, [], self._next
        return Split(spooled, sum(spooled.block_bytes))

    def fill(self, records: Iterator[object], settled: bool) -> tuple[Split, bool]:
        """Draw one split, and say if there may be more. `settled` records need no copies."""
        self._due_s = self.waits_until_s
        while not self.full and (settled or time.monotonic() < self._due_s):
            with self.drawing():
                some = islice(records, self.wanted)
                block = list(some) if settled else self._copies(some)
            if not block:
                return self.cut(), False
            self.write(block)
        return self.cut(), True

    def again(self, splits: Sequence[Split]) -> "Drawn":
        """Return the records of all the splits that were cut, to be cut in another way."""
        return Drawn(splits, self._next - 1)

    def interrupt(self) -> None:
        """Make a `fill` on another thread end with its next record."""
        self._due_s = -math.inf

    def drawing(self) -> AbstractContextManager[None]:
        """Report what the user's iterable raises."""
        return raising_as(InputError, f"Reading {self._name}")

    def _open(self) -> BinaryIO:
        if self._path is not None:
            return open(self._path, "ab")
        descriptor, self._path = tempfile.mkstemp(prefix="input-", dir=self._folder)
        return open(descriptor, "wb")

    def _copies(self, records: Iterator[object]) -> list[object]:
        block, now, room_bytes = [], time.monotonic, _MOST_BLOCK_BYTES
        for record in records:
            if type(record) is str:
                room_bytes -= len(record)
            elif type(record) is not int:
                record, size_bytes = sized_copy(record)
                room_bytes -= size_bytes
            block.append(record)
            if room_bytes < 0 or now() > self._due_s:
                break
        return block


def is_settled(records: object) -> bool:
    """Whether iterating runs no user code, so that no record can change while it is drawn."""
    return type(records) in (list, tuple, range, set, frozenset, type({}.items()), Drawn)


def splits_from(records: Iterable[object], spooler: Spooler, shares: Shares) -> Iterator[Split]:
    """Yield the splits of an iterable. One that knows its length is cut between the mappers."""
    with spooler.drawing():
        cursor = iter(records)
        counts = shares.counts(_length_of(records))
    # The last share takes all that is left, in case the length was wrong.
    for count in [*counts[:-1], None]:
        share, more = islice(cursor, count), True
        while more:
            split, more = spooler.fill(share, is_settled(records))
            if split.size_bytes:
                yield split


def _length_of(records: object) -> int:
    try:
        return length_hint(records)
    except OverflowError:  # Such as range(10**30).
        return 0


async def draw(
    splits: Iterator[Split], spooler: Spooler, thread: UserThread | None = None
) -> AsyncGenerator[Split]:
    """Yield splits that take blocking calls to make, each only when it is asked for."""
    thread = thread or UserThread()
    try:
        while split := await thread.call(partial(next, splits, None)):
            yield split
    finally:
        spooler.interrupt()
        thread.close()


async def draw_async(records: AsyncIterable[object], spooler: Spooler) -> AsyncGenerator[Split]:
    """The same for an async iterable, which runs on the caller's loop."""
    block: list[object] = []
    due_s, room_bytes = spooler.waits_until_s, _MOST_BLOCK_BYTES
    with spooler.drawing():
        async for record in records:
            copied, size_bytes = sized_copy(record)
            block.append(copied)
            room_bytes -= size_bytes
            late = time.monotonic() > due_s
            if late or room_bytes < 0 or len(block) >= spooler.wanted:
                await in_thread(spooler.write, block)
                block, room_bytes = [], _MOST_BLOCK_BYTES
                if late or spooler.full:
                    yield spooler.cut()
                    due_s = spooler.waits_until_s
    if block:
        await in_thread(spooler.write, block)
    if (last := spooler.cut()).size_bytes:
        yield last
