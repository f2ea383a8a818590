"""Draws the records that `amr check` tries a job with."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from amr.engine.inputs import Feed, open_input
from amr.engine.threads import block_on
from amr.formats.splitting import spread
from amr.model.checks import check_count
from amr.model.errors import InputError
from amr.model.job import Job
from amr.model.options import Options
from amr.model.stores import Split

_MOST_SPLITS = 16


def some_records(job: Job, given: Any, count: int, scratch: str) -> list[Any]:
    """Return up to `count` records, from the heads of splits all over the input."""
    check_count(count, "records", 1)
    feed = block_on(partial(_planned, job, given, scratch))
    # The small ones go first, so that what they leave of their share goes to the others.
    splits = sorted(spread(feed.splits, _MOST_SPLITS), key=lambda split: split.size_bytes)
    records: list[Any] = []
    for done, split in enumerate(splits):
        with closing(_records(feed, split)) as drawn:  # type: ignore[type-var]
            records += islice(drawn, (count - len(records)) // (len(splits) - done))
    if not records:
        raise InputError("The input holds no records, so there is nothing to check the job with.")
    return records


async def _planned(job: Job, given: Any, scratch: str) -> Feed:
    feed = await open_input(given, job, Options(), scratch)
    await feed.draw_all()
    return feed


def _records(feed: Feed, split: Split) -> Iterator[Any]:
    for chunk in feed.source.chunks(split):
        yield from chunk.records
