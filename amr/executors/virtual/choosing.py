"""How `combine="auto"` picks a level on the virtual clock, once every split has been mapped.

Each split leaves a sketch: the smallest hashes of its keys. Among the smallest hashes of a group of
splits, the share that are distinct is the share of their rows that combining them would leave. From
that follow the records and bytes at each level, and a rough time for each. The quickest wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from amr.cluster.layout import HostId, Layout
from amr.cluster.topology import Shares
from amr.model.settings.cluster import Costs
from amr.tasks.orders import Sketch

Level = Literal["off", "task", "node", "rack"]

_LEAST_GAIN = 0.02
_TOO_FEW_TO_JUDGE = 2000
_SEGMENT_BYTES = 150
"""Its header, and what compression loses by starting afresh."""
# What things take where no `Costs` say so.
_GROUPING_S_PER_RECORD = 60e-9
_REDUCING_S_PER_RECORD = 100e-9
_PYTHON_S_PER_KEY = 700e-9
_SEGMENT_END_S = 20e-6
_TASK_S = 1e-3


class _Output(NamedTuple):
    """What is left of the map's output at some level."""

    records: float
    wire_bytes: float
    senders: int


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The facts of one stage."""

    layout: Layout
    racks: Sequence[Sequence[HostId]]
    is_cluster: bool
    """Without one, the choice is the real clock's: to combine on each host, or not at all."""
    shares: Shares | None
    costs: Costs | None
    sketches: Sequence[Sketch]
    """One for each split. Split `n` is taken to land on host `n` modulo the hosts that map."""
    map_s: float
    """The sum of what the splits took."""

    def level(self) -> Level:
        """Return the level that should end soonest. Of equals, the one that sends least."""
        sketches, hosts = self.sketches, min(self.layout.mappers, len(self.sketches))
        if sum(sketch.records for sketch in sketches) < _TOO_FEW_TO_JUDGE:
            return "node"
        share = fmean([s.compressed_share for s in sketches if s.compressed_share] or [1])
        off = _Output(
            sum(s.records for s in sketches),
            share * sum(s.size_bytes for s in sketches),
            len(sketches),
        )
        task = _Output(
            sum(s.rows for s in sketches),
            share * sum(s.combined_bytes for s in sketches),
            len(sketches),
        )
        node = _merged(task, [sketches[host::hosts] for host in range(hosts)])
        raw = sum(sketch.records for sketch in sketches if not sketch.was_combined)
        cores = min(len(sketches), hosts * self.layout.hosts[0].cores)

        times_s: dict[Level, float] = {}
        as_held: Level = "off" if raw else "task"
        if self.is_cluster or raw:
            times_s[as_held] = self._overlapping_s(self.map_s, cores, off)
        combining_s = self._combining_s(raw, raw * task.records / off.records)
        if self.is_cluster and _removes(off, task):
            times_s["task"] = self._overlapping_s(self.map_s + combining_s, cores, task)
        merging_s = 0.0 if self.costs else self._combining_s(task.records, node.records)
        mapped_s = (self.map_s + combining_s) / cores + (merging_s + self._segments_s(node)) / hosts
        node_s = mapped_s + self._network_s(node) + self._reducing_s(node)
        # Even where no key repeats, fewer and larger segments can be worth it.
        is_quicker = self.is_cluster and node_s < (1 - _LEAST_GAIN) * min(times_s.values())
        if _removes(off, node) or is_quicker or not times_s:
            times_s["node"] = node_s
        groups = [
            [s for host in rack if host < hosts for s in sketches[host::hosts]]
            for rack in self.racks
        ]
        has_racks = self.is_cluster and len(self.racks) > 1
        if has_racks and _removes(node, rack := _merged(task, list(filter(None, groups)))):
            combiners = min(hosts, len(self.layout.homes) * len(groups))
            times_s["rack"] = (
                mapped_s
                + self._network_s(node, leaves_rack=False)
                + (self._combining_s(node.records, rack.records) + self._segments_s(node))
                / combiners
                + float(self.costs.task if self.costs else _TASK_S)
                + self._network_s(rack)
                + self._reducing_s(rack)
            )
        return min(reversed(times_s), key=times_s.__getitem__)

    def _overlapping_s(self, work_s: float, cores: int, output: _Output) -> float:
        """Splits that send their own output keep the links busy while the next ones are mapped."""
        map_s = (work_s + self._segments_s(output)) / cores
        network_s, rounds = self._network_s(output), -(-output.senders // cores)
        return max(map_s, network_s) + min(map_s, network_s) / rounds + self._reducing_s(output)

    def _network_s(self, output: _Output, leaves_rack: bool = True) -> float:
        if self.shares is None:
            return 0.0
        hosts = min(self.layout.mappers, len(self.sketches))
        ends = min(hosts, len(set(self.layout.homes))) if leaves_rack else hosts
        wire_bytes = output.wire_bytes + _SEGMENT_BYTES * self._segments(output)
        seconds = wire_bytes / ends / self.shares.host
        if leaves_rack:
            crossing_bytes = wire_bytes * (1 - 1 / max(2, len(self.racks)))
            seconds = max(seconds, crossing_bytes / hosts / self.shares.rack)
        return seconds

    def _combining_s(self, records: float, keys: float) -> float:
        if self.costs:
            return records * float(self.costs.combine_record)
        return records * _GROUPING_S_PER_RECORD + keys * _PYTHON_S_PER_KEY * (
            not self.sketches[0].has_kernel
        )

    def _reducing_s(self, output: _Output) -> float:
        record_s = float(self.costs.reduce_record) if self.costs else _REDUCING_S_PER_RECORD
        cores = min(len(self.layout.homes), sum(host.cores for host in self.layout.hosts))
        return (output.records * record_s + self._segments_s(output)) / cores

    def _segments_s(self, output: _Output) -> float:
        """Return what sending, or receiving, all segments takes."""
        if self.costs:
            return output.wire_bytes * float(self.costs.wire_byte)
        return self._segments(output) * _SEGMENT_END_S

    def _segments(self, output: _Output) -> float:
        return min(output.senders * len(self.layout.homes), output.records)


def _merged(task: _Output, groups: Sequence[Sequence[Sketch]]) -> _Output:
    rows = sum(sum(sketch.rows for sketch in group) * _distinct_share(group) for group in groups)
    return _Output(rows, task.wire_bytes * rows / task.records, len(groups))


def _distinct_share(group: Sequence[Sketch]) -> float:
    """Count only up to the least hash at which a sketch was cut off, below which all are known."""
    hashes = np.concatenate([sketch.hashes for sketch in group])
    known = hashes[hashes <= min(sketch.complete_to for sketch in group)]
    return len(np.unique(known)) / len(known) if len(known) else 1.0


def _removes(before: _Output, after: _Output) -> bool:
    return after.records < (1 - _LEAST_GAIN) * before.records
