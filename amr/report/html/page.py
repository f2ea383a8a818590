"""A self-contained page: sections of text, charts and tables, with no script and no request."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from urllib.parse import quote

import jinja2
from matplotlib.figure import Figure

from amr.report.html.svg import to_svg


@dataclass(frozen=True)
class Chart:
    """A figure and what it shows."""

    title: str
    caption: str
    figure: Figure

    @cached_property
    def markup(self) -> tuple[str, str]:
        """The <svg> element, and an address that holds the chart for saving."""
        shown, saved = to_svg(self.figure)
        return shown, "data:image/svg+xml," + quote(" ".join(saved.split("\n")), safe=" /:=,;()+")

    @property
    def size_bytes(self) -> int:
        """About what it adds to a page. Ask inside `house_style`."""
        return sum(map(len, self.markup))


@dataclass(frozen=True)
class Table:
    """Rows of text under a header row. The first `labels` columns are not numbers."""

    rows: Sequence[Sequence[str]]
    labels: int = 1


@dataclass(frozen=True)
class Section:
    """A part of a page. The first one's title is the page's."""

    title: str
    lead: str = ""
    setting: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()


def render(sections: Sequence[Section], whole: bool) -> str:
    """Return a whole document, or a fragment for a notebook. Call it inside `house_style`."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = files("amr.report.html").joinpath("page.html.jinja").read_text("utf-8")
    return environment.from_string(template).render(sections=sections, whole=whole)
