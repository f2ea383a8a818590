"""The charts of how a stage's load was shared: between reducers, hosts and keys."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from amr.model.settings.units import format_size
from amr.report.html.drawing import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    RED,
    SKY,
    WIDTH,
    count_ticks,
    label_rows,
    size_ticks,
)
from amr.report.html.svg import Box, add_tooltips
from amr.report.plain import format_seconds, key_label
from amr.report.shape import Fields
from amr.report.skew import imbalance
from amr.report.text.summary import count_of

MOST_CELLS = 100
"""With more rows or columns, the traffic matrix shows the means of neighbours."""

_MOST_BARS = 32
_MOST_CELL_TOOLTIPS = 256


def records_text(count: float) -> str:
    """Return text such as "1,200 records"."""
    return count_of(int(count), "record")


def reducer_load(stage: Fields) -> Figure:
    """Draw each reducer's records before and after combining, its bytes and its CPU time."""
    figure, skew = Figure((WIDTH, 4.4)), stage["skew"]
    grid = figure.subplots(2, 2, sharex=True)
    panels = (
        ("Emitted by the map", "records_before_combine", SKY, records_text, "floor_before_combine"),
        ("Received", "records", BLUE, records_text, "floor"),
        ("Bytes on the wire", "wire_bytes", ORANGE, format_size, None),
        ("CPU time", "cpu_seconds", GREEN, format_seconds, None),
    )
    for axes, (title, name, colour, show, floor) in zip(grid.flat, panels, strict=True):
        loads = [reducer[name] for reducer in stage["reducers"]]
        load_bars(axes, loads, colour, show)
        title += f": imbalance {imbalance(loads):.2f}"
        if floor:
            least = sum(loads) / len(loads) * skew[floor]
            axes.axhline(least, color=RED, linewidth=1.2, linestyle="--", label="floor")
            axes.set_ylabel("Records")
            title += f", floor {skew[floor]:.2f}"
        else:
            axes.yaxis.set_major_formatter(
                FuncFormatter(lambda n, _, show=show: show(n) if n else "0")
            )
            axes.set_xlabel("Reducer")
        axes.set_title(title)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def load_bars(
    axes: Axes, loads: Sequence[float], colour: str, show: Callable[[float], str] = records_text
) -> None:
    """Draw one bar per reducer, and a line at their mean. The highest bars get tooltips."""
    if len(loads) <= _MOST_BARS:
        axes.bar(range(len(loads)), loads, color=colour, width=0.75)
    else:
        # The outline keeps one high bar among a thousand in sight.
        edges, is_dense = np.arange(len(loads) + 1) - 0.5, len(loads) > 200
        axes.stairs(loads, edges, fill=True, color=colour, ec=colour, lw=0.6, rasterized=is_dense)
    axes.axhline(sum(loads) / len(loads), color=INK, linewidth=0.9, label="mean")
    highest = sorted(range(len(loads)), key=loads.__getitem__)[-_MOST_BARS:]
    add_tooltips(
        axes,
        ((Box(n - 0.5, n + 0.5, 0, loads[n]), f"reducer {n}: {show(loads[n])}") for n in highest),
    )
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    is_whole = all(isinstance(load, int) for load in loads)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=is_whole, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(count_ticks())
    margin = 0.6 + len(loads) / 100
    axes.set(xlim=(-margin, len(loads) - 1 + margin), ylim=(0, None if any(loads) else 1))
    axes.grid(axis="y")


def tooltip_bars(axes: Axes, bars: Iterable[Rectangle], texts: Iterable[str]) -> None:
    """Give each bar its text."""
    extents = (bar.get_bbox() for bar in bars)
    add_tooltips(axes, zip((Box(e.x0, e.x1, e.y0, e.y1) for e in extents), texts, strict=True))


