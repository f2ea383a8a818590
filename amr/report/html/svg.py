"""A chart as SVG, with tooltips that need no script.

Matplotlib writes no tooltips, and crowded marks are drawn as one picture. So a chart lists boxes in
its data's coordinates, and each becomes an invisible rectangle with a <title>, over the drawing.
"""

import io
from collections.abc import Iterable, Iterator
from html import escape
from typing import NamedTuple, Self

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_POINTS_PER_INCH = 72
_PICTURE_DPI = 150
_LEAST_POINTS, _MARKER_POINTS = 2, 10


class Box(NamedTuple):
    """A rectangle in the coordinates of a chart's data."""

    left: float
    right: float
    low: float
    high: float

    @classmethod
    def at(cls, x: float, y: float) -> Self:
        """Return the place of a marker."""
        return cls(x, x, y, y)

    @property
    def corners(self) -> list[tuple[float, float]]:
        """The four of them, in turn."""
        left, right, low, high = self
        return [(left, low), (right, low), (right, high), (left, high)]


class _Tooltips(Artist):
    """Draws nothing. It keeps the texts with their chart until the layout is known."""

    def __init__(self, owner: Axes, texts: Iterable[tuple[Box, str]]) -> None:
        super().__init__()
        self._owner, self._texts = owner, list(texts)
        self.set_in_layout(False)

    def rectangles(self, figure: Figure) -> Iterator[str]:
        to_inches = self._owner.transData + figure.dpi_scale_trans.inverted()
        for box, text in self._texts:
            corners = to_inches.transform(box.corners[::2]) * _POINTS_PER_INCH
            least = _MARKER_POINTS if box == Box.at(box.left, box.low) else _LEAST_POINTS
            width, height = abs(corners[1] - corners[0]).clip(min=least)
            x, y = corners.mean(axis=0)
            top = figure.get_figheight() * _POINTS_PER_INCH - y - height / 2
            yield (
                f'<rect x="{x - width / 2:.1f}" y="{top:.1f}" width="{width:.1f}" '
                f'height="{height:.1f}"><title>{escape(text)}</title></rect>'
            )


def add_tooltips(axes: Axes, texts: Iterable[tuple[Box, str]]) -> None:
    """Show each text while the pointer is over its box. Later ones cover earlier ones."""
    axes.add_artist(_Tooltips(axes, texts))


def to_svg(figure: Figure) -> tuple[str, str]:
    """Return a chart as an <svg> element: with its tooltips, and without them for saving."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", dpi=_PICTURE_DPI, metadata=metadata)
    document = buffer.getvalue()
    drawn = document[document.index("<svg") : document.rindex("</svg>")]
    tooltips = (art for axes in figure.axes for art in axes.artists if isinstance(art, _Tooltips))
    rectangles = "".join(one for group in tooltips for one in group.rectangles(figure))
    return f'{drawn}<g class="tips" fill-opacity="0">{rectangles}</g></svg>', f"{drawn}</svg>"
