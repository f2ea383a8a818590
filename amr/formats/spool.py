"""Pickled records in scratch files: how iterables, chains and results in memory are handed over."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import NamedTuple

from amr.formats.storage.splitting import split_size
from amr.formats.tables.stored import column_in, pairs_in, stored
from amr.model.columns import Pairs
from amr.model.context import beat
from amr.model.errors import writing_to
from amr.model.settings.options import Options
from amr.model.stores import BlockSink, Chunk, Sink, Source, Split, numbered
from amr.records.pickling import pack, unpack

SPLIT_BYTES = 1 << 20
_LEAST_BLOCK_PAIRS = 16


class Spooled(NamedTuple):
    """Whole blocks of one file. `first` is the number of their first record in `name`."""

    path: str
    offset: int
    block_bytes: list[int]
    name: str
    first: int


class Written(NamedTuple):
    """The receipt for a part: its file, and the bytes and pairs of each block."""

    path: str
    part: str
    block_bytes: list[int]
    block_pairs: list[int]
    copies: tuple[object, ...] = ()
    """The receipts of the sink's `copies`."""


def _records(block: bytes) -> list[object]:
    """Return a block's records. A task's pairs are kept as two columns, which is much faster."""
    content = unpack(block)
    return content if isinstance(content, list) else list(pairs_in(content))


@dataclass(frozen=True)
class SpoolSource(Source):
    """Reads `Spooled` splits: those of earlier parts, or those drawn from an iterable."""

    def splits(self) -> Iterable[Spooled]:
        return ()

    def read(self, split: Spooled) -> Iterator[object]:
        return chain.from_iterable(chunk.records for chunk in self.chunks(Split(split)))

    def chunks(self, split: Split) -> Iterator[Chunk]:
        path, offset, block_bytes, name, first = split.part
        with open(path, "rb") as file:
            file.seek(offset)
            for size_bytes in block_bytes:
                records = _records(file.read(size_bytes))
                yield Chunk(records, numbered(name, first), size_bytes)
                first += len(records)


def splits_of(parts: Sequence[Written], options: Options) -> list[Split]:
    """Return splits over the parts that an earlier job of a chain wrote."""
    total_bytes = sum(sum(part.block_bytes) for part in parts)
    split_bytes = split_size(options.split_bytes_of(total_bytes), total_bytes, options.map_cores)
    splits = []
    for path, part, block_bytes, block_pairs, _ in parts:
        offsets, firsts = [0, *accumulate(block_bytes)], list(accumulate(block_pairs, initial=1))
        start = 0
        for stop in range(1, len(offsets)):
            if offsets[stop] - offsets[start] >= split_bytes or stop == len(block_bytes):
                name = f"{part} of the job before"
                spooled = Spooled(
                    path, offsets[start], block_bytes[start:stop], name, firsts[start]
                )
                splits.append(Split(spooled, offsets[stop] - offsets[start]))
                start = stop
    return splits


@dataclass(frozen=True)
class SpoolSink(BlockSink):
    """Writes parts into a run's scratch folder, where the receipts alone say which ones count."""

    folder: str
    stage: int
    copies: tuple[Sink, ...] = ()
    """Outputs that are given each part too."""
    least_splits: int = 1
    """How many splits the next job may want of each part, which it can cut only between blocks."""
    takes_pickles = True

    def write_blocks(self, part: str, attempt: int, blocks: Iterable[Pairs]) -> tuple[Written, int]:
        written = Written(os.path.join(self.folder, f"{self.stage}-{part}-{attempt}"), part, [], [])
        for block in _finer(blocks, self.least_splits) if self.least_splits > 1 else blocks:
            packed = pack((stored(block.keys), stored(block.values)))
            with writing_to(self.folder), open(written.path, "ab") as file:
                file.write(packed)
            written.block_bytes.append(len(packed))
            written.block_pairs.append(len(block))
        staged = [sink.write_blocks(part, attempt, _reread(written)) for sink in self.copies]
        receipts = tuple(receipt for receipt, _ in staged)
        return written._replace(copies=receipts), sum(size_bytes for _, size_bytes in staged)

    def commit(self, receipts: Sequence[object]) -> None:
        """Nothing to publish: the driver reads the files that the receipts name."""


def _finer(blocks: Iterable[Pairs], splits: int) -> Iterator[Pairs]:
    """Cut blocks so that none is more than a quarter of a split, however soon the part ends."""
    pairs = 0
    for block in blocks:
        pairs += len(block)
        step = max(pairs // (4 * splits), _LEAST_BLOCK_PAIRS)
        for start in range(0, len(block), step):
            yield Pairs(block.keys[start : start + step], block.values[start : start + step])


def _reread(written: Written) -> Iterator[Pairs]:
    if written.block_bytes:
        with open(written.path, "rb") as file:
            for size_bytes in written.block_bytes:
                beat()
                yield Pairs(*map(column_in, unpack(file.read(size_bytes))))
