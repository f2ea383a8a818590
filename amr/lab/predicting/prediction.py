"""The time of a recorded run on another network, machine, input size or number of hosts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from statistics import fmean

from amr.cluster.layout import Layout
from amr.engine.pipeline import check_links
from amr.lab.predicting.limits import obstacle
from amr.lab.predicting.replay import Workload, replay
from amr.lab.predicting.resizing import resized
from amr.model.checks import check_count
from amr.model.errors import UsageError
from amr.model.settings.cluster import Cluster
from amr.model.settings.network import Network
from amr.model.settings.options import MOST_WORKERS, Options
from amr.model.settings.units import format_rate, format_size
from amr.report.format_1 import upgraded
from amr.report.plain import format_seconds
from amr.report.report import Report
from amr.report.saving import FilePath
from amr.report.shape import Fields
from amr.report.text.summary import count_of, describe_hosts
from amr.report.text.tables import paragraph
from amr.report.tracks import network_of

_MOST_DOUBT = 0.07
"""How far a prediction may lie from its kindest and its unkindest case."""
_NEGLIGIBLE_S = 0.025
_MOST_SCALE = 1e12


@dataclass(frozen=True)
class Prediction:
    """Figures that were predicted, not measured. `seconds` is the sum of the three after it."""

    seconds: float
    map_seconds: float
    network_seconds: float
    """The wait for the network after the map has ended."""
    reduce_seconds: float
    wire_bytes: int
    bottleneck: str
    assumptions: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, object]:
        """Return the fields, marked as predicted, in JSON's types."""
        return {"predicted": True, **asdict(self), "assumptions": list(self.assumptions)}

    def __str__(self) -> str:
        opening = paragraph(
            f"Predicted, not measured: {format_seconds(self.seconds)}, with "
            f"{format_seconds(self.map_seconds)} to map, {format_seconds(self.network_seconds)} "
            f"more for {format_size(self.wire_bytes)} to cross the network, and "
            f"{format_seconds(self.reduce_seconds)} to reduce. The bottleneck would be the "
            f"{self.bottleneck}."
        )
        items = ("- " + paragraph(text).replace("\n", "\n  ") for text in self.assumptions)
        return "\n".join([opening, "", "Assumptions:", *items])


def predict(
    report: Report | FilePath,
    *,
    network: Network | float | str | None = "recorded",
    core_per_worker: bool = True,
    scale: float = 1,
    mappers: int | None = None,
    reducers: int | None = None,
) -> Prediction:
    """Predict a run's time without running it again, from its report or the report's file.

    `network=None` is full speed, and `scale` multiplies the input. The time is that of the virtual
    clock, unless `core_per_worker=False` lets tasks wait for cores as long as they did. What the
    report cannot tell is refused, with the call that measures it.
    """
    if not isinstance(report, Report):
        if not isinstance(report, os.PathLike | str):
            raise UsageError(
                f"predict takes result.report or the path of a report, not {type(report).__name__}."
            )
        report = Report.load(report)
    if (
        isinstance(scale, bool)
        or not isinstance(scale, Real)
        or not 0 < float(scale) <= _MOST_SCALE
    ):
        raise UsageError(f"scale={scale!r} must be a number above 0 and up to {_MOST_SCALE:g}.")
    for name, count in (("mappers", mappers), ("reducers", reducers)):
        if count is not None:
            check_count(count, name, 1, MOST_WORKERS)

    stages = upgraded(report)["stages"]
    targets = [_target(stage, network, mappers, reducers) for stage in stages]
    check_links(targets)
    cases: list[list[Fields]] = [[], []]
    for stage, target in zip(stages, targets, strict=True):
        if reason := obstacle(stage, target, scale):
            raise _refusal(f"A report cannot tell {reason}", target, scale)
        layout = Layout.of(_target(stage, "recorded", None, None))
        workload = Workload.of(stage, layout, shares_cores=not core_per_worker)
        began_s = sum(part["seconds"]["total"] for part in cases[0])
        if scale == 1 and Layout.of(target) == layout:
            both = [replay(workload, target, began_s)] * 2
        else:
            workloads = (resized(workload, stage, target, scale, kindly=k) for k in (True, False))
            both = [replay(one, target, began_s) for one in workloads]
        for case, part in zip(cases, both, strict=True):
            case.append(part)
    least_s, most_s = sorted(sum(part["seconds"]["total"] for part in case) for case in cases)
    if (most_s - least_s) / 2 > max(_MOST_DOUBT * (most_s + least_s) / 2, _NEGLIGIBLE_S):
        spread = f"between {format_seconds(least_s)} and {format_seconds(most_s)}"
        raise _refusal(f"This report tells only that the time is {spread}", targets[0], scale)

    map_s, network_s, reduce_s = (
        fmean(_path_s(case, names) for case in cases)
        for names in (("start", "map"), ("network", "lag"), ("reduce", "finish"))
    )
    assumptions = (
        text
        for stage, target in zip(stages, targets, strict=True)
        for text in _assumptions(stage, target, scale, core_per_worker)
    )
    return Prediction(
        seconds=map_s + network_s + reduce_s,
        map_seconds=map_s,
        network_seconds=network_s,
        reduce_seconds=reduce_s,
        wire_bytes=sum(part["counters"]["shuffle_wire_bytes"] for part in cases[1]),
        bottleneck=max(cases[1], key=lambda part: part["seconds"]["total"])["bottleneck"],
        assumptions=tuple(dict.fromkeys(assumptions)),
    )


