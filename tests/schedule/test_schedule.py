import logging
import random
from collections import Counter, deque
from dataclasses import dataclass, field

import pytest

import amr
from amr.cluster.layout import Layout
from amr.model.settings.options import Options
from amr.schedule import events as e
from amr.schedule.policy import Policy, levels_of
from amr.schedule.schedule import Schedule
from amr.schedule.states import TASK_MOVES, WORKER_MOVES, States, TaskState, WorkerState
from amr.schedule.tasks import Kind, Task


def policy_for(options, *, most_reducer_hosts=None, merges=False, racks=(), **habits):
    layout = Layout.of(Options.of(options), most_reducer_hosts)
    levels = levels_of(layout, merges=merges, racks=racks)
    return Policy(layout=layout, levels=levels, **{"max_attempts": 4} | habits)


def random_policy(rng):
    reducers, racks = rng.randrange(5), ()
    options = {"mappers": rng.randint(1, 3), "reducers": reducers}
    if is_cluster := rng.random() < 0.5:
        hosts = rng.randint(1, 4)
        options = {"cluster": amr.Cluster(hosts, rng.randint(1, 3)), "reducers": reducers}
        racks = rng.choice([(), [range(0, hosts, 2), range(1, hosts, 2)]])
    samples = reducers > 1 and rng.random() < 0.5
    return policy_for(
        options,
        most_reducer_hosts=rng.choice([None, 2]),
        merges=samples and not racks and rng.random() < 0.5,
        racks=racks,
        max_attempts=rng.choice([1, 2, 4, 50]),
        samples=samples,
        pools_splits=reducers > 0 and rng.random() < 0.5,
        bundles_splits=not is_cluster,
        deals_evenly=not is_cluster and rng.random() < 0.5,
        backups=is_cluster and rng.random() < 0.5,
    )


@dataclass
class Attempt:
    host: int
    tries: list = field(default_factory=list)
    inputs: tuple = ()
    unsent: list = field(default_factory=list)
    is_closed: bool = False


