"""Where records come from and where pairs go.

Users write `splits`, `read` and `write`. The engine calls the block-wise methods beside them, whose
defaults are built on those three, and which the built-in formats replace with faster ones.
"""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from amr.model.batches import ColumnTypes, record_batch
from amr.model.columns import Pairs
from amr.model.context import beat
from amr.model.copies import sized_copy
from amr.model.hooks import refuse_async, run_hook

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")
_CHUNK_RECORDS = 4096
_CHUNK_BYTES = 1 << 20
_CHUNK_WAIT_S = 0.1


@dataclass(frozen=True)
class Split:
    """The input of one map task. `part` is the source's own, picklable, description of it."""

    part: Any
    size_bytes: int = 0
    path: str | None = None


@dataclass(frozen=True)
class Chunk:
    """About a megabyte of one split: a list of records, or a `pyarrow.RecordBatch`."""

    records: Any
    place: Callable[[int], str]
    """Names the record at an index, as in "pets.txt, line 12". Called only for errors."""
    size_bytes: int = 0
    """This chunk's share of the split's `size_bytes`."""


class Source(ABC):
    """Input from any store: `splits` runs in the driver and `read` in the map workers.

    A source and its splits are pickled, so open connections inside `read`. A split may be read more
    than once, for a retry or a sample.
    """

    takes_types = False
    """Whether errors may advise `types=`."""
    has_pair_columns = False
    """Whether its batches are exactly its records' keys and values, so that a job with no map can
    take them as they are."""

    @abstractmethod
    def splits(self) -> Iterable[object]:
        """Return one picklable description per map task."""

    @abstractmethod
    def read(self, split: Any) -> Iterable[object]:
        """Yield the records of one split."""

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """Return the splits of a run. Runs in a thread of the driver, before any worker starts."""
        refuse_async(self, "splits", "read")
        return [Split(part) for part in self.splits()]

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield the records of a split as lists, for `map`."""
        first = 1
        for records in gather(self.read(split.part)):
            yield Chunk(records, numbered(f"split {split.part!r:.80}", first))
            first += len(records)

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield the records of a split as Arrow record batches, for `map_batches`."""
        for chunk in self.chunks(split):
            yield Chunk(record_batch(chunk.records, chunk.place), chunk.place, chunk.size_bytes)

    def note_types(
        self, split: Split, batch: pa.RecordBatch, seen: ColumnTypes, member: str = ""
    ) -> None:
        """Refuse a batch in which a column has another type than in those `seen`."""
        seen.note(batch.schema, member, split.path or member or "the input", self.takes_types)

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Return about `count` small parts, spread over a split, that stand for it in a sample."""
        return [split]


class Sink(ABC):
    """Output to any store, exactly once.

    Every attempt of a task calls `write` in its worker, and must keep what it writes out of sight.
    The driver then calls `commit` once, with the receipts of the attempts that count, or `abort`.
    The sink is pickled after `prepare`.
    """

    takes_pickles = False
    """Whether a block's values may come already pickled, for a sink that would pickle them."""
    takes_fields = False
    """Whether tuples and sets may come still in columns, as `Values`."""

    def prepare(self, overwrite: bool) -> None:  # noqa: B027
        """Get ready, or raise `OutputError`. Runs in the driver before any work starts."""

    @abstractmethod
    def write(self, part: str, attempt: int, pairs: Iterable[tuple[Any, Any]]) -> object:
        """Stage the pairs of one part, such as "part-r-00000", and return a picklable receipt."""

    @abstractmethod
    def commit(self, receipts: Sequence[Any]) -> None:
        """Publish the parts with these receipts, given in part order, and drop all others."""

    def abort(self) -> None:  # noqa: B027
        """Drop whatever was staged. Runs in the driver when the run fails or is cancelled."""

    def begin(self, overwrite: bool, inputs: Sequence[str]) -> Sink:
        """Return the sink that serves one run. `inputs` are the files that the run reads."""
        run_hook(self, "prepare", overwrite)
        return self

    def leftovers(self) -> Sequence[os.PathLike[str] | str]:
        """Return the local folders to remove if the driver is killed before it can `abort`."""
        return ()

    def write_blocks(self, part: str, attempt: int, blocks: Iterable[Pairs]) -> tuple[object, int]:
        """Stage one part, and return its receipt and its size in bytes."""
        return self.write(part, attempt, _beating(chain.from_iterable(blocks))), 0

    def finish(self, receipts: Sequence[Any], report_json: str) -> None:
        """Commit, with the run's report at hand."""
        run_hook(self, "commit", receipts)

    def read_back(self) -> Source | str:
        """After `finish`, return the source of the very pairs written, or why there is none."""
        return "amr cannot read that store. Give a Source of your own for it"


class BlockSink(Sink):
    """A sink that defines `write_blocks`, from which `write` follows."""

    def write(self, part: str, attempt: int, pairs: Iterable[tuple[Any, Any]]) -> object:
        """Stage one part from single pairs."""
        blocks = (Pairs(*map(list, zip(*block, strict=True))) for block in gather(pairs))
        return self.write_blocks(part, attempt, blocks)[0]


def _beating(pairs: Iterable[T]) -> Iterator[T]:
    """A sink that takes pairs slowly is making progress."""
    for pair in pairs:
        beat()
        yield pair


def numbered(name: str, first: int) -> Callable[[int], str]:
    """Return the `place` of a chunk whose records are counted from `first`."""
    return lambda index: f"{name}, record {first + index}"


def gather(records: Iterable[T]) -> Iterator[list[T]]:
    """Cut records into lists, each record as it was when drawn. A slow source gets short lists."""
    held: list[T] = []
    size_bytes, due_s = 0, time.monotonic() + _CHUNK_WAIT_S
    for record in records:
        copied, record_bytes = sized_copy(record)
        held.append(copied)
        size_bytes += record_bytes
        if len(held) >= _CHUNK_RECORDS or size_bytes >= _CHUNK_BYTES or time.monotonic() > due_s:
            beat()
            yield held
            held, size_bytes, due_s = [], 0, time.monotonic() + _CHUNK_WAIT_S
    if held:
        yield held
