"""Decides what each host does next. Events go in and commands come out; nothing here waits.

A stage is a row of steps: perhaps a sample, the map, and then the policy's levels, of which the
reduce is the last. Tasks run within attempts. Where a host combines across splits,
its map tasks are *pooled* in one attempt, which stays open until an order *closes* it. Each task
commits in exactly one attempt:

- A task after the map is ready once every task of the step before has finished, and the segments
  that those sent to this task are stored. It does not wait for other tasks' segments.
- An attempt commits once all its own segments are stored, and the step before has committed.
- If an attempt is lost after it has finished, its tasks run again and may give other output. So
  all attempts of later steps are discarded with it. By the rule above, none has committed.
- A task is told which attempts to read, and ignores the segments of all others.
- Where a backup runs beside a task, the first to finish stays and the other is cancelled.

An event costs time in proportion to what it changes, not to the size of the cluster.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, islice

from amr.cluster.layout import HostId
from amr.schedule import events as e
from amr.schedule.backups import Stragglers
from amr.schedule.placement import SplitQueue
from amr.schedule.policy import Level, Policy
from amr.schedule.states import TASK_MOVES, WORKER_MOVES, States, TaskState, WorkerState
from amr.schedule.tasks import Kind, Task, Try

_log = logging.getLogger("amr.schedule")
_MOST_ATTEMPT_BYTES = 512 << 20
_HOSTS_COMPARED = 16
"""A backup goes to the least busy of so many hosts that have a free core."""
_MOST_POOLED_TRIES = 2
"""After these, a split's attempt closes at once. Otherwise each failure of a flaky job would
redo all the splits that were pooled with it."""

Commands = Iterator[e.Command]


@dataclass(eq=False)
class _Step:
    level: Level | None = None
    """None for the sample and the map, which read splits."""
    following: "_Step | None" = None
    tasks: States[Task, TaskState] = field(default_factory=lambda: States(TASK_MOVES))
    is_open: bool = False
    """Whether all that its tasks read has been made."""
    inputs: tuple[int, ...] = ()
    awaited: Counter[int] = field(default_factory=Counter)
    """For each task, the segments of finished attempts that are not yet stored."""
    finished: set[int] = field(default_factory=set)
    delivered: set[int] = field(default_factory=set)
    """The finished attempts that wait only for the step before to commit."""


@dataclass(eq=False)
class _Attempt:
    number: int
    host: HostId
    step: _Step
    tries: list[Try] = field(default_factory=list)
    size_bytes: int = 0
    is_full: bool = False
    running_orders: int = 0
    output: e.Output | None = None
    undelivered: Counter[int] = field(default_factory=Counter)
    """By partition. Below zero while segments are stored before the attempt has told of them."""


class Schedule:
    """The state of one stage."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._layout = policy, policy.layout
        self.is_over = False
        self.steps = {kind: _Step() for kind in [Kind.SAMPLE] * policy.samples + [Kind.MAP]}
        self.workers: States[HostId, WorkerState] = States(WORKER_MOVES)
        self._now_s = self._wake_s = 0.0
        self._splits = SplitQueue(policy)
        self._is_input_stalled = False
        self._stragglers = Stragglers()

        self._attempt_numbers = count()
        self._live: dict[int, _Attempt] = {}
        self._pool_of: dict[HostId, _Attempt] = {}
        """For each host, the open attempt that its next split joins."""
        self._closable: dict[int, _Attempt] = {}
        """Attempts that are open and have nothing running, and so could be closed."""
        self._orders: defaultdict[HostId, list[e.Assign]] = defaultdict(list)
        self._cancelled: set[e.Assign] = set()
        self._running: defaultdict[Task, list[e.Assign]] = defaultdict(list)
        self._ready: dict[HostId, dict[Task, None]] = {}
        """Tasks other than maps that wait for a core of their host, oldest first."""
        self._homed: defaultdict[HostId, list[Task]] = defaultdict(list)
        self._tries: Counter[Task] = Counter()
        self._failures: Counter[Task] = Counter()

        self._free_mappers = {HostId(host) for host in range(self._layout.mappers)}
        for host in range(len(self._layout.hosts)):
            self.workers.add(HostId(host), WorkerState.ABSENT)
        if policy.samples:
            self.steps[Kind.SAMPLE].tasks.add(Task(Kind.SAMPLE, 0), TaskState.WAITING)
        before = self.steps[Kind.MAP]
        for level in policy.levels:
            step = self.steps[level.kind] = before.following = _Step(level)
            for number, home in enumerate(level.homes):
                step.tasks.add(task := Task(level.kind, number), TaskState.WAITING)
                self._homed[home].append(task)
            before = step
        self._to_spawn = list(self._homed)
        self._may_stop_mappers = True

    @property
    def wants_splits(self) -> bool:
        """Whether to draw more input. This is how back-pressure reaches the source."""
        sending = self.steps[Kind.MAP].finished.intersection(self._live)
        return len(self._splits) + len(sending) < 2 * self._layout.mappers

    def handle(self, event: e.Event, now_s: float) -> list[e.Command]:
        """Return what to do about an event."""
        if self.is_over:
            return []
        self._now_s = now_s
        commands = [*self._note(event), *self._advance()]
        _log.debug("%.6f s: %s -> %s", now_s, event, commands)
        return commands

    # What has happened.

    def _note(self, event: e.Event) -> Commands:
        match event:
            case e.SplitsAdded(sizes, last):
                maps = self.steps[Kind.MAP]
                for size_bytes in sizes:
                    maps.tasks.add(
                        task := Task(Kind.MAP, self._splits.add(size_bytes)), TaskState.WAITING
                    )
                    if maps.is_open:
                        self._make_ready(task)
                self._splits.has_ended, self._is_input_stalled = last, False
            case e.InputStalled():
                self._is_input_stalled = True
            case e.Finished(order, output) if order in self._orders[order.host]:
                yield from self._finish(order, output)
            case e.Delivered(segments):
                for number, partition in segments:
                    if number in self._live:
                        self._deliver(self._live[number], [partition])
            case e.Lost(host) if self.workers.of[host] in (WorkerState.IDLE, WorkerState.BUSY):
                yield from self._lose(event)

    def _finish(self, order: e.Assign, output: e.Output | None) -> Commands:
        self._orders[order.host].remove(order)
        self._note_load(order.host)
        if order in self._cancelled:
            self._cancelled.remove(order)
            return
        attempt = self._live[order.attempt]
        self._end_order(order)
        for one in order.tries:
            attempt.step.tasks.move(one.task, TaskState.HELD)
            self._stragglers.finished(one.task, self._now_s)
            for rival in list(self._running.pop(one.task, ())):
                yield from self._cancel_rival(rival)
        if output is None:
            return
        attempt.output = output
        attempt.step.finished.add(attempt.number)
        for one in attempt.tries:
            attempt.step.tasks.move(one.task, TaskState.FINISHED)
        attempt.undelivered.update(output.segments)
        attempt.undelivered = +attempt.undelivered
        self._count_awaited(attempt, 1)
        self._deliver(attempt, ())

    def _cancel_rival(self, order: e.Assign) -> Commands:
        attempt = self._live[order.attempt]
        yield self._cancel(order)
        attempt.tries.remove(*order.tries)
        given_up = None if attempt.tries else attempt.number
        if not attempt.tries:
            self._forget(attempt)
        yield e.Discard(order.host, (), order.tries, "another attempt finished first", given_up)

    def _deliver(self, attempt: _Attempt, partitions: Sequence[int]) -> None:
        step, undelivered = attempt.step.following, attempt.undelivered
        for partition in partitions:
            undelivered[partition] -= 1
            if attempt.output is not None:
                assert step is not None and step.level is not None
                if not undelivered[partition]:
                    del undelivered[partition]
                target = step.level.target(attempt.host, partition)
                step.awaited[target] -= 1
                if step.is_open and not step.awaited[target]:
                    self._make_ready(Task(step.level.kind, target))
        if attempt.output is not None and not undelivered:
            attempt.step.delivered.add(attempt.number)

    def _count_awaited(self, attempt: _Attempt, sign: int) -> None:
        if (step := attempt.step.following) and step.level:
            for partition, segments in attempt.undelivered.items():
                step.awaited[step.level.target(attempt.host, partition)] += sign * segments

    def _lose(self, lost: e.Lost) -> Commands:
        """Count a failure against each task that was running. The others run again for free."""
        host, orders = lost.host, self._orders[lost.host]
        attempts = [
            attempt
            for attempt in self._live.values()
            if attempt.host == host
            and lost.attempt in (None, attempt.number)
            and attempt.number not in attempt.step.delivered  # Those need their host no more.
        ]
        tries = [one for attempt in attempts for one in attempt.tries]
        unstarted = {one for order in orders for one in _after(lost.running, order)}
        started = [one for one in tries if one not in unstarted]
        # A death between tasks counts against the last one that began, or else the first.
        failed = [one for one in started if one.task in lost.running] or started[-1:] or tries[:1]
        if self._cancelled.intersection(orders):
            failed = []  # It was killed to cancel an order.
        elif not tries and not self._layout.maps(host):
            # Otherwise a reducer that dies whenever it starts would be replaced for ever.
            failed = [self._next_try(task) for task in self._uncommitted_on(host)[-1:]]
            yield e.Discard(host, tuple(failed), (), lost.reason)
        for one in unstarted.intersection(tries).difference(failed):
            self._tries[one.task] -= 1
        if lost.attempt is None:
            self._remove_worker(host)
        for attempt in reversed(attempts):  # Those that read others go first, with their blame.
            yield from self._discard(attempt, lost.reason, failed, unstarted)
        for one in failed:
            self._failures[one.task] += 1
            if self._failures[one.task] >= self._policy.max_attempts:
                self.is_over = True
                yield e.GiveUp(one.task, lost)
                return

    def _remove_worker(self, host: HostId) -> None:
        for order in self._orders.pop(host):
            if order not in self._cancelled:
                self._end_order(order)
            self._cancelled.discard(order)
        self.workers.move(host, WorkerState.ABSENT)
        if self._layout.maps(host):
            self._free_mappers.add(host)
        if self._uncommitted_on(host):
            self._to_spawn.append(host)

    def _discard(
        self, attempt: _Attempt, reason: str, failed: Collection[Try], unstarted: Collection[Try]
    ) -> Commands:
        for order in self._orders[attempt.host]:
            if order.attempt == attempt.number and order not in self._cancelled:
                yield self._cancel(order)
        self._forget(attempt)
        own = tuple(one for one in attempt.tries if one in failed)
        others = tuple(one for one in attempt.tries if one not in own and one not in unstarted)
        yield e.Discard(attempt.host, own, others, reason, attempt.number)
        for one in attempt.tries:
            if not self._running.get(one.task):  # With a backup, it is still running.
                self._make_ready(one.task)
        if attempt.output is not None:
            self._count_awaited(attempt, -1)
            attempt.step.finished.remove(attempt.number)
            attempt.step.delivered.discard(attempt.number)
            yield from self._roll_back(attempt.step.following)

    def _roll_back(self, step: _Step | None) -> Commands:
        """Take back what a step has begun, since some of its input will be made again."""
        if step is None or not step.is_open:
            return
        step.is_open = False
        for attempt in [attempt for attempt in self._live.values() if attempt.step is step]:
            yield from self._discard(attempt, "an attempt that it read was lost", (), ())
        for task in step.tasks.of:
            step.tasks.move(task, TaskState.WAITING)
            self._unqueue(task)
            self._stragglers.forget(task)

    # What follows from it.

    def _advance(self) -> Commands:
        if self.is_over:
            return
        yield from self._open_and_commit()
        if self.is_over:
            return
        while self._to_spawn:
            yield from self._spawn(self._to_spawn.pop(0))
        yield from self._close_pools(only_full=True)
        yield from self._deal_splits()
        if self._splits.has_ended or self._is_input_stalled:
            yield from self._close_pools(only_full=False)
        for host in list(self._ready):
            while host in self._ready and self._has_free_core(host):
                yield from self._assign(host, [next(iter(self._ready[host]))])
        if self._policy.backups and not self._splits and self._splits.has_ended:
            yield from self._back_up()

    def _open_and_commit(self) -> Commands:
        has_finished = has_committed = True
        earlier: list[_Step] = []
        for kind, step in self.steps.items():
            may_open = {Kind.SAMPLE: self._splits.has_ended, Kind.MAP: has_committed}
            if not step.is_open and may_open.get(kind, has_finished):
                self._open(step, earlier)
            while step.delivered and has_committed:
                attempt = self._live.pop(step.delivered.pop())
                for one in attempt.tries:
                    step.tasks.move(one.task, TaskState.COMMITTED)
                assert attempt.output is not None
                yield e.Commit(
                    attempt.host, attempt.number, tuple(attempt.tries), attempt.output.result
                )
            is_whole = step.is_open and self._splits.has_ended
            has_finished = is_whole and step.tasks.all_in(TaskState.FINISHED, TaskState.COMMITTED)
            has_committed = is_whole and step.tasks.all_in(TaskState.COMMITTED)
            if kind is Kind.MAP and has_committed and self._may_stop_mappers:
                self._may_stop_mappers = False
                yield from self._stop_mappers()
            earlier.append(step)
        if has_committed:
            self.is_over = True
            yield e.Succeed()

    def _open(self, step: _Step, earlier: Sequence[_Step]) -> None:
        step.is_open = True
        if step.level:
            read = earlier[-step.level.depth :]
            step.inputs = tuple(sorted(number for one in read for number in one.finished))
        for task in step.tasks.of:
            if not step.awaited[task.number]:
                self._make_ready(task)

    def _stop_mappers(self) -> Commands:
        for host, state in self.workers.of.items():
            if host not in self._homed and state in (WorkerState.IDLE, WorkerState.BUSY):
                self.workers.move(host, WorkerState.STOPPED)
                self._orders.pop(host, None)
                self._free_mappers.discard(host)
                yield e.Stop(host)

    def _deal_splits(self) -> Commands:
        """Go round the hosts, a core at a time, so that even a small input is spread widely."""
        hosts = self._splits.in_turn(self._free_mappers) if self._splits else []
        while hosts:
            served = []
            for host in hosts:
                if splits := self._splits.take(host, lambda n: self._tries[Task(Kind.MAP, n)] > 0):
                    yield from self._assign(host, [Task(Kind.MAP, split) for split in splits])
                    served.append(host)
            hosts = [host for host in served if host in self._free_mappers]

    def _close_pools(self, only_full: bool) -> Commands:
        for attempt in list(self._closable.values()):
            if (attempt.is_full or not only_full) and self._has_free_core(attempt.host):
                self._leave_pool(attempt)
                yield from self._order(attempt, e.Assign(attempt.host, attempt.number, (), True))

    def _back_up(self) -> Commands:
        tasks, due_s = self._stragglers.lagging(self._now_s)
        if due_s is not None and due_s != self._wake_s:
            self._wake_s = due_s
            yield e.Wake(due_s)
        for task in tasks:
            # Without a cluster, mappers and reducers keep to their own work.
            hosts = self._free_mappers if task.kind is Kind.MAP else self._homed
            sound = (host for host in hosts if host not in self._stragglers.slow_hosts)
            if not (idle := list(islice(filter(self._has_free_core, sound), _HOSTS_COMPARED))):
                return
            host = min(idle, key=lambda host: (len(self._orders[host]), host))
            yield from self._assign(host, [task], is_backup=True)

    # Bookkeeping.

    def _assign(self, host: HostId, tasks: Sequence[Task], is_backup: bool = False) -> Commands:
        step = self.steps[tasks[0].kind]
        pools = self._policy.pools_splits and tasks[0].kind is Kind.MAP
        if not (pools and (attempt := self._pool_of.get(host))):
            attempt = _Attempt(next(self._attempt_numbers), host, step)
            self._live[attempt.number] = attempt
        tries = tuple(map(self._next_try, tasks))
        attempt.tries += tries
        order = e.Assign(host, attempt.number, tries, not pools, step.inputs, is_backup)
        for task in tasks:
            step.tasks.move(task, TaskState.RUNNING)
            self._running[task].append(order)
            self._unqueue(task)
            if is_backup:
                self._stragglers.forget(task)
            else:
                self._stragglers.began(task, host, self._now_s)
        if pools:
            self._pool_of[host] = attempt
            attempt.size_bytes += sum(self._splits.sizes[task.number] for task in tasks)
            if attempt.size_bytes >= _MOST_ATTEMPT_BYTES or tries[0].nth > _MOST_POOLED_TRIES:
                attempt.is_full = True
                del self._pool_of[host]
        yield from self._order(attempt, order)

    def _order(self, attempt: _Attempt, order: e.Assign) -> Commands:
        yield from self._spawn(order.host)
        attempt.running_orders += 1
        self._orders[order.host].append(order)
        self._closable.pop(attempt.number, None)
        self._note_load(order.host)
        yield order

    def _cancel(self, order: e.Assign) -> e.Cancel:
        """Its core stays taken until the executor answers."""
        self._cancelled.add(order)
        self._end_order(order)
        return e.Cancel(order)

    def _end_order(self, order: e.Assign) -> None:
        attempt = self._live[order.attempt]
        attempt.running_orders -= 1
        if not attempt.running_orders and not order.close:
            self._closable[attempt.number] = attempt
        for one in order.tries:
            if order in self._running.get(one.task, ()):
                self._running[one.task].remove(order)

    def _forget(self, attempt: _Attempt) -> None:
        del self._live[attempt.number]
        self._closable.pop(attempt.number, None)
        self._leave_pool(attempt)

    def _leave_pool(self, attempt: _Attempt) -> None:
        if self._pool_of.get(attempt.host) is attempt:
            del self._pool_of[attempt.host]

    def _make_ready(self, task: Task) -> None:
        self.steps[task.kind].tasks.move(task, TaskState.READY)
        if task.kind is Kind.MAP:
            self._splits.offer(task.number)
            self._stragglers.forget(task)
        else:
            self._ready.setdefault(home := self._home(task), {})[task] = None
            self._stragglers.began(task, home, self._now_s)

    def _unqueue(self, task: Task) -> None:
        if task.kind is not Kind.MAP and task in self._ready.get(home := self._home(task), ()):
            del self._ready[home][task]
            if not self._ready[home]:
                del self._ready[home]

    def _home(self, task: Task) -> HostId:
        level = self.steps[task.kind].level
        return level.homes[task.number] if level else HostId(0)

    def _uncommitted_on(self, host: HostId) -> list[Task]:
        homed = self._homed.get(host, ())
        return [t for t in homed if self.steps[t.kind].tasks.of[t] is not TaskState.COMMITTED]

    def _next_try(self, task: Task) -> Try:
        self._tries[task] += 1
        return Try(task, self._tries[task])

    def _spawn(self, host: HostId) -> Commands:
        if self.workers.of[host] is WorkerState.ABSENT:
            self.workers.move(host, WorkerState.IDLE)
            yield e.Spawn(host)

    def _has_free_core(self, host: HostId) -> bool:
        return self.workers.of[host] in (WorkerState.ABSENT, WorkerState.IDLE)

    def _note_load(self, host: HostId) -> None:
        is_busy = len(self._orders[host]) >= self._layout.hosts[host].cores
        self.workers.move(host, WorkerState.BUSY if is_busy else WorkerState.IDLE)
        if is_busy:
            self._free_mappers.discard(host)
        elif self._layout.maps(host):
            self._free_mappers.add(host)


def _after(running: Sequence[Task], order: e.Assign) -> Sequence[Try]:
    """Return the tries of an order that its core had not yet reached."""
    for position, one in enumerate(order.tries):
        if one.task in running:
            return order.tries[position + 1 :]
    return order.tries
