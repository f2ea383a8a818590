"""The emulated network, as users describe it."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from amr.model.checks import check_count, explains_arguments
from amr.model.errors import UsageError
from amr.model.settings.units import format_rate, parse_rate, parse_seconds

Rate = float | str
RateSteps = tuple[tuple[float, float], ...]
"""(time_s, bytes_per_s) in the order of time. Each rate holds until the next."""

RACK_NAME = re.compile(r"rack-(0|[1-9]\d*)")
_MOST_SHOWN = 3


def host_names(mappers: int, reducers: int) -> list[str]:
    """Return every host of a run, in the order in which they are dealt into racks."""
    return [f"mapper-{n}" for n in range(mappers)] + [f"reducer-{n}" for n in range(reducers)]


def rack_names(racks: int) -> list[str]:
    """Return the names by which `links` knows the racks."""
    return [f"rack-{n}" for n in range(racks)]


@explains_arguments
@dataclass(frozen=True)
class Network:
    """Every host has a full-duplex link of `rate` to its rack's switch.

    `racks` is a number, into which the hosts are dealt round-robin, or a list of each rack's hosts.
    A rack's uplink carries `rate` times its number of hosts, divided by `oversubscription`.
    `links` gives a host or a rack ("rack-0") a rate of its own, or rates that change at times from
    the run's start: `{0: "1Gbit/s", "2s": "10Mbit/s"}`. Flows share links max-min fairly, and a
    segment arrives `latency` after its last byte has left.
    """

    rate: Rate = field(compare=False)
    _: KW_ONLY
    latency: float | str = field(default=0, compare=False)
    racks: int | Sequence[Sequence[str]] = 1
    oversubscription: float = 1
    # A Mapping's key type is invariant, so no narrower one accepts both {0: ...} and {"2s": ...}.
    links: Mapping[str, Rate | Mapping[Any, Rate]] | None = field(default=None, compare=False)

    bytes_per_s: float = field(init=False, repr=False)
    latency_s: float = field(init=False, repr=False)
    link_bytes_per_s: Mapping[str, RateSteps] = field(init=False, repr=False, hash=False)

    def __post_init__(self) -> None:
        if (
            not isinstance(self.oversubscription, int | float)
            or not 1 <= self.oversubscription < 1e9
        ):
            raise UsageError(
                f"oversubscription={self.oversubscription!r} must be a number of at least 1."
            )
        links = {} if self.links is None else self.links
        if not isinstance(links, Mapping) or not all(isinstance(name, str) for name in links):
            raise UsageError(
                f"links={links!r} must map hosts or racks to rates, "
                'as in {"reducer-0": "10Mbit/s"}.'
            )
        rates = {name: _parse_steps(rate, f"links[{name!r}]") for name, rate in links.items()}
        object.__setattr__(self, "racks", _parse_racks(self.racks))
        object.__setattr__(self, "bytes_per_s", parse_rate(self.rate, "network"))
        object.__setattr__(self, "latency_s", parse_seconds(self.latency, "latency"))
        object.__setattr__(self, "link_bytes_per_s", rates)

    @property
    def rack_count(self) -> int:
        """The number of racks, however they were given."""
        return self.racks if isinstance(self.racks, int) else len(self.racks)

    def rack_members(self, hosts: Sequence[str]) -> list[list[str]]:
        """Return each rack's hosts among these. A job of a chain may leave a listed rack empty."""
        if isinstance(self.racks, int):
            return [list(hosts[rack :: self.racks]) for rack in range(min(self.racks, len(hosts)))]
        present = set(hosts)
        return [[host for host in rack if host in present] for rack in self.racks]

    def rate_steps(self, name: str, usual_bytes_per_s: float) -> RateSteps:
        """Return a host's or rack's rates from time 0. It has the usual one until `links` says."""
        steps = self.link_bytes_per_s.get(name, ())
        return steps if steps and steps[0][0] == 0 else ((0.0, usual_bytes_per_s), *steps)

    def host_bytes_per_s(self, host: str) -> float:
        """Return the lowest rate that one host's link ever has."""
        return min(rate for _, rate in self.rate_steps(host, self.bytes_per_s))

    def check_hosts(self, hosts: Collection[str]) -> None:
        """Refuse a name that is no host or rack of the run, and a host that is in no rack."""
        known = dict.fromkeys(hosts)
        if clash := next(filter(RACK_NAME.fullmatch, known), None):
            raise UsageError(f"A host cannot be called {clash!r}, which is a rack's name.")
        if not isinstance(self.racks, int):
            members = dict.fromkeys(host for rack in self.racks for host in rack)
            if strays := [host for host in members if host not in known]:
                raise UsageError(
                    f"racks names {_some(strays)}, but the hosts are {_describe_hosts(known)}."
                )
            if left_out := [host for host in known if host not in members]:
                raise UsageError(f"racks leaves out {_some(left_out)}. Put every host in a rack.")
        racks = dict.fromkeys(rack_names(len(self.rack_members(list(known)))))
        if strays := [n for n in self.link_bytes_per_s if n not in known and n not in racks]:
            raise UsageError(
                f"links names {_some(strays)}, but the hosts are {_describe_hosts(known)}, "
                f"in {_describe_hosts(racks)}."
            )

    def without_effect(self, hosts: Collection[str]) -> list[str]:
        """Return a sentence for each setting that changes nothing on these hosts."""
        if len(hosts) < 2:
            return ["The network has no effect: traffic within the one host crosses no link."]
        racks = self.rack_members(list(hosts))
        names = [name for name, rack in zip(rack_names(len(racks)), racks, strict=True) if rack]
        own_rate = {name for name, steps in self.link_bytes_per_s.items() if steps[0][0] == 0}
        sentences = []
        oversubscription = f"oversubscription={self.oversubscription:g} has no effect"
        if len(names) == 1:
            reason = "with one rack, no traffic crosses a rack's uplink. Set racks to 2 or more."
            if self.oversubscription != 1:
                sentences.append(f"{oversubscription}: {reason}")
            if names[0] in self.link_bytes_per_s:
                sentences.append(f"links[{names[0]!r}] has no effect: {reason}")
        elif self.oversubscription != 1 and own_rate.issuperset(names):
            sentences.append(f"{oversubscription}: links gives every rack's uplink its own rate.")
        if self.rack_count > len(hosts):
            sentences.append(
                f"Only {len(names)} of the {self.rack_count} racks have an effect: "
                f"there are {len(hosts)} hosts."
            )
        if own_rate.issuperset(hosts) and (len(names) == 1 or own_rate.issuperset(names)):
            sentences.append(
                f"The rate of {format_rate(self.bytes_per_s)} has no effect: "
                "links gives every link its own."
            )
        return sentences

    def to_dict(self) -> dict[str, object]:
        """Return the arguments that build this network again, as JSON, in bytes and seconds."""
        return {
            "rate": self.bytes_per_s,
            "latency": self.latency_s,
            "racks": self.racks if isinstance(self.racks, int) else list(map(list, self.racks)),
            "oversubscription": self.oversubscription,
            "links": {
                name: {repr(time_s): rate for time_s, rate in steps}
                if steps[-1][0]
                else steps[0][1]
                for name, steps in self.link_bytes_per_s.items()
            },
        }

    def __str__(self) -> str:
        parts = [format_rate(self.bytes_per_s)]
        if self.latency_s:
            parts.append(f"{self.latency_s * 1000:g} ms")
        if self.rack_count > 1:
            parts.append(f"{self.rack_count} racks at {self.oversubscription:g}:1")
        links = [f"{name} {_describe_steps(s)}" for name, s in self.link_bytes_per_s.items()]
        return ", ".join([*parts, _some(links)] if links else parts)


