"""The links of an emulated cluster, and which of them a flow crosses. Needs no NumPy."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amr.model.settings.network import Network, RateSteps, rack_names

MOST_FLOWS = 1_000_000
"""Pairs of a sender and a receiver. The fabric's time and memory grow with them."""


class Shares(NamedTuple):
    """The least bytes a second that a host gets on each kind of link when all hosts send."""

    host: float
    rack: float
    """A rack's uplink divided by its hosts. Infinite with one rack."""


class Topology:
    """One-way links, by number: an uplink and a downlink for each host, then for each rack.

    Host `n` sends on link `2n` and receives on `2n + 1`. Racks are numbered on from the last host.
    """

    def __init__(self, network: Network, hosts: Sequence[str]) -> None:
        self.host_numbers = {host: number for number, host in enumerate(hosts)}
        self.racks = network.rack_members(hosts)
        self._rack_of = {host: n for n, rack in enumerate(self.racks) for host in rack}
        self.longest_path = 4 if sum(map(bool, self.racks)) > 1 else 2
        self._owners = [*hosts, *rack_names(len(self.racks))]
        usual_rates = [network.bytes_per_s] * len(hosts) + [
            network.bytes_per_s * max(1, len(rack)) / network.oversubscription
            for rack in self.racks
        ]
        owner_steps = map(network.rate_steps, self._owners, usual_rates)
        self.rate_steps = [steps for steps in owner_steps for _ in range(2)]
        """Each link's rates over time."""
        self.bytes_per_s = [max(rate for _, rate in steps) for steps in self.rate_steps]
        """Each link's highest rate."""

    def rack_of(self, host: str) -> int:
        """Return the host's place in `racks`."""
        return self._rack_of[host]

    def path(self, sender: str, receiver: str) -> tuple[int, ...]:
        """Return the links crossed: none within a host, two within a rack, four between racks."""
        if sender == receiver:
            return ()
        ends = (2 * self.host_numbers[sender], 2 * self.host_numbers[receiver] + 1)
        source, target = self._rack_of[sender], self._rack_of[receiver]
        if source == target:
            return ends
        return (*ends, self._rack_uplink(source), self._rack_uplink(target) + 1)

    def name(self, link: int) -> str:
        """Return text such as "reducer-0 downlink"."""
        return f"{self._owners[link // 2]} {'downlink' if link % 2 else 'uplink'}"

    def slowest_shares(self) -> Shares:
        """Return the least that any host gets on its own link, and on its rack's, at any time."""
        lowest = [min(rate for _, rate in steps) for steps in self.rate_steps]
        rack_shares = [
            lowest[self._rack_uplink(n)] / len(rack) for n, rack in enumerate(self.racks) if rack
        ]
        return Shares(
            host=min(lowest[: self._rack_uplink(0)]),
            rack=min(rack_shares) if len(rack_shares) > 1 else math.inf,
        )

    def slowest_share_bytes_per_s(self) -> float:
        """Return the least rate that a host gets on any link on its way out when all hosts send."""
        return min(self.slowest_shares())

    def busiest(
        self, flow_bytes: Mapping[tuple[str, str], float], start_s: float | None = None
    ) -> tuple[str, float]:
        """Return the link that this traffic keeps busy for longest, and the seconds it needs.

        No way of sharing the links can deliver the traffic sooner. `start_s` is when the first byte
        is offered. Without it, a link whose rate changes is taken at its highest.
        """
        link_bytes = [0.0] * len(self.bytes_per_s)
        for (sender, receiver), size_bytes in flow_bytes.items():
            for link in self.path(sender, receiver):
                link_bytes[link] += size_bytes
        seconds = [
            size / highest if start_s is None else _seconds_to_carry(size, steps, start_s)
            for size, highest, steps in zip(
                link_bytes, self.bytes_per_s, self.rate_steps, strict=True
            )
        ]
        longest = max(seconds)
        return self.name(seconds.index(longest)), longest

    def cross_rack_bytes(self, flow_bytes: Mapping[tuple[str, str], int]) -> int:
        """Return how much of this traffic goes from one rack to another."""
        rack = self._rack_of
        return sum(size for (a, b), size in flow_bytes.items() if rack[a] != rack[b])

    def _rack_uplink(self, rack: int) -> int:
        return 2 * (len(self.host_numbers) + rack)


def _seconds_to_carry(size_bytes: float, steps: RateSteps, start_s: float) -> float:
    now_s, rate = start_s, steps[0][1]
    for change_s, next_rate in steps[1:]:
        if change_s > now_s:
            if size_bytes <= rate * (change_s - now_s):
                break
            size_bytes -= rate * (change_s - now_s)
            now_s = change_s
        rate = next_rate
    return now_s - start_s + size_bytes / rate
