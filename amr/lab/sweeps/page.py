"""The page of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from amr.lab.sweeps import charts
from amr.lab.sweeps.findings import PAYS, Row, grouped, numeric_axis, typical, varies_rate
from amr.lab.sweeps.labels import describe
from amr.report.format_1 import upgraded
from amr.report.html.drawing import house_style
from amr.report.html.page import Chart, Section, Table, render
from amr.report.html.run_page import run_sections
from amr.report.text.summary import count_of, describe_setting

# Beyond these, a chart cannot be read, and the table has the figures.
_MOST_PANELS, _MOST_BARS, _MOST_LINES = 24, 60, 7


class Shown(Protocol):
    """What a page needs of a comparison."""

    @property
    def rows(self) -> Sequence[Row]: ...
    @property
    def varied(self) -> Sequence[str]: ...
    @property
    def summary(self) -> str: ...
    def cells(self) -> list[list[str]]: ...


def comparison_page(comparisons: Mapping[str, Shown], whole: bool) -> str:
    """Return a page with a section per comparison, and then the slowest run of the first."""
    first = next(iter(comparisons.values()))
    slowest = max(first.rows, key=lambda row: row["seconds"])
    title = f"The slowest run: {describe({name: slowest[name] for name in first.varied})}"
    with house_style():
        sections = [_section(title, comparison) for title, comparison in comparisons.items()]
        return render(sections + run_sections(upgraded(typical(slowest["reports"])), title), whole)


def _section(title: str, comparison: Shown) -> Section:
    rows, varied = comparison.rows, comparison.varied
    reports = rows[0]["reports"]
    return Section(
        title,
        comparison.summary,
        f"{count_of(len(rows), 'setting')}, {count_of(len(reports), 'run')} of each. "
        f"In all of them: {describe_setting(upgraded(reports[0]), varied)}.",
        comparison_charts(rows, varied),
        [Table(comparison.cells(), len(varied))],
    )


def comparison_charts(rows: Sequence[Row], varied: Sequence[str]) -> list[Chart]:
    """Return the charts that suit what was varied."""
    repeat = len(rows[0]["reports"])
    times = (
        f"Times are medians of {repeat} runs, and error bars span the fastest and the slowest."
        if repeat > 1
        else "Each time is that of one run."
    )
    hollow = ""
    if any(row["bottleneck"] == "host" for row in rows):
        hollow = " At a hollow point this machine, not the emulated cluster, set the time."
    shown = []
    panels = grouped(rows, [name for name in varied if name not in ("network", "combine")])
    if varies_rate(rows) and len(panels) <= _MOST_PANELS:
        pays = f" Combining pays while it gains at least {PAYS - 1:.0%}."
        shown.append(
            Chart(
                "Time against bandwidth",
                f"Both scales are logarithmic. {times}{hollow}{pays * ('combine' in varied)}",
                charts.time_against_bandwidth(rows, varied),
            )
        )
    elif axis := _line_axis(rows, varied):
        shown.append(
            Chart(
                f"Imbalance and time against {axis[1]}",
                f"No placement of whole keys can go under the floor. {times}{hollow}",
                charts.against_number(rows, varied, *axis),
            )
        )
    if len(rows) <= _MOST_BARS:
        shown.append(Chart("Settings side by side", times, charts.side_by_side(rows, varied)))
    # The network moves no record to another reducer, so one network stands for all.
    placing = [name for name in varied if name != "network"]
    distinct = [group[0] for group in grouped(rows, placing).values()]
    if len(distinct) <= _MOST_PANELS and all(row["reports"][0]["reducers"] for row in distinct):
        where = f", at {describe({'network': rows[0]['network']})}" if "network" in varied else ""
        shown.append(
            Chart(
                "Reducer load by setting",
                f"Records that each reducer received{where}. The line is their mean.",
                charts.reducer_loads(distinct, placing),
            )
        )
    return shown


def _line_axis(
    rows: Sequence[Row], varied: Sequence[str]
) -> tuple[str, str, dict[Any, float]] | None:
    """Return the first varied name that makes a few lines of several points, and its axis."""
    for name in varied:
        axis = numeric_axis(rows, name)
        if axis and len(axis[1]) > 2 and len(rows) <= _MOST_LINES * len(axis[1]):
            return name, *axis
    return None
