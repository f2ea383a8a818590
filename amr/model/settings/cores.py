"""How many cores this process can use. A container shows all of its host's, whatever its quota."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    """Return the number of cores that this process may run on, within its CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    shown = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(shown, quota_cores() or shown)


@cache
def quota_cores(root: Path = Path("/")) -> int | None:
    """Return the tightest quota of this process's cgroups and their parents, in whole cores."""
    quotas = []
    for folder in _cgroup_folders(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # Versions 2 and 1.
            with suppress(OSError, ValueError):  # No quota is "max" in one, and -1 in the other.
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(math.ceil(int(quota) / int(period)))
    return min((quota for quota in quotas if quota > 0), default=None)


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """A container has its own cgroup mounted at the top, whatever path /proc gives for it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                top, own = root / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
                yield from (top / part for part in (own, *own.parents))