def as_network(network: Network | Rate | None) -> Network | None:
    """Accept a bare rate wherever a network is expected."""
    return network if network is None or isinstance(network, Network) else Network(network)


def _parse_racks(racks: object) -> int | tuple[tuple[str, ...], ...]:
    if not isinstance(racks, list | tuple):
        return check_count(racks, "racks", 1)
    example = 'as in racks=[["host-0", "host-1"], ["host-2"]]'
    if not racks:
        raise UsageError(f"racks={racks!r} must be a number, or list each rack's hosts, {example}.")
    for number, rack in enumerate(racks):
        if not (isinstance(rack, list | tuple) and rack and all(isinstance(h, str) for h in rack)):
            raise UsageError(f"racks[{number}]={rack!r} must be a list of host names, {example}.")
    counts = Counter(host for rack in racks for host in rack)
    if repeated := [host for host, count in counts.items() if count > 1]:
        raise UsageError(f"racks names {_some(repeated)} more than once. A host is in one rack.")
    return tuple(map(tuple, racks))


def _parse_steps(rates: Rate | Mapping[float | str, Rate], name: str) -> RateSteps:
    if not isinstance(rates, Mapping):
        return ((0.0, parse_rate(rates, name)),)
    if not rates:
        raise UsageError(f'{name} is empty. Map times to rates: {{0: "1Gbit/s", "2s": "5Mbit/s"}}.')
    steps: dict[float, float] = {}
    for time, rate in rates.items():
        time_s = parse_seconds(time, f"A key of {name}")
        if time_s in steps:
            raise UsageError(f"{name} has two rates for {time_s:g} s. Keep one.")
        steps[time_s] = parse_rate(rate, f"{name}[{time!r}]" if time_s else name)
    return tuple(sorted(steps.items()))


def _describe_steps(steps: RateSteps) -> str:
    if len(steps) > _MOST_SHOWN:
        rates = [rate for _, rate in steps]
        return f"between {format_rate(min(rates))} and {format_rate(max(rates))}"
    return " then ".join(
        format_rate(rate) + (f" from {time_s:g} s" if time_s else "") for time_s, rate in steps
    )


def _describe_hosts(names: Collection[str]) -> str:
    """Return text such as "mapper-0 to mapper-7, reducer-0"."""
    families: dict[str, list[str]] = {}
    for name in names:
        families.setdefault(name.rpartition("-")[0] or name, []).append(name)
    parts = []
    for prefix, family in families.items():
        if len(family) > 2 and set(family) == {f"{prefix}-{n}" for n in range(len(family))}:
            parts.append(f"{prefix}-0 to {prefix}-{len(family) - 1}")
        else:
            parts += sorted(family)
    return _some(parts, most=8)


def _some(texts: Sequence[str], most: int = _MOST_SHOWN) -> str:
    more = f" and {len(texts) - most:,} more" if texts[most:] else ""
    return ", ".join(texts[:most]) + more
