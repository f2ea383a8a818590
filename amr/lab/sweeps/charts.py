"""The charts of a comparison."""

import math
import textwrap
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from amr.lab.sweeps.axis import Axis
from amr.lab.sweeps.findings import Row, grouped, payoff, rate_label, typical
from amr.lab.sweeps.labels import describe, label
from amr.model.settings.units import format_size
from amr.report.format_1 import upgraded
from amr.report.html.charts import load_bars, tooltip_bars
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
    legend_entries,
)
from amr.report.html.svg import Box, add_tooltips
from amr.report.plain import format_seconds, printable, shorten
from amr.report.skew import SKEWED

# Markers differ too, so that lines stay apart in grey print.
_LOOKS = list(zip((RED, BLUE, GREEN, ORANGE, PURPLE, SKY, INK), "osD^vPX", strict=True))
MOST_LINES = len(_LOOKS)
_LETTERS_ACROSS = 100
"""About so many letters of a label fit across a page."""
_LOG_FROM_RATIO = 8


class Measure(NamedTuple):
    """A figure that every run has: the field `name` in the `part` of its report."""

    title: str
    part: str
    name: str
    colour: str
    show: Callable[[float], str]

    def of(self, row: Row) -> list[float]:
        """Return its value in each run of a setting."""
        return [upgraded(report)[self.part][self.name] for report in row["reports"]]


_TIME = Measure("Time", "seconds", "total", BLUE, format_seconds)
_WIRE = Measure("Bytes on the wire", "counters", "shuffle_wire_bytes", ORANGE, format_size)
_CROSS_RACK = Measure("Between racks", "counters", "cross_rack_bytes", PURPLE, format_size)
_RECORD_SKEW = Measure("Imbalance", "skew", "imbalance", GREEN, "{:.2f}".format)
_BYTE_SKEW = _RECORD_SKEW._replace(title="Imbalance in bytes", name="imbalance_bytes")


def time_in_panels(
    rows: Sequence[Row], axis: Axis, lines: Sequence[str], others: Sequence[str]
) -> Figure:
    """Draw time against an axis: a line for each value of `lines`, a panel for each of `others`."""
    panels = grouped(rows, others)
    columns = min(len(panels), 2 if len(panels) <= 6 else 3)
    figure, grid = _grid(len(panels), columns, (3.8, 3.1, 2.3)[columns - 1], sharey=True)
    looks = dict(zip(grouped(rows, lines), _LOOKS, strict=False))
    for axes, (title, members) in zip(grid, panels.items(), strict=True):
        for name, line in grouped(members, lines).items():
            _draw_line(axes, axis, _TIME, line, name, looks[name])
        _set_x(axes, axis, columns)
        if axis.is_rate and columns < 3:
            _mark_payoff(axes, members)
        axes.set_title(_wrapped(title, int(0.8 * _LETTERS_ACROSS / columns), 3))
    _set_y(grid[0], _TIME, rows)
    for axes in grid[::columns]:
        axes.set_ylabel("Time")
    if lines:
        _legend(figure, grid)
    return figure


def measures_against(rows: Sequence[Row], axis: Axis, lines: Sequence[str]) -> Figure:
    """Draw time, bytes and imbalance against an axis, with a line for each value of `lines`."""
    measures = _measures(rows)
    columns = 2 if len(measures) == 4 else len(measures)
    figure, grid = _grid(len(measures), columns, 3.0, sharey=False)
    for axes, measure in zip(grid, measures, strict=True):
        for (name, line), look in zip(grouped(rows, lines).items(), _LOOKS, strict=False):
            _draw_line(axes, axis, measure, line, name, look)
        if measure is _RECORD_SKEW:
            # Sharing a key between reducers lowers its groups, and with them that run's own floor.
            places = sorted(axis.ticks)
            floors = [max(row["floor"] for row in rows if axis.place(row) == x) for x in places]
            axes.plot(places, floors, "--", color=INK, linewidth=1, label="highest floor", zorder=3)
        axes.set_title(measure.title)
        _set_x(axes, axis, columns)
        _set_y(axes, measure, rows)
    _legend(figure, grid)
    return figure


