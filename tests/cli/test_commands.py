import csv
import gzip
import json
import re
from pathlib import Path

import pytest

import amr

MEAN_OF_MEANS = """
import amr
def mean(key, values):
    yield key, sum(values) / len(values)
job = amr.Job(map=lambda line: [("k", int(line))], combiner=mean, reduce=mean)
"""


def test_a_run_can_be_saved_shown_and_predicted(call):
    words = "run wordcount in.txt -o out --format jsonl --output-compression gz --reducers 1"
    status, out, err = call(*words.split(), "--report", "r.json", "--network", "1Gbit/s")
    assert (status, out) == (0, "")
    assert "wrote 3 pairs to out" in err
    part = gzip.decompress(Path("out/part-r-00000.jsonl.gz").read_bytes())
    assert b'{"key": "b", "value": 2}' in part
    assert call("report", "r.json")[1] == call("report", "out")[1] == f"{amr.Report.load('out')}\n"
    predicted = json.loads(call("predict", "out", "--network", "80bit/s", "--json")[1])
    assert predicted == amr.predict("r.json", network=10).to_dict()
    assert call(*words.split(), "--report", "r.json", "--overwrite", "--inline")[0] == 0


def test_a_page_is_written_and_written_again(call):
    pytest.importorskip("matplotlib")
    call("run", "wordcount", "in.txt", "-o", "out", "--inline", "--report", "page.html")
    first = Path("page.html").read_text()
    assert call("report", "out", "--html", "page.html")[0] == 0
    assert "<svg" in first and "<svg" in Path("page.html").read_text()


def test_a_trace_is_written_by_a_run_or_from_its_report(call):
    call("run", "wordcount", "in.txt", "-o", "out", "--inline", "--report", "run.trace.json")
    first = Path("run.trace.json").read_text()
    assert call("report", "out", "--trace", "run.trace.json")[:2] == (0, "")
    assert first == Path("run.trace.json").read_text() == amr.Report.load("out").to_trace()
    assert "will not replace" in call("report", "out", "--trace", "in.txt")[2]
    assert "is a trace" in call("report", "run.trace.json")[2]


def test_csv_on_stdout_has_one_header(call):
    _, out, _ = call("run", "sort", "in.txt", "--format", "csv", "--reducers", "3", "--inline")
    assert out == "key,value\na b,\nb c,\n"


def test_a_trace_shows_the_combiner_at_work(call):
    Path("in.txt").write_text("hello edison hello kevin")
    _, out, err = call("run", "wordcount", "in.txt", "--trace", "--inline", "--reducers", "1")
    assert out == "edison\t1\nhello\t2\nkevin\t1\n"
    assert re.search(r"combine +'hello' \[1, 1\] -> \('hello', 2\)", err)


def test_compare_varies_lists_and_the_shape_of_the_network(call):
    Path("t.csv").write_text("combine,seconds,seconds_stdev,wire_bytes\n")
    status, out, _ = call(
        *[
            "compare",
            "wordcount",
            "in.txt",
            "--combine",
            "off,node",
            "--network",
            "1Gbit/s,none",
            "--latency",
            "1ms,2ms",
            "--mappers",
            "1",
            "--reducers",
            "1",
            "--repeat",
            "2",
            "--csv",
            "t.csv",
            "--json",
            "t.json",
        ]
    )
    assert status == 0 and "imbalance" in out
    rows = list(csv.DictReader(Path("t.csv").read_text().splitlines()))
    assert len({(row["combine"], row["network"]) for row in rows}) == len(rows) == 6
    assert [len(row["reports"]) for row in json.loads(Path("t.json").read_text())] == [2] * 6
    status, out, _ = call("compare", "wordcount,sort", "in.txt", "--csv", "-", "--json", "t.json")
    assert [row["job"] for row in csv.DictReader(out.splitlines())] == ["wordcount", "sort"]


