"""One stage on the virtual clock: the event loop asks, and real tasks answer."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from xxhash import xxh3_128_digest

from amr.cluster.layout import HostId, Layout
from amr.cluster.topology import Topology
from amr.engine.coordinator import Coordinator, policy_of
from amr.engine.executor import Outcome, Watcher
from amr.engine.fault_plan import FaultPlan
from amr.engine.input.feed import Feed, drawn_file
from amr.engine.journal import Journal
from amr.executors.virtual.charging import part_of
from amr.executors.virtual.choosing import Choice, Level
from amr.executors.virtual.efforts import Effort, Failure
from amr.executors.virtual.loop import Loop
from amr.executors.virtual.real_tasks import Keys, Plan, RealTasks
from amr.executors.virtual.task_cache import CachedRuns, TaskCache, shared_cache
from amr.formats.spool import SpoolSink
from amr.model.errors import writing_to
from amr.model.stores import Split
from amr.records.pickling import pack_input
from amr.tasks.orders import Handover
from amr.tasks.recordings import Recording, Request
from amr.tasks.stage import Stage

Runs = Callable[
    [Iterable[Request], Callable[[Request | None], None]], Awaitable[list[Recording | Failure]]
]
"""An engine's way to really run requests. It tells of each as it ends, and gives None meanwhile."""

_PAUSE_EVERY_S = 0.05


class VirtualStage:
    """Ship `for_workers`, have workers record into `folder`, and then call `run`."""

    def __init__(self, stage: Stage, watcher: Watcher, faults: FaultPlan, scratch: str) -> None:
        options = stage.options
        self._stage = stage
        self._watcher = watcher
        self._layout = Layout.of(options)
        self._faults = faults.of_stage(options, self._layout)
        self._journal = Journal(options, self._layout, watcher)
        self._totals = 0, 0
        self._told_s = 0.0
        self._shared = shared_cache.get()
        self.folder = scratch
        sink = stage.sink
        self._output_key: Hashable = object()
        if self._shared is not None:
            with writing_to(self._shared.folder):
                self.folder = tempfile.mkdtemp(dir=self._shared.folder)
            if isinstance(sink, SpoolSink) and not sink.copies:  # Later runs can take its parts.
                sink, self._output_key = replace(sink, folder=self.folder), "spooled"
        # Workers cannot see what only sets the time, so their output cannot depend on it.
        timeless = replace(
            options,
            network=None,
            cluster=None,
            costs=None,
            backups=False,
            faults=(),
            combine="node" if options.combine == "rack" else options.combine,
        )
        self.for_workers = replace(stage, options=timeless, sink=sink)

    async def run(self, feed: Feed, runs: Runs) -> Outcome:
        """Run the stage to its end."""
        await feed.draw_all()
        stage, options, splits = self._stage, self._stage.options, feed.splits
        split_bytes = [split.size_bytes for split in splits]
        self._totals = len(splits), sum(split_bytes)
        cache = self._shared or TaskCache(self.folder)
        cached = CachedRuns(cache, lambda requests: runs(requests, self._note_progress))
        tasks = RealTasks(
            cached, splits, await asyncio.to_thread(self._keys, splits), options.costs
        )
        level, racks = options.combine, self._racks()
        handover = Handover.COMBINE if stage.pools_splits else None
        if stage.pools_splits and level == "auto":
            level = await asyncio.to_thread(self._choose, await tasks.hold_all(), racks)
            handover = Handover.SEND if level == "off" else Handover.COMBINE
        policy = replace(
            policy_of(stage, self._layout, racks if stage.combines and level == "rack" else ()),
            pools_splits=stage.combines and level in ("node", "rack"),
        )
        coordinator = Coordinator(policy, self._journal, splits, stage.broadcast_bytes)
        wire_byte_s = float(options.costs.wire_byte) if options.costs else 0.0
        loop = Loop(coordinator, options, self._faults, self._watcher.began_s, wire_byte_s)
        playing, plan = loop.run(split_bytes), Plan(policy, handover, loop.open_attempts)
        effort: Effort | Failure | None = None
        while True:
            try:
                need = playing.send(effort)
            except StopIteration:
                break
            effort = await tasks.answer(need, plan) if need else None
            if time.monotonic() > self._told_s + _PAUSE_EVERY_S:
                self._note_progress(None)
                await asyncio.sleep(0)  # The caller's other tasks, and a cancel, get their turn.
        self._journal.progress(0, self._totals)
        self._journal.outcome.combined_by = level if stage.combines else "off"
        return self._journal.outcome

    def _racks(self) -> list[list[HostId]]:
        """Return the hosts of each rack. Without a network, all are in one."""
        names, network = self._layout.names, self._stage.options.links
        numbers = {name: HostId(number) for number, name in enumerate(names)}
        racks = network.rack_members(names) if network else [names]
        return [[numbers[name] for name in rack] for rack in racks if rack]

    def _choose(self, held: Sequence[Recording], racks: list[list[HostId]]) -> Level:
        options, network = self._stage.options, self._stage.options.links
        return Choice(
            layout=self._layout,
            racks=racks,
            is_cluster=options.cluster is not None,
            shares=Topology(network, self._layout.names).slowest_shares() if network else None,
            costs=options.costs,
            sketches=[recording.sketch for recording in held if recording.sketch],
            map_s=sum(part_of(one, options.costs, closing=False).seconds for one in held),
        ).level()

    def _keys(self, splits: Sequence[Split]) -> Keys:
        stage = self.for_workers
        if self._shared is None:
            return Keys(None, range(len(splits)), None)
        # Of all tasks only the sample looks at the number of hosts, and its own key has that.
        options = replace(stage.options, mappers=1)
        work = stage.job, stage.source, options, self._watcher.stage_number

        @cache
        def content_of(path: str) -> bytes:
            return xxh3_128_digest(Path(path).read_bytes())

        def key_of(split: Split) -> bytes:
            pickled = pack_input(split)
            if path := drawn_file(split):  # Each run draws into files of its own.
                pickled = pickled.replace(path.encode(), content_of(path))
            return xxh3_128_digest(pickled)

        output_key = None if stage.options.reducers else self._output_key
        stage_key = xxh3_128_digest(pack_input(work)), output_key
        return Keys(stage_key, list(map(key_of, splits)), self._output_key)

    def _note_progress(self, request: Request | None) -> None:
        """Tasks run ahead of the clock, and it is their running that a watcher waits for."""
        if request is not None and request.order.tries:
            self._journal.ran_ahead(request.order.tries[0].task, request.order.splits)
        if (now_s := time.monotonic()) > self._told_s + _PAUSE_EVERY_S:
            self._told_s = now_s
            self._journal.progress(0, self._totals)
