"""The timeline of a stage: each core's attempts, and under them each reducer's receiving.

Boxes are gathered by colour, and each colour is drawn as one collection, so a cluster of thousands
of hosts still draws quickly. Only as many rows get labels and tooltips as have room for them.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from amr.model.settings.units import format_size
from amr.report.html import drawing
from amr.report.html.drawing import (
    INK,
    MOST_SHAPES,
    WIDTH,
    label_rows,
    legend_entries,
    spaced,
    time_axis,
)
from amr.report.html.svg import Box, add_tooltips
from amr.report.plain import format_seconds, key_label, printable
from amr.report.shape import Fields
from amr.report.skew import SKEWED, times_the_mean
from amr.report.text.summary import count_of
from amr.report.tracks import HostTracks, kind_of, number_of

MOST_HOSTS = 32
"""With more, a host's cores cannot be told apart."""

_CLOSE_UP_HOSTS = 10
_OVERLOADED = f"receiving {SKEWED} times the mean or more"
_NAMES = {"combine": "combining for a rack", "reduce": "sort and reduce"}
# In the order of drawing, and of the legend.
_COLOURS = {
    "slow host": "#fbefc0",
    "sample": INK,
    "map": drawing.BLUE,
    "blocked on the network": drawing.ORANGE,
    "combining for a rack": drawing.SKY,
    "merge": drawing.PURPLE,
    "receiving": "#c3d3de",
    _OVERLOADED: drawing.RED,
    "sort and reduce": drawing.GREEN,
    "discarded": drawing.GREY,
    "failed": "#882255",
    "backup": "none",
}


def timeline(stage: Fields, hosts: Sequence[HostTracks], with_reducers: bool = True) -> Figure:
    """Draw a row for each of these hosts, and one for each reducer."""
    is_crowded, reducers = len(hosts) > MOST_HOSTS, len(stage["reducers"]) * with_reducers
    row_inches = min(0.5, max(0.24, 0.09 * hosts[0].cores))
    heights = [4.0 if is_crowded else max(0.5, min(6.0, row_inches * len(hosts)))]
    heights += [max(0.4, min(2.8, 0.17 * reducers))] * bool(reducers)
    figure = Figure((WIDTH, 1.0 + 0.2 * len(heights) + sum(heights)))
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    _draw_hosts(panels[0], stage, hosts, heights[0])
    if reducers:
        _draw_reducers(panels[1], stage, heights[1])
    time_axis(panels[-1], stage)
    for axes in panels:
        axes.grid(axis="x")
    if legend := legend_entries(panels):
        figure.legend(legend.values(), legend, loc="outside upper right", ncols=4)
    return figure


