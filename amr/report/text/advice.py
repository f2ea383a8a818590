"""What to try next, for each bottleneck of a stage.

Each function yields the remedies that apply, the most promising first, and the summary shows the
first. A remedy names only what this job, on this clock and cluster, would accept.
"""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from amr.model.settings.units import format_rate
from amr.report.plain import format_seconds, key_label, printable
from amr.report.shape import Fields
from amr.report.skew import SKEWED, imbalance
from amr.report.timing import STARVED_SHARE
from amr.report.tracks import kind_of, network_of, number_of

_COMPRESSIBLE = 0.85
"""Compression is worth a try if it leaves less than this share of the bytes."""
_LEAST_GAIN = 0.15
"""A remedy that could win only a smaller share of the time, or of the records, is left out."""
_SKEWED_CPU = 1.5
"""Measured CPU time is noisier than counts."""


def for_network(stage: Fields) -> Iterator[str]:
    """Yield ways to send less, then ways to spread the bytes over more links, then wider links."""
    options, network = stage["options"], network_of(stage)
    owner, _, side = str(stage["timing"]["busiest_link"]).rpartition(" ")
    is_rack, cluster = owner.startswith("rack-"), options["cluster"]
    if network and not is_rack and (rate := network.host_bytes_per_s(owner)) < network.bytes_per_s:
        yield (
            f"That link has only {format_rate(rate)}, where the usual rate is "
            f"{format_rate(network.bytes_per_s)}: try a faster one for {printable(owner)}"
        )
    if stage["replay"].get("broadcast") and not options["reducers"]:
        yield 'The right side of the join went to every host: try strategy="spread"'
    if is_rack:
        yield from _combining_in_racks(stage)
    yield from _combining(stage)
    if options["compression"] == "none" and (stage.get("zstd_ratio") or 1) < _COMPRESSIBLE:
        yield f'A sample shrank to {stage["zstd_ratio"]:.0%} of its size: try compression="zstd"'
    if is_rack and network:
        if network.oversubscription > 1 and owner not in network.link_bytes_per_s:
            yield "Try a lower oversubscription"
        yield f"Try a faster uplink for {printable(owner)}"
    elif side == "downlink":
        yield from _skew(stage, ("wire_bytes",))
        has_free_hosts = not cluster or options["reducers"] < cluster["hosts"]
        if has_free_hosts and (
            more := _more_reducers(stage, cluster["hosts"] if cluster else None)
        ):
            yield f"Each reducer adds a link: try reducers={more}"
    elif (uneven := imbalance([sum(row) for row in stage["traffic"]])) >= SKEWED:
        if not (cluster and cluster["speeds"]):
            yield f"It sent {uneven:.1f} times the mean: try a smaller split_size"
    elif not cluster:
        yield f"Each mapper adds a link: try mappers={2 * options['mappers']}"
    # More hosts spare a link only of bytes that a combiner on each host would not have removed.
    if (
        cluster
        and cluster["hosts"] == options["reducers"]
        and not stage["counters"]["combine_input_records"]
    ):
        more = 2 * cluster["hosts"]
        yield f"Each host adds a link: try a cluster with hosts={more} and reducers={more}"
    yield "Try a faster network"


def for_map(stage: Fields) -> Iterator[str]:
    """Yield ways to keep every core busy, then to do less work, then to have more cores."""
    options, timing = stage["options"], stage["timing"]
    cores = options["cluster"]["cores"] if options["cluster"] else 1
    yield from _slow_host(stage)
    # A slow host's tasks are long for another reason than their size.
    seconds = [
        (one["end"] - one["start"] - one["blocked_seconds"]) * _speed(stage, one["worker"])
        for one in _committed(stage, "map")
    ]
    if len(seconds) < options["mappers"] * cores or timing["map"]["workers"] < options["mappers"]:
        idle = "cores" if options["cluster"] else "mappers"
        yield f"Some {idle} had no split: try a smaller split_size"
    if seconds and max(seconds) > max(3 * median(seconds), timing["critical_path"]["map"] / 2):
        yield f"One split alone took {format_seconds(max(seconds))}: try a smaller split_size"
    more = _more_cores(stage, "mappers")
    yield from _waiting(stage, "map", more)
    if stage["clock"] == "real" and options["mappers"] < timing["cores"]:
        yield f"Try mappers={timing['cores']}"
    if stage["job"]["maps_records"] and not options["costs"]:
        yield "The job maps one record at a time: try map_batches"
    if stage["clock"] == "virtual":
        yield f"Every core had work: try {more}"
    yield "Every core has a worker, so it would take more cores to go faster"


