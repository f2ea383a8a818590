"""Which varied option can be a chart's x axis, and where each setting lies on it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from amr.lab.sweeps.findings import Row, grouped, numeric_axis, rate_label, rate_of, varies_rate
from amr.lab.sweeps.labels import label
from amr.report.shape import Fields

# The numbers of a network or a cluster. One is an axis if it alone tells the values apart.
_NUMBERS: dict[str, dict[str, Callable[[Fields], float]]] = {
    "network": {
        "oversubscription": lambda network: network["oversubscription"],
        "latency (s)": lambda network: network["latency"],
        "racks": lambda network: n if isinstance(n := network["racks"], int) else len(n),
    },
    "cluster": {
        "hosts": lambda cluster: cluster["hosts"],
        "cores of each host": lambda cluster: cluster["cores"],
        "speed of the slowest host": lambda cluster: min([1, *cluster["speeds"].values()]),
    },
}
_LOG_FROM_RATIO = 8


@dataclass(frozen=True)
class Axis:
    """A varied option whose values are numbers. `places` has them by their labels."""

    name: str
    title: str
    places: Mapping[str, float]
    ticks: Mapping[float, str]
    is_rate: bool = False

    def place(self, row: Row) -> float:
        """Return where a setting lies."""
        return self.places[label(self.name, row[self.name])]

    @property
    def is_log(self) -> bool:
        """Whether the values spread more evenly on a logarithmic scale, as 4, 16 and 64 do."""
        low, *middle, high = sorted(self.ticks)
        if self.is_rate or low <= 0 or high < _LOG_FROM_RATIO * low:
            return self.is_rate
        return not middle or middle[len(middle) // 2] < (low + high) / 3


def best_axis(rows: Sequence[Row], varied: Sequence[str]) -> Axis | None:
    """Return the link rate if it makes a curve, or else the option with the most values."""
    axes = [axis for name in varied for axis in _axes(rows, name)]
    usable = [axis for axis in axes if len(axis.ticks) > (1 if axis.is_rate else 2)]
    return max(usable, key=lambda a: (a.is_rate and len(a.ticks) > 2, len(a.ticks)), default=None)


def _axes(rows: Sequence[Row], name: str) -> Iterator[Axis]:
    examples = {label(name, row[name]): row for row, *_ in grouped(rows, [name]).values()}
    if name == "network" and varies_rate(rows):
        rates = {text: rate_of(row) for text, row in examples.items()}
        # Full speed has no place on a scale of rates, so it stands a step beyond the fastest.
        beyond = 5 * max(filter(math.isfinite, rates.values()))
        places = {text: min(rate, beyond) for text, rate in rates.items()}
        ticks = {min(rate, beyond): rate_label(rate) for rate in rates.values()}
        yield Axis(name, "link rate", places, ticks, is_rate=True)
    elif name in _NUMBERS:
        values = {text: row["reports"][0]["options"].get(name) for text, row in examples.items()}
        for title, number in _NUMBERS[name].items() if all(values.values()) else ():
            yield from _distinct(name, title, {text: number(v) for text, v in values.items()})
    elif found := numeric_axis(rows, name):
        yield from _distinct(name, found[0], {label(name, v): n for v, n in found[1].items()})


def _distinct(name: str, title: str, places: Mapping[str, float]) -> Iterator[Axis]:
    if len(set(places.values())) == len(places):
        yield Axis(name, title, places, {place: f"{place:,.10g}" for place in places.values()})
