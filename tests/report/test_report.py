import datetime
import decimal
import enum
import io
import json

import numpy as np
import pytest
from rich.console import Console

from amr.model.errors import InputError, OutputError, UsageError
from amr.report.html import viewable as html
from amr.report.report import Report
from tests.support.measured import MARKUP_KEYS, measured, report_of

Colour = enum.IntEnum("Colour", "RED")


@pytest.mark.parametrize(
    ("key", "shown"),
    [
        (b"\xff", "b'\\xff'"),
        (("a", (1, None)), ["a", [1, None]]),
        (float("nan"), "nan"),
        (datetime.date(2020, 1, 2), "2020-01-02"),
        (decimal.Decimal("1.50"), "1.50"),
        ("\ud800", "\\ud800"),
        (Colour.RED, "Colour.RED"),
        (np.int32(7), 7),
        ("x" * 10**6, "x" * 197 + "..."),
        (16**5000, "0x1" + "0" * 194 + "..."),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_key_gives_strict_json(key, shown):
    stage = measured(keys=[key])
    stage.user_counters = {("\ud800", "n"): float("inf")}
    report = report_of(stage)
    assert json.loads(report.to_json(), parse_constant=pytest.fail)["skew"]["hot_keys"] == [
        [shown, 800]
    ]
    assert b"not finite" in str(report).encode()


def test_markup_stays_text_in_the_terminal():
    console = Console(force_terminal=True, width=100)
    with console.capture() as capture:
        console.print(report_of(measured(keys=MARKUP_KEYS)))
    assert "\x1b" not in capture.get()
    assert all(key in capture.get() for key in ("[bold]x", "$x$", "=1+1", "\\x1b[31m"))


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_report_loads_from_its_file_or_folder(tmp_path, jobs, encoding):
    report = report_of(*[measured(network="1MB/s")] * jobs)
    (tmp_path / "_report.json").write_text(report.to_json(), encoding)
    assert Report.load(tmp_path) == Report.load(tmp_path / "_report.json") == report


def test_a_lone_stage_does_not_repeat_the_attempts_in_the_file():
    assert report_of(measured()).to_json().count('"map-1"') == 1


def test_to_dict_is_a_copy():
    report = report_of(measured())
    report.to_dict()["counters"].clear()
    assert report["counters"]["map_input_records"] == 10


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (None, "Cannot read .*_report.json"),
        ("", "is not JSON"),
        ("[" * 10**5, "is not JSON"),
        ("[1]", "not the report of a run"),
        ('{"format": 3}', "has report format 3"),
        ('{"format": 1}', "report.options is missing"),
        (report_of(measured()).to_json().replace("300000", '"x"'), r"traffic\[0\]\[0\] cannot be"),
        (
            report_of(measured()).to_json().replace('"reducers": 2', '"reducers": 3'),
            "its 3 reducers",
        ),
        (
            report_of(measured()).to_json().replace('"cluster": null', '"cluster": {}'),
            "cluster cannot",
        ),
    ],
    ids=range(9),
)
def test_a_bad_file_gets_a_clear_error(tmp_path, text, words):
    if text is not None:
        (tmp_path / "_report.json").write_text(text)
    with pytest.raises(InputError, match=words):
        Report.load(tmp_path)


def test_an_unwritable_path_gets_a_clear_error(tmp_path):
    with pytest.raises(OutputError, match=r"Cannot write .* directory"):
        report_of(measured()).to_json(tmp_path)


@pytest.mark.parametrize("path", [5, True, b"run.json", ["run.json"], io.StringIO()])
@pytest.mark.parametrize("method", ["to_json", "to_trace", "to_html", "load"])
def test_a_path_of_the_wrong_type_gets_a_clear_error(method, path):
    with pytest.raises(UsageError, match="must be a file's name"):
        getattr(report_of(measured()), method)(path)


def test_without_the_html_extra_a_notebook_gets_the_table(monkeypatch, tmp_path):
    monkeypatch.setattr(html, "find_spec", lambda name: None)
    report = report_of(measured(keys=MARKUP_KEYS))
    assert "&lt;script&gt;" in report._repr_html_()
    with pytest.raises(UsageError, match="pip install jinja2 matplotlib"):
        report.to_html(tmp_path / "page.html")
