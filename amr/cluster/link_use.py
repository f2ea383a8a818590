"""What each link carried and when, in bounded memory.

The meter keeps readings of every link's total bytes. When there are too many, it forgets the one
whose neighbours are closest in time. That blurs the picture evenly, and never loses a byte.
"""

import math
from operator import sub
from typing import TypedDict

import numpy as np

from amr.cluster.sharing import Floats
from amr.cluster.topology import Topology

_MOST_READINGS, _FEWEST_READINGS = 64, 8
_READINGS_OF_ALL_LINKS = 40_000


class LinkUse(TypedDict):
    """One link's part in a run, ready for JSON."""

    bytes: int
    busy_seconds: float
    """The time that its bytes took of it: a second at half its rate counts as half a second."""
    rate: float
    """Its bytes a second; the highest, if they change."""
    use: list[list[float]]
    """[time_s, bytes_per_s], each of which holds until the next. The last rate is 0."""


class LinkMeter:
    """Adds up the steps of a fabric."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        links = len(topology.bytes_per_s)
        self._most = min(_MOST_READINGS, max(_FEWEST_READINGS, _READINGS_OF_ALL_LINKS // links))
        self._busy_s = np.zeros(links)
        self._times_s = [-math.inf]
        self._totals: list[Floats] = [np.zeros(links)]

    def add(self, start_s: float, end_s: float, link_bytes: Floats, rates: Floats) -> None:
        """Note what each link carried in a step, and its rate then."""
        times_s, totals, links = self._times_s, self._totals, self._busy_s.size
        self._busy_s += link_bytes[:links] / rates[:links]
        # Rounding leaves slivers of time, whose rates would be noise. They join the last reading.
        sliver_s = abs(end_s) * 1e-12
        if was_idle := start_s > times_s[-1] + sliver_s:
            times_s.append(start_s)
            totals.append(totals[-1])
        if end_s > times_s[-1] + (0 if was_idle else sliver_s):
            times_s.append(end_s)
            totals.append(totals[-1])
        totals[-1] = totals[-1] + link_bytes[:links]
        while len(times_s) - 1 > self._most:
            gaps_s = list(map(sub, times_s[2:], times_s))
            closest = 1 + gaps_s.index(min(gaps_s))
            del times_s[closest], totals[closest]

    def read(self) -> dict[str, LinkUse]:
        """Return the links that carried something, by name."""
        totals, times_s = np.array(self._totals), self._times_s[1:]
        rates = np.diff(totals[1:], axis=0) / np.diff(times_s)[:, None]
        return {
            self._topology.name(link): LinkUse(
                bytes=round(totals[-1, link]),
                busy_seconds=float(self._busy_s[link]),
                rate=self._topology.bytes_per_s[link],
                use=_changes(times_s, [*rates[:, link].tolist(), 0.0]),
            )
            for link in totals[-1].nonzero()[0].tolist()
        }


def _changes(times_s: list[float], rates: list[float]) -> list[list[float]]:
    steps, last = [], 0.0
    for time_s, rate in zip(times_s, rates, strict=True):
        if not math.isclose(rate, last, rel_tol=1e-7):
            steps.append([time_s, rate])
            last = rate
    return steps