class World:
    """Plays hosts, a network and a source against a schedule, in a random order."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.policy = random_policy(rng)
        self.schedule = Schedule(self.policy)
        self.splits = rng.choice([0, 1, 2, 5, 12, 30])
        self.undrawn = [rng.choice([0, 10, 3 << 20, 300 << 20]) for _ in range(self.splits)]
        self.is_lazy = not self.policy.samples and rng.random() < 0.5
        self.has_more, self.now_s, self.end = True, 0.0, None
        self.loss_rate = rng.choice([0, 0.01, 0.05])
        self.alive, self.orders, self.cancelled = set(), {}, []
        self.attempts, self.committed, self.started = {}, {}, set()
        self.commits, self.failures, self.seen = Counter(), Counter(), Counter()

    def play(self):
        for _ in range(50_000):
            if self.end is not None:
                return self.end
            self.now_s += self.rng.expovariate(1)
            moves = [(self.step, order) for order in self.orders]
            moves += [(self.store, n) for n, attempt in self.attempts.items() if attempt.unsent]
            moves += [(self.answer_cancel, order) for order in self.cancelled]
            if self.has_more and (self.schedule.wants_splits or self.policy.samples):
                moves.append((self.draw, None))
            assert moves, "the stage hangs"
            if self.alive and self.rng.random() < self.loss_rate:
                moves = [(self.lose, host) for host in sorted(self.alive)]
            move, subject = self.rng.choice(moves)
            move(subject)
        raise AssertionError("the stage never ends")

    def draw(self, _):
        if self.is_lazy and self.rng.random() < 0.2:
            return self.post(e.InputStalled())
        count = 1 if self.is_lazy else len(self.undrawn)
        sizes, self.undrawn = self.undrawn[:count], self.undrawn[count:]
        self.has_more = self.is_lazy and bool(sizes)
        return self.post(e.SplitsAdded(sizes, not self.has_more))

    def step(self, order):
        """Start the order's next try, or finish the order."""
        attempt, started = self.attempts[order.attempt], self.orders[order]
        if len(started) < len(order.tries):
            started.append(one := order.tries[len(started)])
            assert one not in self.started, "two tries would share a part file's name"
            self.started.add(one)
            return
        output = None
        if order.close:
            if attempt.tries[0].task.kind not in (Kind.SAMPLE, Kind.REDUCE):
                partitions = range(len(self.policy.layout.homes))
                attempt.unsent = [p for p in partitions for _ in range(self.rng.randrange(3))]
            attempt.is_closed, output = True, e.Output(Counter(attempt.unsent))
            while attempt.unsent and self.rng.random() < 0.3:  # Stored before the order ends.
                self.store(order.attempt)
        del self.orders[order]
        self.post(e.Finished(order, output))

    def store(self, number):
        unsent = self.attempts[number].unsent
        self.post(e.Delivered([(number, unsent.pop(self.rng.randrange(len(unsent))))]))

    def answer_cancel(self, order):
        self.cancelled.remove(order)
        self.post(e.Finished(order))

    def lose(self, host):
        own = {order: self.orders.pop(order) for order in list(self.orders) if order.host == host}
        self.cancelled = [order for order in self.cancelled if order.host != host]
        self.alive.remove(host)
        self.post(e.Lost(host, "died", tuple(tries[-1].task for tries in own.values() if tries)))
        assert not any(a.unsent for a in self.attempts.values() if a.host == host)

    def post(self, event):
        for command in self.schedule.handle(event, self.now_s):
            assert self.end is None
            self.obey(command)
        if self.end is None:
            self.check_states()

    def obey(self, command):
        match command:
            case e.Spawn(host):
                assert host not in self.alive
                self.alive.add(host)
            case e.Stop(host):
                self.alive.remove(host)
                self.cancelled = [order for order in self.cancelled if order.host != host]
            case e.Assign(host, number, tries):
                assert host in self.alive
                for one in tries:
                    self.check_assignment(command, one.task)
                attempt = self.attempts.setdefault(number, Attempt(host, inputs=command.inputs))
                assert not attempt.is_closed
                attempt.tries += tries
                self.orders[command] = []
                self.seen["backup"] += command.is_backup
            case e.Cancel(order):
                del self.orders[order]
                self.cancelled.append(order)
                self.seen["cancel"] += 1
            case e.Commit(_, number, tries):
                attempt = self.attempts.pop(number)
                assert attempt.is_closed and not attempt.unsent and list(tries) == attempt.tries
                assert set(attempt.inputs) <= set(self.committed), "it read what may not count"
                self.committed[number] = tries[0].task.kind
                self.commits.update(one.task for one in tries)
            case e.Discard(_, failed, others, _, number):
                self.failures.update(one.task for one in failed)
                for attempt in self.attempts.values():
                    attempt.tries = [one for one in attempt.tries if one not in others]
                if number is not None:
                    del self.attempts[number]
            case e.GiveUp(task):
                assert self.failures[task] == self.policy.max_attempts
                self.end = command
            case e.Succeed():
                tasks = [Task(Kind.MAP, n) for n in range(self.splits)]
                tasks += [Task(Kind.SAMPLE, 0)] * self.policy.samples
                tasks += [Task(v.kind, n) for v in self.policy.levels for n in range(len(v.homes))]
                assert self.commits == Counter(tasks)
                assert max(self.failures.values(), default=0) < self.policy.max_attempts
                self.end = command

    def check_assignment(self, order, task):
        assert not self.commits[task], "a committed task runs again"
        assert self.commits[Kind.SAMPLE, 0] == (self.policy.samples and task.kind != Kind.SAMPLE)
        kinds = [Kind.MAP] + [level.kind for level in self.policy.levels]
        if task.kind not in kinds[1:]:
            return
        place = kinds.index(task.kind)
        level = self.policy.levels[place - 1]
        assert order.is_backup or order.host == level.homes[task.number]
        made = {n: a.tries[0].task.kind for n, a in self.attempts.items() if a.is_closed}
        read = kinds[place - level.depth : place]
        assert set(order.inputs) == {n for n, k in (made | self.committed).items() if k in read}
        for number in order.inputs:
            if (attempt := self.attempts.get(number)) and made[number] is kinds[place - 1]:
                targets = {level.target(attempt.host, partition) for partition in attempt.unsent}
                assert task.number not in targets, "it starts before its segments are stored"
                self.seen["early start"] += bool(targets)

    def check_states(self):
        """The schedule's tables say what is really so. `States` itself refuses a wrong move."""
        running = {one.task for order in self.orders for one in order.tries}
        for step in self.schedule.steps.values():
            assert +step.tasks.counts == Counter(step.tasks.of.values())
            for task, state in step.tasks.of.items():
                assert (state is TaskState.COMMITTED) == (self.commits[task] == 1)
                assert (state is TaskState.RUNNING) == (task in running)
        for host, state in self.schedule.workers.of.items():
            load = sum(order.host == host for order in (*self.orders, *self.cancelled))
            assert load <= self.policy.layout.hosts[host].cores
            assert (state in (WorkerState.IDLE, WorkerState.BUSY)) == (host in self.alive)
            assert (state is WorkerState.BUSY) == (load == self.policy.layout.hosts[host].cores)


