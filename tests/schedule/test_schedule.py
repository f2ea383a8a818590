import random
from collections import Counter, deque
from dataclasses import dataclass, field

from amr.schedule import events as d
from amr.schedule.schedule import Phase, Policy, Schedule


@dataclass
class Worker:
    """What a process would do with its orders, a step at a time."""

    steps: deque = field(default_factory=deque)
    sending: list = field(default_factory=list)
    started: dict = field(default_factory=dict)
    running: str | None = None


class World:
    """Plays workers and a source against a schedule, in a random order, and checks each command."""

    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        reducers = rng.randrange(4)
        samples = reducers > 1 and rng.random() < 0.5
        self.policy = Policy(
            mappers=rng.randint(1, 3),
            reducers=reducers,
            max_attempts=rng.choice([1, 2, 4, 50]),
            pools_splits=reducers > 0 and rng.random() < 0.5,
            samples=samples,
            merges=samples and rng.random() < 0.5,
            deals_evenly=rng.random() < 0.5,
        )
        self.schedule = Schedule(self.policy)
        self.splits = rng.choice([0, 1, 2, 5, 12, 30])
        self.undrawn = [rng.choice([0, 10, 3 << 20, 300 << 20]) for _ in range(self.splits)]
        self.is_lazy = not samples and rng.random() < 0.5
        self.has_more = True
        self.loss_rate = rng.choice([0, 0.02, 0.1])
        self.workers = {}
        self.commits, self.failures = Counter(), Counter()
        self.committed, self.tries = {}, set()
        self.is_sampled = False
        self.end = None

    def play(self):
        for _ in range(20_000):
            if self.end is not None:
                return self.end
            moves = [(self.step, name) for name, w in self.workers.items() if w.steps]
            moves += [(self.finish, name) for name, w in self.workers.items() if w.sending]
            if self.has_more and self.schedule.wants_splits:
                moves.append((self.draw, None))
            assert moves, "the stage hangs"
            if self.workers and self.rng.random() < self.loss_rate:
                moves = [(self.lose, name) for name in self.workers]
            move, name = self.rng.choice(moves)
            move(name)
        raise AssertionError("the stage never ends")

    def draw(self, _):
        if self.is_lazy and self.rng.random() < 0.2:
            return self.post(d.InputStalled())
        count = 1 if self.is_lazy else len(self.undrawn)
        sizes, self.undrawn = self.undrawn[:count], self.undrawn[count:]
        self.has_more = self.is_lazy and bool(sizes)
        return self.post(d.SplitsAdded(sizes, not self.has_more))

    def step(self, name):
        worker = self.workers[name]
        match worker.steps.popleft():
            case "start", attempt, task:
                assert task not in self.tries, "two tries would share a part file's name"
                self.tries.add(task)
                worker.started.setdefault(attempt, []).append(task)
                worker.running = task.name
            case "close", attempt:
                worker.sending.append(attempt)
            case "ready":
                self.post(d.Ready(name))

    def finish(self, name):
        worker = self.workers[name]
        attempt = worker.sending.pop(self.rng.randrange(len(worker.sending)))
        tasks = tuple(worker.started.pop(attempt))
        self.is_sampled |= tasks[0].kind == "sample"
        commits = [c for c in self.post(d.Finished(name, attempt)) if isinstance(c, d.Commit)]
        assert commits == ([] if tasks[0].kind == "sample" else [d.Commit(name, attempt, tasks)])

    def lose(self, name):
        worker = self.workers[name]
        unfinished = [task for tasks in worker.started.values() for task in tasks]
        commands = self.post(d.Lost(name, "died", worker.running))
        assert commands[0] == d.Stop(name)
        for task in unfinished:
            if task.name == worker.running:
                assert commands[1].culprit == task

    def post(self, event):
        commands = self.schedule.handle(event)
        for command in commands:
            assert self.end is None
            self.obey(command)
        return commands

    def obey(self, command):
        match command:
            case d.Spawn(name):
                assert name not in self.workers
                self.workers[name] = Worker()
            case d.Stop(name):
                del self.workers[name]
            case d.Assign(name, attempt, tasks, close, inputs):
                for task in tasks:
                    self.check_assignment(name, task, inputs)
                steps = self.workers[name].steps
                steps += [("start", attempt, task) for task in tasks]
                steps += [("close", attempt)] * close + ["ready"]
            case d.Commit(_, attempt, tasks):
                assert attempt not in self.committed
                self.committed[attempt] = tasks[0].kind
                self.commits.update(task.name for task in tasks)
                if not self.policy.pools_splits:
                    first = tasks[0].index
                    assert [task.index for task in tasks] == [*range(first, first + len(tasks))]
            case d.Discard(culprit=culprit):
                self.failures[culprit.name] += 1
            case d.GiveUp(task):
                assert self.failures[task.name] == self.policy.max_attempts
                self.end = command
            case d.Succeed():
                assert self.commits == Counter(self.names("map", "merge", "reduce"))
                assert max(self.failures.values(), default=0) < self.policy.max_attempts
                self.end = command

    def check_assignment(self, worker, task, inputs):
        assert not self.commits[task.name], "a committed task runs again"
        assert self.is_sampled == (self.policy.samples and task.kind != "sample")
        if task.kind in ("merge", "reduce"):
            before = ("map",) if task.kind == "merge" else ("map", "merge")
            assert worker == f"reducer-{task.index}"
            assert all(self.commits[name] for name in self.names(*before))
            needed = {attempt for attempt, kind in self.committed.items() if kind in before}
            assert needed <= set(inputs) <= set(self.committed)

    def names(self, *kinds):
        reducers = self.policy.reducers
        counts = {"map": self.splits, "merge": reducers * self.policy.merges, "reduce": reducers}
        return [f"{kind}-{index}" for kind in kinds for index in range(counts[kind])]


