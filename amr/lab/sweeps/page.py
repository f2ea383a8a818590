"""The page of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from amr.lab.sweeps import charts
from amr.lab.sweeps.axis import best_axis
from amr.lab.sweeps.findings import PAYS, Row, grouped, typical
from amr.lab.sweeps.labels import describe
from amr.report.format_1 import upgraded
from amr.report.html.drawing import house_style
from amr.report.html.page import Chart, Section, Table, render
from amr.report.html.run_page import CHART_BYTES, run_sections
from amr.report.text.summary import count_of, describe_setting

# Beyond these, a chart cannot be read, and the table has the figures.
_MOST_PANELS, _MOST_BARS = 24, 60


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
        used_bytes = sum(chart.size_bytes for section in sections for chart in section.charts)
        sections += run_sections(
            upgraded(typical(slowest["reports"])), title, CHART_BYTES - used_bytes
        )
        return render(sections, whole)


def _section(title: str, comparison: Shown) -> Section:
    rows, varied = comparison.rows, comparison.varied
    reports = rows[0]["reports"]
    first, *others = (describe_setting(upgraded(row["reports"][0])).split(", ") for row in rows)
    common = ", ".join(part for part in first if all(part in other for other in others))
    return Section(
        title,
        comparison.summary,
        f"{count_of(len(rows), 'setting')}, {count_of(len(reports), 'run')} of each. "
        + f"In all of them: {common}." * bool(common),
        comparison_charts(rows, varied),
        [Table(comparison.cells(), len(varied))],
    )


def comparison_charts(rows: Sequence[Row], varied: Sequence[str]) -> list[Chart]:
    """Return the charts that suit what was varied."""
    repeat = len(rows[0]["reports"])
    times = (
        f"Figures are medians of {repeat} runs, and error bars span the lowest and the highest."
        if repeat > 1
        else "Each figure is that of one run."
    )
    hollow = ""
    if any(row["bottleneck"] == "host" for row in rows):
        hollow = " At a hollow point this machine, not the emulated cluster, set the time."
    shown = []
    if axis := best_axis(rows, varied):
        others = [name for name in varied if name != axis.name]
        lines = _lines(rows, others)
        panels = [name for name in others if name not in lines]
        caption = times + hollow
        if not axis.is_rate and len(grouped(rows, others)) <= charts.MOST_LINES:
            figure = charts.measures_against(rows, axis, others)
            shown.append(Chart(f"Time and load against {axis.title}", caption, figure))
        elif len(grouped(rows, panels)) <= _MOST_PANELS:
            if axis.is_rate and "combine" in varied:
                caption += f" Combining pays while it gains at least {PAYS - 1:.0%}."
            title = f"Time against {'bandwidth' if axis.is_rate else axis.title}"
            shown.append(Chart(title, caption, charts.time_in_panels(rows, axis, lines, panels)))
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


def _lines(rows: Sequence[Row], names: Sequence[str]) -> list[str]:
    """Return the option whose values are a panel's lines: combine, or the last with few values."""
    few = [name for name in names if len(grouped(rows, [name])) <= charts.MOST_LINES]
    return ["combine"] if "combine" in few else few[-1:]
