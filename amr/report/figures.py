"""Turns what an engine measured into a report.

Each stage gets a report of its own, and the run's report adds those up. Every run imports this
module, so it loads nothing heavy.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, zip_longest
from typing import TYPE_CHECKING, Any

from amr.cluster.topology import Topology
from amr.report.measurements import COUNTERS, AttemptRecord, Measurements
from amr.report.plain import json_number, valid_text
from amr.report.recording import recording
from amr.report.report import Report
from amr.report.shape import FORMAT, Fields
from amr.report.skew import skew_figures
from amr.report.timing import bottleneck, span_s, timing_figures
from amr.schedule.tasks import Kind

if TYPE_CHECKING:
    from amr.cluster.link_use import LinkUse


def build_report(stages: list[Measurements], wall_s: float) -> Report:
    """Return the report of a run, given the measurements of each job of its chain."""
    *starts_s, end_s = accumulate((stage.total_s for stage in stages), initial=0.0)
    reports = list(map(stage_report, stages, starts_s))
    # Ratios and verdicts do not add up, so those of the longest stage stand for the run.
    longest = max(reports, key=lambda report: report["seconds"]["total"])
    clock = stages[0].options.clock
    totals_s = {"total": wall_s if clock == "real" else end_s, "wall": wall_s}
    return Report(
        {
            "format": FORMAT,
            "clock": clock,
            "options": reports[0]["options"],
            "seconds": _sum_fields(report["seconds"] for report in reports) | totals_s,
            "counters": _sum_fields(report["counters"] for report in reports),
            "user_counters": _nest(_sum_fields(stage.user_counters for stage in stages)),
            "traffic": _sum_matrices([report["traffic"] for report in reports]),
            "reducers": [
                _sum_fields(loads)
                for loads in zip_longest(*(report["reducers"] for report in reports), fillvalue={})
            ],
            "skew": longest["skew"],
            "links": _sum_links(stages),
            "bottleneck": longest["bottleneck"],
            "attempts": [
                attempt | {"start": attempt["start"] + start_s, "end": attempt["end"] + start_s}
                for report, start_s in zip(reports, starts_s, strict=True)
                for attempt in report["attempts"]
            ],
            "skipped": [record for report in reports for record in report["skipped"]],
            "stages": reports,
        }
    )


def stage_report(stage: Measurements, began_s: float) -> Fields:
    """Return the fields of one stage, which began so far into its run."""
    options, layout = stage.options, stage.layout
    crossed = [transfer for transfer in stage.transfers if transfer.sender != transfer.receiver]
    flow_bytes: Counter[tuple[str, str]] = Counter()
    received_bytes = [0] * options.reducers
    traffic = [[0] * options.reducers for _ in range(options.mappers)]
    for made_by, sender, receiver, partition, size_bytes, *_ in crossed:
        flow_bytes[layout.names[sender], layout.names[receiver]] += size_bytes
        if made_by in (Kind.MAP, Kind.COMBINE):
            traffic[sender][partition] += size_bytes
        if made_by is not None and receiver == layout.homes[partition]:
            received_bytes[partition] += size_bytes

    busiest_link, bound_s, cross_rack_bytes = None, None, 0
    first_s = min((transfer.offered_s for transfer in stage.transfers), default=0.0)
    if network := options.links:
        topology = Topology(network, layout.names)
        busiest_link, bound_s = topology.busiest(flow_bytes, began_s + first_s)
        cross_rack_bytes = topology.cross_rack_bytes(flow_bytes)
    timing = {**timing_figures(stage, bound_s), "busiest_link": busiest_link}
    resolved, tried = options.to_dict(), stage.counters["tried_plain_bytes"]
    reducers = [
        {
            "records": int(load.records),
            "records_before_combine": int(load.records_before_combine),
            "groups": int(load.groups),
            "wire_bytes": wire_bytes,
            "cpu_seconds": load.cpu_seconds,
        }
        for load, wire_bytes in zip(stage.partitions, received_bytes, strict=True)
    ]
    return {
        "format": FORMAT,
        "clock": options.clock,
        "options": resolved
        | {
            "params": [valid_text(name) for name in resolved["params"]],
            "output": resolved["output"] and valid_text(resolved["output"]),
        },
        "seconds": {
            "total": stage.total_s,
            "map": span_s([attempt for attempt in stage.attempts if attempt.kind is Kind.MAP]),
            "shuffle": max((t.received_s for t in stage.transfers), default=0.0) - first_s,
            "sort": max((load.sort_seconds for load in stage.partitions), default=0.0),
            "reduce": max((load.reduce_seconds for load in stage.partitions), default=0.0),
            "shuffle_bound": bound_s,
            "wall": stage.wall_s,
        },
        "counters": {name: int(stage.counters[name]) for name in COUNTERS}
        | {
            "shuffle_wire_bytes": flow_bytes.total(),
            "cross_rack_bytes": cross_rack_bytes,
            "failed_attempts": sum(attempt.ending == "failed" for attempt in stage.attempts),
            "backup_attempts": sum(attempt.is_backup for attempt in stage.attempts),
        },
        "user_counters": _nest(stage.user_counters),
        "traffic": traffic,
        "reducers": reducers,
        "skew": skew_figures(stage, reducers),
        "links": {
            name: link | {"use": [[time_s - began_s, rate] for time_s, rate in link["use"]]}
            for name, link in stage.links.items()
        },
        "bottleneck": bottleneck(timing, bound_s),
        "attempts": [_attempt_fields(attempt, layout.names) for attempt in stage.attempts],
        "skipped": [
            {name: valid_text(text) for name, text in record.items()} for record in stage.skipped
        ],
        "job": stage.job.outline(),
        "zstd_ratio": stage.counters["tried_zstd_bytes"] / tried if tried else None,
        "combined_by": stage.combined_by,
        "lost_workers": [
            {"worker": layout.names[host], "time": round(time_s, 6), "reason": valid_text(reason)}
            for host, time_s, reason in stage.lost_workers
        ],
        "timing": timing,
        "replay": recording(stage),
    }


def _attempt_fields(attempt: AttemptRecord, host_names: Sequence[str]) -> Fields:
    span = attempt.whole
    return {
        "task": attempt.tried.task.name,
        "attempt": attempt.tried.nth,
        "worker": host_names[attempt.host],
        "start": round(span.start_s, 6),
        "end": round(span.end_s, 6),
        "outcome": attempt.ending,
        "backup": attempt.is_backup,
        "cpu_seconds": round(span.cpu_s, 6),
        "blocked_seconds": round(span.blocked_s, 6),
        "queued_seconds": round(span.queued_s, 6),
    }


def _sum_links(stages: Sequence[Measurements]) -> dict[str, "LinkUse"]:
    totals: dict[str, LinkUse] = {}
    for stage in stages:
        for name, link in stage.links.items():
            total = totals.setdefault(name, link | {"bytes": 0, "busy_seconds": 0.0, "use": []})
            total["bytes"] += link["bytes"]
            total["busy_seconds"] += link["busy_seconds"]
            total["use"] += link["use"]
    return totals


def _nest(counters: Mapping[tuple[str, str], float]) -> dict[str, dict[str, float | None]]:
    groups: dict[str, dict[str, float | None]] = {}
    for (group, name), count in sorted(counters.items()):
        groups.setdefault(valid_text(group), {})[valid_text(name)] = json_number(count)
    return groups


def _sum_fields(rows: Iterable[Mapping[Any, object]]) -> dict[Any, Any]:
    """Add rows field by field. A field is None only if it is None in all of them."""
    totals: dict[Any, Any] = {}
    for row in rows:
        for name, value in row.items():
            total = totals.get(name)
            totals[name] = value if total is None else total + (value or 0)
    return totals


def _sum_matrices(matrices: Sequence[list[list[int]]]) -> list[list[int]]:
    if len(matrices) == 1:
        return matrices[0]
    width = max(len(matrix[0]) for matrix in matrices)
    return [
        [sum(cells) for cells in zip_longest([0] * width, *rows, fillvalue=0)]
        for rows in zip_longest(*matrices, fillvalue=[])
    ]
