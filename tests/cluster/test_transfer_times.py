import itertools
import random

import numpy as np
import pytest

import amr
from amr import Network, transfer_times
from amr.cluster import transfer_times as module


@pytest.mark.parametrize(
    ("network", "transfers", "arrivals"),
    [
        (100, [], []),
        ("8kbit/s", [("2s", "a", "b", "3kB")], [5]),
        # Alone for 1 s, at half the rate until the second is through, and alone again.
        (100, [(0, "a", "c", 400), (1, "b", "c", 100)], [5, 3]),
        # One flow is first in, first out, by the starts and not by the list's order.
        (100, [(1, "a", "b", 100), (0, "a", "b", 300), (1, "a", "b", 50)], [4, 3, 4.5]),
        (100, [(0, "a", "b", 100), (0, "b", "a", 100)], [1, 1]),
        # Three share d, so a has two thirds of its link left for e.
        (90, [(0, s, "d", 90) for s in "abc"] + [(0, "a", "e", 120)], [3, 3, 3, 2]),
        (Network(100, latency=2), [(3, "a", "a", 10**9), (3, "a", "b", 0)], [3, 5]),
        (Network(100, links={"b": {"1s": 10, "3s": 50}}), [(0, "a", "b", 220)], [5]),
        (Network(100, links={"idle": 1, "7": 50}), [(0, 7, np.int64(8), np.int64(100))], [2]),
        # The uplink of a, b and the idle c carries 300 / 6.
        (
            Network(100, racks=[["a", "b", "c"], ["d"]], oversubscription=6, links={"rack-1": 999}),
            [(0, "a", "d", 100), (0, "b", "d", 100), (0, "a", "b", 150)],
            [4, 4, 2],
        ),
        # Dealt by name: h2 and h10 share a rack, and h9 is in the other.
        (
            Network(100, racks=2, links={"rack-0": 10}),
            [(0, "h10", "h2", 100), (0, "h2", "h9", 100)],
            [1, 10],
        ),
    ],
)
def test_arrivals_equal_a_calculation_by_hand(network, transfers, arrivals):
    assert transfer_times(iter(transfers), network) == pytest.approx(arrivals)


def test_sharing_steps_moves_no_arrival_by_more_than_two_steps(monkeypatch):
    rng = random.Random(0)
    transfers = [
        (1e6 + rng.random(), f"m{m}", f"r{r}", rng.randrange(10**5))
        for m, r in itertools.product(range(16), repeat=2)
    ]
    network = Network(1e6, racks=2, oversubscription=3)
    exact = np.array(transfer_times(transfers, network)) - 1e6
    monkeypatch.setattr(module, "_MOST_EXACT", 0)
    monkeypatch.setattr(module, "_STEPS_TIMES_TRANSFERS", 0)
    coarse = np.array(transfer_times(transfers, network)) - 1e6
    assert 0 < np.abs(coarse - exact).max() < 0.04 * exact.max()


@pytest.mark.parametrize(
    ("transfers", "network", "message"),
    [
        ([(0, "a", "b", 1), (0, "a", "b")], 1, r"transfers\[1\] is .* A transfer is \(start_s"),
        ((0, "a", "b", 1), 1, r"transfers\[0\] is 0"),
        (["0abc"], 1, "A transfer is"),
        (7, 1, "must be a list"),
        ([(-1, "a", "b", 1)], 1, "start_s=-1"),
        ([(float("nan"), "a", "b", 1)], 1, "start_s=nan"),
        ([(0, "a", "b", -1)], 1, "size_bytes=-1"),
        ([(0, "a", "b", float("inf"))], 1, "size_bytes=inf"),
        ([(0, None, "b", 1)], 1, "name is a string"),
        ([(0, "a", "b", 1)], None, "needs an amr.Network"),
        ([(0, "a", "b", 1)], "fast", "is not a rate"),
        ([(0, "a", "b", 1)], Network(1, racks=[["a"]]), "leaves out b"),
        ([(0, "a", "b", 1)], Network(1, racks=2, links={"rack-2": 1}), "names rack-2"),
        (itertools.repeat((0, "a", "b", 1)), 1, "limit of 1,000,000 flows"),
        (((0, n, "b", 1) for n in range(10_000)), 1, "10,001 hosts"),
    ],
)
def test_mistakes_are_named(transfers, network, message):
    with pytest.raises(amr.UsageError, match=message):
        transfer_times(transfers, network)
