"""The links of an emulated cluster, and which of them a flow crosses. Needs no NumPy."""

from collections.abc import Mapping, Sequence

from amr.model.settings.network import Network


class Topology:
    """One-way links, by number: an uplink and a downlink for each host, then for each rack."""

    def __init__(self, network: Network, hosts: Sequence[str]) -> None:
        self._numbers = {host: number for number, host in enumerate(hosts)}
        self._racks = min(network.racks, len(hosts))
        self.longest_path = 2 if self._racks == 1 else 4
        host_rates = [network.host_bytes_per_s(host) for host in hosts]
        rack_rates = [
            sum(host_rates[rack :: self._racks]) / network.oversubscription
            for rack in range(self._racks)
        ]
        self._owners = [*hosts, *(f"rack-{rack}" for rack in range(self._racks))]
        self.bytes_per_s = [rate for rate in host_rates + rack_rates for _ in range(2)]

    def path(self, sender: str, receiver: str) -> tuple[int, ...]:
        """Return the links from one host to another: two within a rack, four between racks."""
        source, target = self._numbers[sender], self._numbers[receiver]
        ends = (2 * source, 2 * target + 1)
        if (source - target) % self._racks == 0:
            return ends
        first_rack = len(self._numbers)
        up, down = first_rack + source % self._racks, first_rack + target % self._racks
        return (*ends, 2 * up, 2 * down + 1)

    def name(self, link: int) -> str:
        """Return text such as "reducer-0 downlink"."""
        return f"{self._owners[link // 2]} {'downlink' if link % 2 else 'uplink'}"

    def busiest(self, flow_bytes: Mapping[tuple[str, str], float]) -> tuple[str, float]:
        """Return the link that this traffic keeps busy for longest, and the seconds it needs.

        No way of sharing the links can deliver the traffic sooner.
        """
        seconds = [0.0] * len(self.bytes_per_s)
        for (sender, receiver), size_bytes in flow_bytes.items():
            for link in self.path(sender, receiver):
                seconds[link] += size_bytes / self.bytes_per_s[link]
        longest = max(seconds)
        return self.name(seconds.index(longest)), longest
