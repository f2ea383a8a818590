"""How unevenly the reducers were loaded, and how evenly they could have been."""

from collections.abc import Iterable, Sequence

from amr.report.measurements import Measurements
from amr.report.plain import json_key
from amr.report.shape import Fields

SKEWED = 1.25
"""The imbalance from which a better placement is worth a try."""

_HOT_KEYS = 10


def times_the_mean(loads: Sequence[float]) -> list[float]:
    """Return each load over the mean, or ones when there is no load."""
    total = sum(loads)
    return [load * len(loads) / total if total else 1.0 for load in loads]


def imbalance(loads: Sequence[float]) -> float:
    """Return the largest load over the mean, or 1 when there is no load."""
    return max(times_the_mean(loads), default=1.0)


def floor(largest_groups: Iterable[int], records: int, reducers: int) -> float:
    """Return an imbalance that no placement of whole keys can go below.

    Some reducer gets the mean, some reducer gets the largest group, and some reducer gets two of
    the `reducers + 1` largest.
    """
    if not records or not reducers:
        return 1.0
    groups = sorted(largest_groups, reverse=True)
    least = max(-(-records // reducers), *groups[:1], sum(groups[reducers - 1 : reducers + 1]))
    return min(least, records) * reducers / records


def other_imbalances(reducers: Sequence[Fields]) -> dict[str, float]:
    """Return the imbalance of the reducers' wire bytes and of their CPU time."""
    return {
        "imbalance_bytes": imbalance([reducer["wire_bytes"] for reducer in reducers]),
        "imbalance_cpu": imbalance([reducer["cpu_seconds"] for reducer in reducers]),
    }


def skew_figures(stage: Measurements, reducers: Sequence[Fields]) -> Fields:
    """Return the `skew` field of a stage's report."""
    received = [load.records for load in stage.partitions]
    emitted = [load.records_before_combine for load in stage.partitions]
    groups = [size for load in stage.partitions for size in load.largest_groups]
    return {
        "imbalance": imbalance(received),
        "imbalance_before_combine": imbalance(emitted),
        **other_imbalances(reducers),
        "floor": floor(groups, sum(received), len(received)),
        "floor_before_combine": floor((n for _, n in stage.hot_keys), sum(emitted), len(emitted)),
        "largest_group": int(max(groups, default=0)),
        "hot_keys": [[json_key(key), int(count)] for key, count in stage.hot_keys[:_HOT_KEYS]],
    }