def test_compare_varies_backups_and_named_values(call):
    def settings(flags, *names):
        out = call("compare", "wordcount", "in.txt", "--hosts", "2", "--csv", "-", *flags.split())[
            1
        ]
        return [tuple(map(row.get, names)) for row in csv.DictReader(out.splitlines())]

    flags = "--backups off,on --speed host-0=2 --speed host-1=1,0.2"
    assert sorted(settings(flags, "backups", "cluster")) == [
        (backups, f"2 hosts, host-0 at 2, host-1 at {speed}")
        for backups in ("False", "True")
        for speed in ("0.2", "1")
    ]
    assert settings("--cost task=1s,2s --backups on", "costs") == [("task 1s",), ("task 2s",)]
    assert len(set(settings("--network 1Gbit/s --link host-0=1Mbit/s,2Mbit/s", "network"))) == 2
    status, _, err = call("compare", "wordcount", "in.txt", "--hosts", "2", "--backups", "yes")
    assert (status, "off, on" in err) == (2, True)


def test_check_passes_a_lawful_job_and_fails_a_mean_of_means(call):
    Path("mean.py").write_text(MEAN_OF_MEANS)
    Path("in.txt").write_text("1\n2\n9\n40\n")
    status, out, _ = call("check", "wordcount", "in.txt")
    assert status == 0 and "one answer" in out
    status, _, err = call("check", "mean.py", "in.txt")
    assert status == 1 and "amr.Mean()" in err


def test_demo_checks_its_files_and_its_page(call):
    Path("empty.txt").touch()
    status, _, err = call("demo", "empty.txt")
    assert status == 1 and "no words" in err
    status, _, err = call("demo", "--html", "in.txt")
    assert status == 1 and Path("in.txt").read_text() == "a b\nb c\n"


def test_made_up_pairs_are_an_input(call):
    Path("most.py").write_text("import amr\njob = amr.Job(reduce=amr.Max())")
    word = "zipf:records=1e3,keys=1,rename=true,value_range=-9:-2"
    assert call("run", "most.py", word, "-q")[:2] == (0, "key-0\t-2\n")
    table = call("compare", "most.py", word, "zipf:records=5,keys=2", "--csv", "-")[1]
    assert [row["source"] for row in csv.DictReader(table.splitlines())][1] == "records=5,keys=2"
    for words in (["zipf:keys=1"], ["zipf:records=a,keys=1"], ["zipf:"], [word, "in.txt"]):
        status, _, err = call("run", "most.py", *words)
        assert (status, "zipf:" in err) == (2, True)


def test_wordcount_says_that_made_up_pairs_are_no_text(call):
    err = call("run", "wordcount", "zipf:records=9,keys=3")[2]
    assert "read lines of text" in err and "Traceback" not in err


def test_the_built_in_join(call):
    Path("a.csv").write_text("id,n\n1,x\n2,y\n")
    Path("b.jsonl").write_text('{"user": "1"}\n')
    keys = ["-p", "left_key=id", "-p", "right_key=user"]
    out = call("run", "join", "a.csv", "b.jsonl", *keys, "-p", "how=left", "--reducers", "1")[1]
    assert out == '1\t[{"id": "1", "n": "x"}, {"user": "1"}]\n2\t[{"id": "2", "n": "y"}, null]\n'
    Path("c.jsonl").write_text('{"id": null}\n{"id": 2}\n')
    for inputs in (["a.csv", "c.jsonl"], ["c.jsonl", "a.csv"]):
        assert call("run", "join", *inputs, "-p", "key=id")[1].startswith('2\t[{"id": 2')
    assert "two inputs" in call("run", "join", "a.csv", *keys)[2]
    assert "-p key=COLUMN" in call("run", "join", "a.csv", "b.jsonl")[2]


def test_a_failed_comparison_saves_its_finished_runs_which_open_again(call):
    Path("bad.py").write_text("import amr\njob = amr.Job(map=lambda line: 1 / 0)")
    files = ["--json", "t.json", "--runs-csv", "runs.csv"]
    status, out, err = call("compare", "wordcount,bad.py", "in.txt", *files)
    assert (status, "wordcount" in out, "job=bad.py" in err) == (1, True, True)
    assert call("report", "t.json")[:2] == (0, out)
    assert call("report", "t.json", "--runs-csv", "-")[1] == Path("runs.csv").read_text()
    assert call("report", "t.json", "--runs-csv", "runs.csv")[0] == 0
    assert call("compare", "wordcount", "in.txt", "--csv", "x", "--json", "x")[0] == 2