def for_reduce(stage: Fields) -> Iterator[str]:
    """Yield ways to even out the reducers, then to have more of them, then to do less work."""
    options, is_real = stage["options"], stage["clock"] == "real"
    yield from _slow_host(stage)
    cores = stage["timing"]["cores"] if is_real or options["cluster"] else None
    # Where reducers queue for cores, the busiest one may be a small part of the time.
    longest_s = max((one["end"] - one["start"] for one in _committed(stage, "reduce")), default=0)
    if longest_s >= stage["timing"]["critical_path"]["reduce"] / 2:
        yield from _costly_keys(stage)
        yield from _skew(stage, ("records", "wire_bytes"))
    elif cores and options["reducers"] > max(cores, stage["counters"]["reduce_input_groups"]):
        yield f"There are more reducers than keys: try reducers={cores}"
    if stage["counters"]["spilled_records"] and not options["costs"]:
        yield "Records were spilled to disk: try more memory"
    more = _more_reducers(stage, cores)
    yield from _waiting(stage, "reduce", f"reducers={more or 2 * options['reducers']}")
    yield from _combining(stage)
    if more:
        yield f"Try reducers={more}"
    if stage["job"]["reduces_in_python"] and not options["costs"]:
        yield "Try an aggregator, if one does what the reduce function does"
    if cores and options["reducers"] < cores:
        yield "There are too few keys for more reducers: try a finer key"
    if options["cluster"]:
        if more := _more_reducers(stage, 2 * stage["timing"]["cores"]):
            yield f"Every core had work: try {_more_cores(stage, 'reducers')} and reducers={more}"
        yield "Every core had work, so it would take faster hosts"
    yield "Every core has a worker, so it would take more cores to go faster"


def _committed(stage: Fields, kind: str) -> list[Fields]:
    return [a for a in stage["attempts"] if a["outcome"] == "committed" and kind_of(a) == kind]


def _speed(stage: Fields, host: str) -> float:
    cluster = stage["options"]["cluster"]
    return float(cluster["speeds"].get(host, 1)) if cluster else 1.0


def _more_cores(stage: Fields, workers: str) -> str:
    if cluster := stage["options"]["cluster"]:
        return f"a cluster with cores={2 * cluster['cores']}"
    return f"{workers}={2 * stage['options'][workers]}"


def _more_reducers(stage: Fields, most: int | None) -> int | None:
    """Return a larger number of reducers for which there are keys, if there is one."""
    reducers, keys = stage["options"]["reducers"], stage["counters"]["reduce_input_groups"]
    more = min(keys, 4 * reducers, most or 2 * reducers)
    return int(more) if more > reducers else None


def _waiting(stage: Fields, phase: str, more: str) -> Iterator[str]:
    if (share := stage["timing"][phase]["cpu_share"]) < STARVED_SHARE:
        yield (
            f"Its workers computed for only {share:.0%} of that time, so they were waiting, most "
            f"likely for I/O: try {more}"
        )


def _slow_host(stage: Fields) -> Iterator[str]:
    """Blame a slow host for the time by which it ended each kind of task after the usual hosts."""
    late_s: defaultdict[str, float] = defaultdict(float)
    # A backup that won was still late because of the host on which its task began.
    origins = {one["task"]: one["worker"] for one in stage["attempts"] if not one["backup"]}
    for kind in ("map", "combine", "merge", "reduce"):
        ends = [
            (one["end"], origins.get(one["task"], "") if one["backup"] else one["worker"])
            for one in _committed(stage, kind)
        ]
        usual_s = [end_s for end_s, host in ends if _speed(stage, host) >= 1]
        if usual_s:
            last_s, host = max(ends)
            late_s[host] += last_s - max(usual_s)
    if sum(late_s.values()) > _LEAST_GAIN * stage["seconds"]["total"]:
        host = max(late_s, key=late_s.__getitem__)
        cause = (
            f"The others waited {format_seconds(late_s[host])} for {printable(host)}, "
            f"whose speed is {_speed(stage, host):g}"
        )
        if stage["options"]["backups"]:
            yield f"{cause}, in spite of backups: try a cluster without it"
        yield f"{cause}: try backups=True"


