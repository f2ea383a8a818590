"""When a whole shuffle ends, for predictions: the fabric's links and sharing, without its queues.

Bytes are a fluid here and a step is a few array operations, so a million flows take seconds.
"""

import math
from collections.abc import Sequence

import numpy as np

from amr.cluster.sharing import Floats, fair_shares
from amr.cluster.topology import Topology

# The steps of a simulation, times its flows, stay near this.
_WORK = 4_000_000
_FEWEST_STEPS, _MOST_STEPS = 8, 256
_PRECISION = 0.002


def finish_s(
    topology: Topology,
    senders: Sequence[str],
    receivers: Sequence[str],
    flow_bytes: Floats,
    offers: Sequence[Sequence[tuple[float, float]]],
) -> float:
    """Return when the last byte has left.

    `flow_bytes` has a row per sender and a column per receiver. `offers` has, for each sender, the
    times at which it offers its row, each with its share of the row.
    """
    rows, columns = np.nonzero(flow_bytes)
    if not rows.size:
        return 0.0
    capacity = np.array([*topology.bytes_per_s, math.inf])
    paths = np.full((topology.longest_path, rows.size), capacity.size - 1)
    for flow, (row, column) in enumerate(zip(rows.tolist(), columns.tolist(), strict=True)):
        path = topology.path(senders[row], receivers[column])
        paths[: len(path), flow] = path

    steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _WORK // rows.size))
    times_s = [time_s for sender in offers for time_s, _ in sender]
    first_s, last_s = min(times_s), max(times_s)
    step_s = (last_s - first_s) / steps
    shares = np.zeros((steps + 1, len(senders)))
    for row, sender in enumerate(offers):
        for time_s, share in sender:
            shares[round((time_s - first_s) / step_s) if step_s else steps, row] += share

    sizes, backlog = flow_bytes[rows, columns], np.zeros(rows.size)
    for wave in shares[:-1]:
        backlog += sizes * wave[rows]
        if backlog.any():
            backlog -= fair_shares(capacity * step_s, paths, backlog)
    backlog += sizes * shares[-1][rows]

    now_s = last_s
    while True:
        link_bytes = sum(np.bincount(links, backlog, capacity.size) for links in paths)
        left_s = float((link_bytes / capacity).max())
        if left_s <= _PRECISION * (now_s + left_s) * _MOST_STEPS / steps:
            return now_s + left_s
        step_s = left_s * max(0.05, 2 / steps)
        backlog -= fair_shares(capacity * step_s, paths, backlog)
        now_s += step_s
