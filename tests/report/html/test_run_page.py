import xml.dom.minidom

import matplotlib
import pytest

import amr
from amr.report.html import links, run_page
from amr.report.measurements import LostWorker, PartitionLoad, Span, TransferRecord
from amr.schedule.tasks import Kind
from tests.support.browser import chart_texts, opened, tooltips
from tests.support.clusters import eventful
from tests.support.measured import MARKUP_KEYS, attempt, blank, measured, report_of


def test_the_page_shows_the_run_and_markup_stays_text(tmp_path):
    stage = measured(network="100kB/s", keys=[*MARKUP_KEYS, "日本語", "\ud800", ""])
    stage.attempts[0] = attempt("map-0", 0, Span(0, 1, 0.5, 0.5))
    stage.user_counters = {("<img src=x>", "{{ 7 * 7 }}"): 1}
    stage.skipped = [{"place": "</td><b>a.txt", "error": "<script>"}]
    stage.lost_workers = [LostWorker(1, 0.5, "</title></svg><script>")]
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
        assert "</title></svg><script>" in tooltips(page, "Task timeline")
        assert f"{MARKUP_KEYS[0]}\n800 records" in tooltips(page, "Hot keys")
        assert "reducer 0 (1.5\N{MULTIPLICATION SIGN})" in chart_texts(page, "Task timeline")
        with page.expect_download() as download:
            page.get_by_text("Save as SVG").last.click()
        saved = xml.dom.minidom.parse(str(download.value.path()))
        assert MARKUP_KEYS[0] in [
            text.firstChild.data for text in saved.getElementsByTagName("text")
        ]


def test_a_notebook_gets_a_fragment_even_for_empty_and_map_only_jobs():
    stages = [blank(mappers=1, reducers=reducers) for reducers in (2, 0)]
    fragment = report_of(*stages)._repr_html_()
    assert fragment.count("<svg") == 3
    assert "Job 2 of 2" in fragment
    assert "<html" not in fragment


def test_what_happened_on_a_cluster_is_drawn_and_tooltips_lie_on_their_marks(tmp_path):
    eventful().to_html(tmp_path / "run.html")
    with opened(tmp_path / "run.html") as page:
        drawn = {"rack-1", "host-3 (speed 0.1)", "backup", "worker lost", "combining for a rack"}
        assert drawn <= set(chart_texts(page, "Task timeline"))
        texts = tooltips(page, "Task timeline")
        for one in eventful()["attempts"]:
            assert any(text.startswith(f"{one['task']} on {one['worker']}") for text in texts)
        assert len(tooltips(page, "Use of the links")) == len(eventful()["links"]) == 12
        assert any(t.startswith("CPU time: imbalance") for t in chart_texts(page, "Reducer load"))

        cell = page.locator('figure[aria-label="Traffic matrix"] svg text', has_text="0 B").first
        cell.scroll_into_view_if_needed()
        box = cell.bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert page.locator("rect:hover").text_content().endswith(f": {cell.text_content()}")


def test_a_link_is_full_against_the_rate_that_it_had_then():
    stage = measured(network=amr.Network(1000, links={"mapper-0": {"11s": 100}}))
    stage.total_s = 2
    use = [[0, 500], [1, 100], [2, 0]]
    stage.links = {"mapper-0 uplink": {"bytes": 600, "busy_seconds": 1.5, "rate": 1000, "use": use}}
    figure = links.link_use(report_of(stage)["stages"][0], stage.options.links, began_s=10)
    (shares,) = figure.axes[0].images[0].get_array()
    assert (shares[10], shares[-10]) == pytest.approx((0.5, 1))


def thousand_hosts():
    cluster = amr.Cluster(1000, cores=4, speeds={f"host-{n}": 0.5 for n in range(500, 530)})
    stage = blank(cluster=cluster, reducers=1000, network=amr.Network(1e6, racks=40))
    stage.total_s = 9
    for n in range(1000):
        size = 9000 if n == 777 else 1000 + n % 97
        spans = [Span(turn, turn + 0.5 + (n * turn % 7) / 14, 0.5) for turn in (0, 1) * 4]
        stage.attempts += [attempt(f"map-{8 * n + k}", n, span) for k, span in enumerate(spans)]
        stage.attempts.append(attempt(f"reduce-{n}", n, Span(3, 3 + size / 1500, 1)))
        stage.transfers.append(TransferRecord(Kind.MAP, n - 1 & 511, n, n, size, 1, 3, 3))
        stage.partitions[n] = PartitionLoad(size, size, 1, size / 1500)
        link = {"bytes": size, "busy_seconds": size / 1e6, "rate": 1e6, "use": [[1, size], [3, 0]]}
        stage.links[f"host-{n} downlink"] = link
    return stage


def test_among_a_thousand_hosts_the_overloaded_one_is_named(tmp_path):
    report_of(thousand_hosts()).to_html(tmp_path / "run.html")
    with opened(tmp_path / "run.html") as page:
        assert any(
            text.startswith("reducer 777 (8.") for text in chart_texts(page, "Task timeline")
        )
        assert "host-777" in chart_texts(page, "Hosts that stand out")
        assert "host-777" in chart_texts(page, "Use of the links")


def test_a_chain_draws_its_longest_jobs_while_there_is_room():
    report = report_of(measured(), measured(map_s=5), measured())
    sections = run_page.run_sections(report, "A chain", room_bytes=1)
    assert [bool(section.charts) for section in sections] == [True, False, True, False]
    assert "the longest 1 of the 3 jobs" in sections[0].setting
