"""Replays one recorded stage against a virtual clock.

Mappers offer their bytes at the pace at which they computed, the links carry them, and the reduce
follows the last byte. A mapper that would block has a busy link, so blocking is left out.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial

import numpy as np

from amr.cluster.fluid import finish_s
from amr.cluster.sharing import Floats
from amr.cluster.topology import Topology
from amr.model.settings.network import Network, host_names
from amr.report.text.summary import Fields, network_of
from amr.report.timing import STARVED_SHARE

Offers = list[tuple[float, float]]


@dataclass(frozen=True)
class Target:
    """The cluster and the input for which a stage is predicted."""

    network: Network | None
    mappers: int
    reducers: int
    scale: float
    core_per_worker: bool


@dataclass(frozen=True)
class Replay:
    """The predicted figures of one stage."""

    total_s: float
    map_s: float
    network_s: float
    reduce_s: float
    wire_bytes: int
    bottleneck: str


def replay(stage: Fields, target: Target) -> Replay:
    """Return a stage's figures on the target."""
    path = stage["timing"]["critical_path"]
    ends_s, offers = _mapping(stage, target)
    traffic = _traffic(stage, target)
    map_end_s = max(ends_s)
    # No emulated link delivers sooner than this machine's own sockets did.
    delivered_s = map_end_s + (0 if target.core_per_worker else path["lag"] * target.scale)
    sending_s = 0.0
    if target.network and traffic.any():
        hosts = host_names(target.mappers, target.reducers)
        senders, receivers = hosts[: target.mappers], hosts[target.mappers :]
        carry = partial(finish_s, Topology(target.network, hosts), senders, receivers, traffic)
        delivered_s = max(delivered_s, carry(offers) + target.network.latency_s)
        # Offered all at once, so that time spent waiting for the map is not laid to the links.
        sending_s = carry([[(0.0, 1.0)]] * target.mappers)

    merge_s = _merge_s(stage, target.network, target.mappers, target.reducers)
    map_s, reduce_s = map_end_s - path["start"], _reduce_s(stage, target)
    network_s = delivered_s - map_end_s + merge_s
    # A link that is still busy well after the map was the limit during the map too.
    limit_s = max(network_s, sending_s) if network_s > 0.1 * map_s else network_s
    weights = {"map": map_s, "reduce": reduce_s, "network": limit_s if target.network else 0}
    return Replay(
        total_s=delivered_s + merge_s + reduce_s + path["finish"],
        map_s=map_s,
        network_s=network_s,
        reduce_s=reduce_s,
        wire_bytes=round(traffic.sum()) + sum(size for *_, size in stage["replay"]["merge"]),
        bottleneck=max(weights, key=weights.__getitem__),
    )


def was_waiting(stage: Fields, phase: str) -> bool:
    """Tell whether workers spent much time on something other than computing or a busy core."""
    use = stage["timing"][phase]
    return use["cpu_share"] < STARVED_SHARE and not use["starved"]


def _mapping(stage: Fields, target: Target) -> tuple[list[float], list[Offers]]:
    """Return when each mapper ends, and when it offers each share of its bytes."""
    start_s = stage["timing"]["critical_path"]["start"]
    by_worker: defaultdict[str, list[Fields]] = defaultdict(list)
    for attempt in stage["attempts"]:
        by_worker[attempt["worker"]].append(attempt)
    lengths_s, cpus_s, paces = [], [], []
    for number, sender in enumerate(stage["replay"]["mappers"]):
        attempts = by_worker[f"mapper-{number}"]
        end_s = max((attempt["end"] for attempt in attempts), default=start_s)
        lengths_s.append(end_s - start_s - sum(attempt["blocked_seconds"] for attempt in attempts))
        cpus_s.append(sum(attempt["cpu_seconds"] for attempt in attempts))
        size = sum(size for _, size in sender["offers"]) or 1
        # CPU time that no attempt accounts for was spent before them, on the sample.
        early_s = max([0, *(cpu_s - cpus_s[-1] for cpu_s, _ in sender["offers"])])
        paces.append(
            [(max(0, c - early_s) / (cpus_s[-1] or 1), n / size) for c, n in sender["offers"]]
        )

    if target.core_per_worker:
        lengths_s = lengths_s if was_waiting(stage, "map") else cpus_s
    elif longest_s := max(lengths_s):
        # Mappers that took turns to block were not all queueing for the cores, but now may be.
        crowding = max(1.0, sum(cpus_s) / stage["timing"]["cores"] / longest_s)
        lengths_s = [length_s * crowding for length_s in lengths_s]
    if target.mappers != len(paces):
        lengths_s = [sum(lengths_s) / target.mappers] * target.mappers
        paces = [max(paces, key=len)] * target.mappers
    return [start_s + length_s * target.scale for length_s in lengths_s], [
        [(start_s + done * length_s * target.scale, share) for done, share in pace]
        for length_s, pace in zip(lengths_s, paces, strict=True)
    ]


def _traffic(stage: Fields, target: Target) -> Floats:
    traffic: Floats = np.array(stage["traffic"], dtype=float) * target.scale
    if target.reducers != traffic.shape[1]:
        traffic = np.outer(traffic.sum(axis=1), _shares(stage, target.reducers))
    if target.mappers != traffic.shape[0]:
        traffic = np.tile(traffic.sum(axis=0) / target.mappers, (target.mappers, 1))
    return traffic


def _shares(stage: Fields, reducers: int) -> Floats:
    """Return each reducer's share of the records, had there been another number of them."""
    records = sum(reducer["records"] for reducer in stage["reducers"])
    partition = stage["options"]["partition"]
    hot = stage["skew"]["largest_group"] / records if records and partition != "spread" else 0.0
    if partition in ("balanced", "range") and reducers > 1:
        hot = max(0.0, (hot * reducers - 1) / (reducers - 1))  # Its reducer gets less of the rest.
    shares = np.full(reducers, (1 - hot) / reducers)
    shares[0] += hot
    return shares


def _merge_s(stage: Fields, network: Network | None, mappers: int, reducers: int) -> float:
    """Return the time that the partial results of spread keys take to cross a network."""
    flow_bytes: Counter[tuple[str, str]] = Counter()
    for sender, receiver, size in stage["replay"]["merge"]:
        flow_bytes[f"reducer-{sender % reducers}", f"reducer-{receiver % reducers}"] += size
    if not network or not flow_bytes:
        return 0.0
    topology = Topology(network, host_names(mappers, reducers))
    return topology.busiest(flow_bytes)[1] + network.latency_s


def _reduce_s(stage: Fields, target: Target) -> float:
    options, loads = stage["options"], stage["reducers"]
    recorded_merge_s = _merge_s(stage, network_of(stage), options["mappers"], options["reducers"])
    length_s = max(0.0, stage["timing"]["critical_path"]["reduce"] - recorded_merge_s)
    if target.core_per_worker and not was_waiting(stage, "reduce"):
        length_s = min(length_s, max((load["cpu_seconds"] for load in loads), default=0.0))
    if target.reducers != options["reducers"]:
        busiest = stage["skew"]["imbalance"] / options["reducers"]
        length_s *= _shares(stage, target.reducers).max() / busiest
    return float(length_s * target.scale)
