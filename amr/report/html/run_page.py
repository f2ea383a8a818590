"""The page of one run."""

from dataclasses import replace

from amr.report.html import charts
from amr.report.html.drawing import house_style
from amr.report.html.page import Chart, Section, Table, render
from amr.report.plain import printable
from amr.report.shape import Fields
from amr.report.text.summary import describe_setting, summarize
from amr.report.text.tables import counter_rows, time_rows

_MOST_SKIPPED = 100


def run_page(report: Fields, whole: bool) -> str:
    """Return a run's page, or its body for a notebook."""
    with house_style():
        return render(run_sections(report, "Report of a run"), whole)


def run_sections(report: Fields, title: str) -> list[Section]:
    """Return the sections that show a run: one, and one more for each job of a chain."""
    tables = [Table(time_rows(report)), Table(counter_rows(report))]
    if skipped := report["skipped"][:_MOST_SKIPPED]:
        header = [f"skipped records ({len(skipped)} of {len(report['skipped']):,})", "error"]
        rows = [[printable(record["place"]), printable(record["error"])] for record in skipped]
        tables.append(Table([header, *rows], labels=2))
    opening, stages = Section(title, summarize(report), tables=tables), report["stages"]
    if len(stages) == 1:
        return [replace(opening, setting=describe_setting(report), charts=stage_charts(stages[0]))]
    return [opening] + [
        Section(
            f"Job {number} of {len(stages)}",
            setting=describe_setting(stage),
            charts=stage_charts(stage),
            tables=[Table(time_rows(stage)), Table(counter_rows(stage))],
        )
        for number, stage in enumerate(stages, 1)
    ]


def stage_charts(stage: Fields) -> list[Chart]:
    """Return the charts that a stage has figures for."""
    shown = [
        Chart(
            "Task timeline",
            "One box per attempt. The time that an attempt was blocked on the network is summed "
            "and drawn at its end. A thin bar runs from a mapper's first segment offered to its "
            "last one received. Start-up and any sampling come before the first box.",
            charts.timeline(stage),
        )
    ]
    if any(reducer["records"] for reducer in stage["reducers"]):
        shown += [
            Chart(
                "Reducer load",
                "Records before and after combining. Imbalance is the busiest reducer over the "
                "mean. No placement of whole keys can bring the busiest one under the floor.",
                charts.reducer_load(stage),
            ),
            Chart(
                "Traffic matrix",
                "Bytes on the wire from each mapper to each reducer, framing and retries included.",
                charts.traffic_matrix(stage),
            ),
        ]
    if stage["skew"]["hot_keys"]:
        shown.append(
            Chart("Hot keys", "The most emitted keys, with their records.", charts.hot_keys(stage))
        )
    return shown