def traffic_matrix(stage: Fields) -> Figure:
    """Draw the bytes that each mapper, or each host of a cluster, sent for each reducer."""
    traffic, sender = (
        np.array(stage["traffic"]),
        "host" if stage["options"]["cluster"] else "mapper",
    )
    senders, reducers = traffic.shape
    cells = traffic.astype(float)
    for side, count in enumerate(traffic.shape):
        starts = np.linspace(0, count, min(count, MOST_CELLS), endpoint=False).astype(int)
        sizes = np.expand_dims(np.diff(starts, append=count), 1 - side)
        cells = np.add.reduceat(cells, starts, side) / sizes
    figure, most = Figure((WIDTH, 1.2 + 0.3 * min(max(senders, 3), 10))), max(1, cells.max())
    axes = figure.subplots()
    extent = (-0.5, reducers - 0.5, senders - 0.5, -0.5)
    image = axes.imshow(
        cells, "Blues", vmin=0, vmax=most, aspect="auto", interpolation="nearest", extent=extent
    )
    if traffic.size <= _MOST_CELL_TOOLTIPS:
        tooltips = []
        for (row, n), size in np.ndenumerate(traffic):
            text = f"{sender}-{row} for reducer {n}: {format_size(size)}"
            tooltips.append((Box(n - 0.5, n + 0.5, row - 0.5, row + 0.5), text))
            if senders <= 10 and reducers <= 10:
                colour = "white" if size > 0.55 * most else INK
                axes.text(n, row, format_size(size), ha="center", va="center", color=colour)
    else:
        totals = traffic.sum(axis=0)
        tooltips = [
            (
                Box(n - 0.5, n + 0.5, *extent[2:]),
                f"for reducer {n}: {format_size(totals[n])} in all",
            )
            for n in totals.argsort()[-_MOST_CELL_TOOLTIPS:]
        ]
    add_tooltips(axes, tooltips)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    axes.set(xlabel="Reducer", ylabel=sender.capitalize())
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    ticks = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10])
    figure.colorbar(image, format=size_ticks(), pad=0.02, aspect=12, ticks=ticks)
    return figure


def jobs_of_chain(stages: Sequence[Fields]) -> Figure:
    """Draw each job's time, split along its critical path."""
    inches = min(4.0, 0.3 * len(stages))
    figure = Figure((WIDTH, 1.0 + inches))
    axes, ends_s = figure.subplots(), np.zeros(len(stages))
    parts = {
        "map": (BLUE, ["map"]),
        "network": (ORANGE, ["network"]),
        "reduce": (GREEN, ["reduce"]),
        "starting, late delivery and stopping": (GREY, ["start", "lag", "finish"]),
    }
    names = [f"job {number}" for number in range(1, len(stages) + 1)]
    paths = [stage["timing"]["critical_path"] for stage in stages]
    for part, (colour, fields) in parts.items():
        seconds = [sum(path[name] for name in fields) for path in paths]
        bars = axes.barh(range(len(stages)), seconds, 0.7, ends_s, color=colour, label=part)
        texts = (
            f"{name}, {part}: {format_seconds(s)}" for name, s in zip(names, seconds, strict=True)
        )
        tooltip_bars(axes, bars, texts)
        ends_s = ends_s + seconds
    label_rows(axes, names, inches)
    axes.set(
        xlabel=f"Time on the {stages[0]['clock']} clock (s)", xlim=(0, ends_s.max() * 1.02 or 1)
    )
    axes.grid(axis="x")
    figure.legend(loc="outside upper right", ncols=len(parts))
    return figure


def hot_keys(stage: Fields) -> Figure:
    """Draw each hot key's share of the emitted records."""
    keys, counts = zip(*stage["skew"]["hot_keys"], strict=True)
    emitted = max(1, stage["counters"]["map_output_records"])
    figure = Figure((WIDTH, 1.1 + 0.2 * len(keys)))
    axes = figure.subplots()
    bars = axes.barh(range(len(keys)), [count / emitted for count in counts], 0.7, color=SKY)
    over_line = {"facecolor": "white", "linewidth": 0, "pad": 1}
    axes.bar_label(bars, [f"{n:,}" for n in counts], padding=3, fontsize=9, bbox=over_line)
    axes.set_yticks(range(len(keys)), [key_label(key) for key in keys])
    texts = (
        f"{key_label(key, 200)}\n{count:,} records" for key, count in stage["skew"]["hot_keys"]
    )
    tooltip_bars(axes, bars, texts)
    fair_share = 1 / max(1, len(stage["reducers"]))
    if fair_share < min(1, 2 * max(counts) / emitted):
        axes.axvline(fair_share, color=INK, linewidth=0.9, label="one reducer's fair share")
        figure.legend(loc="outside upper right")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Share of all emitted records", ylim=(len(keys) - 0.4, -0.6))
    axes.margins(x=0.1)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure
