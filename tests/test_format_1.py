"""What version 0.1.0 saved must keep opening. These files are never made again."""

import json
import shutil
from pathlib import Path

import pytest

import amr

SAVED = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize(("name", "jobs"), [("counts/_report.json", 1), ("chain.json", 2)])
def test_a_report_opens_whole(name, jobs):
    report = amr.Report.load(SAVED / name)
    assert json.loads(report.to_json()) == json.loads((SAVED / name).read_text())
    assert (report["format"], len(report["stages"])) == (1, jobs)
    assert report["stages"][0]["counters"]["map_output_records"] == 8
    assert report["user_counters"] == {"lines": {"read": 2}}
    assert [record["place"] for record in report["skipped"]] == ["pets.txt, line 3"]
    assert "shuffle_wire_bytes" in str(report)
    assert report.summary.startswith("The run took")
    assert amr.predict(report, network="1kbit/s").bottleneck == "network"
    assert f'"job {jobs}"' in report.to_trace()
    pytest.importorskip("matplotlib")
    assert "<svg" in report.to_html()


def test_an_output_folder_is_read_and_can_be_replaced(engine, tmp_path):
    folder = shutil.copytree(SAVED / "counts", tmp_path / "counts")
    assert amr.Report.load(folder)["counters"]["reduce_output_records"] == 5
    lines = engine.run_sync(amr.Job(map=lambda line: [tuple(line.split("\t"))]), folder)
    assert lines.to_dict() == {"the": "3", "cat": "1", "saw": "1", "dog": "2", "ran": "1"}
    engine.run_sync(amr.Job(), [("new", 1)], output=folder, overwrite=True, reducers=1)
    assert [part.read_text() for part in folder.glob("part-*")] == ["new\t1\n"]
