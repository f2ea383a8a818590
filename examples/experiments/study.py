"""What the four studies share: their flags, their CSV and the look of their figures."""

import argparse
import csv
import statistics
from collections import defaultdict

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

# Okabe and Ito's colours, and markers that keep the lines apart in grey print.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7")
MARKERS = "osD^v"


def flags(description):
    """Return a parser of the flags that every study has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the generated input")
    parser.add_argument("--repeat", type=int, default=1, help="runs of each setting")
    return parser


def medians(runs, field, *names):
    """Return the median of a field for each setting, as `{(value of each name): median}`."""
    values = defaultdict(list)
    for run in runs:
        values[tuple(run[name] for name in names)].append(run[field])
    return {setting: statistics.median(found) for setting, found in values.items()}


def panels(*titles):
    """Return a figure, and its panels from left to right."""
    figure = Figure((10, 3.6), layout="constrained")
    grid = figure.subplots(1, len(titles))
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(color="#e6e6e6")
    return figure, grid


def draw_lines(axes, points):
    """Draw `{(line's name, x): y}`."""
    for number, name in enumerate(dict.fromkeys(name for name, _ in points)):
        line = {x: y for (owner, x), y in points.items() if owner == name}
        look = {"color": COLOURS[number], "marker": MARKERS[number], "markersize": 5}
        axes.plot(list(line), list(line.values()), label=name, **look)


def show(title, cells, template):
    """Print `{(row, column): number}` as a table."""
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    table = Table("", box=None)
    for column in columns:
        table.add_column(str(column), justify="right")
    for row in rows:
        table.add_row(row, *(template.format(cells[row, column]) for column in columns))
    Console(highlight=False).print(title, table, "")


def save(name, runs, figure):
    """Write the figure, and a CSV with a row for each run, into the current folder."""
    with open(f"{name}.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(field for run in runs for field in run))
        writer.writeheader()
        writer.writerows(runs)
    figure.savefig(f"{name}.png", dpi=150)
    print(f"Wrote {name}.png and {name}.csv.")