def test_each_task_commits_once_in_any_order_of_events():
    seen = Counter()
    for seed in range(1000):
        world = World(seed)
        try:
            end = world.play()
        except AssertionError as error:
            error.add_note(f"seed {seed}, {world.policy}")
            raise
        assert world.schedule.handle(e.Lost(0, "died"), world.now_s) == []
        seen[type(end)] += 1
        if isinstance(end, e.Succeed):
            seen.update({task.kind for task in world.failures} | set(+world.seen))
    wanted = (e.Succeed, e.GiveUp, *Kind, "backup", "cancel", "early start")
    assert min(seen[name] for name in wanted) >= 5, seen


@pytest.mark.parametrize(
    ("moves", "first", "second"),
    [
        (TASK_MOVES, TaskState.COMMITTED, TaskState.READY),
        (TASK_MOVES, TaskState.READY, TaskState.COMMITTED),
        (WORKER_MOVES, WorkerState.STOPPED, WorkerState.IDLE),
    ],
)
def test_a_move_that_the_table_lacks_is_refused(moves, first, second):
    states = States(moves)
    states.add("it", first)
    with pytest.raises(AssertionError, match="cannot go"):
        states.move("it", second)


def orders_for(schedule, event):
    return [command for command in schedule.handle(event, 0) if isinstance(command, e.Assign)]


def finished(order):
    return e.Finished(order, e.Output({}) if order.close else None)


def test_a_job_whose_every_split_fails_once_does_linear_work():
    policy = policy_for({"mappers": 1, "reducers": 1}, max_attempts=2, pools_splits=True)
    schedule = Schedule(policy)
    orders = deque(orders_for(schedule, e.SplitsAdded([1] * 200, last=True)))
    failed, runs = set(), 0
    while (order := orders.popleft()).host == 0:
        event = finished(order)
        for task, _ in order.tries:
            runs += 1
            if task not in failed:
                failed.add(task)
                event = e.Lost(0, "died", (task,))
        orders += orders_for(schedule, event)
    assert len(failed) == 200
    assert runs <= 3 * 200


def test_a_stalled_source_closes_the_open_attempt():
    schedule = Schedule(policy_for({"mappers": 1, "reducers": 1}, pools_splits=True))
    (order,) = orders_for(schedule, e.SplitsAdded([1], last=False))
    assert not order.close
    assert orders_for(schedule, finished(order)) == []
    assert orders_for(schedule, e.InputStalled()) == [e.Assign(0, order.attempt, (), True)]


@pytest.mark.parametrize(("deals_evenly", "splits"), [(True, 4), (False, 7)])
def test_on_a_network_a_quick_mapper_gets_only_its_share(deals_evenly, splits):
    schedule = Schedule(policy_for({"mappers": 2, "reducers": 1}, deals_evenly=deals_evenly))
    orders, taken = orders_for(schedule, e.SplitsAdded([100] * 8, last=True))[:1], 0
    while orders:
        orders, taken = orders_for(schedule, finished(orders[0])), taken + 1
    assert taken == splits


def test_events_and_commands_are_logged(caplog):
    with caplog.at_level(logging.DEBUG, "amr"):
        orders_for(Schedule(policy_for({"mappers": 1})), e.SplitsAdded([1], last=True))
    assert "SplitsAdded" in caplog.text and "Assign(host=0" in caplog.text
