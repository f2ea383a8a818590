"""Runs a stage in the calling process, with the same schedule and task code as real workers.

Each worker is an `AttemptRunner` with its own copy of the job. The schedule's orders wait in one
queue and run one at a time. Segments go to a file, so they are delivered as soon as they are sent.
"""

import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

import aiofiles.os

from amr.cluster.layout import HostId, Layout
from amr.engine.coordinator import Coordinator, policy_of
from amr.engine.executor import Outcome, Watcher
from amr.engine.input.feed import Feed, drawn_file
from amr.engine.journal import Journal
from amr.executors.virtual.efforts import Failure
from amr.executors.virtual.stage import VirtualStage
from amr.model.context import Pulse
from amr.model.stores import Split
from amr.records.frames import Header, unseal
from amr.report.measurements import TransferRecord
from amr.schedule import events as e
from amr.schedule.tasks import Kind, Task
from amr.tasks.calls.job_copies import separate_copy
from amr.tasks.clocks import Clocks
from amr.tasks.orders import RUN_NUMBERS, Done
from amr.tasks.recorder import Recorder
from amr.tasks.recordings import Recording, Request
from amr.tasks.reduce.spill import Place, SpillFile
from amr.tasks.runner import AttemptRunner
from amr.tasks.stage import Stage

T = TypeVar("T")


class Call(Protocol):
    """Runs user code on the thread that is meant for it."""

    def __call__(self, work: Callable[[], T]) -> Awaitable[T]: ...


async def run_virtual(virtual: VirtualStage, feed: Feed, pulse: Pulse, call: Call) -> Outcome:
    """Run a stage on the virtual clock, with one in-process worker for all its tasks."""

    async def runs(
        requests: Iterable[Request], tell: Callable[[Request | None], None]
    ) -> list[Recording | Failure]:
        recordings: list[Recording | Failure] = []
        for request in requests:
            recordings.append(await call(partial(recorder.run, request)))
            tell(request)
        return recordings

    load = partial(separate_copy, virtual.for_workers)
    with closing(Recorder(load, virtual.folder, pulse, time.thread_time)) as recorder:
        return await virtual.run(feed, runs)


class InlineStage:
    """Carries out orders first come, first served. Segments go to one file."""

    def __init__(self, stage: Stage, watcher: Watcher, pulse: Pulse) -> None:
        self._stage = stage
        self._pulse = pulse
        self._layout = Layout.of(stage.options)
        self._began_s = time.monotonic()
        self._journal = Journal(stage.options, self._layout, watcher, self._began_s)
        self._splits: list[Split] = []
        self._input_bytes = 0
        policy = replace(policy_of(stage, self._layout), bundles_splits=False)
        self._coordinator = Coordinator(policy, self._journal, self._splits, stage.broadcast_bytes)
        self._orders: deque[e.Assign] = deque()
        self._runners: dict[HostId, AttemptRunner] = {}
        self._inboxes: defaultdict[int, dict[Header, Place]] = defaultdict(dict)
        self._file = SpillFile(stage.scratch)

    def run_now(self, splits: Sequence[Split]) -> Outcome:
        """Run the stage on the calling thread."""
        self._add(splits, last=True)
        while self._orders:
            self._finish(self._run_next_order())
        return self._journal.outcome

    async def run(self, feed: Feed, call: Call) -> Outcome:
        """Run the stage, and draw its input as it is needed."""
        later = feed.later
        self._add(feed.splits, last=later is None)
        while self._orders or later is not None:
            if self._orders:
                splits = self._coordinator.order(self._orders[0]).splits
                self._finish(await call(self._run_next_order))
                for path in filter(None, map(drawn_file, splits)) if feed.later else ():
                    await aiofiles.os.remove(path)
                self._journal.progress(0, None if later else (len(self._splits), self._input_bytes))
            elif later is not None:
                split = await anext(later, None)
                later = later if split else None
                self._add([split] if split else [], last=later is None)
        return self._journal.outcome

    def _add(self, splits: Sequence[Split], last: bool) -> None:
        self._splits += splits
        self._input_bytes += sum(split.size_bytes for split in splits)
        self._handle(e.SplitsAdded([split.size_bytes for split in splits], last))

    def _finish(self, done: Done | None) -> None:
        # Segments are stored as they are sent, so there are none to wait for.
        self._handle(e.Finished(self._orders.popleft(), e.Output({}, done) if done else None))

    def _handle(self, event: e.Event) -> None:
        for command in self._coordinator.handle(event, time.monotonic()):
            if isinstance(command, e.Assign):
                self._orders.append(command)
                if broadcast := self._coordinator.broadcast_for(command):
                    self._note(None, broadcast[0], command.host, -1, broadcast[1])
            elif isinstance(command, e.Stop):
                del self._runners[command.host]

    def _run_next_order(self) -> Done | None:
        host, order = self._orders[0].host, self._coordinator.order(self._orders[0])
        if host not in self._runners:
            self._runners[host] = AttemptRunner(
                separate_copy(self._stage),
                RUN_NUMBERS[0],
                partial(self._send, host),
                clock=Clocks(cpu_s=time.thread_time),
                pulse=self._pulse,
            )
        done = self._runners[host].run_order(order, self._segments)
        if not self._layout.maps(host):
            del self._runners[host]  # A copy of the job for each of many reducers would add up.
        return done

    def _send(self, host: HostId, _: int, partition: int, frame: bytes) -> None:
        self._inboxes[partition][unseal(frame)[0]] = self._file.append(frame)
        made_by = Kind.MAP if self._layout.maps(host) else Kind.MERGE
        self._note(made_by, host, self._layout.homes[partition], partition, len(frame))

    def _note(
        self,
        made_by: Kind | None,
        sender: HostId,
        receiver: HostId,
        partition: int,
        size_bytes: int,
    ) -> None:
        now_s = time.monotonic() - self._began_s
        self._journal.crossed(
            TransferRecord(made_by, sender, receiver, partition, size_bytes, now_s, now_s, now_s)
        )

    def _segments(self, task: Task, shared: bool) -> Iterator[bytes]:
        for header, place in sorted(self._inboxes[task.number].items()):
            if header.shared == shared:
                yield self._file.read_sealed(place)