def side_by_side(rows: Sequence[Row], varied: Sequence[str]) -> Figure:
    """Draw the time, the bytes and the imbalance of each setting as bars."""
    names = [_wrapped(", ".join(_short(row, varied)), 50, 2) for row in rows]
    row_inches = 0.36 if any("\n" in name for name in names) else 0.24
    figure, measures = Figure((WIDTH, 0.6 + row_inches * len(rows))), _measures(rows)
    grid = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    for axes, measure in zip(grid, measures, strict=True):
        values, errors = _medians_and_ranges(measure, rows)
        bars = axes.barh(
            range(len(rows)), values, 0.68, color=measure.colour, xerr=errors, error_kw={"lw": 1}
        )
        texts = [measure.show(value) for value in values]
        for text in axes.bar_label(bars, texts, padding=3, fontsize=9):
            text.set_in_layout(False)
        tooltip_bars(axes, bars, (_tooltip(measure, row) for row in rows))
        axes.set_title(measure.title, fontsize=9)
        # Each bar has its value beside it, which needs room and makes a scale needless.
        longest = max(max(measure.of(row)) for row in rows) or 1
        axes.set(xlim=(0, longest * (1.1 + 0.16 * len(measures))), xticks=[])
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(axis="y", length=0)
    grid[0].set_yticks(range(len(rows)), names, fontsize=9)
    grid[0].set_ylim(len(rows) - 0.4, -0.6)
    return figure


