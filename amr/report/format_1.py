"""Reports of format 1 stay as they were saved. Views and `predict` read them through `upgraded`."""

from collections import Counter, defaultdict
from typing import Any

from amr.cluster.topology import Topology
from amr.model.settings.network import Network, host_names
from amr.report.shape import Fields
from amr.report.skew import other_imbalances
from amr.report.timing import STARVED_SHARE
from amr.report.tracks import kind_of, number_of

_KINDS = ("map", "merge", "reduce")


def upgraded(report: Fields) -> Fields:
    """Return a report with the fields of format 2, as far as what it has can tell."""
    if report["format"] != 1:
        return report
    stages = [_with_new_fields(stage) | _stage_fields(stage) for stage in report["stages"]]
    run = _with_new_fields(report)
    crossed = sum(stage["counters"]["cross_rack_bytes"] for stage in stages)
    return run | {"stages": stages, "counters": run["counters"] | {"cross_rack_bytes": crossed}}


def _with_new_fields(part: Fields) -> dict[str, Any]:
    return dict(part) | {
        "clock": "real",
        "options": part["options"] | {"cluster": None, "costs": None, "backups": False},
        "seconds": part["seconds"] | {"wall": part["seconds"]["total"]},
        "counters": part["counters"] | {"cross_rack_bytes": 0, "backup_attempts": 0},
        "skew": part["skew"] | other_imbalances(part["reducers"]),
        "attempts": [{"backup": False, "queued_seconds": 0.0} | one for one in part["attempts"]],
        "links": {},
    }


def _stage_fields(stage: Fields) -> dict[str, Any]:
    options, senders = stage["options"], stage["replay"]["mappers"]
    hosts, mappers = host_names(options["mappers"], options["reducers"]), options["mappers"]
    merge = [[mappers + a, b, size_bytes] for a, b, size_bytes in stage["replay"]["merge"]]
    flow_bytes: Counter[tuple[str, str]] = Counter()
    for sender, row in enumerate(stage["traffic"]):
        flow_bytes.update({(hosts[sender], hosts[mappers + n]): size for n, size in enumerate(row)})
    flow_bytes.update({(hosts[a], hosts[mappers + b]): size for a, b, size in merge})
    crossed = 0
    if options["network"]:
        crossed = Topology(Network(**options["network"]), hosts).cross_rack_bytes(flow_bytes)
    busy = [sender for sender in senders if sender["offers"]]
    first_s = min((sender["first_offered"] for sender in busy), default=0.0)
    last_s = max((sender["last_received"] for sender in busy), default=0.0)
    combines = stage["job"]["can_combine"] and options["reducers"]
    return {
        "combined_by": options["combine"] if combines else "off",
        "lost_workers": [],
        "counters": stage["counters"] | {"cross_rack_bytes": crossed, "backup_attempts": 0},
        "timing": stage["timing"] | {"receiving": [[first_s, last_s]] * options["reducers"]},
        "replay": _recording(stage, hosts) | {"merge": merge},
    }


def _recording(stage: Fields, hosts: list[str]) -> dict[str, object]:
    """Give each task the bytes that its mapper offered by the CPU time at which it ended."""
    options = stage["options"]
    pools = stage["job"]["can_combine"] and options["combine"] in ("node", "auto")
    rows: defaultdict[str, dict[int, list[float]]] = defaultdict(dict)
    offers = [list(sender["offers"]) for sender in stage["replay"]["mappers"]]
    committed = [one for one in stage["attempts"] if one["outcome"] == "committed"]
    left_s: defaultdict[str, float] = defaultdict(float)
    for one in committed:
        left_s[one["worker"]] += one["cpu_seconds"]
    # Offers are timed on a clock that includes the sample, so they are matched from the end.
    ends_s = [
        max([left_s[hosts[host]], *(cpu_s for cpu_s, _ in own)]) for host, own in enumerate(offers)
    ]
    closes: dict[int, tuple[int, float, int, int]] = {}
    for one in sorted(committed, key=lambda one: one["start"]):
        kind, number = kind_of(one), number_of(one)
        host, sent_bytes = hosts.index(one["worker"]), 0
        left_s[one["worker"]] -= one["cpu_seconds"]
        use = stage["timing"]["map" if kind == "map" else "reduce"]
        seconds = one["cpu_seconds"]
        if use["cpu_share"] < STARVED_SHARE and not use["starved"]:  # It waited for its own I/O.
            waits_s = one["blocked_seconds"] + one.get("queued_seconds", 0.0)
            seconds = max(seconds, one["end"] - one["start"] - waits_s)
        if kind == "map":
            while offers[host] and offers[host][0][0] <= ends_s[host] - left_s[hosts[host]] + 1e-5:
                sent_bytes += offers[host].pop(0)[1]
            closes[host if pools else number] = host, 0.0, sent_bytes, number
        rows[kind][number] = [host, seconds, sent_bytes, 0]
    for close in closes.values():
        rows["map"][close[3]][2] = 0
    places = {number: place for place, number in enumerate(sorted(rows["map"]))}
    return {
        "sample": 0.0,
        "pools_splits": pools and options["reducers"] > 0,
        "closes": [[*close[:3], places[close[3]]] for close in closes.values()],
        "local": [0] * options["reducers"],
    } | {f"{kind}s": [row for _, row in sorted(rows[kind].items())] for kind in _KINDS}
