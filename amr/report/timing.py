"""Where a stage's time went, and what set it.

The time is split along the critical path, which is that of the reducer that ended last: start, map,
network, lag, reduce and finish. Lag is delay in delivery that the emulated network cannot explain.
The bottleneck is the longest part, or this machine if it lagged or its cores were overbooked.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from amr.cluster.layout import HostId
from amr.model.settings.cores import usable_cores
from amr.report.measurements import AttemptRecord, Measurements
from amr.report.shape import Fields
from amr.schedule.tasks import Kind

# Workers that get less than this much of a core each were waiting for something.
STARVED_SHARE = 0.75
# Workers that use less than this much of the machine were asleep, not queueing for a core.
_AWAKE_SHARE = 0.2
# A shorter wait for a core, for each worker, is only the workers starting up together.
_QUEUED_S = 0.1
# Late delivery counts against this machine beyond both of these.
_LAG_SHARE, _LAG_S = 0.2, 0.05


def span_s(attempts: Sequence[AttemptRecord]) -> float:
    """Return the time from the first start to the last end."""
    if not attempts:
        return 0.0
    return max(a.whole.end_s for a in attempts) - min(a.span.start_s for a in attempts)


def timing_figures(stage: Measurements, shuffle_bound_s: float | None) -> Fields:
    """Return the `timing` field: the parts of the critical path, and the CPU that workers got."""
    maps = [attempt for attempt in stage.attempts if attempt.kind is Kind.MAP]
    reduces = [a for a in stage.attempts if a.kind in (Kind.MERGE, Kind.REDUCE)]
    layout, is_real = stage.layout, stage.options.clock == "real"
    cores = usable_cores() if is_real else sum(host.cores for host in layout.hosts)
    receiving = [[math.inf, 0.0] for _ in layout.homes]
    for transfer in stage.transfers:
        if transfer.made_by is not None:
            times_s = receiving[transfer.partition]
            times_s[:] = min(times_s[0], transfer.offered_s), max(times_s[1], transfer.received_s)
    path = _critical_path(stage, maps, reduces, shuffle_bound_s or 0.0)
    return {
        "critical_path": {name: round(max(0.0, seconds), 6) for name, seconds in path.items()},
        "cores": cores,
        "map": _cpu_use(maps, cores if is_real else None),
        "reduce": _cpu_use(reduces, cores if is_real else None),
        "receiving": [[round(min(times_s), 6), round(times_s[1], 6)] for times_s in receiving],
    }


def _critical_path(
    stage: Measurements,
    maps: Sequence[AttemptRecord],
    reduces: Sequence[AttemptRecord],
    bound_s: float,
) -> dict[str, float]:
    """Split the stage's time along the path of the reducer that ended last."""
    committed = [attempt for attempt in reduces if attempt.ending == "committed"]
    last = max(committed, key=lambda attempt: attempt.span.end_s, default=None)
    # After a merge of hot keys, a reducer has waited for every other's segments too.
    waits_for_all = any(attempt.kind is Kind.MERGE for attempt in reduces)
    shuffled = [
        transfer
        for transfer in stage.transfers
        if transfer.made_by in (Kind.MAP, Kind.COMBINE)
        and (waits_for_all or last is None or transfer.partition == last.tried.task.number)
    ]
    start_s = min((attempt.span.start_s for attempt in maps), default=0.0)
    ends_s: dict[HostId, float] = {}
    blocked_s: defaultdict[HostId, float] = defaultdict(float)
    for attempt in maps:
        host, span = attempt.host, attempt.whole
        ends_s[host] = max(ends_s.get(host, 0.0), span.end_s)
        blocked_s[host] += span.blocked_s / stage.layout.hosts[host].cores
    mapped_s = max((ends_s[host] - blocked_s[host] for host in ends_s), default=start_s)
    released_s = max([start_s, *ends_s.values(), *(t.released_s for t in shuffled)])
    # Combining in a rack counts as mapping.
    racked_s = max((a.span.own_s for a in stage.attempts if a.kind is Kind.COMBINE), default=0.0)
    mapped_s = min(mapped_s + racked_s, released_s)
    received_s = max([released_s, *(t.received_s for t in shuffled)])
    end_s = max(received_s, last.span.end_s if last else 0.0)
    network_s = released_s - mapped_s
    if stage.options.clock == "real":
        # Without an emulated network, a blocked mapper was waiting for this machine's sockets.
        # With one, a waiting flow has a full link on its path, which bounds the wait.
        longest_s = 0.0
        if network := stage.options.links:
            hops = 2 if network.rack_count == 1 else 4
            turns = len(stage.transfers) if any(blocked_s.values()) else 1
            longest_s = hops * bound_s + turns * network.latency_s
        network_s = min(network_s, longest_s)
    elif not stage.options.links:
        mapped_s, network_s = released_s, 0.0
    copies = [t for t in stage.transfers if t.made_by is None and t.received_s <= start_s]
    broadcast_s = max((t.released_s - t.offered_s for t in copies), default=0.0)
    return {
        "start": start_s - broadcast_s,
        "map": mapped_s - start_s,
        "network": network_s + broadcast_s,
        "lag": received_s - mapped_s - network_s,
        "reduce": end_s - received_s,
        "finish": stage.total_s - end_s,
    }


def _cpu_use(attempts: Sequence[AttemptRecord], cores: int | None) -> Fields:
    """Tell how much of a core each worker got, and whether they had to wait for these cores."""
    # An attempt that was lost or overtaken never told its CPU time.
    committed = [attempt for attempt in attempts if attempt.ending == "committed"]
    spans = [part for attempt in committed for part in (attempt.span, attempt.closing) if part]
    cpu_s = sum(span.cpu_s for span in spans)
    busy_s = sum(span.end_s - span.start_s - span.blocked_s for span in spans)
    share = min(1.0, cpu_s / busy_s) if busy_s > 0 and cpu_s > 0 else 1.0
    workers, is_starved = len({attempt.host for attempt in attempts}), False
    if cores is not None and share < STARVED_SHARE:
        awake = cpu_s >= _AWAKE_SHARE * cores * span_s(attempts)
        queued_s = sum(span.queued_s for span in spans)
        queued = queued_s > max((1 - STARVED_SHARE) * busy_s, _QUEUED_S * workers)
        is_starved = queued or (workers > cores and awake)
    return {"workers": workers, "cpu_share": round(share, 4), "starved": is_starved}


def bottleneck(timing: Fields, shuffle_bound_s: float | None) -> str:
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


def longer_phase(timing: Fields) -> str:
    """Return "map" or "reduce"."""
    path = timing["critical_path"]
    return "map" if path["map"] >= path["reduce"] else "reduce"


def is_lagging(timing: Fields) -> bool:
    """Tell whether segments reached the reducers much later than the network let them through."""
    path = timing["critical_path"]
    working_s = path["map"] + path["network"] + path["lag"] + path["reduce"]
    return bool(path["lag"] > max(_LAG_S, _LAG_SHARE * working_s))
