from itertools import product

import pytest

from amr import Cluster, Comparison, Network
from amr.lab.sweeps.axis import best_axis
from amr.lab.sweeps.page import comparison_charts
from amr.report.measurements import PartitionLoad
from tests.support.browser import chart_texts, opened, tooltips
from tests.support.measured import MARKUP_KEYS, blank, report_of

OPTIONS = ("network", "cluster", "combine")


def table_of(repeat=1, **varied):
    """Return a comparison of made-up runs, in which each setting is slower than the one before."""
    settings = [dict(zip(varied, values, strict=True)) for values in product(*varied.values())]
    reports = []
    for number, setting in enumerate(settings, 1):
        runs = [blank(reducers=2, **{n: setting[n] for n in OPTIONS if n in setting})] * repeat
        runs[0].partitions = [PartitionLoad(records=number), PartitionLoad(records=1)]
        reports.append([])
        for turn, stage in enumerate(runs):
            stage.total_s = number**2 * (1 + turn / 10)
            reports[-1].append(report_of(stage))
    return Comparison(settings, reports)


@pytest.mark.parametrize(
    ("varied", "title", "places", "is_log"),
    [
        ({"cluster": [Cluster(n) for n in (4, 16, 256)]}, "hosts", [4, 16, 256], True),
        ({"cluster": [Cluster(4, n) for n in (1, 2, 3)]}, "cores of each host", [1, 2, 3], False),
        (
            {"cluster": [Cluster(4, speeds={"host-0": n}) for n in (0.1, 0.5, 1)]},
            "speed of the slowest host",
            [0.1, 0.5, 1],
            False,
        ),
        (
            {"network": [Network(1e6, racks=2, oversubscription=n) for n in (1, 2, 4)]},
            "oversubscription",
            [1, 2, 4],
            False,
        ),
        ({"network": [1e3, 1e4, None], "seed": [1, 2, 3, 4]}, "link rate", [1e3, 1e4, 5e4], True),
        ({"network": [1e3, 1e4], "seed": [1, 10, 20]}, "seed", [1, 10, 20], False),
    ],
)
def test_the_axis_is_the_number_that_varies(varied, title, places, is_log):
    table = table_of(**varied)
    axis = best_axis(table.rows, table.varied)
    assert (axis.title, sorted(axis.ticks), axis.is_log) == (title, places, is_log)


def test_clusters_that_no_one_number_tells_apart_are_no_axis():
    table = table_of(cluster=[Cluster(4), Cluster(4, 2), Cluster(8)])
    assert best_axis(table.rows, table.varied) is None


@pytest.mark.parametrize("repeat", [1, 3])
def test_error_bars_need_repeats(repeat):
    table = table_of(repeat, network=[1e3, 1e4])
    lines, bars, *_ = (
        chart.figure.axes[0] for chart in comparison_charts(table.rows, table.varied)
    )
    assert lines.containers[0].has_yerr == (repeat > 1)
    assert (bars.containers[-1].errorbar is not None) == (repeat > 1)


def test_fifty_settings_with_long_labels_stay_readable(tmp_path):
    sources = [f"{key} in a source with a very long name indeed" for key in MARKUP_KEYS[:3]]
    rates = [1e3, 1.1e3, 1.2e3, 1e5, 1e6, 1e7, 1e8, 1e9, None]
    table = table_of(2, source=sources, network=rates, combine=["off", "node"])
    table.to_html(tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        texts = tooltips(page, "Time against bandwidth")
        assert len(texts) == 54
        assert texts[0].startswith(
            f"source={sources[0]}, network=8 kbit/s, combine=off\nTime: 1.05 s"
        )
        assert "full speed" in " ".join(chart_texts(page, "Settings side by side"))


def test_the_page_claims_as_common_only_what_is():
    page = table_of(cluster=[Cluster(4), Cluster(8)], combine=["off"])._repr_html_()
    assert "In all of them: 2 reducers, combine off," in page
