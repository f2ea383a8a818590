"""Where in the cluster each attempt ran: its rack, host and core. The trace and the page share it.

A report names an attempt's host and not its core, since cores are alike. So each attempt is given
the first core of its host that was free when it started.
"""

from dataclasses import dataclass, field

from amr.model.settings.cluster import Cluster
from amr.model.settings.network import Network, host_names
from amr.report.shape import Fields

# A report rounds times to microseconds, so an attempt can seem to start before the last one ended.
_ROUNDING_S = 2e-6


@dataclass
class HostTracks:
    """One host in one stage."""

    name: str
    rack: int
    cores: int
    speed: float
    tracks: list[list[Fields]] = field(default_factory=list)
    """Attempts that follow one another. Tracks beyond `cores` hold lost ones that were queued."""
    reducers: list[int] = field(default_factory=list)

    @property
    def label(self) -> str:
        """Text such as "host-3 (speed 0.2)"."""
        return self.name if self.speed == 1 else f"{self.name} (speed {self.speed:g})"


def network_of(report: Fields) -> Network | None:
    """Return the network that a run or a stage had."""
    network = report["options"]["network"]
    return Network(**network) if network else None


def hosts_of(report: Fields) -> list[str]:
    """Return the names of the hosts of a run or a stage."""
    options = report["options"]
    if cluster := options["cluster"]:
        return Cluster(cluster["hosts"]).names
    return host_names(options["mappers"], options["reducers"])


def kind_of(attempt: Fields) -> str:
    """Return "map" for an attempt of "map-3"."""
    return str(attempt["task"].partition("-")[0])


def number_of(attempt: Fields) -> int:
    """Return 3 for an attempt of "map-3"."""
    return int(attempt["task"].partition("-")[2])


def host_tracks(stage: Fields) -> list[HostTracks]:
    """Return the hosts of a stage, rack by rack."""
    options, names, network = stage["options"], hosts_of(stage), network_of(stage)
    cluster = options["cluster"] or {"cores": 1, "speeds": {}}
    hosts = {
        name: HostTracks(name, rack, cluster["cores"], cluster["speeds"].get(name, 1.0))
        for rack, members in enumerate(network.rack_members(names) if network else [names])
        for name in members
    }
    homes = names if options["cluster"] else names[options["mappers"] :]
    for reducer in range(options["reducers"]):
        hosts[homes[reducer % len(homes)]].reducers.append(reducer)
    for attempt in sorted(stage["attempts"], key=lambda one: (one["start"], one["end"])):
        name = attempt["worker"]
        tracks = hosts.setdefault(name, HostTracks(name, 0, 1, 1.0)).tracks
        free = (track for track in tracks if track[-1]["end"] <= attempt["start"] + _ROUNDING_S)
        if track := next(free, None):
            track.append(attempt)
        else:
            tracks.append([attempt])
    return list(hosts.values())