def reducer_loads(rows: Sequence[Row], varied: Sequence[str]) -> Figure:
    """Draw the records that each reducer received, in a panel per setting."""
    last = len(grouped(rows, varied[-1:]))
    columns = min(len(rows), last if 3 <= last <= 5 else 4)
    figure, grid = _grid(len(rows), columns, 1.45 + 0.15 * len(varied), sharey=True)
    loads = [[load["records"] for load in typical(row["reports"])["reducers"]] for row in rows]
    for axes, row, records in zip(grid, rows, loads, strict=True):
        load_bars(axes, records, BLUE)
        parts = (shorten(part, _LETTERS_ACROSS // columns) for part in _short(row, varied))
        axes.set_title("\n".join(parts), fontsize=9, fontweight="normal")
    grid[0].set_ylim(0, 1.05 * max(1, *map(max, loads)))
    figure.supxlabel("Reducer", fontsize=10)
    figure.supylabel("Records", fontsize=10)
    return figure


def _measures(rows: Sequence[Row]) -> list[Measure]:
    """Return those with something to show. Skew in bytes stands in where records would hide it."""
    most = {
        measure: max(median(measure.of(row)) for row in rows)
        for measure in (_WIRE, _CROSS_RACK, _RECORD_SKEW, _BYTE_SKEW)
    }
    skew = _BYTE_SKEW if most[_BYTE_SKEW] > SKEWED * most[_RECORD_SKEW] else _RECORD_SKEW
    sizes = [measure for measure in (_WIRE, _CROSS_RACK) if most[measure]]
    return [_TIME, *sizes, *[skew] * (most[skew] > 1)]


def _short(row: Row, varied: Sequence[str]) -> list[str]:
    """Name a setting by its values, and by the names too where values alone would be unclear."""
    return [
        label(name, row[name], 40)
        if name in ("job", "source", "network", "partition", "cluster")
        and not isinstance(row[name], int | float)
        else f"{name} {label(name, row[name], 30)}"
        for name in varied
    ]


def _wrapped(text: str, width: int, lines: int) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder="...")


def _grid(panels: int, columns: int, row_inches: float, sharey: bool) -> tuple[Figure, list[Axes]]:
    rows = -(-panels // columns)
    figure = Figure((WIDTH, 0.3 + row_inches * rows))
    grid = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for spare in grid[panels:]:
        spare.remove()
    return figure, grid[:panels]


def _legend(figure: Figure, grid: Sequence[Axes]) -> None:
    if handles := legend_entries(grid):
        names = [shorten(name, _LETTERS_ACROSS - 10) for name in handles]
        columns = max(1, _LETTERS_ACROSS // (max(map(len, names)) + 6))
        figure.legend(handles.values(), names, loc="outside upper center", ncols=columns)


def _set_x(axes: Axes, axis: Axis, columns: int) -> None:
    """Put a tick at each value that was tried, as far as their labels have room."""
    scale: Callable[[float], float] = math.log if axis.is_log else float
    first, *_, last = places = sorted(axis.ticks)
    letters = max(map(len, axis.ticks.values())) + 1.5
    gap = (scale(last) - scale(first)) * letters / (_LETTERS_ACROSS / columns - 8)
    ticks = [first]
    for place in places:
        if scale(place) - scale(ticks[-1]) >= gap:
            ticks.append(place)
    axes.set(xscale="log" if axis.is_log else "linear", xlabel=shorten(axis.title, 30))
    axes.set_xticks(ticks, [axis.ticks[place] for place in ticks], fontsize=9)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.margins(x=0.08)
    axes.grid()


def _set_y(axes: Axes, measure: Measure, rows: Sequence[Row]) -> None:
    """Start at zero, or use a logarithmic scale where that would flatten the lower lines."""
    values = [value for row in rows for value in measure.of(row)]
    low, high = min(values), max(values)
    if measure.part != "skew" and 0 < _LOG_FROM_RATIO * low <= high:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(0, 1.08 * high or 1)
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda n, _: measure.show(n) if n else "0"))


def _mark_payoff(axes: Axes, rows: Sequence[Row]) -> None:
    if not (found := payoff(rows)) or not found.bracket:
        return
    left, right = axes.get_xlim()
    low, high = (min(rate, right) for rate, _ in found.bracket)
    axes.axvspan(low, high, color=GREY, alpha=0.12, linewidth=0)
    if end := found.end_bytes_per_s:
        axes.axvline(end, color=INK, linewidth=0.9, linestyle=":")
    axes.set_xlim(left, right)
    text = "combining stops paying" + (f"\nat about {rate_label(end)}" if end else "")
    # Times fall as rates rise, so this corner is free.
    axes.text(0.98, 0.97, text, transform=axes.transAxes, ha="right", va="top", fontsize=9)


def _medians_and_ranges(
    measure: Measure, rows: Sequence[Row]
) -> tuple[list[float], list[list[float]] | None]:
    """Return each row's median, and how far its runs lie below and above, if any differ."""
    runs = [measure.of(row) for row in rows]
    ranges = [[abs(pick(values) - median(values)) for values in runs] for pick in (min, max)]
    return list(map(median, runs)), ranges if any(map(any, ranges)) else None


def _tooltip(measure: Measure, row: Row) -> str:
    names = list(row)
    values, show = measure.of(row), measure.show
    text = f"{describe({name: row[name] for name in names[: names.index('seconds')]}, 200)}\n"
    text += f"{measure.title}: {show(median(values))}"
    if values[1:]:
        text += f" ({show(min(values))} to {show(max(values))} in {len(values)} runs)"
    return text + f"\nBottleneck: {printable(row['bottleneck'])}" * (measure is _TIME)


def _draw_line(
    axes: Axes, axis: Axis, measure: Measure, rows: Sequence[Row], name: str, look: tuple[str, str]
) -> None:
    (colour, marker), rows = look, sorted(rows, key=axis.place)
    places, (values, errors) = list(map(axis.place, rows)), _medians_and_ranges(measure, rows)
    axes.errorbar(places, values, errors, color=colour, marker=marker, ms=5, capsize=3, label=name)
    for place, value, row in zip(places, values, rows, strict=True):
        add_tooltips(axes, [(Box.at(place, value), _tooltip(measure, row))])
        if measure is _TIME and row["bottleneck"] == "host":
            axes.plot(place, value, marker, color=colour, ms=5, mfc="white", zorder=3)
