"""The command line: what it refuses, and the exit statuses of the real command."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import amr
from amr.cli.streaming import main

COMMAND = [sys.executable, "-c", "import sys, amr.cli; sys.exit(amr.cli.main())", "streaming"]


@pytest.fixture(autouse=True)
def folder_with_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("b\t1\na\t2\n")


def submit(arguments):
    return amr.streaming.from_args(shlex.split(f"-input in -output out {arguments}"))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("-io typedbytes", "-io typedbytes"),
        ("-D stream.map.output=rawbytes", "stream.map.output"),
        ("-inputformat SequenceFileAsTextInputFormat", "-inputformat SequenceFileAs"),
        ("-outputformat com.example.Many", "-outputformat com.example.Many"),
        ("-partitioner org.apache.hadoop.mapred.lib.TotalOrderPartitioner", "--partition range"),
        ("-mapper com.example.Tokens", "com.example.Tokens is a Java class"),
        ("-inputreader StreamXmlRecordReader", "-inputreader"),
        ("-archives env.tgz#env", "-archives"),
        ("-conf site.xml", "-conf"),
        ("-fs hdfs://cluster", "-fs"),
        ("-D mapred.output.value.groupfn.class=x", "mapred.output.value.groupfn.class"),
        ("-D mapred.output.key.comparator.class=x", "mapred.output.key.comparator.class"),
        ("-jobconf mapred.max.map.failures.percent=5", "mapred.max.map.failures.percent"),
        ("-Dmapreduce.input.linerecordreader.line.maxlength=9", "line.maxlength"),
        ("-D mapred.output.compress=true -D mapred.output.compression.codec=SnappyCodec", "Snappy"),
        ("-D mapred.output.compress=yes", "must be true or false"),
        ("-D stream.num.map.output.key.fields=0", "at least 1"),
        ("-D 'stream.map.output.field.separator=\n'", "hold a line end"),
        ("-D a=${b} -D b=${a}", "refer to each other"),
        ("-D kind=rawbytes -D stream.map.output=${kind}", "stream.map.output='rawbytes'"),
        ("-D lonely", "NAME=VALUE"),
        ("-numReduceTasks two", "-numReduceTasks two"),
        ("-mapper python3 map.py", "'map.py' belongs to no flag"),
        ("-maper cat", "Did you mean '-mapper'"),
        ("-mapper -reducer cat", "-mapper needs a value"),
        ("-mapper cat -mapper tac", "-mapper is given twice"),
        ("-mapper ''", "mapper is empty"),
        ("-file absent.py", "absent.py"),
        ("-files in#same,.#same", "both be named same"),
    ],
)
def test_what_is_wrong_or_would_change_the_result_is_refused_by_name(arguments, named):
    with pytest.raises(amr.UsageError, match=re.escape(named)):
        submit(arguments)


def test_cluster_tuning_is_accepted_and_changes_nothing():
    tuned = submit(
        "-D mapreduce.map.memory.mb=4096 -D io.sort.mb=1 -D mapreduce.job.queuename=night "
        "-D mapred.compress.map.output=true -D mapreduce.map.skip.maxrecords=0 -fs file:/// "
        "-D mapreduce.map.output.compress.codec=SnappyCodec -libjars x.jar -jt local -verbose"
    )
    assert tuned.options == submit("").options == {"reducers": 1, "combine": "task"}


def test_the_last_spelling_of_a_property_wins_and_the_flag_beats_both():
    both = "-D mapred.reduce.tasks=2 -D mapreduce.job.reduces=3 "
    assert submit(both).options["reducers"] == 3
    assert submit(both + "-jobconf mapred.reduce.tasks=4").options["reducers"] == 4
    assert submit("-numReduceTasks 5 " + both).options["reducers"] == 5


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("-help", 0, "-numReduceTasks"),
        ("", 1, "Usage"),
        ("-input in", 1, "-output DIR"),
        ("-output out", 1, "-input PATH"),
        ("-input in -output out --netwrk 1Gbps", 1, "--netwrk"),
        ("-input in -output .", 4, "already exists"),
        ("-input absent -output out", 5, "absent does not exist"),
        ("-input in -output in/out", 5, "lies inside"),
    ],
)
def test_statuses_before_the_job_starts(arguments, status, message, capsys):
    assert main(shlex.split(arguments)) == status
    assert message in "".join(capsys.readouterr())
    assert os.listdir() == ["in"]


def test_amrs_options_work_beside_hadoops_flags():
    mapper = (
        "sh -c 'echo note >&2; echo reporter:status:busy >&2; echo reporter:counter:g,n,3 >&2; cat'"
    )
    words = (
        "--network 1Gbit/s -input in --overwrite -output out --report r.json --reducers=2 -mapper"
    )
    done = subprocess.run([*COMMAND, *words.split(), mapper], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
    for line in ("[map-0] note", "[map-0] status: busy", "g: n = 3"):
        assert line in done.stderr.splitlines()
    assert sorted(os.listdir("out")) == ["_SUCCESS", "_report.json", "part-00000", "part-00001"]
    assert amr.Report.load("r.json")["options"]["network"] is not None


def test_a_failed_job_gives_1():
    words = ["-input", "in", "-output", "out", "-mapper", "false"]
    done = subprocess.run([*COMMAND, *words], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("amr: The mapper `false` in map-0 (in) exited with status 1.")


def test_an_interrupt_gives_6_and_leaves_nothing():
    words = ["-input", "in", "-output", "out", "-mapper", "sh -c 'echo up >&2; sleep 60'"]
    with subprocess.Popen([*COMMAND, *words], stderr=subprocess.PIPE) as process:
        assert process.stderr.readline() == b"[map-0] up\n"
        process.send_signal(signal.SIGINT)
        assert process.wait() == 6
    assert os.listdir() == ["in"]


def test_building_a_job_loads_neither_arrow_nor_numpy():
    code = (
        "import sys, amr; amr.streaming.job(mapper='cat', reducer='aggregate');"
        "print({'pyarrow', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"set()\n"