def _target(
    stage: Fields, network: Network | float | str | None, mappers: int | None, reducers: int | None
) -> Options:
    recorded = stage["options"]
    target = Options(
        clock="virtual",
        cluster=Cluster(**recorded["cluster"]) if recorded["cluster"] else None,
        network=network_of(stage) if network == "recorded" else network,
        mappers=mappers or recorded["mappers"],
        reducers=recorded["reducers"] and (reducers or recorded["reducers"]),
        memory=recorded["memory"],
        backups=recorded["backups"],
    )
    target.check_clock()
    return target


def _path_s(parts: Sequence[Fields], names: Sequence[str]) -> float:
    return float(sum(part["timing"]["critical_path"][name] for part in parts for name in names))


def _refusal(reason: str, target: Options, scale: float) -> UsageError:
    arguments = ["job", "source", 'clock="virtual"']
    if target.cluster:
        arguments[-1] = f"cluster=amr.Cluster({target.mappers}, cores={target.cluster.cores})"
    else:
        arguments.append(f"mappers={target.mappers}")
    arguments.append(f"reducers={target.reducers}")
    if network := target.links:
        is_plain = network == Network(network.bytes_per_s)
        arguments.append(
            f'network="{format_rate(network.bytes_per_s)}"' if is_plain else "network=network"
        )
    source = "" if scale == 1 else f", on a source {scale:,g} times as large"
    return UsageError(
        f"{reason}. Measure it on the virtual clock{source}, with the run's other options:\n"
        f"amr.run({', '.join(arguments)})"
    )


def _assumptions(
    stage: Fields, target: Options, scale: float, core_per_worker: bool
) -> Iterator[str]:
    yield (
        f"{describe_hosts(target.to_dict())} on a network at {target.links or 'full speed'}, "
        "with no other traffic."
    )
    if core_per_worker:
        yield "Each task has a core to itself, as fast as the recorded one."
    else:
        yield f"The workers share {count_of(stage['timing']['cores'], 'core')}, as recorded."
    yield "Starting and stopping processes takes no time."
    if scale != 1:
        yield f"The input is {scale:,g} times as large, and otherwise like the recorded one."
    if stage["counters"]["failed_attempts"]:
        yield "The attempts that failed would not fail again."
