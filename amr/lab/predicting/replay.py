"""Plays a recorded stage through the virtual clock's loop, with the report in place of tasks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from amr.cluster.layout import Layout
from amr.cluster.sharing import Floats
from amr.engine.coordinator import Coordinator
from amr.engine.executor import Watcher
from amr.engine.fault_plan import StageFaults
from amr.engine.journal import Journal
from amr.executors.virtual.efforts import Effort, Need, Part, Wave
from amr.executors.virtual.loop import Loop
from amr.model.settings.options import Options
from amr.report.figures import stage_report
from amr.report.measurements import Measurements, PartitionLoad
from amr.report.shape import Fields
from amr.schedule.policy import Policy, levels_of
from amr.schedule.tasks import Kind

_RECORD_BYTES = 40
"""About what a small pair takes in the map's buffer, which is sent each time that it fills."""


class Split(NamedTuple):
    """One split's work and bytes: in its own task, and its share of its attempt's closing."""

    size_bytes: int
    task_s: float
    task_bytes: float
    closing_s: float
    closing_bytes: float
    shares: Floats
    """How its bytes divide between the partitions."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What the tasks of a stage take on a core of speed 1, and what they send."""

    splits: Sequence[Split]
    reduces_s: Sequence[float]
    pools_splits: bool
    records_per_byte: float
    sample_s: float = 0.0
    merges_s: Sequence[float] = ()
    merged_bytes: Sequence[dict[int, int]] = ()

    @classmethod
    def of(cls, stage: Fields, layout: Layout, shares_cores: bool) -> Self:
        """Return what a report recorded. With `shares_cores`, tasks wait for cores as they did."""
        recorded, timing, counters = stage["replay"], stage["timing"], stage["counters"]
        crowding = {
            phase: 1 / timing[phase]["cpu_share"]
            if shares_cores and timing[phase]["starved"]
            else 1
            for phase in ("map", "reduce")
        }

        # The virtual clock does not charge a fresh worker's page faults.
        cold_s = {} if shares_cores else dict(recorded.get("cold", ()))
        busy_s: defaultdict[int, float] = defaultdict(float)
        for kind in ("maps", "closes", "merges", "reduces"):
            for row in recorded[kind]:
                busy_s[row[0]] += row[1]

        def work_s(row: Sequence[float], phase: str) -> float:
            host = int(row[0])
            warm_s = row[1] * max(0.0, 1 - cold_s.get(host, 0.0) / (busy_s[host] or 1))
            return float(warm_s * layout.hosts[host].speed * crowding[phase])

        traffic = np.array(stage["traffic"], float).reshape(layout.mappers, len(layout.homes))
        for partition, size_bytes in enumerate(recorded["local"]):
            if size_bytes:
                traffic[layout.homes[partition], partition] += size_bytes
        shares = traffic / np.maximum(traffic.sum(axis=1, keepdims=True), 1)
        splits = [
            Split(int(row[3]), work_s(row, "map"), row[2], 0.0, 0.0, shares[row[0]])
            for row in recorded["maps"]
        ]
        # A closing belongs to the splits that its host mapped since the closing before.
        unclosed: defaultdict[int, list[int]] = defaultdict(list)
        for number, row in enumerate(recorded["maps"]):
            unclosed[row[0]].append(number)
        for row in recorded["closes"]:
            own = [number for number in unclosed[row[0]] if number <= row[3]]
            del unclosed[row[0]][: len(own)]
            total = sum(splits[number].size_bytes + 1 for number in own)
            for number in own:
                share = (splits[number].size_bytes + 1) / total
                splits[number] = splits[number]._replace(
                    closing_s=work_s(row, "map") * share, closing_bytes=row[2] * share
                )
        merged_bytes: list[dict[int, int]] = [{} for _ in recorded["merges"]]
        mergers = {row[0]: number for number, row in enumerate(recorded["merges"])}
        for host, partition, size_bytes in recorded["merge"]:
            if host in mergers:
                merged_bytes[mergers[host]][partition] = size_bytes
        return cls(
            splits=splits,
            reduces_s=[work_s(row, "reduce") for row in recorded["reduces"]]
            or [0.0] * len(layout.homes),
            # Where "auto" combined nothing, it sends each split's output at once on a network.
            pools_splits=recorded["pools_splits"] and counters["combine_input_records"] > 0,
            records_per_byte=counters["shuffle_records"] / max(1.0, float(traffic.sum())),
            sample_s=recorded["sample"],
            merges_s=[work_s(row, "reduce") for row in recorded["merges"]],
            merged_bytes=merged_bytes,
        )

    def effort(self, need: Need, memory_bytes: int) -> Effort:
        """Answer the loop."""
        order, tries = need
        kind, number = tries[-1].task
        if kind is Kind.MERGE:
            sent = self.merged_bytes[number]
            waves = [Wave(1.0, list(sent), list(sent.values()))]
            return Effort(Part(self.merges_s[number], self.merges_s[number], waves))
        if kind is not Kind.MAP:
            seconds = self.sample_s if kind is Kind.SAMPLE else self.reduces_s[number]
            return Effort(Part(seconds, seconds))
        task = closing = None
        if order.tries:
            split = self.splits[order.tries[0].task.number]
            buffers = (
                split.task_bytes * self.records_per_byte * _RECORD_BYTES / (memory_bytes * 3 / 8)
            )
            turns = min(1 + int(buffers), 16)
            sizes = split.shares * split.task_bytes / turns
            waves = [wave for turn in range(turns) for wave in _waves((turn + 1) / turns, sizes)]
            task = Part(split.task_s, split.task_s, waves)
        if order.close:
            own = [self.splits[one.task.number] for one in tries]
            seconds = sum(split.closing_s for split in own)
            sizes = np.sum([split.shares * split.closing_bytes for split in own], axis=0)
            closing = Part(seconds, seconds, _waves(1.0, sizes))
        return Effort(task, closing)


def replay(workload: Workload, options: Options, began_s: float) -> Fields:
    """Return the report that a stage with this workload would have on the virtual clock."""
    layout = Layout.of(options)
    policy = Policy(
        layout=layout,
        levels=levels_of(layout, merges=bool(workload.merges_s)),
        max_attempts=1,
        samples=workload.sample_s > 0,
        pools_splits=workload.pools_splits,
        deals_evenly=options.deals_evenly,
        backups=options.backups,
    )
    journal = Journal(options, layout, Watcher())
    loop = Loop(Coordinator(policy, journal, ()), options, StageFaults(Counter(), {}), began_s)
    playing, effort = loop.run([split.size_bytes for split in workload.splits]), None
    with suppress(StopIteration):
        while True:
            need = playing.send(effort)
            effort = workload.effort(need, options.memory_bytes) if need else None
    outcome = journal.outcome
    measured = Measurements(
        options,
        layout,
        outcome.total_s,
        attempts=outcome.attempts,
        transfers=outcome.transfers,
        partitions=[PartitionLoad() for _ in layout.homes],
    )
    return stage_report(measured, began_s)


def _waves(share: float, sizes: Floats) -> list[Wave]:
    whole = sizes.round().astype(np.int64)
    partitions = np.flatnonzero(whole)
    return [Wave(share, partitions.tolist(), whole[partitions].tolist())] if len(partitions) else []
