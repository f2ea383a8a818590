"""A run in a few sentences: what set its time, and what to try."""

from collections.abc import Iterator

from amr.model.settings.cluster import Cluster
from amr.model.settings.units import format_size
from amr.report.plain import format_seconds, printable
from amr.report.shape import Fields
from amr.report.text import advice
from amr.report.timing import is_lagging, longer_phase
from amr.report.tracks import hosts_of, network_of


def describe_setting(report: Fields) -> str:
    """Return a run's main options as one line."""
    options = report["options"]
    parts = [
        _map_side(options),
        count_of(options["reducers"], "reducer"),
        *(f"{name} {options[name]}" for name in ("combine", "partition", "compression")),
        f"network {network_of(report) or 'at full speed'}",
        *["backups"] * options["backups"],
        f"{report['clock']} clock",
    ]
    return printable(", ".join(parts))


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
    stages, seconds = report["stages"], report["seconds"]
    stage = max(stages, key=lambda stage: stage["seconds"]["total"])
    took = f"The run took {format_seconds(seconds['total'])}"
    if report["clock"] == "virtual":
        took += f" on the virtual clock ({format_seconds(seconds['wall'])} on this machine)"
    if len(stages) > 1:
        took += f", of which job {stages.index(stage) + 1} of {len(stages)} took the most"
    match stage["bottleneck"]:
        case "network":
            verdict = _network(stage)
        case "map" | "reduce" as phase:
            verdict = _phase(report, stage, phase)
        case _:
            verdict = _host(stage)
    # What one job of a chain has no use for, another may have.
    first, *others = (list(_without_effect(stage)) for stage in stages)
    notes = [printable(note) for note in first if all(note in notes for notes in others)]
    return " ".join([f"{took}.", verdict, *notes])


def _network(stage: Fields) -> str:
    bound_s, network = stage["seconds"]["shuffle_bound"] or 0.0, network_of(stage)
    if network and network.latency_s > bound_s:
        return (
            f"The network is the bottleneck: its latency of {format_seconds(network.latency_s)} "
            f"outweighs the {format_seconds(bound_s)} that the bytes need. Try a lower latency."
        )
    return (
        f"The network is the bottleneck: {format_size(stage['counters']['shuffle_wire_bytes'])} "
        f"crossed it, and the {printable(stage['timing']['busiest_link'])} alone needs "
        f"{format_seconds(bound_s)}. {next(advice.for_network(stage))}."
    )


def _phase(report: Fields, stage: Fields, phase: str) -> str:
    paths = [stage["timing"]["critical_path"] for stage in report["stages"]]
    working_s = sum(path[part] for path in paths for part in ("map", "network", "lag", "reduce"))
    if report["clock"] == "real" and working_s < report["seconds"]["total"] / 2:
        remedy = "Starting and stopping took longer than the work: time a larger input"
    else:
        remedy = next(advice.for_map(stage) if phase == "map" else advice.for_reduce(stage))
    seconds = format_seconds(stage["timing"]["critical_path"][phase])
    return f"The {phase} is the bottleneck, at {seconds}. {remedy}."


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


def _without_effect(stage: Fields) -> Iterator[str]:
    """Yield a sentence for each setting that changed nothing in a stage."""
    options, network = stage["options"], network_of(stage)
    if network and not options["reducers"] and not stage["counters"]["shuffle_wire_bytes"]:
        yield "The network had no effect: a job without reducers sends nothing."
    elif network:
        yield from network.without_effect(hosts_of(stage))
    if options["combine"] not in ("auto", "off"):
        combine = f'combine="{options["combine"]}"'
        if not options["reducers"]:
            yield f"{combine} had no effect: the job has no reducers."
        elif not stage["job"]["can_combine"]:
            yield f"{combine} had no effect: the job has no combiner and no aggregator."
        elif options["combine"] == "rack" and not (network and network.rack_count > 1):
            yield f"{combine} spared no uplink: all hosts are in one rack. Give the network racks."
    if options["backups"] and not stage["counters"]["backup_attempts"]:
        yield "backups=True had no effect: no task lagged while a core was idle."
    speeds = options["cluster"]["speeds"] if options["cluster"] else {}
    if speeds and not any(attempt["worker"] in speeds for attempt in stage["attempts"]):
        yield "speeds had no effect: no task ran on those hosts."
