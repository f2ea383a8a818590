"""A few records of any input, held in memory so that they can be cut and ordered at will."""

import asyncio
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import pyarrow as pa

from amr.engine.input.feed import Feed, open_input
from amr.engine.input.tables import is_table
from amr.engine.threads import block_on
from amr.model.copies import copy_of
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.stores import Chunk, Source, Split
from amr.tasks.failures import blaming

MOST_RECORDS = 1000
_MOST_SPLITS = 8


class Sample(NamedTuple):
    """One record, or one row as an Arrow batch. `number` is its place in input order."""

    number: int
    record: Any
    place: str
    path: str | None = None

    def plain(self) -> object:
        """Return the record as a user would type it."""
        is_row = isinstance(self.record, pa.RecordBatch)
        return self.record.to_pylist()[0] if is_row else self.record


class SampleSource(Source):
    """Each split is a list of samples."""

    def splits(self) -> Iterable[object]:
        return ()

    def read(self, split: Sequence[Sample]) -> Iterable[object]:
        return [sample.record for sample in split]

    def chunks(self, split: Split) -> Iterator[Chunk]:
        records = [copy_of(record) for record in self.read(split.part)]
        yield Chunk(records, lambda index: split.part[index].place)

    def batches(self, split: Split) -> Iterator[Chunk]:
        if not isinstance(split.part[0].record, pa.RecordBatch):
            yield from super().batches(split)
            return
        for _, group in groupby(split.part, lambda sample: sample.record.schema):
            rows = list(group)
            yield Chunk(pa.concat_batches(self.read(rows)), [s.place for s in rows].__getitem__)


def splits_of(groups: Iterable[Sequence[Sample]]) -> list[Split]:
    """Return a split for each group, or more, since a split never spans files."""
    runs = chain.from_iterable(groupby(group, lambda s: s.path) for group in groups)
    return [Split(list(run), 1, path) for path, run in runs]


def take_samples(given: object, job: Job, options: Options) -> tuple[list[Sample], bool]:
    """Return up to `MOST_RECORDS` records, and whether they are all of the input."""
    take = partial(block_on, partial(_take, given, job, options))
    if asyncio._get_running_loop() is None:
        return take()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(take).result()


async def _take(given: object, job: Job, options: Options) -> tuple[list[Sample], bool]:
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="amr-"))
        options = replace(options, split_size=None, mappers=_MOST_SPLITS)
        feed = await open_input(given, job, options, scratch)
        has_more = False
        # However small, a table is cut into up to eight splits for each of those mappers.
        most_splits = 8 * _MOST_SPLITS + 1 if is_table(given) else _MOST_SPLITS
        if feed.later is not None:
            stack.push_async_callback(feed.later.aclose)
            async for split in feed.later:
                feed.splits.append(split)
                if has_more := len(feed.splits) >= most_splits:
                    break
        read = partial(_read, feed, job)
        found = list(islice(chain.from_iterable(map(read, feed.splits)), MOST_RECORDS + 1))
        if len(found) > MOST_RECORDS:
            # Stretches, not single records, so that the keys of a sorted input still repeat.
            chosen = feed.splits[:: -(-len(feed.splits) // _MOST_SPLITS)]
            heads = [list(islice(read(split), MOST_RECORDS)) for split in chosen]
            ranked = sorted((n, head) for head, rows in enumerate(heads) for n in range(len(rows)))
            kept = sorted(ranked[:MOST_RECORDS], key=lambda rank: rank[::-1])
            found, has_more = [heads[head][n] for n, head in kept], True
        return [s._replace(number=n) for n, s in enumerate(found)], not has_more


def _read(feed: Feed, job: Job, split: Split) -> Iterator[Sample]:
    with blaming(f"reading {split.path or 'the input'} failed"):
        for chunk in (feed.source.batches if job.maps_columns else feed.source.chunks)(split):
            for index in range(len(chunk.records)):
                rows = chunk.records
                record = rows[index] if isinstance(rows, list) else rows.slice(index, 1)
                yield Sample(0, record, chunk.place(index), split.path)
