"""What the rows of a comparison show: the extremes, and where combining stops paying.

A row may show a user's label in place of an option's value, so values are read from its reports.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from amr.lab.sweeps.labels import describe, label
from amr.model.settings.units import format_rate
from amr.report.plain import format_seconds
from amr.report.report import Report
from amr.report.shape import Fields
from amr.report.tracks import network_of

Row = Fields

PAYS = 1.1
"""Combining pays while the run takes at least this many times as long without it."""

_CONDITIONS = ("source", "params", "network", "cluster", "costs", "clock", "faults")
"""Options that set the conditions of a run. Only the others are choices worth advising."""
_NUMBERED = re.compile(r"(?:(.+)[ =])?(-?\d+\.?\d*)")
_CAUSES = {
    "network": "the network",
    "map": "the map",
    "reduce": "the reduce",
    "host": "this machine",
}


@dataclass(frozen=True)
class Payoff:
    """How many times as fast combining makes a run, by ascending link rate."""

    speedups: Sequence[tuple[float, float]]
    is_blurred: bool = False
    """Whether a gain was left out, because it lay within the noise."""

    @property
    def bracket(self) -> tuple[tuple[float, float], tuple[float, float]] | None:
        """The last point at which combining pays, and the one after it."""
        if self.speedups[-1][1] >= PAYS:
            return None
        return next((ends for ends in [*pairwise(self.speedups)][::-1] if ends[0][1] >= PAYS), None)

    @property
    def end_bytes_per_s(self) -> float | None:
        """The rate at which combining stops paying, between two finite rates that were measured."""
        if self.bracket is None or self.is_blurred or math.isinf(self.bracket[1][0]):
            return None
        (slow, above), (fast, below) = self.bracket
        if above < below * PAYS:  # So flat a slope would put the point wherever the noise does.
            return None
        # A straight line on the chart's logarithmic axes.
        rate = slow * (fast / slow) ** (math.log(above / PAYS) / math.log(above / below))
        return float(f"{rate * 8:.2g}") / 8

    def __str__(self) -> str:
        (slow, first), (fast, last) = self.speedups[0], self.speedups[-1]
        if last >= PAYS:
            return (
                f"Combining makes the run {first:.1f} times as fast at {rate_label(slow)}, "
                f"and still pays at {rate_label(fast)} ({last:.1f} times)."
            )
        if self.bracket is None and self.is_blurred:
            return "At no rate tried does combining gain more than the noise."
        if self.bracket is None:
            return f"Combining gains under {PAYS - 1:.0%} at every rate tried."
        (low, _), (high, _) = self.bracket
        end = self.end_bytes_per_s
        return (
            f"Combining makes the run {first:.1f} times as fast at {rate_label(slow)}, and stops "
            f"paying{' clearly' * self.is_blurred} between {rate_label(low)} and {rate_label(high)}"
            f"{f', at about {rate_label(end)}' if end else ''}."
        )


def rate_label(bytes_per_s: float) -> str:
    """Return text such as "10 Mbit/s"."""
    return "full speed" if math.isinf(bytes_per_s) else format_rate(bytes_per_s)


def rate_of(row: Row) -> float:
    """Return a row's link rate, which is infinite at full speed."""
    network = network_of(row["reports"][0])
    return network.bytes_per_s if network else math.inf