def _copies_per_key(stage: Fields) -> float:
    received = sum(load["records"] for load in stage["reducers"])
    return float(received / max(1, stage["counters"]["reduce_input_groups"]))


def _combining(stage: Fields) -> Iterator[str]:
    """A key that arrived more often than there are senders must have repeated within one."""
    options, job, copies = stage["options"], stage["job"], _copies_per_key(stage)
    senders = max(1, stage["timing"]["map"]["workers"])
    is_sure = copies * (1 - _LEAST_GAIN) > senders
    has_combined = stage["counters"]["combine_input_records"] > 0
    # On the real clock, "auto" decides early, from a few records. On the virtual one it sees all.
    was_declined = stage["clock"] == "real" and not has_combined
    if not has_combined:
        repeated = sum(max(0, count - senders) for _, count in stage["skew"]["hot_keys"])
        is_sure |= repeated > _LEAST_GAIN * stage["counters"]["map_output_records"]
    arrived = f"Each key arrived {copies:,.0f} times on average" if copies >= 2 else "Keys repeat"
    if not job["can_combine"]:
        if is_sure and job["reduces_in_python"]:
            yield f"{arrived}: try a combiner or aggregator"
    elif is_sure and (options["combine"] in ("off", "task") or was_declined):
        yield f'{arrived}: try combine="node"'
    elif options["combine"] == "off" and copies >= 2:
        yield f'{arrived}: try combine="auto"'


def _combining_in_racks(stage: Fields) -> Iterator[str]:
    options, network, copies = stage["options"], network_of(stage), _copies_per_key(stage)
    was_weighed = options["combine"] == "rack" or (
        options["combine"] == "auto" and options["cluster"]
    )
    if network and stage["job"]["can_combine"] and not was_weighed:
        racks = network.rack_count
        if min(copies, stage["timing"]["map"]["workers"]) >= 1.5 * racks:
            clock = ' with clock="virtual"' * (stage["clock"] == "real")
            yield (
                f"Each key arrived {copies:,.0f} times on average, from {racks} racks: "
                f'try combine="rack"{clock}'
            )


def _skew(stage: Fields, measures: tuple[str, ...]) -> Iterator[str]:
    """Name the reducer that is furthest above the mean in one of these, and a better placement."""
    skew, job, partition = stage["skew"], stage["job"], stage["options"]["partition"]
    columns = {name: [load[name] for load in stage["reducers"]] for name in measures}
    measure = max(columns, key=lambda name: imbalance(columns[name]))
    loads = columns[measure]
    if imbalance(loads) < SKEWED:
        return
    number, unit = loads.index(max(loads)), measure.removeprefix("wire_")
    busiest = f"Reducer {number} got {imbalance(loads):.1f} times the mean of {unit}"
    is_hot = skew["floor"] >= SKEWED and skew["hot_keys"]
    if is_hot:
        busiest += f', and the key "{key_label(skew["hot_keys"][0][0])}" is too heavy for any one'
    # Other partitioners are chosen for where they put a key, or have weighed the keys already.
    if partition not in ("hash", "balanced"):
        yield busiest + ": try a finer key" * bool(is_hot)
    if job.get("joins"):
        yield f'{busiest}: try strategy="spread"'
    if partition == "hash" and not is_hot and stage["reducers"][number]["groups"] > 1:
        yield f'{busiest}: try partition="balanced"'
    if not job["can_combine"]:
        yield f"{busiest}: try a combiner, or a finer key"
    elif is_hot or stage["reducers"][number]["groups"] == 1:
        yield f'{busiest}: try partition="spread"'


def _costly_keys(stage: Fields) -> Iterator[str]:
    """No partitioner knows what a key costs to reduce, so this skew has other remedies."""
    work_s = {
        number_of(a): a["cpu_seconds"] * _speed(stage, a["worker"])
        for a in _committed(stage, "reduce")
    }
    uneven = imbalance(list(work_s.values()))
    if uneven >= _SKEWED_CPU * max(stage["skew"]["imbalance"], stage["skew"]["imbalance_bytes"]):
        number = max(work_s, key=work_s.__getitem__)
        cause = f"Reducer {number} used {uneven:.1f} times the mean of CPU time, on costly keys"
        cores = stage["timing"]["cores"] if stage["clock"] == "real" else None
        if stage["reducers"][number]["groups"] > 1 and (more := _more_reducers(stage, cores)):
            yield f"{cause}: try reducers={more}, which parts them"
        yield f"{cause}: try a finer key, or a cheaper reduce for them"
