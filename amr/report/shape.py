"""The fields that a report's views and predictions rely on, checked when one is loaded."""

import math
from typing import Any

from amr.report.measurements import COUNTERS

FORMAT = 1

# A dict lists required fields, a list gives the shape of every item, and a tuple gives choices.
_NUMBER = (int, float)
_CPU_USE = {"workers": int, "cpu_share": _NUMBER, "starved": bool}
_RUN: dict[str, Any] = {
    "options": {
        "mappers": int,
        "reducers": int,
        "combine": str,
        "partition": str,
        "compression": str,
        "network": (dict, type(None)),
    },
    "seconds": dict.fromkeys(("total", "map", "shuffle", "sort", "reduce"), _NUMBER)
    | {"shuffle_bound": (*_NUMBER, type(None))},
    "counters": dict.fromkeys(COUNTERS, int),
    "user_counters": dict,
    "traffic": [[int]],
    "reducers": [
        dict.fromkeys(
            ("records", "records_before_combine", "groups", "wire_bytes", "cpu_seconds"), _NUMBER
        )
    ],
    "skew": dict.fromkeys(
        ("imbalance", "imbalance_before_combine", "floor", "floor_before_combine"), _NUMBER
    )
    | {"largest_group": int, "hot_keys": [list]},
    "bottleneck": str,
    "attempts": [
        {"task": str, "attempt": int, "worker": str, "outcome": str}
        | dict.fromkeys(("start", "end", "cpu_seconds", "blocked_seconds"), _NUMBER)
    ],
    "skipped": [{"place": str, "error": str}],
}
_STAGE = _RUN | {
    "job": dict.fromkeys(("maps_records", "reduces_in_python", "can_combine"), bool),
    "timing": {
        "critical_path": dict.fromkeys(
            ("start", "map", "network", "lag", "reduce", "finish"), _NUMBER
        ),
        "cores": int,
        "map": _CPU_USE,
        "reduce": _CPU_USE,
        "busiest_link": (str, type(None)),
    },
    "replay": {
        "mappers": [{"first_offered": _NUMBER, "last_received": _NUMBER, "offers": [[_NUMBER]]}],
        "merge": [[int]],
    },
}


def first_flaw(report: dict[str, Any]) -> str | None:
    """Return what is wrong with a report's fields, or None."""
    flaw = _flaw(report, _RUN | {"stages": [_STAGE]}, "report")
    return flaw or (None if report["stages"] else "report.stages is empty")


def _flaw(value: Any, shape: Any, place: str) -> str | None:
    expected = type(shape) if isinstance(shape, dict | list) else shape
    if not isinstance(value, expected) or (isinstance(value, float) and not math.isfinite(value)):
        return f"{place} cannot be {value!r:.40}"
    if isinstance(shape, dict):
        for name, inner in shape.items():
            if name not in value:
                return f"{place}.{name} is missing"
            if flaw := _flaw(value[name], inner, f"{place}.{name}"):
                return flaw
    elif isinstance(shape, list):
        for index, item in enumerate(value):
            if flaw := _flaw(item, shape[0], f"{place}[{index}]"):
                return flaw
    return None
