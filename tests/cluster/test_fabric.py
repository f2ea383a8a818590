import random
from collections import Counter

import numpy as np
import pytest

from amr.cluster import fabric as fabric_module
from amr.cluster.fabric import Fabric, Transfer
from amr.cluster.sharing import fair_shares
from amr.cluster.topology import Topology
from amr.model.settings.network import Network, host_names


def send(mapper, reducer, size, tag=None):
    return Transfer(f"mapper-{mapper}", f"reducer-{reducer}", size, tag)


def loaded(network, transfers, mappers=4, reducers=4):
    fabric = Fabric(network, host_names(mappers, reducers))
    for transfer in transfers:
        fabric.submit(transfer, 0.0)
    return fabric


def arrivals(fabric):
    times = {}
    while (due := fabric.next_due_s()) is not None:
        times |= {transfer.tag: due for transfer in fabric.advance(due)}
    return times


def test_a_flow_is_first_in_first_out_and_latency_is_not_serial():
    fabric = loaded(Network(100, latency=5), [send(0, 0, 300, "a"), send(0, 0, 100, "b")])
    assert fabric.advance(7.9) == []
    assert arrivals(fabric) == pytest.approx({"a": 8, "b": 9})


def test_a_finished_flow_gives_its_share_to_the_others():
    fabric = loaded(Network(100), [send(0, 0, 100, "short"), send(1, 0, 300, "long")])
    assert arrivals(fabric) == pytest.approx({"short": 2, "long": 4})


def test_what_a_slow_host_cannot_use_goes_to_the_others():
    network = Network(100, links={"reducer-0": 10})
    fabric = loaded(network, [send(0, 0, 100, "slow"), send(0, 1, 450, "fast")])
    assert arrivals(fabric) == pytest.approx({"slow": 10, "fast": 5})


def test_only_flows_between_racks_use_the_rack_uplink():
    network = Network(100, racks=2, oversubscription=8)
    transfers = [send(0, 0, 100, "inside"), send(1, 2, 100, "across")]
    assert arrivals(loaded(network, transfers)) == pytest.approx({"inside": 1, "across": 2})


def test_links_are_full_duplex_and_reducers_can_send():
    transfers = [send(0, 0, 100, "in"), Transfer("reducer-0", "reducer-1", 100, "out")]
    assert arrivals(loaded(Network(100), transfers)) == pytest.approx({"in": 1, "out": 1})


def test_an_idle_link_earns_no_credit():
    fabric = loaded(Network(100), [send(0, 0, 100, "a")])
    fabric.submit(send(0, 0, 100, "b"), 50.0)
    assert arrivals(fabric) == pytest.approx({"a": 1, "b": 51})


def test_a_late_advance_loses_no_link_time():
    fabric = loaded(Network(100), [send(m, 0, 100 * (m + 1), m) for m in range(4)])
    assert [transfer.tag for transfer in fabric.advance(9.5)] == [0, 1, 2]
    assert fabric.next_due_s() == pytest.approx(10)


def test_a_dropped_sender_frees_its_share_and_can_send_again():
    transfers = [send(0, 0, 25, "flying"), send(0, 0, 900, "queued"), send(1, 0, 150, "kept")]
    fabric = loaded(Network(100, latency=1), transfers)
    fabric.drop("mapper-0", 1.0)
    fabric.submit(send(0, 1, 200, "again"), 1.0)
    assert arrivals(fabric) == pytest.approx({"kept": 3, "again": 4})


def test_an_empty_transfer_arrives():
    assert arrivals(loaded(Network(100), [send(0, 0, 0, "a")])) == pytest.approx({"a": 0}, abs=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_every_flow_is_sated_or_is_the_largest_on_a_full_link(seed):
    rng = np.random.default_rng(seed)
    capacity = rng.choice([1.0, 5.0, 40.0], 12)
    paths = np.array([rng.integers(0, 4, 25) + 4 * hop for hop in range(3)])
    demand = rng.uniform(0, 2, 25) if seed % 2 else None
    shares = fair_shares(capacity, paths, demand)
    used = np.bincount(paths.ravel(), np.tile(shares, 3), 12)
    assert (used <= capacity * (1 + 1e-8)).all()
    for flow, share in enumerate(shares):
        assert (demand is not None and share == demand[flow]) or any(
            used[link] == pytest.approx(capacity[link])
            and share == pytest.approx(shares[(paths == link).any(axis=0)].max())
            for link in paths[:, flow]
        )


@pytest.mark.parametrize("seed", range(20))
def test_random_traffic_arrives_once_in_order_and_never_beats_the_bound(seed):
    rng = random.Random(seed)
    network = Network(
        rng.choice([1e3, 1e9]), racks=rng.randint(1, 3), oversubscription=4, latency=seed % 2
    )
    hosts, now = host_names(3, 4), rng.choice([0.0, 1e7])
    fabric, topology = Fabric(network, hosts), Topology(network, hosts)
    start, sent, arrived, flow_bytes = now, [], [], Counter()
    while len(sent) < 60 or fabric.next_due_s() is not None:
        if len(sent) < 60:
            sent.append(send(rng.randrange(3), rng.randrange(4), rng.randrange(5000), len(sent)))
            fabric.submit(sent[-1], now)
            now += rng.choice([0, 500 / network.bytes_per_s])
        else:
            now = max(now, fabric.next_due_s())
        for transfer in fabric.advance(now):
            arrived.append(transfer)
            flow_bytes[transfer.sender, transfer.receiver] += transfer.size_bytes
            assert topology.busiest(flow_bytes)[1] + network.latency_s <= now - start + 1e-7

    def by_flow(transfers):
        return sorted(transfers, key=lambda transfer: (transfer.sender, transfer.receiver))

    assert by_flow(arrived) == by_flow(sent)


def test_thousands_of_flows_take_few_solves_and_waste_no_link_time(monkeypatch):
    solves = []
    monkeypatch.setattr(
        fabric_module, "fair_shares", lambda *args: solves.append(1) or fair_shares(*args)
    )
    rng = random.Random(0)
    transfers = [send(m, r, rng.randrange(20_000), (m, r)) for m in range(32) for r in range(128)]
    times = arrivals(loaded(Network("10MB/s"), transfers, 32, 128))
    flow_bytes = {(t.sender, t.receiver): t.size_bytes for t in transfers}
    _, bound = Topology(Network("10MB/s"), host_names(32, 128)).busiest(flow_bytes)
    assert len(times) == len(transfers)
    assert bound - 1e-6 <= max(times.values()) <= bound * 1.005
    assert len(solves) < 200
