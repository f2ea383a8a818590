"""Plays one stage against a virtual clock: a discrete-event loop over the schedule and the fabric.

The loop runs no task. When the schedule gives an order, the loop asks its caller what that takes
(a `Need`, answered by an `Effort`), and then lets so much time pass on that host. A real run
answers by running the task; `predict` answers from a report.

An effort has up to two *parts*: its try, and the *closing* of a map attempt, which sends what that
still holds. A part offers its segments in a few *waves*, and each travels as a *parcel*.

Each order under way is a generator, which yields how long it works next, or None to wait until a
transfer wakes it. Time jumps to whichever comes first: the end of some work, or an arrival.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from heapq import heappop, heappush
from itertools import count

from amr.cluster.layout import HostId
from amr.engine.coordinator import Coordinator
from amr.engine.fault_plan import StageFaults
from amr.executors.virtual.efforts import Effort, Failure, Need, Part
from amr.executors.virtual.traffic import Parcel, Traffic
from amr.model.settings.options import Options
from amr.report.measurements import Span
from amr.schedule import events as e
from amr.schedule.tasks import Kind, Try
from amr.tasks.orders import Done

_STEPS_PER_PAUSE = 200

Work = Iterator[float | None]


@dataclass(eq=False)
class _Running:
    order: e.Assign
    work: Work = field(default_factory=lambda: iter(()))


@dataclass
class _Attempt:
    tries: list[Try] = field(default_factory=list)
    done: Done = field(default_factory=Done)


class Loop:
    """One stage. `wire_byte_s` is what a byte that crosses a link costs each of its two hosts."""

    def __init__(
        self,
        coordinator: Coordinator,
        options: Options,
        faults: StageFaults,
        began_s: float,
        wire_byte_s: float = 0.0,
    ) -> None:
        self._coordinator = coordinator
        self._layout = coordinator.policy.layout
        self._traffic = Traffic(coordinator, options.links, began_s)
        self._faults = faults
        self._outbox_bytes = options.outbox_bytes
        self._wire_byte_s = wire_byte_s
        self.now_s = 0.0
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._serials = count()
        self._events: deque[e.Event] = deque()
        self._attempts: dict[int, _Attempt] = {}
        self._running: defaultdict[HostId, list[_Running]] = defaultdict(list)
        self._blocked: defaultdict[HostId, list[_Running]] = defaultdict(list)
        self._stored: list[tuple[int, int]] = []
        """Arrivals wait here until one completes an attempt's output or a task's input."""
        self._fatal_steps: dict[HostId, list[str]] = {}

    def open_attempts(self) -> list[list[Try]]:
        """Return the tries of each attempt that has not yet been closed."""
        return [attempt.tries for attempt in self._attempts.values()]

    def run(self, split_bytes: list[int]) -> Generator[Need | None, Effort | Failure | None, None]:
        """Play the stage. Answer each `Need` by `send`. Now and then it yields None, unanswered,
        so that the caller can await.
        """
        for at_s, host in self._faults.timed():
            self._at(max(0.0, at_s - self._traffic.began_s), partial(self._kill, host, at_s))
        self._events.append(e.SplitsAdded(split_bytes, last=True))
        for step in count():
            if self._events:
                yield from self._handle(self._events.popleft())
                if self._coordinator.schedule.is_over:
                    break
            else:
                self._advance()
            if not step % _STEPS_PER_PAUSE:
                yield None
        self._traffic.finish(self.now_s)

    def _advance(self) -> None:
        """Move the clock to the next thing that happens, and let it happen."""
        timer_s = self._timers[0][0] if self._timers else math.inf
        due_s = self._traffic.next_due_s()
        assert min(due_s, timer_s) < math.inf, "the stage is stuck"
        self.now_s = max(self.now_s, min(due_s, timer_s))
        if due_s <= timer_s:
            self._arrive(self._traffic.arrivals(self.now_s))
        else:
            heappop(self._timers)[2]()

    def _handle(self, event: e.Event) -> Generator[Need, Effort | Failure | None, None]:
        if isinstance(event, e.Lost) and event.attempt is None:
            # Filled in here, because events queued before this one may have given more orders.
            orders = [running.order for running in self._running.pop(event.host, ())]
            event = replace(event, running=tuple(one.task for o in orders for one in o.tries))
        for command in self._coordinator.handle(event, self.now_s):
            match command:
                case e.Assign():
                    attempt = self._attempts.setdefault(command.attempt, _Attempt())
                    attempt.tries += command.tries
                    effort = yield Need(command, attempt.tries)
                    assert effort is not None
                    running = _Running(command)
                    running.work = self._work(running, attempt, effort)
                    self._running[command.host].append(running)
                    self._at(self.now_s, partial(self._resume, running))
                    if command.close:
                        del self._attempts[command.attempt]
                case e.Cancel(order):
                    self._end(order)
                    self._events.append(e.Finished(order))
                    if order.attempt in self._attempts and order.tries:
                        self._attempts[order.attempt].tries.remove(*order.tries)
                case e.Discard(attempt=int(number)):
                    self._attempts.pop(number, None)
                    self._traffic.drop(number, self.now_s)
                    self._unblock(command.host)
                case e.Wake(at_s):
                    self._at(at_s, partial(self._post, e.Tick()))
                case e.Spawn(host):
                    if steps := self._faults.steps(host):
                        self._fatal_steps[host] = steps
                        if not self._layout.maps(host):
                            self._at(self.now_s, partial(self._kill_if_planned, host, "map"))
                case e.Stop(host) if self._layout.homes:
                    # A host that only maps is gone by the reduce, so that `Kill` counts as fired.
                    self._faults.fired(host, "reduce")

    # The life of one order.

    def _work(self, running: _Running, attempt: _Attempt, effort: Effort | Failure) -> Work:
        order, done = running.order, attempt.done
        tasks = tuple(one.task for one in order.tries)
        if isinstance(effort, Failure):
            yield effort.seconds / self._layout.hosts[order.host].speed
            effort.on_played()
            self._post(e.Lost(order.host, effort.reason, tasks, effort.error, order.attempt))
            return
        read_bytes = self._traffic.fetch(order, self.now_s)
        while self._traffic.is_fetching(order):
            self._blocked[order.host].append(running)
            yield None
        if part := effort.task:
            done.spans[order.tries[0]] = yield from self._spend(running, done, part, read_bytes)
            if self._kill_if_planned(order.host, tasks[0].kind):
                return
        if part := effort.closing:
            done.closing = yield from self._spend(running, done, part, 0)
        output = None
        if order.close:
            done.tally, done.partitioner = effort.tally, effort.partitioner
            for load in done.tally.loads.values():
                load.spread_over(done.spans[order.tries[0]])
            output = e.Output(done.segments, done)
        self._end(order)
        self._post(e.Finished(order, output))

    def _spend(
        self, running: _Running, done: Done, part: Part, read_bytes: int
    ) -> Generator[float | None, None, Span]:
        order, traffic = running.order, self._traffic
        host, start_s = self._layout.hosts[order.host], self.now_s
        kind = order.tries[0].task.kind if order.tries else Kind.MAP
        sent_bytes = sum(sum(wave.sizes) for wave in part.waves)
        wire_s = 0.0
        if self._wire_byte_s:
            crossing_bytes = sum(traffic.crossing_bytes(kind, order.host, w) for w in part.waves)
            wire_s = self._wire_byte_s * (read_bytes + crossing_bytes)
        seconds, share, blocked_s = (part.seconds + wire_s) / host.speed, 0.0, 0.0
        for wave in part.waves:
            yield (wave.share - share) * seconds
            share, since_s = wave.share, self.now_s
            while traffic.unsent_bytes[order.host] >= self._outbox_bytes * host.cores:
                self._blocked[order.host].append(running)
                yield None
            blocked_s += self.now_s - since_s
            done.segments.update(wave.partitions)
            traffic.offer(kind, order.host, order.attempt, wave, self.now_s)
        yield (1 - share) * seconds
        cpu_s = (part.cpu_s + wire_s) / host.speed
        return Span(start_s, self.now_s, cpu_s, blocked_s, 0.0, sent_bytes)

    def _resume(self, running: _Running) -> None:
        if running in self._running[running.order.host] and (
            (delay_s := next(running.work, None)) is not None
        ):
            self._at(self.now_s + delay_s, partial(self._resume, running))

    def _end(self, order: e.Assign) -> None:
        running = self._running[order.host]
        running[:] = [other for other in running if other.order is not order]

    # Arrivals and deaths.

    def _arrive(self, parcels: list[Parcel]) -> None:
        is_news = False
        for parcel in parcels:
            for host in (parcel.sender, parcel.receiver):
                if host in self._blocked:
                    self._unblock(host)
            if parcel.made_by is not None:
                # As on the real clock, a sender dies before it can tell of its first segment.
                dies = self._fatal_steps and self._kill_if_planned(parcel.sender, "shuffle")
                if not dies:
                    self._stored.append((parcel.attempt, parcel.partition))
                if self._fatal_steps:
                    self._kill_if_planned(parcel.receiver, "shuffle")
                is_news |= self._traffic.was_last(parcel)
        if is_news:
            self._tell_of_arrivals()

    def _unblock(self, host: HostId) -> None:
        for running in self._blocked.pop(host, ()):
            self._at(self.now_s, partial(self._resume, running))

    def _kill_if_planned(self, host: HostId, during: str) -> bool:
        """Kill a host if `faults` asks for that in this step, and say whether it did."""
        if during not in self._fatal_steps.get(host, ()):
            return False
        self._kill(host, during)
        return True

    def _kill(self, host: HostId, when: str | float) -> None:
        """The host loses its running tasks and all that it has yet to send, and starts again."""
        self._faults.fired(host, when)
        self._fatal_steps.pop(host, None)
        moment = f"during the {when}" if isinstance(when, str) else f"at {when:g} s"
        reason = f"{self._layout.names[host]} was killed {moment}"
        self._post(e.Lost(host, reason))

    def _post(self, event: e.Event) -> None:
        self._tell_of_arrivals()
        self._events.append(event)

    def _tell_of_arrivals(self) -> None:
        if self._stored:
            self._events.append(e.Delivered(self._stored))
            self._stored = []

    def _at(self, time_s: float, action: Callable[[], object]) -> None:
        heappush(self._timers, (time_s, next(self._serials), action))
