"""The hosts of one stage, and which of them maps and reduces.

Inside amr a host is its number in a `Layout`. Its name is only for users.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, NewType, Self

from amr.model.settings.options import Options

HostId = NewType("HostId", int)


class Host(NamedTuple):
    """A machine with cores and one link. Without a cluster, every worker is one."""

    name: str
    cores: int = 1
    speed: float = 1.0


@dataclass(frozen=True)
class Layout:
    """The first `mappers` hosts map. `homes` has the host of each partition's reducer."""

    hosts: tuple[Host, ...]
    mappers: int
    homes: tuple[HostId, ...]

    @classmethod
    def of(cls, options: Options, most_reducer_hosts: int | None = None) -> Self:
        """Return a stage's hosts. Partitions beyond `most_reducer_hosts` share a host."""
        if cluster := options.cluster:
            hosts = [Host(n, cluster.cores, cluster.speeds.get(n, 1.0)) for n in cluster.names]
            first, count = 0, cluster.hosts
        else:
            first = options.mappers
            count = min(options.reducers, most_reducer_hosts or options.reducers)
            hosts = [Host(name) for name in options.hosts[: first + count]]
        homes = [HostId(first + partition % count) for partition in range(options.reducers)]
        return cls(tuple(hosts), options.mappers, tuple(homes))

    @cached_property
    def names(self) -> list[str]:
        """The name of each host."""
        return [host.name for host in self.hosts]

    def maps(self, host: HostId) -> bool:
        """Whether a host runs map tasks."""
        return host < self.mappers

    def find(self, name: str, options: Options) -> HostId | None:
        """Return the host that a user means. A reducer that shares a host stands for that host."""
        if name not in (names := options.hosts):
            return None
        number = names.index(name)
        return HostId(number) if number < self.mappers else self.homes[number - self.mappers]