def test_each_split_commits_once_in_any_order_of_events():
    seen = Counter()
    for seed in range(4000):
        world = World(seed)
        try:
            end = world.play()
        except AssertionError as error:
            error.add_note(f"seed {seed}, {world.policy}")
            raise
        assert world.schedule.phase is Phase.OVER
        assert world.schedule.handle(d.Lost("reducer-0", "died")) == []
        seen[type(end)] += 1
        if isinstance(end, d.Succeed):
            seen.update({name.partition("-")[0] for name in world.failures})
    assert min(seen[kind] for kind in (d.Succeed, d.GiveUp, "sample", "map", "merge")) > 20


def assignments(commands):
    return [command for command in commands if isinstance(command, d.Assign)]


def test_a_job_whose_every_split_fails_once_does_linear_work():
    schedule = Schedule(Policy(mappers=1, reducers=1, max_attempts=2, pools_splits=True))
    orders = deque(assignments(schedule.handle(d.SplitsAdded([1] * 200, last=True))))
    failed, runs = set(), 0
    while (order := orders.popleft()).worker == "mapper-0":
        events = [d.Finished("mapper-0", order.attempt)] * order.close + [d.Ready("mapper-0")]
        for task in order.tasks:
            runs += 1
            if task.name not in failed:
                failed.add(task.name)
                events = [d.Lost("mapper-0", "died", task.name)]
                break
        for event in events:
            orders += assignments(schedule.handle(event))
    assert len(failed) == 200
    assert runs <= 3 * 200


def test_a_stalled_source_closes_the_open_attempt():
    schedule = Schedule(Policy(mappers=1, reducers=1, max_attempts=4, pools_splits=True))
    (order,) = assignments(schedule.handle(d.SplitsAdded([1], last=False)))
    assert not order.close
    assert schedule.handle(d.Ready("mapper-0")) == []
    assert schedule.handle(d.InputStalled()) == [d.Assign("mapper-0", order.attempt, (), True)]
