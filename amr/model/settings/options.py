"""The options of a run, declared once for the API and the command line."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from amr.model.checks import check_choice, check_count, name_of, suggest
from amr.model.errors import UsageError
from amr.model.settings.cluster import MOST_HOSTS, Cluster, Costs
from amr.model.settings.cores import usable_cores
from amr.model.settings.faults import Kill
from amr.model.settings.network import Network, as_network, host_names
from amr.model.settings.partitioner_names import Partition
from amr.model.settings.units import parse_seconds, parse_size
from amr.model.stores import Sink
from amr.model.urls import shown

COMBINE_MODES = ("off", "task", "node", "rack", "auto")
MOST_WORKERS = 1024
# The default splits of a cluster.
SPLITS_PER_CORE = 4
_LEAST_SPLIT_BYTES, _MOST_SPLIT_BYTES = 256, 32 << 20


@dataclass(frozen=True, kw_only=True)
class Options:
    """The settings of a run. None of them changes a lawful job's answer."""

    mappers: int = field(default_factory=usable_cores)
    """Map worker processes. Default: the usable cores."""
    reducers: int = field(default_factory=usable_cores)
    """Partitions, each with a reducer; 0 is map-only. Default: the usable cores, or the hosts."""
    combine: str = "auto"
    """off, task (within a split), node (across a host's splits), rack, or auto (what pays)."""
    partition: Partition | None = None
    """hash, hadoop, range, balanced or spread. Default: the job's, else hash."""
    compression: str = "zstd"
    """zstd, zstd:LEVEL or none."""
    network: Network | float | str | None = None
    """The rate of every host's link, such as 100Mbit/s. Default: full speed."""
    clock: str = "real"
    """real, or virtual: every task has a core to itself. With a cluster it is virtual."""
    cluster: Cluster | None = None
    """The hosts of the virtual clock. Default: every worker is a host with one core."""
    costs: Costs | None = None
    """What work costs on the virtual clock. Default: measured."""
    backups: bool = False
    """On the virtual clock, an idle core repeats a task that lags."""
    memory: int | str = "256MB"
    """Data held per worker, beyond which it flushes or spills."""
    split_size: int | str | None = None
    """Bytes of input per map task. Default: from the input, at least 1MB."""
    concurrency: int = 64
    """Calls of an async map that each mapper has in flight."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """Values that tasks read from amr.context().params."""
    output: Sink | os.PathLike[str] | str | None = None
    """The folder for part files."""
    overwrite: bool = False
    """Replace an earlier job's output, once the new one is complete."""
    max_attempts: int = 4
    """Attempts for a task whose worker is lost or stalls."""
    retry_on: tuple[type[BaseException], ...] | type[BaseException] = ()
    """Exception types for which a task is tried again."""
    task_timeout: float | str = 600
    """Seconds without progress after which a worker is replaced."""
    faults: Sequence[Kill] = ()
    """Workers to kill, for tests."""
    skip_bad_records: int = 0
    """How many failing records may be set aside, counted and listed."""
    trace: bool = False
    """Record every pair on its way through map, combine and reduce. For small inputs."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Build options from keyword arguments, naming any that does not exist."""
        names = [option.name for option in fields(cls)]
        for name in given:
            if name not in names:
                raise UsageError(f"There is no option {name!r}. {suggest(name, names)}")
        if isinstance(cluster := given.get("cluster"), Cluster):
            if "mappers" in given:
                raise UsageError(
                    "mappers cannot stand beside a cluster, where every core maps. Leave it out, "
                    "and size the cluster with amr.Cluster(hosts, cores)."
                )
            shape = {"clock": "virtual", "mappers": cluster.hosts, "reducers": cluster.hosts}
            given = shape | dict(given)
        return cls(**given)

    def __post_init__(self) -> None:
        if not isinstance(self.cluster, Cluster | None):
            raise UsageError(f"cluster={self.cluster!r} must be as in amr.Cluster(100, cores=4).")
        if not isinstance(self.costs, Costs | None):
            raise UsageError(f'costs={self.costs!r} must be as in amr.Costs(map_record="2us").')
        most_workers = MOST_HOSTS if self.cluster else MOST_WORKERS
        for name, least, most in (
            ("mappers", 1, most_workers),
            ("reducers", 0, most_workers),
            ("concurrency", 1, None),
            ("max_attempts", 1, None),
            ("skip_bad_records", 0, None),
        ):
            object.__setattr__(self, name, check_count(getattr(self, name), name, least, most))
        check_choice(self.combine, "combine", COMBINE_MODES)
        check_choice(self.clock, "clock", ("real", "virtual"))
        for name in ("overwrite", "trace", "backups"):
            if not isinstance(getattr(self, name), bool):
                raise UsageError(f"{name}={getattr(self, name)!r} must be True or False.")
        if not isinstance(self.params, Mapping):
            raise UsageError(f'params={self.params!r} must be a dict, as in {{"year": 1950}}.')
        if not isinstance(self.output, Sink | os.PathLike | str | None) or self.output == "":
            raise UsageError(f"output={self.output!r} must be a folder, amr.Files or an amr.Sink.")
        if not isinstance(self.faults, Sequence) or any(type(f) is not Kill for f in self.faults):
            raise UsageError('faults must be a list, as in [amr.testing.Kill("reducer-0")].')
        if self.timeout_s == 0:
            raise UsageError("task_timeout must be above zero.")
        # Parsing is the check.
        _ = self.zstd_level, self.links, self.memory_bytes, self.split_bytes, self.retry_types

    def check_clock(self) -> None:
        """Refuse what only the virtual clock can do. A job's own options alone cannot tell."""
        needs = {
            "cluster": self.cluster,
            "costs": self.costs,
            "backups": self.backups,
            'combine="rack"': self.combine == "rack",
        }
        for name, is_given in needs.items():
            if is_given and self.clock == "real":
                raise UsageError(f'{name} needs the virtual clock: give clock="virtual".')

    @property
    def deals_evenly(self) -> bool:
        """Whether mappers get equal shares. A race would decide how busy each one's link is."""
        return self.network is not None and self.cluster is None

    @property
    def outbox_bytes(self) -> int:
        """How much a task may have waiting for the network before it waits itself."""
        return max(1, self.memory_bytes // 4)

    def split_bytes_of(self, total_bytes: int) -> int | None:
        """Return the split size for an input, or None to leave that to its source."""
        if self.split_bytes or not self.cluster:
            return self.split_bytes
        even_bytes = -(-total_bytes // (SPLITS_PER_CORE * self.map_cores))
        return min(max(even_bytes, _LEAST_SPLIT_BYTES), _MOST_SPLIT_BYTES)

    @property
    def map_cores(self) -> int:
        """How many map tasks can run at once."""
        return self.mappers * (self.cluster.cores if self.cluster else 1)

    @property
    def zstd_level(self) -> int | None:
        """The compression level, or None for no compression."""
        if self.compression == "none":
            return None
        match = re.fullmatch(r"zstd(?::(-?\d+))?", str(self.compression))
        if not match or not -100 <= (level := int(match[1] or 1)) <= 22:
            raise UsageError(
                f'compression={self.compression!r} must be "none", "zstd" or "zstd:LEVEL" '
                "with a level from -100 to 22."
            )
        return level

    @property
    def links(self) -> Network | None:
        """The emulated network, or None for full speed."""
        return as_network(self.network)

    @property
    def memory_bytes(self) -> int:
        """`memory` in bytes."""
        return parse_size(self.memory, "memory")

    @property
    def split_bytes(self) -> int | None:
        """`split_size` in bytes."""
        return None if self.split_size is None else parse_size(self.split_size, "split_size")

    @property
    def timeout_s(self) -> float:
        """`task_timeout` in seconds."""
        return parse_seconds(self.task_timeout, "task_timeout")

    @property
    def retry_types(self) -> tuple[type[BaseException], ...]:
        """`retry_on` as a tuple."""
        given: Any = self.retry_on
        types = tuple(given) if isinstance(given, tuple | list | set) else (given,)
        if not all(isinstance(t, type) and issubclass(t, BaseException) for t in types):
            raise UsageError(f"retry_on={given!r} must list exception types, as in (OSError,).")
        return types

    @property
    def hosts(self) -> list[str]:
        """The names of the run's hosts. Without a cluster, every worker is one."""
        return self.cluster.names if self.cluster else host_names(self.mappers, self.reducers)

    def to_dict(self) -> dict[str, Any]:
        """Return the options for the report. Params may hold secrets, so only their names show."""
        partition = self.partition or "hash"
        return {option.name: getattr(self, option.name) for option in fields(self)} | {
            "partition": partition if isinstance(partition, str) else name_of(partition),
            "network": self.links and self.links.to_dict(),
            "cluster": self.cluster and self.cluster.to_dict(),
            "costs": self.costs and self.costs.to_dict(),
            "memory": self.memory_bytes,
            "split_size": self.split_bytes,
            "params": [str(name) for name in self.params],
            "output": None if self.output is None else shown(str(self.output)),
            "retry_on": [error.__name__ for error in self.retry_types],
            "task_timeout": self.timeout_s,
            "faults": [[fault.worker, fault.during or fault.at_s] for fault in self.faults],
        }
