import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from amr.cluster import fabric as fabric_module
from amr.cluster.fabric import REAL_CLOCK, VIRTUAL_CLOCK, Fabric, Grain, Transfer
from amr.cluster.sharing import fair_shares
from amr.cluster.topology import Topology
from amr.model.settings.network import Network, host_names


def send(mapper, reducer, size, tag=None):
    return Transfer(f"mapper-{mapper}", f"reducer-{reducer}", size, tag)


def loaded(network, transfers, mappers=4, reducers=4, grain=VIRTUAL_CLOCK):
    fabric = Fabric(network, host_names(mappers, reducers), grain)
    fabric.submit_all(transfers, 0.0)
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
    assert arrivals(loaded(Network(100), [send(0, 0, 0, "a")])) == pytest.approx({"a": 0})


def test_a_transfer_within_a_host_arrives_at_once_and_uses_no_link():
    fabric = loaded(Network(100, latency=1), [send(0, 0, 100, "far")])
    fabric.submit(Transfer("mapper-0", "mapper-0", 10**9, "near"), 0.5)
    assert arrivals(fabric) == {"near": 0.5, "far": 2}
    assert [link["bytes"] for link in fabric.link_use().values()] == [100, 100]


def test_a_late_caller_learns_the_time_of_each_arrival():
    fabric = loaded(Network(100), [send(0, 0, 100, "a"), send(1, 0, 300, "b")])
    assert [(time_s, one.tag) for time_s, one in fabric.arrivals(60)] == [(2, "a"), (4, "b")]


def test_a_submit_in_the_middle_of_a_step_takes_its_share_at_once():
    fabric = loaded(Network(1e9), [send(0, 0, 1000, "a"), send(0, 0, 2000, "b")])
    assert [one.tag for one in fabric.advance(2e-6)] == ["a"]
    fabric.submit(send(1, 0, 3000, "c"), 2e-6)
    assert arrivals(fabric) == pytest.approx({"b": 4e-6, "c": 6e-6}, rel=1e-9)


def test_rates_change_at_their_times_even_while_links_are_idle():
    network = Network(100, links={"reducer-0": {"2s": 10, "5s": 50, "20s": 1}})
    fabric = loaded(network, [send(0, 0, 330, "a")])
    fabric.submit(send(0, 0, 3, "b"), 30)
    assert arrivals(fabric) == pytest.approx({"a": 7, "b": 33})
    assert fabric.link_use()["reducer-0 downlink"] == {
        "bytes": 333,
        "busy_seconds": pytest.approx(10),
        "rate": 100,
        "use": [[0, 100], [2, 10], [5, 50], [7, 0], [30, 1], [33, 0]],
    }


def test_dropping_a_transfer_moves_up_those_behind_it():
    fabric = loaded(Network(100), [send(0, 0, 500, "lost"), send(0, 0, 100, "kept")])
    fabric.submit(send(1, 1, 100, "lost"), 9)
    fabric.submit(Transfer("mapper-0", "mapper-0", 1, "lost"), 9)
    fabric.drop_where(lambda transfer: transfer.tag == "lost", 2)
    assert arrivals(fabric) == pytest.approx({"kept": 3})
    assert fabric.link_use()["mapper-0 uplink"]["bytes"] == 300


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


@pytest.mark.parametrize("grain", [REAL_CLOCK, Grain(), Grain(of_elapsed=0.1, of_backlog=0.5)])
@pytest.mark.parametrize("seed", range(12))
def test_random_traffic_arrives_once_in_order_and_never_beats_the_bound(seed, grain):
    rng = random.Random(seed)
    network = Network(
        rng.choice([1e3, 1e9]), racks=rng.randint(1, 3), oversubscription=4, latency=seed % 2
    )
    hosts, now = host_names(3, 4), rng.choice([0.0, 1e7])
    fabric, topology = Fabric(network, hosts, grain), Topology(network, hosts)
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


@pytest.fixture
def solves(monkeypatch):
    calls = []
    monkeypatch.setattr(
        fabric_module, "fair_shares", lambda *args: calls.append(1) or fair_shares(*args)
    )
    return calls


@pytest.mark.parametrize("grain", [REAL_CLOCK, VIRTUAL_CLOCK])
def test_thousands_of_flows_take_few_solves_and_waste_no_link_time(solves, grain):
    rng = random.Random(0)
    transfers = [send(m, r, rng.randrange(20_000), (m, r)) for m in range(32) for r in range(128)]
    times = arrivals(loaded(Network("10MB/s"), transfers, 32, 128, grain))
    flow_bytes = {(t.sender, t.receiver): t.size_bytes for t in transfers}
    _, bound = Topology(Network("10MB/s"), host_names(32, 128)).busiest(flow_bytes)
    assert len(times) == len(transfers)
    assert bound - 1e-6 <= max(times.values()) <= bound * 1.005
    assert len(solves) < 200


def test_senders_that_start_together_share_a_step_however_often_the_loop_asks(solves):
    fabric = Fabric(Network(1000), host_names(50, 50), VIRTUAL_CLOCK)
    for mapper in range(50):
        fabric.advance(7.0)
        fabric.submit_all([send(mapper, r, 100, (mapper, r)) for r in range(50)], 7.0)
        fabric.next_due_s()
    assert list(arrivals(fabric).values()) == pytest.approx([12] * 2500)
    assert len(solves) < 10


def staggered_shuffle(seed, grain):
    """Drive a fabric as a discrete-event loop does, and return it with the times of arrival."""
    rng = random.Random(seed)
    links = {"reducer-1": {0.02: 4e5, 0.3: 2e6}}
    network = Network(1e6, racks=1 + seed % 3, oversubscription=3, links=links)
    fabric, times = Fabric(network, host_names(16, 16), grain), {}
    for mapper, start_s in enumerate(sorted(rng.uniform(0, 0.1) for _ in range(16))):
        times |= {one.tag: time_s for time_s, one in fabric.arrivals(start_s)}
        sizes = [rng.randrange(30_000) for _ in range(16)]
        fabric.submit_all([send(mapper, r, n, (mapper, r)) for r, n in enumerate(sizes)], start_s)
    return fabric, times | arrivals(fabric)


@pytest.mark.parametrize("seed", range(6))
def test_the_virtual_grain_keeps_each_receivers_last_arrival_within_a_percent(seed):
    (_, coarse), (_, exact) = (staggered_shuffle(seed, g) for g in (VIRTUAL_CLOCK, Grain()))
    assert coarse == staggered_shuffle(seed, VIRTUAL_CLOCK)[1] != exact
    for reducer in range(16):
        last_s, exact_s = (max(times[m, reducer] for m in range(16)) for times in (coarse, exact))
        assert last_s == pytest.approx(exact_s, rel=0.01)


@pytest.mark.parametrize("grain", [REAL_CLOCK, VIRTUAL_CLOCK, Grain()])
def test_use_over_time_is_short_within_the_rate_and_adds_up(grain):
    links = staggered_shuffle(2, grain)[0].link_use()
    assert len(links) == 32 + 6
    for link in links.values():
        assert len(link["use"]) <= 64
        assert max(rate for _, rate in link["use"]) <= link["rate"] * (1 + 1e-4)
        carried = sum(rate * (end - start) for (start, rate), (end, _) in pairwise(link["use"]))
        assert carried == pytest.approx(link["bytes"])
    sent, received = (
        sum(link["bytes"] for name, link in links.items() if name.startswith(role))
        for role in ("mapper", "reducer")
    )
    assert sent == received
