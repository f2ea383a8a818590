"""A run in two or three sentences: what set its time, and what to try."""

from collections.abc import Collection

from amr.model.settings.cluster import Cluster
from amr.model.settings.network import host_names
from amr.model.settings.units import format_size
from amr.report.plain import format_seconds, key_label, printable
from amr.report.shape import Fields
from amr.report.skew import imbalance
from amr.report.timing import STARVED_SHARE, is_lagging, longer_phase
from amr.report.tracks import network_of

SKEWED = 1.25
"""The imbalance from which a better placement is worth a try."""

_COMPRESSIBLE = 0.85
"""Compression is worth a try if it leaves less than this share of the bytes."""
_MORE_CORES = "Every core has a worker, so it would take more cores to go faster"


def describe_setting(report: Fields, leave_out: Collection[str] = ()) -> str:
    """Return a run's main options as one line."""
    options = report["options"]
    cluster = options["cluster"]
    parts = {
        "cluster" if cluster else "mappers": _map_side(options),
        "reducers": count_of(options["reducers"], "reducer"),
        **{name: f"{name} {options[name]}" for name in ("combine", "partition", "compression")},
        "network": f"network {network_of(report) or 'at full speed'}",
    }
    if options["backups"]:
        parts["backups"] = "backups"
    if report["clock"] == "virtual":
        parts["clock"] = "virtual clock"
    return printable(", ".join(part for name, part in parts.items() if name not in leave_out))


def describe_hosts(options: Fields) -> str:
    """Return text such as "4 mappers and 2 reducers"."""
    return f"{_map_side(options)} and {count_of(options['reducers'], 'reducer')}"


def _map_side(options: Fields) -> str:
    cluster = options["cluster"]
    return str(Cluster(**cluster)) if cluster else count_of(options["mappers"], "mapper")


