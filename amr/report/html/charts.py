"""The charts of one stage."""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from amr.model.settings.network import host_names
from amr.model.settings.units import format_size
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
    count_ticks,
    size_ticks,
)
from amr.report.plain import key_label
from amr.report.shape import Fields

_KINDS = {
    "map": BLUE,
    "blocked on the network": ORANGE,
    "segments on their way": GREY,
    "merge": PURPLE,
    "sort and reduce": GREEN,
    "failed or discarded": RED,
}
_MOST_LABELS = 24
# Beyond this many shapes, a picture of them is smaller than their outlines.
_MOST_SHAPES = 2000


def timeline(stage: Fields) -> Figure:
    """Draw each worker's attempts against time."""
    hosts = host_names(stage["options"]["mappers"], stage["options"]["reducers"])
    hosts = list(dict.fromkeys(hosts + [attempt["worker"] for attempt in stage["attempts"]]))
    rows = {host: row for row, host in enumerate(hosts)}
    boxes: defaultdict[str, list[list[tuple[float, float]]]] = defaultdict(list)

    def box(kind: str, start_s: float, end_s: float, top: float, bottom: float) -> None:
        if end_s > start_s:
            boxes[kind].append([(start_s, top), (end_s, top), (end_s, bottom), (start_s, bottom)])

    for attempt in stage["attempts"]:
        row, busy_end_s = rows[attempt["worker"]], attempt["end"] - attempt["blocked_seconds"]
        kind = attempt["task"].partition("-")[0].replace("reduce", "sort and reduce")
        if attempt["outcome"] != "committed":
            kind = "failed or discarded"
        box(kind, attempt["start"], busy_end_s, row - 0.36, row + 0.2)
        box("blocked on the network", busy_end_s, attempt["end"], row - 0.36, row + 0.2)
    for partition, (first_s, last_s) in enumerate(stage["timing"]["receiving"]):
        row = rows.get(f"reducer-{partition}", 0)
        box("segments on their way", first_s, last_s, row + 0.24, row + 0.42)

    figure = Figure((WIDTH, 1.1 + 0.27 * min(len(hosts), _MOST_LABELS)))
    axes = figure.subplots()
    for kind, colour in _KINDS.items():
        if shapes := boxes[kind]:
            axes.add_collection(
                PolyCollection(
                    shapes,
                    label=kind,
                    facecolors=colour,
                    edgecolors="white",
                    linewidths=0.4 if len(shapes) < 200 else 0,
                    rasterized=len(shapes) > _MOST_SHAPES,
                )
            )
    every = -(-len(hosts) // _MOST_LABELS)
    axes.set_yticks(range(0, len(hosts), every), [key_label(host) for host in hosts[::every]])
    axes.set(xlim=(0, stage["seconds"]["total"] or 1), ylim=(len(hosts) - 0.4, -0.6))
    axes.set_xlabel("Time (s)")
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    if axes.collections:
        figure.legend(loc="outside upper right", ncols=len(_KINDS))
    return figure


def reducer_load(stage: Fields) -> Figure:
    """Draw the records of each reducer, before and after combining."""
    figure = Figure((WIDTH, 2.7))
    panels = (("Emitted by the map", "_before_combine", SKY), ("Received", "", BLUE))
    for axes, (title, suffix, colour) in zip(figure.subplots(1, 2), panels, strict=True):
        loads = [reducer[f"records{suffix}"] for reducer in stage["reducers"]]
        load_bars(axes, loads, colour)
        mean = sum(loads) / len(loads)
        axes.axhline(mean, color=INK, linewidth=0.9, label="mean")
        floor = stage["skew"][f"floor{suffix}"]
        axes.axhline(mean * floor, color=RED, linewidth=1.2, linestyle="--", label="floor")
        axes.set_title(
            f"{title}: imbalance {stage['skew'][f'imbalance{suffix}']:.2f}, floor {floor:.2f}"
        )
        axes.set(xlabel="Reducer", ylabel="Records")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return figure


def load_bars(axes: Axes, loads: list[int], colour: str) -> None:
    """Draw one bar per reducer."""
    if len(loads) <= 64:
        axes.bar(range(len(loads)), loads, color=colour, width=0.75)
    else:
        axes.stairs(loads, [n - 0.5 for n in range(len(loads) + 1)], fill=True, color=colour)
    axes.xaxis.set_major_locator(MaxNLocator(9, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(count_ticks())
    axes.set_xlim(-0.6, len(loads) - 0.4)
    axes.grid(axis="y")


def traffic_matrix(stage: Fields) -> Figure:
    """Draw the bytes from each mapper to each reducer."""
    traffic = stage["traffic"]
    mappers, reducers, most = len(traffic), len(traffic[0]), max(1, *map(max, traffic))
    figure = Figure((WIDTH, 1.2 + 0.3 * min(max(mappers, 3), 10)))
    axes = figure.subplots()
    mesh = axes.pcolormesh(
        [n - 0.5 for n in range(reducers + 1)],
        [n - 0.5 for n in range(mappers + 1)],
        traffic,
        cmap="Blues",
        vmin=0,
        vmax=most,
        rasterized=mappers * reducers > _MOST_SHAPES,
    )
    if mappers <= 10 and reducers <= 10:
        mesh.set(edgecolor="white", linewidth=1)
        for mapper, row in enumerate(traffic):
            for reducer, size in enumerate(row):
                colour = "white" if size > 0.55 * most else INK
                axes.text(
                    reducer, mapper, format_size(size), ha="center", va="center", color=colour
                )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    axes.invert_yaxis()
    axes.set(xlabel="Reducer", ylabel="Mapper")
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10])
    figure.colorbar(mesh, format=size_ticks(), pad=0.02, aspect=12, ticks=ticks)
    return figure


def hot_keys(stage: Fields) -> Figure:
    """Draw each hot key's share of the emitted records."""
    keys, counts = zip(*stage["skew"]["hot_keys"], strict=True)
    emitted = max(1, stage["counters"]["map_output_records"])
    figure = Figure((WIDTH, 1.1 + 0.2 * len(keys)))
    axes = figure.subplots()
    bars = axes.barh(range(len(keys)), [count / emitted for count in counts], 0.7, color=SKY)
    axes.bar_label(bars, [f"{count:,}" for count in counts], padding=3, fontsize=9)
    axes.set_yticks(range(len(keys)), [key_label(key) for key in keys])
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
