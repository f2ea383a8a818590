"""Where a stage's time went, and what set it."""

from collections.abc import Sequence
from typing import Any

from amr.model.settings.cores import usable_cores
from amr.report.measurements import AttemptRecord, Measurements

# Workers that get less than this much of a core each were waiting for something.
STARVED_SHARE = 0.75
# Workers that use less than this much of the machine were asleep, not queueing for a core.
_AWAKE_SHARE = 0.2
# A shorter wait for a core, for each worker, is only the jostle of starting up.
_QUEUED_S = 0.1
# Late delivery counts against this machine beyond both of these.
_LAG_SHARE, _LAG_S = 0.2, 0.05


def span_s(attempts: Sequence[AttemptRecord]) -> float:
    """Return the time from the first start to the last end."""
    if not attempts:
        return 0.0
    return max(attempt.end for attempt in attempts) - min(attempt.start for attempt in attempts)


def timing_figures(stage: Measurements, shuffle_bound_s: float | None) -> dict[str, Any]:
    """Return the `timing` field: the parts of the critical path, and the CPU that workers got."""
    maps = [attempt for attempt in stage.attempts if attempt.task.startswith("map-")]
    reduces = [attempt for attempt in stage.attempts if not attempt.task.startswith("map-")]
    shuffled = [transfer for transfer in stage.transfers if transfer.sender.startswith("mapper-")]

    start_s = min((attempt.start for attempt in maps), default=0.0)
    ends_s: dict[str, float] = {}
    blocked_s: dict[str, float] = {}
    for attempt in maps:
        ends_s[attempt.worker] = max(ends_s.get(attempt.worker, 0.0), attempt.end)
        blocked_s[attempt.worker] = blocked_s.get(attempt.worker, 0.0) + attempt.blocked_seconds
    unblocked_end_s = max((ends_s[w] - blocked_s[w] for w in ends_s), default=start_s)
    released_s = max([start_s, *ends_s.values(), *(t.released_s for t in shuffled)])
    received_s = max([released_s, *(t.received_s for t in shuffled)])
    end_s = max([received_s, *(attempt.end for attempt in reduces)])
    # Without an emulated network, a blocked mapper was waiting for this machine's sockets.
    network_s = 0.0
    if network := stage.options.links:
        # A waiting flow has a full link on its path, so the model explains no longer a wait.
        hops = 2 if network.racks == 1 else 4
        turns = len(shuffled) if any(blocked_s.values()) else 1
        longest_s = hops * (shuffle_bound_s or 0.0) + turns * network.latency_s
        network_s = min(released_s - unblocked_end_s, longest_s)
    parts = {
        "start": start_s,
        "map": unblocked_end_s - start_s,
        "network": network_s,
        "lag": received_s - unblocked_end_s - network_s,
        "reduce": end_s - received_s,
        "finish": stage.total_s - end_s,
    }
    return {
        "critical_path": {name: round(max(0.0, seconds), 6) for name, seconds in parts.items()},
        "cores": (cores := usable_cores()),
        "map": _cpu_use(maps, cores),
        "reduce": _cpu_use(reduces, cores),
    }


def _cpu_use(attempts: Sequence[AttemptRecord], cores: int) -> dict[str, Any]:
    """Tell how much of a core each worker got, and whether they had to wait for one."""
    cpu_s = sum(attempt.cpu_seconds for attempt in attempts)
    busy_s = sum(attempt.end - attempt.start - attempt.blocked_seconds for attempt in attempts)
    share = min(1.0, cpu_s / busy_s) if busy_s > 0 and cpu_s > 0 else 1.0
    workers = len({attempt.worker for attempt in attempts})
    awake = cpu_s >= _AWAKE_SHARE * cores * span_s(attempts)
    queued_s = sum(attempt.queued_seconds for attempt in attempts)
    queued = queued_s > max((1 - STARVED_SHARE) * busy_s, _QUEUED_S * workers)
    return {
        "workers": workers,
        "cpu_share": round(share, 4),
        "starved": (queued or (workers > cores and awake)) and share < STARVED_SHARE,
    }


def bottleneck(timing: dict[str, Any], shuffle_bound_s: float | None) -> str:
    """Name what set a stage's time: "network", "map", "reduce" or "host"."""
    path = timing["critical_path"]
    if is_lagging(timing):
        return "host"
    # The shuffle overlaps the map, so a link can be the limit with little waiting after the map.
    network_s = max(path["network"], shuffle_bound_s or 0.0)
    if network_s > max(path["map"], path["reduce"]):
        return "network"
    phase = longer_phase(timing)
    return "host" if timing[phase]["starved"] else phase


def longer_phase(timing: dict[str, Any]) -> str:
    """Return "map" or "reduce"."""
    path = timing["critical_path"]
    return "map" if path["map"] >= path["reduce"] else "reduce"


def is_lagging(timing: dict[str, Any]) -> bool:
    """Tell whether segments reached the reducers much later than the network let them through."""
    path = timing["critical_path"]
    working_s = path["map"] + path["network"] + path["lag"] + path["reduce"]
    return bool(path["lag"] > max(_LAG_S, _LAG_SHARE * working_s))
