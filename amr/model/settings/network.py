"""The emulated network, as users describe it."""

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from amr.model.checks import check_count, explains_arguments
from amr.model.errors import UsageError
from amr.model.settings.units import format_rate, parse_rate, parse_seconds

HOST_NAME = re.compile(r"(mapper|reducer)-(0|[1-9]\d*)")


def host_names(mappers: int, reducers: int) -> list[str]:
    """Return every host of a run, in the order in which they are dealt into racks."""
    return [f"mapper-{n}" for n in range(mappers)] + [f"reducer-{n}" for n in range(reducers)]


@explains_arguments
@dataclass(frozen=True)
class Network:
    """Every worker is a host with a full-duplex link of `rate` to its rack's switch.

    Hosts are dealt round-robin into `racks`. A rack's uplink carries its hosts' total rate divided
    by `oversubscription`. `links` overrides the rate of single hosts. Flows share links max-min
    fairly, and a segment arrives `latency` after its last byte has left.
    """

    rate: float | str = field(compare=False)
    _: KW_ONLY
    latency: float | str = field(default=0, compare=False)
    racks: int = 1
    oversubscription: float = 1
    links: Mapping[str, float | str] | None = field(default=None, compare=False)

    bytes_per_s: float = field(init=False, repr=False)
    latency_s: float = field(init=False, repr=False)
    link_bytes_per_s: Mapping[str, float] = field(init=False, repr=False, hash=False)

    def __post_init__(self) -> None:
        check_count(self.racks, "racks", 1)
        if (
            not isinstance(self.oversubscription, int | float)
            or not 1 <= self.oversubscription < 1e9
        ):
            raise UsageError(
                f"oversubscription={self.oversubscription!r} must be a number of at least 1."
            )
        links = self.links or {}
        if not isinstance(links, Mapping) or not all(HOST_NAME.fullmatch(str(h)) for h in links):
            raise UsageError(
                f'links={links!r} must map hosts to rates, as in {{"reducer-0": "10Mbit/s"}}.'
            )
        rates = {host: parse_rate(rate, f"links[{host!r}]") for host, rate in links.items()}
        object.__setattr__(self, "bytes_per_s", parse_rate(self.rate, "network"))
        object.__setattr__(self, "latency_s", parse_seconds(self.latency, "latency"))
        object.__setattr__(self, "link_bytes_per_s", rates)

    def host_bytes_per_s(self, host: str) -> float:
        """Return the rate of one host's link."""
        return self.link_bytes_per_s.get(host, self.bytes_per_s)

    def to_dict(self) -> dict[str, Any]:
        """Return the arguments that build this network again, in bytes and seconds."""
        return {
            "rate": self.bytes_per_s,
            "latency": self.latency_s,
            "racks": self.racks,
            "oversubscription": self.oversubscription,
            "links": dict(self.link_bytes_per_s),
        }

    def __str__(self) -> str:
        parts = [format_rate(self.bytes_per_s)]
        if self.latency_s:
            parts.append(f"{self.latency_s * 1000:g} ms")
        if self.racks > 1:
            parts.append(f"{self.racks} racks at {self.oversubscription:g}:1")
        parts += [f"{host} {format_rate(rate)}" for host, rate in self.link_bytes_per_s.items()]
        return ", ".join(parts)


def as_network(network: Network | float | str | None) -> Network | None:
    """Accept a bare rate wherever a network is expected."""
    return network if network is None or isinstance(network, Network) else Network(network)
