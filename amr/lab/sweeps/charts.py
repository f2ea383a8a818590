"""The charts of a comparison."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from amr.lab.sweeps.findings import Row, grouped, payoff, rate_label, rate_of, typical
from amr.lab.sweeps.labels import label
from amr.model.settings.units import format_size
from amr.report.html.charts import load_bars
from amr.report.html.drawing import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PURPLE,
    RED,
    SKY,
    WIDTH,
    size_ticks,
)
from amr.report.plain import format_seconds

# Markers differ too, so that lines stay apart in grey print.
_LOOKS = list(zip((RED, BLUE, GREEN, ORANGE, PURPLE, SKY, INK), "osD^vPX", strict=True))


def time_against_bandwidth(rows: Sequence[Row], varied: Sequence[str]) -> Figure:
    """Draw a line per mode of combining, in a panel for each combination of the other settings."""
    others = [name for name in varied if name != "network"]
    lines = ["combine"] if "combine" in others else others[-1:]
    panels = grouped(rows, [name for name in others if name not in lines])
    rates = sorted({rate_of(row) for row in rows})
    # Full speed has no place on a scale of rates, so it stands a step beyond the fastest.
    places = {rate: rate if math.isfinite(rate) else 5 * rates[-2] for rate in rates}
    figure, grid = _grid(len(panels), 2, 3.8 if len(panels) == 1 else 3.3)
    for axes, (title, members) in zip(grid, panels.items(), strict=True):
        for (name, line), look in zip(grouped(members, lines).items(), cycle(_LOOKS)):
            line = sorted(line, key=rate_of)
            _time_line(axes, [places[rate_of(row)] for row in line], line, name, look)
        if (found := payoff(members)) and found.bracket:
            low, high = (places[rate] for rate, _ in found.bracket)
            end = found.end_bytes_per_s
            axes.axvspan(low, high, color=GREY, alpha=0.12, linewidth=0)
            if end:
                axes.axvline(end, color=INK, linewidth=0.9, linestyle=":")
            axes.annotate(
                "combining stops paying" + (f"\nat about {rate_label(end)}" if end else ""),
                (end or high, 0.97),
                (-4, 0),
                xycoords=("data", "axes fraction"),
                textcoords="offset points",
                ha="right",
                va="top",
                fontsize=9,
            )
        axes.set(xscale="log", yscale="log", xlabel="Link rate", ylabel="Time (s)", title=title)
        ticks = rates[:: -(-len(rates) // (9 if len(panels) == 1 else 5))]
        axes.set_xticks([places[rate] for rate in ticks], [rate_label(rate) for rate in ticks])
        axes.set_xticks([], minor=True)
        axes.margins(x=0.08)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda seconds, _: f"{seconds:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.grid()
        if axes not in grid[::2]:
            axes.set_ylabel("")
    if lines:
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def against_number(
    rows: Sequence[Row], varied: Sequence[str], axis: str, title: str, place_of: Mapping[Any, float]
) -> Figure:
    """Draw imbalance and time against a setting whose values are numbers."""
    figure = Figure((WIDTH, 3.4))
    skew, time = figure.subplots(1, 2)
    lines = grouped(rows, [name for name in varied if name != axis])
    for (name, line), look in zip(lines.items(), cycle(_LOOKS)):
        line = sorted(line, key=lambda row: place_of[row[axis]])
        places, imbalances = (
            [place_of[row[axis]] for row in line],
            [row["imbalance"] for row in line],
        )
        skew.plot(places, imbalances, color=look[0], marker=look[1], markersize=5, label=name)
        _time_line(time, places, line, name, look)
    # Sharing a key between reducers lowers its groups, and with them that run's own floor.
    ticks = sorted(place_of.values())
    floors = [max(row["floor"] for row in rows if place_of[row[axis]] == tick) for tick in ticks]
    skew.plot(ticks, floors, color=INK, linestyle="--", linewidth=1, label="floor", zorder=3)
    for axes, measure in ((skew, "Imbalance (busiest reducer / mean)"), (time, "Time (s)")):
        axes.set(xlabel=title, ylabel=measure, ylim=(0, None))
        axes.set_xticks(ticks[:: -(-len(ticks) // 9)])
        axes.grid()
    figure.legend(
        *skew.get_legend_handles_labels(),
        loc="outside upper center",
        ncols=5 if len(varied) < 3 else 2,
    )
    return figure


def side_by_side(rows: Sequence[Row], varied: Sequence[str]) -> Figure:
    """Draw the time, the wire bytes and the imbalance of each setting as bars."""
    figure = Figure((WIDTH, 0.9 + 0.26 * len(rows)))
    time, wire, skew = figure.subplots(1, 3, sharey=True)
    places = range(len(rows))
    for axes, name, title, colour, show in (
        (time, "seconds", "Time (s)", BLUE, format_seconds),
        (wire, "wire_bytes", "Bytes on the wire", ORANGE, format_size),
        (skew, "imbalance", "Imbalance", GREEN, "{:.2f}".format),
    ):
        values = [row[name] for row in rows]
        errors = _ranges(rows) if axes is time else None
        bars = axes.barh(places, values, 0.68, color=colour, xerr=errors, error_kw={"lw": 1})
        axes.bar_label(bars, [show(value) for value in values], padding=3, fontsize=9)
        axes.set_title(title)
        axes.margins(x=0.3)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    wire.xaxis.set_major_formatter(size_ticks())
    time.set_yticks(places, [_short(row, varied) for row in rows])
    time.set_ylim(len(rows) - 0.4, -0.6)
    return figure


def reducer_loads(rows: Sequence[Row], varied: Sequence[str]) -> Figure:
    """Draw the records that each reducer received, in a panel per setting."""
    last = len({label(varied[-1], row[varied[-1]]) for row in rows}) if varied else 1
    figure, grid = _grid(len(rows), last if 3 <= last <= 5 else 4, 1.9 if len(rows) <= 4 else 1.6)
    for axes, row in zip(grid, rows, strict=True):
        loads = [reducer["records"] for reducer in typical(row["reports"])["reducers"]]
        load_bars(axes, loads, BLUE)
        axes.set_title(_short(row, varied, "\n"), fontsize=9, fontweight="normal")
    figure.supxlabel("Reducer", fontsize=10)
    figure.supylabel("Records", fontsize=10)
    return figure


def _short(row: Row, varied: Sequence[str], between: str = ", ") -> str:
    """Name a setting by its values, and by the names too where values alone would be unclear."""
    return between.join(
        label(name, row[name], 28)
        if name in ("job", "source", "network", "partition")
        and not isinstance(row[name], int | float)
        else f"{name} {label(name, row[name], 20)}"
        for name in varied
    )


def _grid(panels: int, most_columns: int, row_height: float) -> tuple[Figure, list[Axes]]:
    columns = min(panels, most_columns)
    rows = -(-panels // columns)
    figure = Figure((WIDTH, 0.3 + row_height * rows))
    grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in grid[panels:]:
        spare.remove()
    return figure, grid[:panels]


def _ranges(rows: Sequence[Row]) -> list[list[float]] | None:
    """Return how far each row's fastest and slowest run lie from its median."""
    if len(rows[0]["reports"]) == 1:
        return None
    return [
        [
            abs(pick(report["seconds"]["total"] for report in row["reports"]) - row["seconds"])
            for row in rows
        ]
        for pick in (min, max)
    ]


def _time_line(
    axes: Axes, places: Sequence[float], rows: Sequence[Row], name: str, look: tuple[str, str]
) -> None:
    colour, marker = look
    seconds = [row["seconds"] for row in rows]
    axes.errorbar(
        places, seconds, _ranges(rows), color=colour, marker=marker, ms=5, capsize=3, label=name
    )
    for place, row in zip(places, rows, strict=True):
        if row["bottleneck"] == "host":
            axes.plot(place, row["seconds"], marker, color=colour, ms=5, mfc="white", zorder=3)
