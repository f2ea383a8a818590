"""The time of a recorded run on another network, machine, input size or number of hosts."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from amr.model.checks import check_count
from amr.model.errors import UsageError
from amr.model.settings.network import Network, as_network, host_names
from amr.model.settings.options import MOST_WORKERS
from amr.model.settings.units import format_size
from amr.report.plain import format_seconds
from amr.report.report import Report
from amr.report.saving import FilePath
from amr.report.text.summary import Fields, count_of, network_of
from amr.report.text.tables import paragraph

if TYPE_CHECKING:
    from amr.lab.replay import Target

_MOST_SCALE = 1e12


@dataclass(frozen=True)
class Prediction:
    """Figures that were predicted, not measured, and what they rest on."""

    seconds: float
    map_seconds: float
    network_seconds: float
    """The wait for the network after the map has ended."""
    reduce_seconds: float
    wire_bytes: int
    bottleneck: str
    assumptions: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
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
    core_per_worker: bool = False,
    scale: float = 1,
    mappers: int | None = None,
    reducers: int | None = None,
) -> Prediction:
    """Predict a run's time without running it again, from its report or the report's file.

    `network=None` is full speed. `core_per_worker` stands for a cluster on which no two workers
    share a core, which other numbers of `mappers` or `reducers` imply. `scale` multiplies the
    input.
    """
    from amr.lab.replay import Target, replay  # It loads NumPy.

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

    stages = report["stages"]
    targets = [
        Target(
            network_of(stage) if network == "recorded" else as_network(network),
            mappers or stage["options"]["mappers"],
            stage["options"]["reducers"] and (reducers or stage["options"]["reducers"]),
            scale,
            core_per_worker or bool(mappers or reducers),
        )
        for stage in stages
    ]
    hosts = {host for target in targets for host in host_names(target.mappers, target.reducers)}
    if isinstance(network, Network) and (strays := network.link_bytes_per_s.keys() - hosts):
        raise UsageError(f"links names {min(strays)}, and the predicted run has no such host.")

    parts = list(map(replay, stages, targets))
    between_s = report["seconds"]["total"] - sum(stage["seconds"]["total"] for stage in stages)
    assumptions = (text for texts in map(_assumptions, stages, targets) for text in texts)
    return Prediction(
        seconds=max(0.0, between_s) + sum(part.total_s for part in parts),
        map_seconds=sum(part.map_s for part in parts),
        network_seconds=sum(part.network_s for part in parts),
        reduce_seconds=sum(part.reduce_s for part in parts),
        wire_bytes=sum(part.wire_bytes for part in parts),
        bottleneck=max(parts, key=lambda part: part.total_s).bottleneck,
        assumptions=tuple(dict.fromkeys(assumptions)),
    )


def _assumptions(stage: Fields, target: "Target") -> Iterator[str]:
    options, counters = stage["options"], stage["counters"]
    yield (
        f"{count_of(target.mappers, 'mapper')} and {count_of(target.reducers, 'reducer')} on a "
        f"network at {target.network or 'full speed'}, with no other traffic."
    )
    if target.core_per_worker:
        yield "Each worker has a core to itself, as fast as the recorded one."
    else:
        yield f"The workers share {count_of(stage['timing']['cores'], 'core')}, as recorded."
    yield "Starting and finishing take as long as they did."
    chooses = options["combine"] == "auto" and stage["job"]["can_combine"]
    if chooses and target.network != network_of(stage):
        yield (
            'combine="auto" chooses as it did. On another network it may choose otherwise: '
            'record with "off" or "node" to be sure.'
        )
    if target.scale != 1:
        yield f"The input is {target.scale:,g} times as large, and so are all work and all bytes."
    if target.scale > 1 and stage["seconds"]["total"] < 2:
        yield "The recorded run is short, so fixed costs are scaled up too: record a larger input."
    if target.mappers != options["mappers"]:
        yield "There are enough splits to give every mapper an equal part."
    resized = target.scale != 1 or target.mappers != options["mappers"]
    if resized and counters["combine_input_records"]:
        kept = counters["shuffle_records"] / max(1, counters["map_output_records"])
        yield (
            f"Combining still leaves {kept:.1%} of the records. It would leave less of a larger "
            "part of the input per mapper, and more of a smaller one."
        )
    if target.reducers != options["reducers"]:
        yield "Records are of one size, and all keys but the heaviest fall evenly on the reducers."
    if counters["failed_attempts"]:
        yield "The attempts that failed would fail again."
