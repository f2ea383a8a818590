"""Which tasks lag, and so are worth repeating on an idle core.

Once half the tasks of a kind have finished, one lags if it has been under way for half as long
again as their median. A task is backed up once.
"""

from bisect import insort
from collections import defaultdict

from amr.cluster.layout import HostId
from amr.schedule.tasks import Kind, Task

_LAGS_PAST_MEDIANS = 1.5
_LEAST_LAG_S = 0.001


class Stragglers:
    """Follows how long tasks take."""

    def __init__(self) -> None:
        # Oldest first, so the first task is the first to lag.
        self._under_way: dict[Task, tuple[float, HostId]] = {}
        self._durations_s: defaultdict[Kind, list[float]] = defaultdict(list)
        self.slow_hosts: set[HostId] = set()
        """Hosts on which a task has lagged. They get no backups to run."""

    def began(self, task: Task, host: HostId, now_s: float) -> None:
        """Note that a task has started on a host, or waits for nothing but a core there."""
        self.forget(task)
        self._under_way[task] = now_s, host

    def finished(self, task: Task, now_s: float) -> None:
        """Note how long a task took."""
        if task in self._under_way:
            insort(self._durations_s[task.kind], now_s - self._under_way.pop(task)[0])

    def forget(self, task: Task) -> None:
        """Stop following a task, which was lost or has its backup."""
        self._under_way.pop(task, None)

    def lagging(self, now_s: float) -> tuple[list[Task], float | None]:
        """Return the tasks that lag, and when the next one will if it has not finished by then."""
        tasks: list[Task] = []
        for task, (began_s, host) in self._under_way.items():
            durations_s = self._durations_s[task.kind]
            if len(durations_s) < len(self._under_way):
                break
            median_s = durations_s[len(durations_s) // 2]
            if now_s < (due_s := began_s + max(_LAGS_PAST_MEDIANS * median_s, _LEAST_LAG_S)):
                return tasks, due_s
            tasks.append(task)
            self.slow_hosts.add(host)
        return tasks, None