def typical(reports: Sequence[Report]) -> Report:
    """Return the run with the median time."""
    return sorted(reports, key=lambda report: report["seconds"]["total"])[(len(reports) - 1) // 2]


def grouped(rows: Sequence[Row], names: Sequence[str]) -> dict[str, list[Row]]:
    """Group rows by the values of some varied names, under text that describes those."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        title = describe({name: row[name] for name in names}) if names else ""
        groups.setdefault(title, []).append(row)
    return groups


def varies_rate(rows: Sequence[Row]) -> bool:
    """Tell whether the rows have several networks, which differ in nothing but their rate."""
    if "network" not in rows[0]:
        return False
    networks = filter(None, (network_of(row["reports"][0]) for row in rows))
    shapes = {replace(network, rate=1) for network in networks}
    return len(shapes) == 1 and len({rate_of(row) for row in rows}) > 1


def numeric_axis(rows: Sequence[Row], name: str) -> tuple[str, dict[object, float]] | None:
    """Return a title and a place per value, if the values are numbers or like "exponent 1.5"."""
    if not all(type(row[name]) in (int, float, str) for row in rows):
        return None
    matches = {row[name]: _NUMBERED.fullmatch(label(name, row[name])) for row in rows}
    titles = {(match[1] or name) if match else None for match in matches.values()}
    if len(titles) > 1 or None in titles:
        return None
    return str(titles.pop()), {value: float(m[2]) for value, m in matches.items() if m}


def payoff(rows: Sequence[Row]) -> Payoff | None:
    """Weigh "off" against the fastest mode of combining, in rows that differ in that and rate."""
    if "combine" not in rows[0] or not varies_rate(rows):
        return None
    plain: dict[float, Row] = {}
    best: dict[float, Row] = {}
    for row in sorted(rows, key=lambda row: -row["seconds"]):
        is_off = row["reports"][0]["options"]["combine"] == "off"
        (plain if is_off else best)[rate_of(row)] = row
    # A sweep that was cut short may lack one of the two at its last rate.
    rates = sorted(plain.keys() & best.keys())
    if len(rates) < 2 or not all(row["seconds"] for row in rows):
        return None
    speedups = {rate: plain[rate]["seconds"] / best[rate]["seconds"] for rate in rates}
    unsure = [r for r in rates if speedups[r] >= PAYS and not is_faster(best[r], plain[r])]
    return Payoff(list((speedups | dict.fromkeys(unsure, 1.0)).items()), bool(unsure))


def is_faster(fast: Row, slow: Row) -> bool:
    """Tell whether one setting beats another by more than the noise.

    A few runs can agree by chance, so the noise is never taken to be less than is usual.
    """
    gain_s, reports = slow["seconds"] - fast["seconds"], [*fast["reports"], *slow["reports"]]
    if all(report["options"].get("costs") for report in reports):  # Times follow from counts.
        return bool(gain_s > 0.01 * slow["seconds"])
    is_real = any(report.get("clock", "real") == "real" for report in reports)
    if fast["seconds_stdev"] is None or slow["seconds_stdev"] is None:
        return bool(gain_s > max(0.25 * slow["seconds"], 0.05 if is_real else 0.002))
    spread_s = 2 * (fast["seconds_stdev"] + slow["seconds_stdev"])
    return bool(gain_s > max(spread_s, 0.05 * slow["seconds"], 0.02 if is_real else 0.001))


def summarize(rows: Sequence[Row], varied: Sequence[str]) -> str:
    """Name the slowest setting's bottleneck, the option to try, and what cannot be trusted."""
    if len(rows) == 1:
        return typical(rows[0]["reports"]).summary
    slowest = max(rows, key=lambda row: row["seconds"])
    sentences = [
        f"The slowest setting ({describe({name: slowest[name] for name in varied})}) takes "
        f"{format_seconds(slowest['seconds'])}, and its bottleneck is "
        f"{_CAUSES[slowest['bottleneck']]}.",
        _advice(rows, varied, slowest),
    ]
    others = [name for name in varied if name not in ("network", "combine")]
    if found := payoff(next(g for g in grouped(rows, others).values() if _holds(g, slowest))):
        sentences.append(str(found))
    if hosted := sum(row["bottleneck"] == "host" for row in rows):
        sentences.append(
            f"In {hosted} of {len(rows)} settings this machine, not the emulated cluster, "
            "set the time."
        )
    return " ".join(sentences)


def _advice(rows: Sequence[Row], varied: Sequence[str], slowest: Row) -> str:
    """Name the best choice in the same circumstances. If only those vary, give no advice."""
    given = [name for name in varied if name in _CONDITIONS]
    rivals = next(group for group in grouped(rows, given).values() if _holds(group, slowest))
    best = min(rivals if rivals[1:] else rows, key=lambda row: row["seconds"])
    if not is_faster(best, slowest):
        is_noisy = len(slowest["reports"]) == 1 and not slowest["reports"][0]["options"].get(
            "costs"
        )
        other = "choice that was tried is" if rivals[1:] else "setting is"
        hint = " One run of each cannot show a small gain: try repeat=5." * is_noisy
        return f"No other {other} clearly faster{' there' * bool(rivals[1:])}.{hint}"
    changes = {n: best[n] for n in varied if label(n, best[n]) != label(n, slowest[n])}
    if not rivals[1:]:
        return f"The fastest ({describe(changes)}) takes {format_seconds(best['seconds'])}."
    return f"Try {describe(changes)}, which brings that to {format_seconds(best['seconds'])}."


def _holds(rows: Sequence[Row], wanted: Row) -> bool:
    return any(row is wanted for row in rows)
