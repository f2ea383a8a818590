"""`amr.join`. Its map tags each record with its side, and `tasks/reduce/joining.py` pairs them.

Once the input is planned, the job chooses its strategy, and may swap itself for a broadcast.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from amr.engine.threads import in_user_thread
from amr.formats.union import UnionSource
from amr.jobs.join.broadcast import BroadcastMap, read_right
from amr.jobs.join.keys import SIDES, UNION, Key, Keys, near
from amr.model.checks import check_choice
from amr.model.columns import Pairs
from amr.model.errors import UsageError
from amr.model.job import BlockMapper, Job, JoinReducer
from amr.model.settings.units import format_size
from amr.model.stores import Chunk, Source, Split
from amr.records.pickling import pack
from amr.tasks.failures import blaming
from amr.tasks.stage import Stage

if TYPE_CHECKING:
    from amr.engine.input.feed import Feed
    from amr.formats.storage.paths import Paths

STRATEGIES = ("auto", "shuffle", "broadcast", "spread")

_MEMORY_OVER_INPUT = 8


def join(left_key: Key, right_key: Key, *, how: str = "inner", strategy: str = "auto") -> Job:
    """Return a job over `amr.union(left=..., right=...)`, whose pairs are `(key, (left, right))`.

    A key is a function of a record, the name of a column, or a tuple of names. With `how="left"`, a
    left record that has no match pairs with None. `strategy` is "shuffle"; "broadcast", which sends
    the right side to every mapper; "spread", which shares a hot key's left records between the
    reducers and copies its right ones; or "auto".
    """
    check_choice(how, "how", ("inner", "left"))
    check_choice(strategy, "strategy", STRATEGIES)
    keys, keeps_left = Keys(left_key, right_key), how == "left"
    return Job(
        map=JoinMap(keys, keeps_left, strategy),
        reduce=JoinReducer(keeps_left),
        read=None if callable(left_key) and callable(right_key) else rows_by_suffix,
    )


def rows_by_suffix(paths: Paths, encoding: str = "utf-8") -> Source:
    """Read bare paths as rows: JSON Lines or Parquet if the suffix says so, and otherwise CSV."""
    from amr.formats.csv.source import csv
    from amr.formats.jsonl.source import jsonl
    from amr.formats.parquet.source import parquet
    from amr.formats.storage.listing import list_files
    from amr.formats.storage.paths import path_texts
    from amr.jobs.table_files import format_of

    formats = {format_of(file) for file in list_files(path_texts(paths))}
    if len(formats) > 1:
        raise UsageError(
            f"One side of the join has files of several formats: {', '.join(sorted(formats))}. "
            f"Give {UNION}, and name the files of one format on each side."
        )
    if "parquet" in formats:
        return parquet(paths)
    return (jsonl if "jsonl" in formats else csv)(paths, encoding=encoding)


@dataclass(frozen=True)
class JoinMap(BlockMapper):
    """Emits `key, (is_left, pickled record)`."""

    keys: Keys
    keeps_left: bool
    strategy: str

    is_columnar = False

    def map_split(self, batches: Iterator[Chunk]) -> Iterator[Pairs]:
        """Yield the tagged records of one split."""
        import pyarrow as pa

        from amr.records.values.columns import Values

        for chunk in batches:
            for side, (keys, records) in self.keys.of(chunk).items():
                if keys:
                    with blaming(partial(near, chunk, "map cannot pickle a record at ")):
                        pickled = Values.of(list(map(pack, records)))
                    are_left = Values.of(pa.repeat(side == "left", len(keys)))
                    yield Pairs(keys, Values.record([are_left, pickled]))

    async def plan(self, stage: Stage, feed: Feed) -> Stage:
        """Return the stage that carries out the strategy."""
        options, source, strategy = stage.options, stage.source, self.strategy
        if isinstance(source, UnionSource) and source.members.keys() != set(SIDES):
            raise UsageError(f"A join reads {UNION}, not a union of {', '.join(source.members)}.")
        if strategy == "broadcast" or (strategy == "auto" and not options.reducers):
            return await self._broadcast(stage, feed)
        if not options.reducers:
            raise UsageError(
                f'strategy="{strategy}" needs reducers. With none, use strategy="broadcast".'
            )
        if strategy == "shuffle" or options.partition is not None:
            return stage
        if strategy == "auto" and (broadcast := await self._broadcast_if_cheaper(stage, feed)):
            return broadcast
        return replace(stage, options=replace(options, partition="spread"))

    async def _broadcast(self, stage: Stage, feed: Feed) -> Stage:
        if not isinstance(stage.source, UnionSource):
            raise UsageError(
                f"A broadcast reads the right side first, so it needs {UNION} as the run's input. "
                'Give that, or use strategy="spread".'
            )
        await feed.draw_all()
        if broadcast := await self._with_right(stage, feed, must_fit=False):
            return broadcast
        raise UsageError(
            "The right side is too large to broadcast: it takes more than a quarter of "
            f"memory={format_size(stage.options.memory_bytes)} on the wire. Put the smaller input "
            'on the right, raise memory, or use strategy="spread".'
        )

    async def _broadcast_if_cheaper(self, stage: Stage, feed: Feed) -> Stage | None:
        """Broadcast if the copies of the right side are less than a shuffle would move."""
        options = stage.options
        reducers = options.hosts[options.mappers :]
        kills_a_reducer = any(fault.worker in reducers for fault in options.faults)
        if kills_a_reducer or not isinstance(stage.source, UnionSource):
            return None
        await feed.draw_all()
        left_bytes, right_bytes = (sum(s.size_bytes for s in _splits(feed, side)) for side in SIDES)
        # A source that does not know its size gives 0.
        most_bytes = min(left_bytes / options.mappers, options.memory_bytes / _MEMORY_OVER_INPUT)
        if not 0 < right_bytes <= most_bytes:
            return None
        return await self._with_right(stage, feed, must_fit=True)

    async def _with_right(self, stage: Stage, feed: Feed, must_fit: bool) -> Stage | None:
        options = stage.options
        portions = await in_user_thread(lambda: read_right(stage, _splits(feed, "right"), must_fit))
        if portions is None:
            return None
        mapper = BroadcastMap(
            keys=self.keys,
            keeps_left=self.keeps_left,
            portions=portions,
            is_compressed=options.zstd_level is not None,
            window_bytes=options.memory_bytes // 4,
        )
        return replace(
            stage,
            job=Job(map=mapper),
            options=replace(options, reducers=0, partition=None),
            broadcast_bytes=sum(len(block) for portion in portions for block in portion),
        )


def _splits(feed: Feed, side: str) -> list[Split]:
    return [split for split in feed.splits if split.part[0] == side]
