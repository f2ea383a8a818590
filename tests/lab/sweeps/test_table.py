import csv
import io
import json

import pytest

import amr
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
        stage = measured(network=network * gain, map_s=1 + cost_s + extra_s, combine=combine)
        report = report_of(stage)
        report["options"]["network"]["rate"] = network
        return report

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


def timed(name, **seconds):
    reports = [
        [report_of(measured(map_s=s, reduce_s=0)) for s in runs] for runs in seconds.values()
    ]
    return Comparison([{name: label} for label in seconds], reports)


@pytest.mark.parametrize(
    ("slow", "fast", "is_claimed"),
    [
        ([1.2], [1.0], False),
        ([0.06], [0.02], False),
        ([2.0], [1.0], True),
        ([1.0, 1.5, 2.0], [0.9, 1.0, 1.1], False),
        ([1.03, 1.03], [1.0, 1.0], False),
        ([1.19, 1.2, 1.21], [0.99, 1.0, 1.01], True),
    ],
)
def test_no_gain_within_the_noise_is_claimed(slow, fast, is_claimed):
    assert ("Try job=fast" in timed("job", slow=slow, fast=fast).summary) == is_claimed


def test_nor_is_a_gain_of_combining():
    settings = [{"network": rate, "combine": c} for rate in (1e9, 2e9) for c in ("off", "node")]
    times = {"off": 0.04, "node": 0.02}
    reports = [[report_of(measured(**s, map_s=times[s["combine"]], reduce_s=0))] for s in settings]
    assert "does combining gain more than the noise" in Comparison(settings, reports).summary


@pytest.mark.parametrize("name", ["source", "network", "cluster", "costs", "params"])
def test_circumstances_are_not_advised(name):
    summary = timed(name, steep=[9.0], flat=[1.0]).summary
    assert "Try" not in summary
    assert f"The fastest ({name}=flat) takes 1" in summary


def test_one_run_has_no_standard_deviation():
    table = labelled(["a"])
    assert table.rows[0]["seconds_stdev"] is None
    assert next(csv.DictReader(io.StringIO(table.to_csv())))["seconds_stdev"] == ""


def test_a_row_for_each_run_holds_numbers():
    rows = list(csv.DictReader(io.StringIO(by_bandwidth().to_csv(per_run=True))))
    assert len(rows) == 24
    figures = [
        (row["run"], float(row["rate_bytes_per_s"]), float(row["map_seconds"])) for row in rows
    ]
    assert figures[:4] == [("1", 1e4, 1), ("2", 1e4, 1.1), ("3", 1e4, 1.5), ("1", 1e4, 1.5)]


def test_a_saved_table_loads_again(tmp_path):
    for table in (by_bandwidth(), labelled([None, Network(1e6, racks=2)], "network")):
        saved = table.to_json(tmp_path / "table.json")
        loaded = amr.Comparison.load(tmp_path / "table.json")
        assert (str(loaded), loaded.to_json()) == (str(table), saved)
        assert loaded.to_csv(per_run=True) == table.to_csv(per_run=True)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[:-9], "not JSON"),
        (lambda text: "[]", "not the table"),
        (lambda text: "7", "not the table"),
        (lambda text: text.replace('"job"', '"other"', 1), "not the table"),
        (lambda text: text.replace('"reports"', '"x"', 1), "not the table"),
        (lambda text: text.replace('"counters"', '"x"', 1), "Row 1 of .* is damaged"),
    ],
)
def test_what_is_no_table_is_refused(tmp_path, spoil, words):
    (tmp_path / "t.json").write_text(spoil(labelled(["a", "b"]).to_json()))
    with pytest.raises(amr.InputError, match=words):
        amr.Comparison.load(tmp_path / "t.json")
