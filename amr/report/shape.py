"""The fields that a report's views and predictions rely on, checked when one is loaded."""

import math
from collections.abc import Mapping
from typing import Any

from amr.model.errors import AmrError
from amr.model.settings.cluster import Cluster
from amr.model.settings.network import Network
from amr.report.measurements import COUNTERS

FORMAT = 2

Fields = Mapping[str, Any]
"""A report, or a part of one, as JSON has it."""

# A dict lists required fields, a list gives the shape of every item, and a tuple gives choices.
Shape = dict[str, "Shape"] | list["Shape"] | tuple[type, ...] | type
_NUMBER = (int, float)
_NEW_COUNTERS = ("cross_rack_bytes", "backup_attempts")


def _each(shape: Shape, *names: str) -> dict[str, Shape]:
    return dict.fromkeys(names, shape)


_CPU_USE: Shape = {"workers": int, "cpu_share": _NUMBER, "starved": bool}
_RUN_1: dict[str, Shape] = {
    "options": _each(int, "mappers", "reducers")
    | _each(str, "combine", "partition", "compression")
    | {"network": (dict, type(None))},
    "seconds": _each(_NUMBER, "total", "map", "shuffle", "sort", "reduce")
    | {"shuffle_bound": (*_NUMBER, type(None))},
    "counters": _each(int, *(name for name in COUNTERS if name not in _NEW_COUNTERS)),
    "user_counters": dict,
    "traffic": [[int]],
    "reducers": [
        _each(_NUMBER, "records", "records_before_combine", "groups", "wire_bytes", "cpu_seconds")
    ],
    "skew": _each(_NUMBER, "imbalance", "imbalance_before_combine", "floor", "floor_before_combine")
    | {"largest_group": int, "hot_keys": [list]},
    "bottleneck": str,
    "attempts": [
        _each(str, "task", "worker", "outcome")
        | _each(_NUMBER, "attempt", "start", "end", "cpu_seconds", "blocked_seconds")
    ],
    "skipped": [_each(str, "place", "error")],
}
_STAGE_1: dict[str, Shape] = {
    "job": _each(bool, "maps_records", "reduces_in_python", "can_combine"),
    "timing": {
        "critical_path": _each(_NUMBER, "start", "map", "network", "lag", "reduce", "finish"),
        "cores": int,
        "map": _CPU_USE,
        "reduce": _CPU_USE,
        "busiest_link": (str, type(None)),
    },
    "replay": {"merge": [[int]]},
}
_SENDERS_1: Shape = [{"first_offered": _NUMBER, "last_received": _NUMBER, "offers": [[_NUMBER]]}]
_RUN_2: dict[str, Shape] = {
    "clock": str,
    "options": {"cluster": (dict, type(None)), "costs": (dict, type(None)), "backups": bool},
    "seconds": {"wall": _NUMBER},
    "counters": _each(int, *_NEW_COUNTERS),
    "skew": _each(_NUMBER, "imbalance_bytes", "imbalance_cpu"),
    "attempts": [{"backup": bool, "queued_seconds": _NUMBER}],
    "links": dict,
}
_STAGE_2: dict[str, Shape] = {
    "combined_by": str,
    "lost_workers": [{"worker": str, "time": _NUMBER, "reason": str}],
    "timing": {"receiving": [[_NUMBER]]},
    "replay": _each([[_NUMBER]], "maps", "closes", "merges", "reduces")
    | {"sample": _NUMBER, "pools_splits": bool, "local": [int]},
}
_LINK: Shape = _each(_NUMBER, "bytes", "busy_seconds", "rate") | {"use": [[_NUMBER]]}
_SHAPES: dict[int, list[Shape]] = {
    1: [_RUN_1, {"stages": [_RUN_1 | _STAGE_1]}, {"stages": [{"replay": {"mappers": _SENDERS_1}}]}],
    2: [_RUN_1, _RUN_2, {"stages": [_RUN_1 | _STAGE_1]}, {"stages": [_RUN_2 | _STAGE_2]}],
}


def first_flaw(report: Fields) -> str | None:
    """Return what is wrong with the fields of a report of a known format, or None."""
    for shape in _SHAPES[report["format"]]:
        if flaw := _flaw(report, shape, "report"):
            return flaw
    for part in (report, *report["stages"]):
        if flaw := _flaw(list(part.get("links", {}).values()), [_LINK], "report.links"):
            return flaw
        try:
            for name, kind in (("cluster", Cluster), ("network", Network)):
                if (arguments := part["options"].get(name)) is not None:
                    kind(**arguments)
        except (AmrError, TypeError):
            return f"report.options.{name} cannot be {arguments!r:.40}"
    for stage in report["stages"]:
        reducers = stage["options"]["reducers"]
        by_reducer = [stage["reducers"], stage["timing"].get("receiving", stage["reducers"])]
        if any(len(items) != reducers for items in (*by_reducer, *stage["traffic"])):
            return f"a stage's figures are not those of its {reducers} reducers"
    return None if report["stages"] else "report.stages is empty"


def _flaw(value: object, shape: Shape, place: str) -> str | None:
    if isinstance(shape, dict) and isinstance(value, dict):
        for name, inner in shape.items():
            if name not in value:
                return f"{place}.{name} is missing"
            if flaw := _flaw(value[name], inner, f"{place}.{name}"):
                return flaw
        return None
    if isinstance(shape, list) and isinstance(value, list):
        flaws = (_flaw(item, shape[0], f"{place}[{n}]") for n, item in enumerate(value))
        return next(filter(None, flaws), None)
    fits = not isinstance(shape, dict | list) and isinstance(value, shape)
    if not fits or (isinstance(value, float) and not math.isfinite(value)):
        return f"{place} cannot be {value!r:.40}"
    return None
