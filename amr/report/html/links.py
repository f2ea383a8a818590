"""The chart of how full each link was, over time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from amr.cluster.topology import Topology
from amr.model.settings.network import Network, rack_names
from amr.model.settings.units import format_rate, format_size
from amr.report.html.drawing import WIDTH, label_rows, time_axis
from amr.report.html.svg import Box, add_tooltips
from amr.report.plain import format_seconds
from amr.report.shape import Fields
from amr.report.tracks import hosts_of

MOST_ROWS = 50
"""With more links in a panel, a row shows the busiest of some neighbours."""

_SLOTS = 300


def link_use(stage: Fields, network: Network, began_s: float) -> Figure:
    """Draw a row for each link, darker where it was fuller. The stage began so far into its run."""
    topology, links = Topology(network, hosts_of(stage)), stage["links"]
    hosts = [host for rack in topology.racks for host in rack]
    racks = rack_names(len(topology.racks))
    owners = {"Racks'": racks, "Hosts'": hosts}
    panels = {
        f"{whose} {side}s": _busiest_neighbours(names, links)
        for whose, members in owners.items()
        for side in ("uplink", "downlink")
        if (names := [f"{owner} {side}" for owner in members if f"{owner} {side}" in links])
    }
    heights = [max(0.25, min(1.7, 0.17 * len(names))) for names in panels.values()]
    figure = Figure((WIDTH, max(1.8, 0.6 + sum(heights) + 0.35 * len(heights))))
    grid = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    edges_s = np.linspace(0, stage["seconds"]["total"] or 1, _SLOTS + 1)
    rates = {topology.name(link): steps for link, steps in enumerate(topology.rate_steps)}
    for axes, (title, names), inches in zip(grid, panels.items(), heights, strict=True):
        shares = [
            _bytes_by_slot(links[name]["use"], edges_s)
            / _bytes_by_slot(rates[name], began_s + edges_s)
            for name in names
        ]
        image = _draw_rows(axes, {name: links[name] for name in names}, shares, edges_s[-1], inches)
        axes.set_title(title)
    time_axis(grid[-1], stage)
    scale = PercentFormatter(1)
    figure.colorbar(image, ax=grid, format=scale, ticks=[0, 0.5, 1], pad=0.02, fraction=0.02)
    return figure


def _busiest_neighbours(names: list[str], links: Fields) -> list[str]:
    step = -(-len(names) // MOST_ROWS)
    groups = (names[first : first + step] for first in range(0, len(names), step))
    return [max(group, key=lambda name: links[name]["busy_seconds"]) for group in groups]


def _bytes_by_slot(
    steps: Sequence[Sequence[float]], edges_s: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Add up rates, each of which holds from its time until the next, between the edges."""
    times_s, rates = np.array(steps or [(0, 0)], float).T
    times_s = np.append(times_s, max(times_s[-1], edges_s[-1]))
    totals = np.append(0, np.cumsum(rates * np.diff(times_s)))
    return np.asarray(np.diff(np.interp(edges_s, times_s, totals)), np.float64)


def _draw_rows(
    axes: Axes, links: Fields, shares: list[NDArray[np.float64]], total_s: float, inches: float
) -> AxesImage:
    names, extent = list(links), (0, total_s, len(links) - 0.5, -0.5)
    image = axes.imshow(
        shares, "Oranges", vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent
    )
    if len(names) <= 24:
        axes.hlines(np.arange(len(names) - 1) + 0.5, 0, total_s, colors="white", linewidths=1)
    busiest = max(range(len(names)), key=lambda row: links[names[row]]["busy_seconds"])
    label_rows(axes, [name.rpartition(" ")[0] for name in names], inches, [busiest])
    texts = (
        f"{name}, {format_rate(link['rate'])}\n{format_size(link['bytes'])}, "
        f"which kept it busy for {format_seconds(link['busy_seconds'])}"
        for name, link in links.items()
    )
    add_tooltips(axes, ((Box(0, total_s, n - 0.5, n + 0.5), text) for n, text in enumerate(texts)))
    return image