def count_of(count: int, noun: str) -> str:
    """Return text such as "1 core" or "2 cores"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summarize(report: Fields) -> str:
    """Name the bottleneck of a run, which is that of its longest stage, and the option to try."""
    stages = report["stages"]
    stage = max(stages, key=lambda stage: stage["seconds"]["total"])
    took = f"The run took {format_seconds(report['seconds']['total'])}"
    if len(stages) > 1:
        took += f", of which job {stages.index(stage) + 1} of {len(stages)} took the most"
    explain = {"network": _network, "map": _map, "reduce": _reduce}.get(stage["bottleneck"], _host)
    # In a chain, a setting has no effect only if it has none in any job.
    idle = [_without_effect(one) for one in stages if network_of(one)] or [[]]
    notes = [printable(note) for note in idle[0] if all(note in others for others in idle)]
    return " ".join([f"{took}.", explain(stage), *notes])


def _without_effect(stage: Fields) -> list[str]:
    options, network = stage["options"], network_of(stage)
    hosts = host_names(options["mappers"], options["reducers"])
    if options["cluster"]:
        hosts = Cluster(**options["cluster"]).names
    return network.without_effect(hosts) if network else []


def _network(stage: Fields) -> str:
    options, counters, seconds = stage["options"], stage["counters"], stage["seconds"]
    link, network = printable(stage["timing"]["busiest_link"]), network_of(stage)
    bound_s = seconds["shuffle_bound"] or 0.0
    if network and network.latency_s > bound_s:
        return (
            f"The network is the bottleneck: its latency of {format_seconds(network.latency_s)} "
            f"outweighs the {format_seconds(bound_s)} that the bytes need. Try a lower latency."
        )
    repeats = counters["reduce_input_records"] / max(1, counters["reduce_input_groups"])
    crossed = f"Each key crossed {repeats:,.0f} times on average"
    can_combine = stage["job"]["can_combine"]
    in_python = stage["job"]["reduces_in_python"]
    if stage["replay"].get("broadcast"):
        advice = 'Every mapping host was sent the right side: try strategy="spread"'
    elif repeats >= 2 and can_combine and not counters["combine_input_records"]:
        advice = f'{crossed}: try combine="node"'
    elif repeats >= 2 * options["mappers"] and not can_combine and in_python:
        advice = f"{crossed}: try a combiner or aggregator"
    elif repeats >= 2 * options["mappers"] and can_combine and options["combine"] == "task":
        advice = 'Keys repeat between splits: try combine="node"'
    elif options["compression"] == "none" and (stage.get("zstd_ratio") or 0) < _COMPRESSIBLE:
        advice = 'Try compression="zstd"'
    elif network and link.split()[0] in network.link_bytes_per_s:
        advice = f"Try a faster link for that {'rack' if link.startswith('rack') else 'host'}"
    elif link.startswith("rack"):
        advice = "Try a lower oversubscription"
    elif options["cluster"]:
        receives = link.endswith("downlink")
        advice = (receives and _skew_advice(stage)) or "Try more hosts, each of which adds a link"
    elif link.startswith("reducer"):
        advice = _skew_advice(stage) or "Try more reducers, each of which adds a link"
    elif (uneven := imbalance([sum(row) for row in stage["traffic"]])) >= SKEWED:
        advice = f"That mapper sent {uneven:.1f} times the mean: try a smaller split_size"
    else:
        advice = "Try more mappers, each of which adds a link"
    return (
        f"The network is the bottleneck: {format_size(counters['shuffle_wire_bytes'])} crossed it, "
        f"and the {link} alone needs {format_seconds(bound_s)}. {advice}."
    )


def _map(stage: Fields) -> str:
    timing = stage["timing"]
    if timing["map"]["workers"] < stage["options"]["mappers"]:
        advice = "Some mappers had no split: try a smaller split_size"
    elif stage["options"]["cluster"]:
        advice = "Try more hosts or cores"
    elif stage["options"]["mappers"] < timing["cores"]:
        advice = f"Try mappers={timing['cores']}"
    elif stage["job"]["maps_records"]:
        advice = "The job maps one record at a time: try map_batches"
    else:
        advice = _MORE_CORES
    return (
        f"The map is the bottleneck, at {format_seconds(timing['critical_path']['map'])}. "
        f"{_idle_advice(stage, 'map') or advice}."
    )


def _reduce(stage: Fields) -> str:
    if stage["counters"]["spilled_records"]:
        advice = "Records were spilled to disk: try more memory"
    elif stage["options"]["reducers"] < stage["timing"]["cores"]:
        advice = f"Try reducers={stage['timing']['cores']}"
    elif stage["job"]["can_combine"] and stage["options"]["combine"] == "off":
        advice = 'Try combine="node"'
    elif stage["job"]["reduces_in_python"]:
        advice = "Try an aggregator, if one does what the reduce function does"
    else:
        advice = _MORE_CORES
    return (
        "The reduce is the bottleneck, at "
        f"{format_seconds(stage['timing']['critical_path']['reduce'])}. "
        f"{_idle_advice(stage, 'reduce') or _skew_advice(stage) or advice}."
    )


def _host(stage: Fields) -> str:
    timing = stage["timing"]
    if is_lagging(timing):
        cause = (
            f"the last segment arrived {format_seconds(timing['critical_path']['lag'])} later "
            "than the network can explain"
        )
    else:
        phase = longer_phase(timing)
        use = timing[phase]
        others = "" if use["workers"] > timing["cores"] else " with other processes"
        cause = (
            f"{count_of(use['workers'], f'{phase} worker')} shared "
            f"{count_of(timing['cores'], 'core')}{others} "
            f"and got {use['cpu_share']:.0%} of one each"
        )
    return (
        f"This machine, not the emulated cluster, set the time: {cause}. Try "
        'clock="virtual", on which every task has a core to itself (see docs/virtual-clock.md).'
    )


def _idle_advice(stage: Fields, phase: str) -> str | None:
    path, share = stage["timing"]["critical_path"], stage["timing"][phase]["cpu_share"]
    if path["start"] + path["finish"] > stage["seconds"]["total"] / 2:
        return "Starting and stopping took longer than the work: time a larger input"
    if share < STARVED_SHARE:
        return (
            f"Its workers computed for only {share:.0%} of that time, so they were waiting, most "
            "likely for I/O, which more workers would overlap"
        )
    return None


def _skew_advice(stage: Fields) -> str | None:
    skew = stage["skew"]
    if skew["imbalance"] < SKEWED:
        return None
    loads = [reducer["records"] for reducer in stage["reducers"]]
    busiest = f"Reducer {loads.index(max(loads))} got {skew['imbalance']:.1f} times the mean load"
    partition = stage["options"]["partition"]
    if skew["floor"] < SKEWED or not skew["hot_keys"]:
        # The others are chosen for where they put a key, or have weighed the keys already.
        return f'{busiest}: try partition="balanced"' if partition == "hash" else busiest
    if partition in ("range", "spread"):
        return busiest
    key = key_label(skew["hot_keys"][0][0])
    fix = 'partition="spread"' if stage["job"]["can_combine"] else "a combiner, or a finer key"
    if stage["job"].get("joins"):
        fix = 'strategy="spread" or "broadcast"'
    return f'{busiest}, and the key "{key}" is too heavy for any one: try {fix}'
