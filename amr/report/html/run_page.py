"""The page of one run."""

from collections.abc import Sequence
from dataclasses import replace

from amr.report.html import charts, links, timeline
from amr.report.html.drawing import house_style
from amr.report.html.page import Chart, Section, Table, render
from amr.report.plain import printable
from amr.report.shape import Fields
from amr.report.text.summary import describe_setting, summarize
from amr.report.text.tables import counter_rows, time_rows
from amr.report.tracks import host_tracks, network_of

CHART_BYTES = 2_600_000
"""The room for charts on one page."""

_MOST_SKIPPED = 100
_MOST_JOBS_DRAWN = 6


def run_page(report: Fields, whole: bool) -> str:
    """Return a run's page, or its body for a notebook."""
    with house_style():
        return render(run_sections(report, "Report of a run"), whole)


def run_sections(report: Fields, title: str, room_bytes: int = CHART_BYTES) -> list[Section]:
    """Return the sections that show a run: one, and one more for each job of a chain."""
    tables = [Table(time_rows(report)), Table(counter_rows(report))]
    if skipped := report["skipped"][:_MOST_SKIPPED]:
        header = [f"skipped records ({len(skipped)} of {len(report['skipped']):,})", "error"]
        rows = [[printable(record["place"]), printable(record["error"])] for record in skipped]
        tables.append(Table([header, *rows], labels=2))
    opening, stages = Section(title, summarize(report), tables=tables), report["stages"]
    if len(stages) == 1:
        return [replace(opening, setting=describe_setting(report), charts=stage_charts(stages[0]))]
    caption = "Each job's time, along the way of its reducer that ended last."
    overview = Chart("Jobs of the chain", caption, charts.jobs_of_chain(stages))
    drawn = _charts_that_fit(stages, room_bytes - overview.size_bytes)
    note = f"Charts follow for the longest {len(drawn)} of the {len(stages)} jobs."
    return [replace(opening, setting=note * (len(drawn) < len(stages)), charts=[overview])] + [
        Section(
            f"Job {number + 1} of {len(stages)}",
            setting=describe_setting(stage),
            charts=drawn.get(number, ()),
            tables=[Table(time_rows(stage)), Table(counter_rows(stage))],
        )
        for number, stage in enumerate(stages)
    ]


def _charts_that_fit(stages: Sequence[Fields], room_bytes: int) -> dict[int, list[Chart]]:
    """Draw a chain's longest job, and the next longest ones while the page has room."""
    seconds = [stage["seconds"]["total"] for stage in stages]
    drawn: dict[int, list[Chart]] = {}
    for number in sorted(range(len(stages)), key=lambda n: -seconds[n])[:_MOST_JOBS_DRAWN]:
        shown = stage_charts(stages[number], sum(seconds[:number]))
        room_bytes -= sum(chart.size_bytes for chart in shown)
        if drawn and room_bytes < 0:
            break
        drawn[number] = shown
    return drawn


def stage_charts(stage: Fields, began_s: float = 0.0) -> list[Chart]:
    """Return the charts that a stage has figures for. It began so far into its run."""
    hosts = host_tracks(stage)
    caption = "Each host has a line of boxes for each core, and a box is one attempt. "
    if any(attempt["blocked_seconds"] for attempt in stage["attempts"]):
        caption += "Its waits for the network are summed and drawn at its end. "
    if stage["clock"] == "real":
        caption += "The time that the engine took to start is left out. "
    if stage["reducers"]:
        caption += (
            "Below, each reducer receives from the first offer of a segment to the last arrival. "
            "A factor gives its bytes or records over the mean."
        )
    shown = [Chart("Task timeline", caption, timeline.timeline(stage, hosts))]
    if len(hosts) > timeline.MOST_HOSTS:
        few = timeline.standing_out(stage, hosts)
        caption = "Slow and lost hosts, the last to finish, and an ordinary one."
        figure = timeline.timeline(stage, few, with_reducers=False)
        shown.append(Chart("Hosts that stand out", caption, figure))
    if stage["links"] and (network := network_of(stage)):
        caption = "The share of each link's rate that was in use. "
        if busiest := stage["timing"]["busiest_link"]:
            caption += f"The busiest was the {printable(busiest)}. "
        if len(hosts) > links.MOST_ROWS:
            caption += "Where links are many, a row shows the busiest of some neighbours."
        shown.append(Chart("Use of the links", caption, links.link_use(stage, network, began_s)))
    if any(reducer["records"] for reducer in stage["reducers"]):
        caption = (
            "Imbalance is the busiest reducer over the mean. No placement of whole keys can bring "
            "the busiest one's records under the floor."
        )
        shown.append(Chart("Reducer load", caption, charts.reducer_load(stage)))
    if any(map(any, stage["traffic"])):
        caption = "Bytes on the wire from each sender for each reducer, with framing and retries."
        if max(len(stage["traffic"]), len(stage["reducers"])) > charts.MOST_CELLS:
            caption += " A cell is the mean of some neighbours."
        shown.append(Chart("Traffic matrix", caption, charts.traffic_matrix(stage)))
    if stage["skew"]["hot_keys"]:
        caption = "The most emitted keys, with their records."
        shown.append(Chart("Hot keys", caption, charts.hot_keys(stage)))
    return shown
