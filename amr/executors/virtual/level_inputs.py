"""Which recorded segments each task of a level reads. Arrays, as there may be a million."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_128_digest

from amr.cluster.layout import HostId
from amr.schedule.policy import Level
from amr.schedule.tasks import Kind
from amr.tasks.recordings import SEGMENT, Place, Recording


class LevelInputs:
    """The segments of some attempts and their hosts, sorted by the task that reads them."""

    def __init__(self, level: Level, sources: Iterable[tuple[HostId, Recording]]) -> None:
        in_order = sorted(sources, key=lambda source: source[1].position)
        tables = [recording.segments for _, recording in in_order]
        targets, routes = [table["partition"] for table in tables], None
        if level.routes is not None:
            routes = [level.routes[host] for host, _ in in_order]
            targets = [np.asarray(route)[own] for route, own in zip(routes, targets, strict=True)]
        segments = np.concatenate([np.empty(0, SEGMENT), *tables])
        target = np.concatenate([np.empty(0, int), *targets])
        is_read = np.ones(len(segments), bool)  # A rack combines shares of hot keys like the rest.
        if level.kind is not Kind.COMBINE:
            is_read = segments["shared"] if level.kind is Kind.MERGE else ~segments["shared"]
        rows = np.flatnonzero(is_read)[target[is_read].argsort(kind="stable")]
        self._paths = [recording.path for _, recording in in_order]
        self._files = np.repeat(np.arange(len(tables)), list(map(len, tables)))[rows]
        self._segments = segments[rows]
        self._bounds = target[rows].searchsorted(np.arange(len(level.homes) + 1))
        self.records = np.bincount(target, segments["records"], len(level.homes)).astype(int)
        """How many each task's host has been sent for it."""
        self.key = xxh3_128_digest(repr(([one.name for _, one in in_order], routes)).encode())

    def places(self, number: int) -> list[Place]:
        """Return where one task's segments are, in input order."""
        own = slice(*self._bounds[number : number + 2])
        spots = zip(
            self._files[own].tolist(), self._segments[own][["offset", "size"]].tolist(), strict=True
        )
        return [(self._paths[file], offset, size) for file, (offset, size) in spots]
