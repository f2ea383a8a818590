import csv
import io
import json

import pytest

from amr.lab.sweeps.findings import Payoff, numeric_axis
from amr.lab.sweeps.table import Comparison
from amr.model.settings.network import Network
from tests.support.browser import chart_texts, opened
from tests.support.measured import MARKUP_KEYS, measured, report_of


def by_bandwidth():
    """Combining sends a tenth of the bytes, and costs half a second."""
    settings = [
        {"network": rate, "combine": combine}
        for rate in (1e4, 1e5, 1e6, 1e7)
        for combine in ("off", "node")
    ]

    def run(network, combine, extra_s):
        gain, cost_s = (1, 0) if combine == "off" else (10, 0.5)
        return report_of(measured(network=network * gain, map_s=1 + cost_s + extra_s))

    return Comparison(settings, [[run(**s, extra_s=n) for n in (0, 0.1, 0.5)] for s in settings])


def labelled(labels, name="job"):
    reports = [[report_of(measured(keys=["=1+1"]))] for _ in labels]
    return Comparison([{name: label} for label in labels], reports)


def test_rows_hold_the_median_and_the_spread():
    row = by_bandwidth().rows[0]
    assert (row["network"], row["combine"], row["wire_bytes"]) == (1e4, "off", 800_000)
    assert (row["seconds"], row["seconds_stdev"]) == pytest.approx((61.6, 0.26458), rel=1e-4)


def test_the_summary_names_the_bottleneck_the_option_and_where_it_stops_paying():
    summary = by_bandwidth().summary
    assert "its bottleneck is the network" in summary
    assert "Try combine=node" in summary
    assert "stops paying between 800 kbit/s and 8 Mbit/s" in summary


@pytest.mark.parametrize(
    ("speedups", "words"),
    [
        ([(1e5, 2.2), (1e7, 0.55)], "at about 8 Mbit/s"),
        ([(1e5, 2.2), (float("inf"), 1.0)], "between 800 kbit/s and full speed."),
        ([(1e5, 1.12), (1e7, 1.08)], "between 800 kbit/s and 80 Mbit/s."),
        ([(1e5, 2.2), (1e7, 1.5)], "still pays at 80 Mbit/s"),
        ([(1e5, 1.0), (1e7, 0.9)], "under 10% at every rate"),
    ],
)
def test_a_turning_point_is_claimed_only_between_measured_rates(speedups, words):
    assert words in str(Payoff(speedups))


def test_markup_stays_text_in_csv_and_terminal():
    table = labelled([*MARKUP_KEYS, " @SUM(1)", "a,\n=b", -1])
    rows = list(csv.DictReader(io.StringIO(table.to_csv())))
    assert [row["job"] for row in rows[3:]] == [
        "'=1+1",
        "\\x1b[31m",
        "$\\bad{$",
        "' @SUM(1)",
        "a,\\n=b",
        "-1",
    ]
    assert rows[0]["hot_key"] == "'=1+1"
    assert "[bold]x" in table.__rich__().plain
    assert "\x1b" not in str(table)


def test_any_varied_value_goes_into_json_and_arrow():
    table = labelled([None, 1000, "1Gbit/s", Network(1e6, racks=2)], "network")
    text = "8 Mbit/s, 2 racks at 1:1"
    assert [row["network"] for row in json.loads(table.to_json())] == [None, 1000, "1Gbit/s", text]
    assert table.to_arrow()["network"].to_pylist() == [None, "1000", "1Gbit/s", text]
    assert table.to_arrow()["seconds"].to_pylist() == [1.5] * 4


def test_the_page_plots_time_against_bandwidth(tmp_path):
    by_bandwidth().to_html(tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        texts = chart_texts(page, "Time against bandwidth")
        assert {"combine=off", "80 kbit/s", "combining stops paying"} <= set(texts)
        assert "mapper-1" in chart_texts(page, "Task timeline")
        assert page.locator("table").first.locator("tr").count() == 9


def test_markup_in_labels_stays_text_in_a_notebook():
    fragment = labelled(["<script>", "$\\bad{$"])._repr_html_()
    assert "<script" not in fragment
    assert ">&lt;script&gt;</text>" in fragment
    assert ">$\\bad{$</text>" in fragment


@pytest.mark.parametrize(
    ("labels", "axis"),
    [
        ([1, 2.5], ("source", {1: 1, 2.5: 2.5})),
        (["skew 1.5", "skew 10"], ("skew", {"skew 1.5": 1.5, "skew 10": 10})),
        (["skew 1", "size 2"], None),
        ([1, None], None),
    ],
)
def test_labels_that_are_numbers_make_an_axis(labels, axis):
    assert numeric_axis(labelled(labels, "source").rows, "source") == axis
