import math

import pytest

from amr import Network
from amr.cluster.topology import Topology

HOSTS = ["a", "b", "c", "d"]


def rates(network, hosts=HOSTS):
    topology = Topology(network, hosts)
    return {topology.name(link): rate for link, rate in enumerate(topology.bytes_per_s)}


def test_racks_are_dealt_or_listed():
    assert Topology(Network(1, racks=3), HOSTS).racks == [["a", "d"], ["b"], ["c"]]
    listed = Topology(Network(1, racks=[["d"], ["other"], ["a", "b", "c"]]), HOSTS)
    assert [listed.rack_of(host) for host in HOSTS] == [2, 2, 2, 0]
    assert [len(listed.path("a", host)) for host in HOSTS] == [0, 2, 2, 4]
    crossed = ["a uplink", "d downlink", "rack-2 uplink", "rack-0 downlink"]
    assert list(map(listed.name, listed.path("a", "d"))) == crossed


def test_a_hosts_own_rate_does_not_change_its_racks_uplink():
    network = Network(100, racks=2, oversubscription=4, links={"a": 1e9, "b": 1, "rack-1": 7})
    assert rates(network)["rack-0 uplink"] == 50
    assert rates(network)["rack-1 uplink"] == rates(network)["rack-1 downlink"] == 7


@pytest.mark.parametrize(
    ("network", "host", "rack"),
    [
        (Network(100, oversubscription=10), 100, math.inf),
        (Network(100, racks=2, oversubscription=10), 100, 10),
        (Network(100, racks=2, links={"c": {5: 3}, "rack-1": 40}), 3, 20),
    ],
)
def test_the_slowest_share_weighs_hosts_and_racks(network, host, rack):
    topology = Topology(network, HOSTS)
    assert topology.slowest_shares() == (host, rack)
    assert topology.slowest_share_bytes_per_s() == min(host, rack)


@pytest.mark.parametrize(("start_s", "seconds"), [(None, 3), (0, 8.6), (3, 8), (9, 6)])
def test_the_bound_follows_a_rate_that_changes(start_s, seconds):
    topology = Topology(Network(1000, links={"b": {0: 100, 1: 10, 4: 20, 6: 50}}), HOSTS)
    flows = {("a", "b"): 300, ("c", "c"): 1e9}
    assert topology.busiest(flows, start_s) == ("b downlink", pytest.approx(seconds))
