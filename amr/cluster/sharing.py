"""Max-min fair sharing: no flow can get more without taking from one that has no more than it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]
Paths = NDArray[np.intp]
"""One column per flow, which holds the numbers of the links that it crosses."""

_TIE = 1e-9
_MOST_EXACT_FLOWS = 10_000
_TIE_PER_FLOW, _WIDEST_TIE = 2e-7, 0.02


def fair_shares(capacity: Floats, paths: Paths, demand: Floats | None = None) -> Floats:
    """Return each flow's share of the links' capacity, which is never above its demand.

    Each round offers every flow the smallest equal share along its path. A link none of whose flows
    is held lower elsewhere is full, so its flows are settled. All such links settle in the same
    round, which makes the rounds as many as the longest chain of bottlenecks, not as the links.

    Many flows with demands make hundreds of bottlenecks that are nearly level. Those then settle
    together, which can leave a little of a link unused: never of the tightest one.
    """
    tie = _TIE
    if demand is not None and demand.size > _MOST_EXACT_FLOWS:
        tie = min(_TIE_PER_FLOW * demand.size, _WIDEST_TIE)
    shares = np.zeros(paths.shape[1])
    flows = np.arange(paths.shape[1])
    left = capacity.copy()
    users = np.bincount(paths.ravel(), minlength=left.size)
    while True:
        offers = (np.maximum(left, 0) / np.maximum(users, 1)).take(paths)
        levels = offers.min(axis=0)
        if demand is not None:
            levels = np.minimum(levels, demand)
        has_room = np.zeros(left.size, dtype=bool)
        has_room[paths[levels < offers * (1 - tie)]] = True
        unsettled = np.logical_and.reduce(has_room.take(paths))
        if demand is not None:
            unsettled &= levels < demand
        shares[flows] = levels
        going_on = unsettled.nonzero()[0]
        if not going_on.size:
            return shares
        settled = (~unsettled).nonzero()[0]
        settled_paths = paths.take(settled, axis=1)
        left -= link_totals(settled_paths, levels[settled], left.size)
        users -= np.bincount(settled_paths.ravel(), minlength=left.size)
        flows, paths = flows[going_on], paths.take(going_on, axis=1)
        if demand is not None:
            demand = demand[going_on]


def link_totals(paths: Paths, amounts: Floats, links: int) -> Floats:
    """Return, for each link, the sum of the amounts of the flows that cross it."""
    weights = np.concatenate([amounts] * len(paths))
    return np.bincount(paths.ravel(), weights, links).astype(np.float64, copy=False)
