"""The look that all charts share. Users' text is never markup here."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from amr.model.settings.units import format_size
from amr.report.shape import Fields

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
INK, GREY = "#222222", "#999999"
WIDTH = 9.0
"""Inches across a page."""
MOST_SHAPES = 800
"""A chart has tooltips for about so many marks, and draws many more as one picture."""

_LABEL_INCHES = 0.16
_STYLE: dict[str, object] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "amr",
    "font.sans-serif": ["Arial", "Liberation Sans", "Helvetica", "DejaVu Sans"],
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.edgecolor": "#555555",
    "axes.unicode_minus": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "hatch.linewidth": 0.6,
    "figure.constrained_layout.use": True,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Draw and save charts inside this, whatever the user's own matplotlib settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Text stays text in the SVG, so the browser finds a font for any script.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def spaced(rows: int, inches: float, first: Iterable[int] = ()) -> list[int]:
    """Return rows whose labels have room in so many inches. Those in `first` get it first."""
    gap = math.ceil(_LABEL_INCHES * rows / inches)
    chosen: list[int] = []
    for row in (*first, *range(0, rows, gap)):
        if all(abs(row - other) >= gap for other in chosen):
            chosen.append(row)
    return sorted(chosen)


def label_rows(axes: Axes, names: Sequence[str], inches: float, first: Iterable[int] = ()) -> None:
    """Name as many rows as fit, from the top down."""
    rows = spaced(len(names), inches, first)
    axes.set_yticks(rows, [names[row] for row in rows], fontsize=9)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0 if len(rows) == len(names) else 3)


def legend_entries(panels: Iterable[Axes]) -> dict[str, Artist]:
    """Return one mark for each name that any of the panels uses."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in panels)
    return {name: mark for panel in pairs for mark, name in panel}


def time_axis(axes: Axes, stage: Fields) -> None:
    """Make the x axis run from a stage's start to its end."""
    axes.set_xlim(0, stage["seconds"]["total"] or 1)
    axes.set_xlabel(f"Time on the {stage['clock']} clock (s)")


def count_ticks() -> FuncFormatter:
    """Label ticks as in "250k"."""
    return FuncFormatter(lambda count, _: format_size(count).replace(" ", "").removesuffix("B"))


def size_ticks() -> FuncFormatter:
    """Label ticks as in "250 kB"."""
    return FuncFormatter(lambda size, _: format_size(size) if size else "0")
