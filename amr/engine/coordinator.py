"""The part of running a stage that is the same on every clock.

An executor tells it what has happened and when. It asks the schedule, writes the journal, and hands
back the commands that are left for the executor to carry out.
"""

from collections.abc import Sequence

from amr.cluster.layout import HostId, Layout
from amr.engine.journal import Journal
from amr.model.errors import AmrError, WorkerLost
from amr.model.stores import Split
from amr.schedule import events as e
from amr.schedule.policy import Policy, levels_of
from amr.schedule.schedule import Schedule
from amr.schedule.tasks import Kind
from amr.tasks.orders import Done, Order
from amr.tasks.stage import Stage


def policy_of(stage: Stage, layout: Layout, racks: Sequence[Sequence[HostId]] = ()) -> Policy:
    """Return how a stage is scheduled. With `racks`, each combines its hosts' output."""
    options = stage.options
    return Policy(
        layout=layout,
        levels=levels_of(layout, merges=stage.merges and not racks, racks=racks),
        max_attempts=options.max_attempts,
        samples=stage.needs_sample,
        pools_splits=stage.pools_splits,
        bundles_splits=options.clock == "real",
        deals_evenly=options.deals_evenly,
        backups=options.backups,
    )


class Coordinator:
    """One stage's schedule and journal. `splits` may still grow."""

    def __init__(
        self, policy: Policy, journal: Journal, splits: Sequence[Split], broadcast_bytes: int = 0
    ) -> None:
        self.policy = policy
        self.schedule = Schedule(policy)
        self.journal = journal
        self._splits = splits
        self._partitioner: bytes | None = None
        self._broadcast_bytes = broadcast_bytes
        self._has_broadcast: set[HostId] = set()

    def handle(self, event: e.Event, now_s: float) -> list[e.Command]:
        """Return the commands for an event, or raise if a task has used up its attempts."""
        commands = self.schedule.handle(event, now_s)
        self.journal.record(event, commands, now_s)
        for command in commands:
            if isinstance(command, e.GiveUp):
                raise self._last_error(command)
            if isinstance(command, e.Commit) and isinstance(command.result, Done):
                self._partitioner = self._partitioner or command.result.partitioner
        return commands

    def order(self, assign: e.Assign, with_partitioner: bool = True) -> Order:
        """Return what the attempt runner needs to carry out a command."""
        tasks = [one.task for one in assign.tries]
        splits: Sequence[Split] = [self._splits[n] for kind, n in tasks if kind is Kind.MAP]
        if tasks and tasks[0].kind is Kind.SAMPLE:
            splits = self._splits
        partitioner = self._partitioner if with_partitioner else None
        return Order(assign.attempt, assign.tries, assign.close, splits, partitioner)

    def broadcast_for(self, assign: e.Assign) -> tuple[HostId, int] | None:
        """Return who sends a broadcast to this order's host and its size, if that is due now.

        Each mapping host gets it once, from the next host, so that every link carries it once.
        """
        is_map = bool(assign.tries) and assign.tries[0].task.kind is Kind.MAP
        if not self._broadcast_bytes or not is_map or assign.host in self._has_broadcast:
            return None
        self._has_broadcast.add(assign.host)
        return HostId((assign.host + 1) % len(self.policy.layout.hosts)), self._broadcast_bytes

    def _last_error(self, command: e.GiveUp) -> AmrError:
        task, lost = command.task, command.lost
        path = self._splits[task.number].path if task.kind is Kind.MAP else None
        where = f"{task.name} ({path})" if path else task.name
        spent = f"{where} used up max_attempts={self.policy.max_attempts}."
        if lost.error is not None:
            lost.error.args = (f"{lost.error}\n{spent}",)
            return lost.error
        hint = " If it ran out of memory, lower memory or the number of workers."
        return WorkerLost(
            f"{spent} The last time, {lost.reason}.{hint if 'SIGKILL' in lost.reason else ''}"
        )
