"""The cluster of the virtual clock, and what work costs on it, as users describe them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from numbers import Real

from amr.model.checks import check_count, explains_arguments
from amr.model.errors import UsageError
from amr.model.settings.units import parse_seconds

MOST_HOSTS = 10_000
MOST_CORES = 100_000
"""In the whole cluster. Each core gets several splits, and each split is really mapped."""


@explains_arguments
@dataclass(frozen=True)
class Cluster:
    """Hosts named "host-0" and on. Each runs up to `cores` tasks at once, behind one link.

    `speeds` is for hosts that differ from this machine: at 0.2, a task takes five times as long.
    """

    hosts: int
    cores: int = 1
    speeds: Mapping[str, float] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "hosts", check_count(self.hosts, "hosts", 1, MOST_HOSTS))
        object.__setattr__(self, "cores", check_count(self.cores, "cores", 1))
        if self.hosts * self.cores > MOST_CORES:
            raise UsageError(
                f"{self.hosts:,} hosts of {self.cores:,} cores are more than the limit of "
                f"{MOST_CORES:,} cores in all. Use fewer of either."
            )
        if not isinstance(self.speeds, Mapping):
            raise UsageError(
                f'speeds={self.speeds!r} must map hosts to speeds, as in {{"host-0": 0.2}}.'
            )
        names = set(self.names)
        for host, speed in self.speeds.items():
            if host not in names:
                raise UsageError(
                    f"speeds names {host!r}, but the cluster has host-0 to host-{self.hosts - 1}."
                )
            is_number = isinstance(speed, Real) and not isinstance(speed, bool)
            if not is_number or not 1e-9 <= speed < math.inf:
                raise UsageError(
                    f"speeds[{host!r}]={speed!r} must be a number above zero, "
                    "such as 0.2 for a fifth of the speed."
                )
        object.__setattr__(self, "speeds", {h: float(s) for h, s in self.speeds.items()})

    @property
    def names(self) -> list[str]:
        """The names of the hosts."""
        return [f"host-{number}" for number in range(self.hosts)]

    def to_dict(self) -> dict[str, object]:
        """Return the arguments that build this cluster again."""
        return {"hosts": self.hosts, "cores": self.cores, "speeds": dict(self.speeds)}

    def __str__(self) -> str:
        shape = f"{self.hosts:,} host{'s' * (self.hosts > 1)}"
        if self.cores > 1:
            shape += f" of {self.cores} cores"
        speeds = [f"{host} at {speed:g}" for host, speed in self.speeds.items()]
        if len(speeds) > 3:
            slowest = min(self.speeds.values())
            speeds = [f"{len(speeds)} at speeds from {slowest:g} to {max(self.speeds.values()):g}"]
        return ", ".join([shape, *speeds])


@explains_arguments
@dataclass(frozen=True)
class Costs:
    """What work costs on the virtual clock, in seconds or as "2us", in place of measuring it.

    `task` is for each attempt of a task, `map_record` for each input record, `combine_record` for
    each record that enters a combiner, `reduce_record` for each record that a reducer receives,
    and `wire_byte` for each byte that crosses a link, once at each of its ends.
    """

    task: float | str = 0
    map_record: float | str = 0
    combine_record: float | str = 0
    reduce_record: float | str = 0
    wire_byte: float | str = 0

    def __post_init__(self) -> None:
        for cost in fields(self):
            object.__setattr__(self, cost.name, parse_seconds(getattr(self, cost.name), cost.name))

    def to_dict(self) -> dict[str, float]:
        """Return the costs in seconds, by name."""
        return dict(vars(self))

    def __str__(self) -> str:
        named = [f"{name} {cost:g} s" for name, cost in self.to_dict().items() if cost]
        return ", ".join(named) or "no costs"
