import numpy as np
import pytest

from amr.cluster.fabric import Fabric, Transfer
from amr.cluster.fluid import finish_s
from amr.cluster.topology import Topology
from amr.model.settings.network import Network, host_names


@pytest.mark.parametrize("seed", range(8))
def test_the_fluid_ends_when_the_fabric_does(seed):
    rng = np.random.default_rng(seed)
    network = Network(1000, racks=1 + seed % 3, oversubscription=3, links={"reducer-1": 300})
    hosts = host_names(3, 5)
    flow_bytes = rng.choice([0, 400, 1000, 8000], (3, 5)).astype(float)
    offers = [[(float(time_s), 0.25) for time_s in rng.uniform(0, seed * 5, 4)] for _ in range(3)]
    fabric = Fabric(network, hosts)
    for time_s, row in sorted((time_s, n) for n in range(3) for time_s, _ in offers[n]):
        for column in np.flatnonzero(flow_bytes[row]):
            size = int(flow_bytes[row, column] / 4)
            fabric.submit(Transfer(hosts[row], hosts[3 + column], size), time_s)
    while (due_s := fabric.next_due_s()) is not None:
        fabric.advance(last_s := due_s)
    fluid_s = finish_s(Topology(network, hosts), hosts[:3], hosts[3:], flow_bytes, offers)
    assert fluid_s == pytest.approx(last_s, rel=0.01)