def standing_out(stage: Fields, hosts: Sequence[HostTracks]) -> list[HostTracks]:
    """Return a few hosts that explain a run, and an ordinary one to compare them with."""
    names = [hosts[row].name for row in _notable_rows(stage, hosts)][: _CLOSE_UP_HOSTS - 1]
    names.append(sorted(hosts, key=_end_s)[len(hosts) // 2].name)
    return [host for host in hosts if host.name in names]


def _notable_rows(stage: Fields, hosts: Sequence[HostTracks]) -> list[int]:
    """Return the last host to finish, then lost and slow ones, then the next to finish last."""
    lost = {loss["worker"] for loss in stage["lost_workers"]}
    last = sorted(range(len(hosts)), key=lambda row: -_end_s(hosts[row]))
    odd = [row for row in last if hosts[row].name in lost or hosts[row].speed < 1]
    return list(dict.fromkeys(last[:1] + odd + last[1:5]))


def _end_s(host: HostTracks) -> float:
    return float(max((track[-1]["end"] for track in host.tracks), default=0.0))


def _draw_hosts(axes: Axes, stage: Fields, hosts: Sequence[HostTracks], inches: float) -> None:
    total_s, margin = stage["seconds"]["total"], 0.1 * (len(hosts) <= MOST_HOSTS)
    boxes: defaultdict[str, list[Box]] = defaultdict(list)
    placed: list[tuple[Box, Fields]] = []
    for row, host in enumerate(hosts):
        if host.speed < 1:
            reach = max(0.5, len(hosts) / 200)
            boxes["slow host"].append(Box(0, total_s, row - reach, row + reach))
        height = (1 - 2 * margin) / host.cores
        for number, track in enumerate(host.tracks):
            top = row - 0.5 + margin + height * (number % host.cores)
            placed += [(Box(one["start"], one["end"], top, top + height), one) for one in track]
    for box, attempt in placed:
        kind = kind_of(attempt) if attempt["outcome"] == "committed" else attempt["outcome"]
        busy_end_s = box.right - attempt["blocked_seconds"]
        boxes[_NAMES.get(kind, kind)].append(box._replace(right=busy_end_s))
        boxes["blocked on the network"].append(box._replace(left=busy_end_s))
        if attempt["backup"]:
            boxes["backup"].append(box)
    _draw_boxes(axes, boxes, inches / len(hosts) / hosts[0].cores)

    notable = _notable_rows(stage, hosts)
    label_rows(axes, [key_label(host.label) for host in hosts], inches, notable)
    _draw_racks(axes, hosts, inches)
    labelled = spaced(len(hosts), inches * 4, notable)
    reach = max(0.5, len(hosts) / inches / 50)
    add_tooltips(
        axes, [(Box(0, total_s, n - reach, n + reach), _host_text(hosts[n])) for n in labelled]
    )
    if len(placed) > MOST_SHAPES:
        placed = [(box, one) for box, one in placed if one["backup"] or kind_of(one) != "map"]
    add_tooltips(axes, [(box, _attempt_text(one)) for box, one in placed[-MOST_SHAPES:]])

    rows = {host.name: row for row, host in enumerate(hosts)}
    if losses := [loss for loss in stage["lost_workers"] if loss["worker"] in rows]:
        places = [(loss["time"], rows[loss["worker"]]) for loss in losses]
        times_s, lost_rows = zip(*places, strict=True)
        axes.scatter(times_s, lost_rows, marker="X", s=80, c=INK, ec="white", label="worker lost")
        texts = (printable(loss["reason"]) for loss in losses)
        add_tooltips(axes, zip((Box.at(*place) for place in places), texts, strict=True))


def _draw_racks(axes: Axes, hosts: Sequence[HostTracks], inches: float) -> None:
    """Shade every other rack, and name the racks on the right."""
    if not any(host.rack for host in hosts):
        return
    names, edges = [""] * len(hosts), []
    for rack, members in groupby(range(len(hosts)), lambda row: hosts[row].rack):
        rows = list(members)
        names[rows[len(rows) // 2]] = f"rack-{rack}"
        edges.append(rows[0] - 0.5)
    if len(edges) <= MOST_HOSTS * 2:
        for top, bottom in [*pairwise([*edges, len(hosts) - 0.5])][1::2]:
            axes.axhspan(top, bottom, color="#efefef", linewidth=0, zorder=0)
    middles = [row for row, name in enumerate(names) if name]
    shown = [row for row in spaced(len(hosts), inches, middles) if names[row]]
    right = axes.secondary_yaxis("right")
    right.set_ticks(shown, [names[row] for row in shown], fontsize=9)
    right.tick_params(length=0)
    right.spines[:].set_visible(False)


def _draw_reducers(axes: Axes, stage: Fields, inches: float) -> None:
    loads = stage["reducers"]
    by_bytes = times_the_mean([load["wire_bytes"] for load in loads])
    by_records = times_the_mean([load["records"] for load in loads])
    ratios = list(map(max, by_bytes, by_records))
    heaviest = sorted(range(len(loads)), key=lambda number: -ratios[number])
    overloaded = [number for number in heaviest if ratios[number] >= SKEWED]
    boxes: defaultdict[str, list[Box]] = defaultdict(list)
    names, tooltips = [f"reducer {number}" for number in range(len(loads))], []
    # Among hundreds, the heaviest get more than their own row, so that they can be seen.
    reaches = dict.fromkeys(overloaded[:10], max(0.4, len(loads) / inches / 80))
    for number in heaviest:
        (first_s, last_s), load = stage["timing"]["receiving"][number], loads[number]
        reach = reaches.get(number, 0.4 if len(loads) <= 64 else 0.5)
        box = Box(first_s, last_s, number - reach, number + reach)
        boxes[_OVERLOADED if ratios[number] >= SKEWED else "receiving"].append(box)
        text = (
            f"reducer {number} received from {format_seconds(first_s)} to {format_seconds(last_s)}"
            f"\n{format_size(load['wire_bytes'])}, {by_bytes[number]:.2f} times the mean"
            f"\n{load['records']:,} records, {by_records[number]:.2f} times the mean"
        )
        tooltips.append((box, text))
    for number in overloaded:
        names[number] += f" ({ratios[number]:.1f}\N{MULTIPLICATION SIGN})"
    del tooltips[MOST_SHAPES // 8 :]
    for attempt in stage["attempts"]:
        kind = kind_of(attempt)
        if kind in ("merge", "reduce") and attempt["outcome"] == "committed":
            row = number_of(attempt)
            reach = reaches.get(row, 0.4 if len(loads) <= 64 else 0.5)
            box = Box(attempt["start"], attempt["end"], row - reach, row + reach)
            boxes[_NAMES.get(kind, kind)].append(box)
            if len(loads) <= MOST_SHAPES // 8:
                tooltips.append((box, _attempt_text(attempt)))
    _draw_boxes(axes, boxes, inches / len(loads))
    add_tooltips(axes, tooltips[::-1])
    label_rows(axes, names, inches, overloaded[:10])


def _draw_boxes(axes: Axes, boxes: defaultdict[str, list[Box]], box_inches: float) -> None:
    is_thin = box_inches < 0.02
    is_dense = is_thin or sum(map(len, boxes.values())) > 2 * MOST_SHAPES
    for name, colour in _COLOURS.items():
        if shapes := [box.corners for box in boxes[name] if box.right > box.left]:
            is_backup = name == "backup"
            # Boxes thinner than a pixel would fade or vanish, so their outline widens them.
            edge, points = (colour, 0.5) if is_thin else ("white", 0.4 * (box_inches > 0.04))
            collection = PolyCollection(
                shapes,
                label=name,
                facecolors=colour,
                edgecolors="black" if is_backup else edge,
                linewidths=0.8 if is_backup else points,
                hatch="////" if is_backup else None,
                antialiaseds=not is_dense,
                rasterized=is_dense,
            )
            axes.add_collection(collection)


def _host_text(host: HostTracks) -> str:
    attempts, end = count_of(sum(map(len, host.tracks)), "attempt"), format_seconds(_end_s(host))
    return f"{printable(host.label)}, rack-{host.rack}\n{attempts}, until {end}"


def _attempt_text(attempt: Fields) -> str:
    nth = "backup" if attempt["backup"] else f"attempt {attempt['attempt']}"
    start, end = format_seconds(attempt["start"]), format_seconds(attempt["end"])
    parts = {"CPU": "cpu_seconds", "blocked": "blocked_seconds", "queued": "queued_seconds"}
    spent = [f", {word} {format_seconds(attempt[n])}" for word, n in parts.items() if attempt[n]]
    title = printable(f"{attempt['task']} on {attempt['worker']}, {nth}, {attempt['outcome']}")
    return f"{title}\n{start} to {end}{''.join(spent)}"
