"""Runs one stage on the real clock: workers' messages become events, and commands become messages.

Everything that happens goes through one queue, so nothing races.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from amr.cluster.layout import HostId, Layout
from amr.engine.coordinator import Coordinator, policy_of
from amr.engine.executor import Outcome, Watcher
from amr.engine.fault_plan import FaultPlan
from amr.engine.input.feed import Feed
from amr.engine.input.supply import Supply
from amr.engine.journal import Journal
from amr.executors.processes.driver.small_stage import SmallStage, WaitedTooLong
from amr.executors.processes.driver.worker_pool import (
    Death,
    Heard,
    Heartbeat,
    Process,
    WorkerPool,
    packed,
)
from amr.executors.processes.protocol import messages as m
from amr.model.settings.cores import usable_cores
from amr.model.settings.options import Options
from amr.records.pickling import unpack
from amr.report.measurements import TransferRecord
from amr.schedule import events as e
from amr.schedule.tasks import Kind
from amr.tasks.orders import Done
from amr.tasks.stage import Stage

if TYPE_CHECKING:
    from amr.executors.processes.driver.network_clock import NetworkClock

_MOST_REDUCER_PROCESSES = 64


class _TimedKill(NamedTuple):
    at_s: float
    host: HostId


_Item = Heard | Heartbeat | _TimedKill | WaitedTooLong | e.Event | BaseException


def process_layout(options: Options) -> Layout:
    """Return a host for each process. Reducers share them only if no link tells them apart."""
    return Layout.of(
        options, None if options.links else max(_MOST_REDUCER_PROCESSES, usable_cores())
    )


class StageDriver:
    """The asyncio shell around the schedule."""

    def __init__(
        self,
        stage: Stage,
        feed: Feed,
        watcher: Watcher,
        faults: FaultPlan,
        make_pool: Callable[[Callable[[_Item], None]], WorkerPool],
    ) -> None:
        options = self._options = stage.options
        layout = self._layout = process_layout(options)
        self._began_s = time.monotonic()
        self._run_began_s = self._began_s - watcher.began_s
        self._faults = faults.of_stage(options, layout)
        self._queue: asyncio.Queue[_Item] = asyncio.Queue()
        self._pool = make_pool(self._queue.put_nowait)
        self._small = SmallStage(stage, self._pool, self._start, self._queue.put_nowait)
        self._supply = Supply(feed, self._queue.put_nowait)
        self._journal = Journal(options, layout, watcher, self._began_s)
        self._coordinator = Coordinator(
            policy_of(stage, layout), self._journal, self._supply.splits, stage.broadcast_bytes
        )
        self._network: NetworkClock | None = None
        self._orders: dict[HostId, e.Assign] = {}
        self._segments_sent: dict[int, Counter[int]] = {}
        """For each closed attempt, by partition. A reducer checks that its inbox has them all."""

    async def run(self) -> Outcome:
        """Run the stage to its end."""
        if (network := self._options.links) is not None:
            from amr.executors.processes.driver.network_clock import NetworkClock

            self._network = NetworkClock(network, self._layout, self._run_began_s, self._release)
        async with self._supply.drawing(), self._pool.working():
            timers = [
                asyncio.get_running_loop().call_later(
                    max(0.0, self._run_began_s + at_s - time.monotonic()),
                    self._queue.put_nowait,
                    _TimedKill(at_s, host),
                )
                for at_s, host in self._faults.timed()
            ]
            try:
                while not self._coordinator.schedule.is_over:
                    await self._consider(await self._queue.get())
            finally:
                for timer in timers:
                    timer.cancel()
                self._small.close()
                if self._network is not None:
                    self._network.close()
        self._journal.progress(0, self._supply.totals)
        if self._network is not None:
            self._journal.outcome.links = self._network.link_use()
        return self._journal.outcome

    async def _consider(self, item: _Item) -> None:
        match item:
            case Heard():
                await self._hear(item)
            case Heartbeat():
                self._pool.check_stalls()
                self._journal.progress(
                    self._pool.input_bytes, self._supply.totals, time.monotonic()
                )
                if self._supply.is_stalled:
                    await self._handle(e.InputStalled())
            case _TimedKill(at_s, host):
                self._faults.fired(host, at_s)
                self._pool.kill(host, f"{self._layout.names[host]} was killed at {at_s:g} s")
            case WaitedTooLong():
                self._small.start_all()
            case e.SplitsAdded(sizes):
                self._small.note_input(sum(sizes))
                await self._handle(item)
            case BaseException():
                raise item
            case _:
                await self._handle(item)

    async def _hear(self, heard: Heard) -> None:
        host = heard.process.host
        if isinstance(heard.message, m.Crossed):  # They count even if their sender has gone.
            self._note_crossed(host, heard.message)
        match await self._pool.handle(heard):
            case Death(lost, fault):
                if fault is not None:
                    self._faults.fired(host, fault)
                if self._network is not None:
                    self._network.drop(host)
                self._small.lost(host)
                await self._handle(lost)
            case m.Offer(segments) if self._network is not None:
                self._journal.offered_bytes += sum(size_bytes for *_, size_bytes in segments)
                self._network.offer(host, segments)
            case m.Stored(segments):
                await self._handle(e.Delivered(segments))
            case m.Overflow():
                self._small.start_all()
            case m.Carried(segments, offered_s):
                for segment in segments:
                    self._small.hold(*segment)
                times_s = offered_s, offered_s, time.monotonic()
                self._note_crossed(host, m.Crossed([(n, len(f), *times_s) for _, n, f in segments]))
                await self._handle(e.Delivered([(attempt, n) for attempt, n, _ in segments]))
            case m.Finished(pickled):
                order = self._orders.pop(host)
                done: Done | None = unpack(pickled)
                output = None
                if done is not None:
                    self._segments_sent[order.attempt] = done.segments
                    output = e.Output(done.segments, done)
                await self._handle(e.Finished(order, output))
                if not self._layout.maps(host) and host not in self._orders:
                    self._small.finished(host)

    def _note_crossed(self, host: HostId, crossed: m.Crossed) -> None:
        made_by = Kind.MAP if self._layout.maps(host) else Kind.MERGE
        for partition, size_bytes, *times_s in crossed.segments:
            offered_s, released_s, received_s = (time_s - self._began_s for time_s in times_s)
            receiver = self._layout.homes[partition]
            self._journal.crossed(
                TransferRecord(
                    made_by,
                    host,
                    receiver,
                    partition,
                    size_bytes,
                    offered_s,
                    released_s,
                    received_s,
                )
            )

    async def _handle(self, event: e.Event) -> None:
        for command in self._coordinator.handle(event, time.monotonic()):
            match command:
                case e.Spawn(host):
                    self._small.spawn(host)
                case e.Stop(host):
                    self._small.stop(host)
                    if self._network is not None:
                        self._network.drop(host)
                    if self._options.reducers:  # A mapper's end is its death during the reduce.
                        self._faults.fired(host, "reduce")
                case e.Assign():
                    self._assign(command)
                case e.Cancel(order):
                    self._small.start_all()  # The schedule awaits the death of the host's process.
                    self._pool.kill(order.host, "an attempt that it read was lost")
                case e.Commit(tries=tries):
                    await self._supply.forget(tries)
        if self._coordinator.schedule.wants_splits:
            self._supply.want()

    def _start(self, host: HostId, giver: HostId | None) -> None:
        self._pool.spawn(
            host,
            self._layout.names[host],
            homes=list(self._layout.homes),
            faults=self._faults.steps(host),
            tells_progress=self._layout.maps(host),
            allowance_bytes=self._small.allowance_bytes,
            giver=giver,
        )

    def _assign(self, assign: e.Assign) -> None:
        process = self._pool.current.get(assign.host)
        with_partitioner = process is not None and not process.has_partitioner
        order = self._coordinator.order(assign, with_partitioner)
        if process is not None:
            process.has_partitioner |= order.partitioner is not None
        self._orders[assign.host] = assign
        work = m.Work(packed(order))
        if assign.inputs:
            partition = assign.tries[0].task.number
            due = sum(self._segments_sent[attempt][partition] for attempt in assign.inputs)
            frames = self._small.frames(partition, assign.inputs)
            work = m.Work(work.pickled, assign.inputs, due, frames)
        if process is not None and (broadcast := self._coordinator.broadcast_for(assign)):
            self._broadcast(*broadcast, process, work)
        else:
            self._small.send(assign.host, work)

    def _broadcast(self, sender: HostId, size_bytes: int, process: Process, work: m.Work) -> None:
        """Hold back a host's first order until the network has carried the broadcast to it."""
        offered_s = time.monotonic() - self._began_s

        def arrived() -> None:
            now_s = time.monotonic() - self._began_s
            ends = sender, process.host
            self._journal.crossed(
                TransferRecord(None, *ends, -1, size_bytes, offered_s, now_s, now_s)
            )
            if self._pool.current.get(process.host) is process:
                self._pool.send(process.host, work)

        if self._network is None:
            arrived()
        else:
            self._network.carry(sender, process.host, size_bytes, arrived)

    def _release(self, sender: HostId, tickets: list[int]) -> None:
        if sender in self._pool.current:
            self._pool.send(sender, m.Release(tickets))
