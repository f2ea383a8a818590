"""The shape of a stage, as the schedule needs to know it."""

from collections.abc import Sequence
from dataclasses import dataclass

from amr.cluster.layout import HostId, Layout
from amr.schedule.tasks import Kind


@dataclass(frozen=True)
class Level:
    """A set of tasks that get segments from the level before. The map is before the first."""

    kind: Kind
    homes: Sequence[HostId]
    """The host of each task, where its segments are stored."""
    routes: Sequence[Sequence[int]] | None = None
    """The task for each sending host and partition. None means the partition's own number."""
    depth: int = 1
    """How many of the levels before it have segments that it reads."""

    def target(self, sender: HostId, partition: int) -> int:
        """Return the number of the task that gets a segment."""
        return partition if self.routes is None else self.routes[sender][partition]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The hosts of a stage, its levels of exchange, and how its splits are dealt."""

    layout: Layout
    levels: Sequence[Level]
    max_attempts: int
    samples: bool = False
    pools_splits: bool = False
    """Whether a host's splits share one attempt, so that they are combined together."""
    bundles_splits: bool = False
    """Whether tiny neighbouring splits go out in one order, to spare round trips."""
    deals_evenly: bool = False
    """On an emulated network, a race for splits would decide how busy each uplink is."""
    backups: bool = False


def levels_of(
    layout: Layout, *, merges: bool, racks: Sequence[Sequence[HostId]] = ()
) -> list[Level]:
    """Return the way from the map to the reducers: by way of `racks`, and a merge of hot keys."""
    if not layout.homes:
        return []
    levels = [_rack_level(layout, racks)] if racks else []
    if merges:
        levels.append(Level(Kind.MERGE, layout.homes))
    return [*levels, Level(Kind.REDUCE, layout.homes, depth=2 if merges else 1)]


def _rack_level(layout: Layout, racks: Sequence[Sequence[HostId]]) -> Level:
    """Share a rack's combining between its hosts, so that no one link or core carries it all.

    A partition whose reducer lives in the rack is combined on that host, and travels only once.
    """
    tasks: dict[HostId, int] = {}
    routes: list[Sequence[int]] = [()] * len(layout.hosts)
    for rack in racks:
        if mappers := [host for host in rack if layout.maps(host)]:
            members, route, dealt = set(rack), [], 0
            for home in layout.homes:
                if home not in members:
                    home, dealt = mappers[dealt % len(mappers)], dealt + 1
                route.append(tasks.setdefault(home, len(tasks)))
            for host in mappers:
                routes[host] = route
    return Level(Kind.COMBINE, list(tasks), routes)
