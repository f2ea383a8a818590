"""Turns whatever was given as input into a source and its splits.

A `Source` plans all its splits before the run starts. Iterables and tables exist only in the
driver, so they are copied into scratch files, a split at a time, as the mappers need them.
"""

import os
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

from amr.engine.input.iterables import Spooler, draw, draw_async, is_settled, splits_from
from amr.engine.input.shares import Shares
from amr.engine.input.tables import TABLE_SPLIT_BYTES, is_table, table_splits
from amr.engine.result import Result
from amr.engine.threads import UserThread, in_thread, in_user_thread
from amr.formats.listed import Listed
from amr.formats.spool import SPLIT_BYTES, Spooled, SpoolSource
from amr.formats.storage.paths import names_a_file
from amr.formats.tables.source import TableSource
from amr.formats.text.source import text
from amr.formats.union import Union, UnionSource, marked
from amr.model.errors import InputError, UsageError, raising_as
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.stores import Source, Split
from amr.tasks.failures import blaming

_FIRST_BYTES = 2 << 20
_NAMES_TRIED = 3


@dataclass
class Feed:
    """A stage's input: the splits known at the start, and those drawn as they are needed."""

    source: Source
    splits: list[Split] = field(default_factory=list)
    later: AsyncGenerator[Split] | None = None
    paths: list[str] = field(default_factory=list)
    """The files that are read, which the output must not replace."""

    async def draw_all(self) -> None:
        """Draw the rest now, for a sample or for an engine that needs every split at the start."""
        if self.later is not None:
            self.splits += [split async for split in self.later]
            self.later = None


def drawn_file(split: Split) -> str | None:
    """Return the scratch file that holds nothing but this drawn split."""
    part = split.part
    while type(part) is tuple and len(part) == 2:
        part = part[1]
    return part.path if isinstance(part, Spooled) and part.path != os.devnull else None


async def open_input(
    given: object,
    job: Job,
    options: Options,
    scratch: str,
    name: str = "the input",
    was_read: bool = False,
) -> Feed:
    """Plan the input. A missing file is refused here, before any worker starts."""
    if _is_paths(given) and not was_read:
        given, was_read = await in_user_thread(partial(_read, job, given)), True
    if isinstance(given, Result):
        given = given.as_input()
    if isinstance(given, Source):
        splits = await in_user_thread(partial(_plan, given, options))
        return Feed(given, splits, paths=list({split.path: 0 for split in splits if split.path}))
    if isinstance(given, Union):
        feeds = {
            member: await open_input(inner, job, options, scratch, member)
            for member, inner in given.inputs.items()
        }
        return _united(feeds)
    if isinstance(given, Listed):
        return Feed(SpoolSource(), await _spool_each(given, scratch))
    shares = Shares.of(job, options)
    if is_table(given):
        spooler = Spooler(scratch, name, options.split_bytes or TABLE_SPLIT_BYTES)
        return Feed(TableSource(), later=draw(table_splits(given, spooler, shares), spooler))
    if hasattr(type(given), "columns") or isinstance(given, Mapping | bytes | type):
        raise UsageError(
            f"A {type(given).__name__} is no input: iterating over it does not give records. "
            "Give its rows, as in mapping.items(), or a table, as in lazy_frame.collect()."
        )
    spooler = Spooler(scratch, name, options.split_bytes or SPLIT_BYTES)
    # The virtual clock needs all splits first, and the same ones however quickly records come.
    whole = Spooler(scratch, name, None) if options.clock == "virtual" else None
    if isinstance(given, AsyncIterable) and whole is not None:
        given = whole.again([split async for split in draw_async(given, whole)])
    if isinstance(given, AsyncIterable):
        return Feed(SpoolSource(), later=draw_async(given, spooler))
    if isinstance(given, Iterable):
        thread = UserThread()  # A generator that holds a database cursor must stay on one thread.
        weakref.finalize(spooler, thread.close)
        if job.read is not None and not was_read:
            with spooler.drawing():
                names, given = await thread.call(partial(_names_or_records, given))
            if names:
                source = await thread.call(partial(_read, job, names))
                return await open_input(source, job, options, scratch, name, was_read=True)
        if whole is not None and not is_settled(given):
            given = whole.again([(await thread.call(partial(whole.fill, iter(given), False)))[0]])
        splits_left = splits_from(given, spooler, shares)
        first, more = await _first_splits(splits_left) if is_settled(given) else ([], True)
        return Feed(SpoolSource(), first, draw(splits_left, spooler, thread) if more else None)
    raise UsageError(
        f"{given!r:.100} is no input. Give a path, a source such as amr.csv(path), a table or "
        "an iterable."
    )


def _is_paths(given: object) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(item, os.PathLike) for item in given)
    return isinstance(given, str | os.PathLike)


def _names_or_records(given: Iterable[object]) -> tuple[list[object], Iterable[object]]:
    """Tell what `glob.glob` or `Path.glob` gives from records, by the first few items."""
    cursor, first = iter(given), []
    for item in cursor:
        first.append(item)
        if not names_a_file(item):
            return [], given if is_settled(given) else chain(first, cursor)
        if len(first) == _NAMES_TRIED:
            break
    names = [*first, *cursor]
    # Only a list has an order that its maker meant.
    return names if isinstance(given, list | tuple) else sorted(names, key=str), ()


def _read(job: Job, paths: Any) -> object:
    with blaming("read failed"):
        return (job.read or text)(paths)


def _plan(source: Source, options: Options) -> list[Split]:
    with raising_as(InputError, f"{type(source).__name__}.splits()"):
        splits = source.plan(options.split_bytes, options.map_cores)
        # A cluster's split size follows from the input's size, which only a first plan can tell.
        split_bytes = options.split_bytes_of(sum(split.size_bytes for split in splits))
        if split_bytes != options.split_bytes:
            return source.plan(split_bytes, options.map_cores)
        return splits


async def _first_splits(splits: Iterator[Split]) -> tuple[list[Split], bool]:
    """Draw a few megabytes in one call, and say if there may be more. Most lists end within it."""

    def take() -> tuple[list[Split], bool]:
        taken, size_bytes = [], 0
        for split in splits:
            taken.append(split)
            if (size_bytes := size_bytes + split.size_bytes) >= _FIRST_BYTES:
                return taken, True
        return taken, False

    return await in_thread(take)


async def _spool_each(listed: Listed, scratch: str) -> list[Split]:
    def spool(number: int, records: Iterable[object]) -> Split:
        return Spooler(scratch, f"split {number}", None).fill(iter(records), is_settled(records))[0]

    return await in_user_thread(lambda: [spool(*task) for task in enumerate(listed.tasks)])


def _united(feeds: Mapping[str, Feed]) -> Feed:
    async def later() -> AsyncGenerator[Split]:
        # Members keep their order, so those after a drawn one wait for it.
        for name, feed in feeds.items():
            for split in feed.splits:
                yield marked(name, split)
            if feed.later is not None:
                async with aclosing(feed.later):
                    async for split in feed.later:
                        yield marked(name, split)

    source = UnionSource({name: feed.source for name, feed in feeds.items()})
    paths = [path for feed in feeds.values() for path in feed.paths]
    if any(feed.later for feed in feeds.values()):
        return Feed(source, [], later(), paths)
    splits = [marked(name, split) for name, feed in feeds.items() for split in feed.splits]
    return Feed(source, splits, None, paths)
