"""Max-min fair sharing: no flow can get more without taking from one that has no more than it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Paths = NDArray[np.intp]
"""One column per flow, which holds the numbers of the links that it crosses."""

_TIE = 1 - 1e-9


def fair_shares(capacity: Floats, paths: Paths, demand: Floats | None = None) -> Floats:
    """Return each flow's share of the links' capacity, which is never above its demand.

    Each round offers every flow the smallest equal share along its path. A link none of whose flows
    is held lower elsewhere is full, so its flows are settled. All such links settle in the same
    round, which makes the rounds as many as the longest chain of bottlenecks, not as the links.
    """
    shares = np.zeros(paths.shape[1])
    flows = np.arange(paths.shape[1])
    left = capacity.copy()
    while flows.size:
        users = np.bincount(paths.ravel(), minlength=left.size)
        offers = (np.maximum(left, 0) / np.maximum(users, 1))[paths]
        levels = offers.min(axis=0)
        if demand is not None:
            levels = np.minimum(levels, demand[flows])
        has_room = np.zeros(left.size, dtype=bool)
        has_room[paths[levels < offers * _TIE]] = True
        unsettled = has_room[paths].all(axis=0)
        if demand is not None:
            unsettled &= levels < demand[flows]
        shares[flows] = levels
        taken = np.where(unsettled, 0, levels)
        for links in paths:
            left -= np.bincount(links, taken, left.size)
        flows, paths = flows[unsettled], paths[:, unsettled]
    return shares
