"""Turns what an engine measured into a report. Loads nothing heavy: every run pays for it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, zip_longest
from typing import Any

from amr.cluster.topology import Topology
from amr.report.measurements import COUNTERS, Measurements, TransferRecord
from amr.report.plain import json_number, valid_text
from amr.report.report import Report
from amr.report.shape import FORMAT
from amr.report.skew import skew_figures
from amr.report.timing import bottleneck, span_s, timing_figures

_MOST_OFFERS = 32


def build_report(stages: list[Measurements], total_s: float) -> Report:
    """Return the report of a run, given the measurements of each job of its chain."""
    reports = [_stage_report(stage) for stage in stages]
    # Ratios and verdicts do not add up, so those of the longest stage stand for the run.
    longest = max(reports, key=lambda report: report["seconds"]["total"])
    starts_s = accumulate((stage.total_s for stage in stages), initial=0.0)
    user_counters = _sum_fields(stage.user_counters for stage in stages)
    return Report(
        {
            "format": FORMAT,
            "options": reports[0]["options"],
            "seconds": _sum_fields(report["seconds"] for report in reports) | {"total": total_s},
            "counters": _sum_fields(report["counters"] for report in reports),
            "user_counters": _nest(user_counters),
            "traffic": _sum_matrices([report["traffic"] for report in reports]),
            "reducers": [
                _sum_fields(loads)
                for loads in zip_longest(*(report["reducers"] for report in reports), fillvalue={})
            ],
            "skew": longest["skew"],
            "bottleneck": longest["bottleneck"],
            "attempts": [
                attempt | {"start": attempt["start"] + start_s, "end": attempt["end"] + start_s}
                for report, start_s in zip(reports, starts_s, strict=False)
                for attempt in report["attempts"]
            ],
            "skipped": [record for report in reports for record in report["skipped"]],
            "stages": reports,
        }
    )


def _stage_report(stage: Measurements) -> dict[str, Any]:
    options, transfers = stage.options, stage.transfers
    flow_bytes: Counter[tuple[str, str]] = Counter()
    received_bytes: Counter[int] = Counter()
    for transfer in transfers:
        flow_bytes[transfer.sender, transfer.receiver] += transfer.size_bytes
    traffic = [[0] * options.reducers for _ in range(options.mappers)]
    merge = []
    for (sender, receiver), size_bytes in flow_bytes.items():
        received_bytes[_number(receiver)] += size_bytes
        if sender.startswith("mapper-"):
            traffic[_number(sender)][_number(receiver)] = size_bytes
        else:
            merge.append([_number(sender), _number(receiver), size_bytes])

    busiest_link, bound_s = None, None
    if network := options.links:
        busiest_link, bound_s = Topology(network, options.hosts).busiest(flow_bytes)
    timing = timing_figures(stage, bound_s) | {"busiest_link": busiest_link}
    shuffle_s = max((transfer.received_s for transfer in transfers), default=0.0) - min(
        (transfer.offered_s for transfer in transfers), default=0.0
    )
    resolved = options.to_dict()
    return {
        "format": FORMAT,
        "options": resolved
        | {
            "params": [valid_text(name) for name in resolved["params"]],
            "output": resolved["output"] and valid_text(resolved["output"]),
        },
        "seconds": {
            "total": stage.total_s,
            "map": span_s([a for a in stage.attempts if a.task.startswith("map-")]),
            "shuffle": shuffle_s,
            "sort": max((load.sort_seconds for load in stage.partitions), default=0.0),
            "reduce": max((load.reduce_seconds for load in stage.partitions), default=0.0),
            "shuffle_bound": bound_s,
        },
        "counters": {name: int(stage.counters[name]) for name in COUNTERS}
        | {
            "shuffle_wire_bytes": flow_bytes.total(),
            "failed_attempts": sum(attempt.outcome == "failed" for attempt in stage.attempts),
        },
        "user_counters": _nest(stage.user_counters),
        "traffic": traffic,
        "reducers": [
            {
                "records": int(load.records),
                "records_before_combine": int(load.records_before_combine),
                "groups": int(load.groups),
                "wire_bytes": received_bytes[number],
                "cpu_seconds": load.cpu_seconds,
            }
            for number, load in enumerate(stage.partitions)
        ],
        "skew": skew_figures(stage),
        "bottleneck": bottleneck(timing, bound_s),
        "attempts": [
            {
                name: round(value, 6) if isinstance(value, float) else value
                for name, value in vars(attempt).items()
            }
            for attempt in stage.attempts
        ],
        "skipped": [
            {name: valid_text(text) for name, text in record.items()} for record in stage.skipped
        ],
        "job": stage.job.outline(),
        "timing": timing,
        "replay": {"mappers": _senders(transfers, options.mappers), "merge": merge},
    }


def _senders(transfers: Sequence[TransferRecord], mappers: int) -> list[dict[str, Any]]:
    """Keep what a prediction needs: how much each mapper had offered after how much CPU time."""
    by_sender: defaultdict[str, list[TransferRecord]] = defaultdict(list)
    for transfer in transfers:
        by_sender[transfer.sender].append(transfer)
    senders = []
    for number in range(mappers):
        sent = sorted(by_sender[f"mapper-{number}"], key=lambda transfer: transfer.offered_s)
        senders.append(
            {
                "first_offered": round(sent[0].offered_s, 6) if sent else 0.0,
                "last_received": round(max((t.received_s for t in sent), default=0.0), 6),
                "offers": _offers(sent),
            }
        )
    return senders


def _offers(sent: Sequence[TransferRecord]) -> list[list[float]]:
    """Return a bounded number of [CPU seconds, bytes], one for each slice of time."""
    slice_s = max((transfer.sender_cpu_s for transfer in sent), default=0.0) / _MOST_OFFERS
    slices: dict[int, list[float]] = {}
    for transfer in sent:
        index = int(transfer.sender_cpu_s / slice_s) if slice_s else 0
        offer = slices.setdefault(index, [round(transfer.sender_cpu_s, 6), 0])
        offer[1] += transfer.size_bytes
    return sorted(slices.values())


def _number(host: str) -> int:
    return int(host.rpartition("-")[2])


def _nest(counters: Mapping[tuple[str, str], float]) -> dict[str, dict[str, float | None]]:
    groups: dict[str, dict[str, float | None]] = {}
    for (group, name), count in sorted(counters.items()):
        groups.setdefault(valid_text(group), {})[valid_text(name)] = json_number(count)
    return groups


def _sum_fields(rows: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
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
