import xml.dom.minidom

import matplotlib

from amr.report.measurements import Span
from tests.support.browser import chart_texts, opened
from tests.support.measured import MARKUP_KEYS, attempt, blank, measured, report_of


def test_the_page_shows_the_run_and_markup_stays_text(tmp_path):
    stage = measured(network="100kB/s", keys=[*MARKUP_KEYS, "日本語", "\ud800", ""])
    stage.attempts[0] = attempt("map-0", 0, Span(0, 1, 0.5, 0.5))
    stage.user_counters = {("<img src=x>", "{{ 7 * 7 }}"): 1}
    stage.skipped = [{"place": "</td><b>a.txt", "error": "<script>"}]
    with matplotlib.rc_context({"text.usetex": True}):
        report_of(stage).to_html(tmp_path / "run.html")
    with opened(tmp_path / "run.html") as page:
        assert "The network is the bottleneck" in page.inner_text(".lead")
        assert "blocked on the network" in chart_texts(page, "Task timeline")
        assert "Received: imbalance 1.50, floor 1.20" in chart_texts(page, "Reducer load")
        assert chart_texts(page, "Traffic matrix").count("300 kB") >= 2
        shown = {key.replace("\x1b", "\\x1b") for key in MARKUP_KEYS} | {"日本語", "\\ud800", "''"}
        assert shown <= set(chart_texts(page, "Hot keys"))
        assert {"<img src=x>: {{ 7 * 7 }}", "</td><b>a.txt"} <= set(
            page.locator("td").all_inner_texts()
        )
        with page.expect_download() as download:
            page.get_by_text("Save as SVG").last.click()
        saved = xml.dom.minidom.parse(str(download.value.path()))
        assert MARKUP_KEYS[0] in [
            text.firstChild.data for text in saved.getElementsByTagName("text")
        ]


def test_a_notebook_gets_a_fragment_even_for_empty_and_map_only_jobs():
    stages = [blank(mappers=1, reducers=reducers) for reducers in (2, 0)]
    fragment = report_of(*stages)._repr_html_()
    assert fragment.count("<svg") == 2
    assert "Job 2 of 2" in fragment
    assert "<html" not in fragment
