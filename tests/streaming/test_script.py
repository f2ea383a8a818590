"""How scripts are started, what they are told, and how their failures end."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import amr
from amr.streaming.process.shipping import words_of

LARGE = b"some line of input\n" * 100_000


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("a'b c'd", ["a", "b c", "d"]),
        ('cut  -d " " "" -f1', ["cut", "-d", " ", "-f1"]),
        (r"""echo $HOME a\ b "it's" | *""", ["echo", "$HOME", "a\\", "b", "it's", "|", "*"]),
    ],
)
def test_commands_are_split_as_in_hadoop(command, words):
    assert words_of(command) == words


def test_shipped_files_are_in_a_private_working_folder(hadoop):
    Path("lib").mkdir()
    Path("lib/stop.txt").write_text("the\n")
    Path("lib/cat").write_text("ls; echo junk >scratch; grep -vf words\n")
    flags = "-files lib/stop.txt#words -file lib/cat -mapper lib/cat -reducer NONE -io keyonlytext"
    assert hadoop(flags, b"the\nend\n") == b"cat\nlib\nwords\nend\n"
    assert not os.access("lib/cat", os.X_OK)
    assert not Path("scratch").exists()


def test_a_command_finds_the_files_that_it_names(hadoop, monkeypatch):
    Path("up.awk").write_text("{ print toupper($0) }")
    Path("here/bin").mkdir(parents=True)
    monkeypatch.chdir("here")
    Path("awk").write_text("exit 1")
    Path("bin/twice.sed").write_text("p")
    flags = """-mapper 'awk -f ../up.awk' -reducer "sh -c 'sed -f ./bin/twice.sed | cat'" """
    assert hadoop(flags, b"a\n") == b"A\t\nA\t\n"


def test_the_environment_describes_the_task_under_both_names(hadoop):
    hadoop.script("show", "cat >/dev/null; env | tr = '\\t'")
    flags = (
        "-D my.own-thing=1 -D mapred.job.name=birds -D a=property -cmdenv a=cmdenv 'B=two words' "
        "-D mapreduce.map.env=C=$HOME/lib -D mapred.map.tasks=2 -numReduceTasks "
    )

    def variables(part):
        return dict(line.partition("\t")[::2] for line in part.decode().splitlines())

    seen = variables(hadoop.parts(flags + "0 -mapper show", b"abc\n" * 5)["part-00001"])
    job = re.fullmatch(r"job_(\d+_\d+)", seen["mapreduce_job_id"])[1]
    expected = {
        "mapreduce_map_input_file map_input_file": f"file:{Path('in.txt').absolute()}",
        "mapreduce_map_input_start map_input_start": "10",
        "mapreduce_map_input_length map_input_length": "10",
        "mapreduce_task_partition mapred_task_partition my_own_thing": "1",
        "mapreduce_task_ismap mapred_task_is_map": "true",
        "mapreduce_task_attempt_id mapred_task_id": f"attempt_{job}_m_000001_0",
        "mapreduce_task_id mapred_tip_id": f"task_{job}_m_000001",
        "mapreduce_job_reduces mapred_reduce_tasks": "0",
        "mapreduce_job_name mapred_job_name": "birds",
        "a": "cmdenv",
        "B": "two words",
        "C": f"{os.environ['HOME']}/lib",
        "HADOOP_ROOT_LOGGER": "",
    }
    for names, value in expected.items():
        assert {seen[name] for name in names.split()} == {value}, names
    assert not Path(seen["TMPDIR"]).exists()

    seen = variables(hadoop.parts(flags + "3 -mapper cat -reducer show", b"a\n")["part-00002"])
    names = "mapred_task_is_map", "mapred_task_partition", "mapred_reduce_tasks", "map_input_file"
    assert list(map(seen.get, names)) == ["false", "2", "3", None]


def test_only_well_formed_counters_count(hadoop):
    lines = ["g,n,2", " g,n,-5 ", "g,n,+1", "g, n,7", "g,n, 1", "g,n", "g,a,b,1", "g,n,1.5"]
    Path("log").write_text(
        "".join(f"reporter:counter:{line}\r\n" for line in lines)
        + " reporter:counter:g,n,100\nown:counter:g,own,1\nreporter:counter:g,last,1"
    )
    hadoop("-mapper \"sh -c 'cat log >&2'\"", b"")
    assert hadoop.user_counters == {"g": {"n": -2, " n": 7, "last": 1}}
    hadoop("-D stream.stderr.reporter.prefix=own: -mapper \"sh -c 'cat log >&2'\"", b"")
    assert hadoop.user_counters == {"g": {"own": 1}}


def test_a_counter_for_each_line_of_a_large_input(hadoop):
    hadoop.script("count", """awk '{ print "reporter:counter:in,lines,1" }' >&2""")
    hadoop("-mapper count", LARGE)
    assert hadoop.user_counters == {"in": {"lines": 100_000}}


@pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])
def test_a_failure_shows_the_status_and_the_end_of_stderr(hadoop, role):
    hadoop.script(
        "fail", "cat; seq 50000 >&2; echo reporter:status:half way >&2; printf oops >&2; exit 3"
    )
    flags = f"-{role} fail" + " -mapper cat" * (role != "mapper")
    with pytest.raises(amr.TaskError) as caught:
        hadoop(flags, b"a\n")
    message = str(caught.value)
    assert re.match(
        rf"The {role} `fail` in (map-0 \(in.txt\)|reduce-0) exited with status 3", message
    )
    assert "half way" in message
    assert message.endswith("50000\n  oops")
    assert len(message) < 1000
    assert sorted(os.listdir()) == ["fail", "in.txt"]
    assert hadoop(f"-D stream.non.zero.exit.is.failure=false {flags}", b"a\n") == b"a\t\n"


def test_maxattempts_retries_a_script_and_counts_one_attempt(hadoop):
    hadoop.script("flaky", "echo reporter:counter:g,n,1 >&2; cat; test ${mapred_task_id##*_} = 1")
    assert hadoop("-D mapred.map.max.attempts=2 -mapper flaky", b"a\n") == b"a\t\n"
    assert hadoop.user_counters == {"g": {"n": 1}}
    assert hadoop.result.counters["failed_attempts"] == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("echo waiting >&2; sleep 60", "stalled.*0.3 s.*waiting"),
        ("echo closed >&2; exec >&- 2>&-; sleep 60", "stalled.*closed"),
        ("yes again >&2", "flooded stderr.*again"),
        ("head -1; echo enough >&2", r"stopped reading with 1,\d+,\d+ bytes.*enough"),
        ("cat /dev/zero", "printed a line of more than 64 MiB"),
        ("kill -9 $$", "killed by signal 9"),
        ("cat; touch $mapreduce_task_output_dir/extra", "wrote extra in mapreduce_task_output_dir"),
    ],
)
def test_a_script_that_misbehaves_ends_in_an_error_and_leaves_no_process(hadoop, body, message):
    hadoop.script("bad", f"sleep 60 >/dev/null & echo $! >$PID; {body}")
    timeout_ms = 300 if "stalled" in message else 0
    flags = f"-D mapred.task.timeout={timeout_ms} -cmdenv PID={Path('pid').absolute()}"
    with pytest.raises(amr.TaskError, match=f"(?s)The reducer `bad` in reduce-0 .*{message}"):
        hadoop(f"{flags} -mapper cat -reducer bad", LARGE)
    with suppress(psutil.NoSuchProcess):
        child = psutil.Process(int(Path("pid").read_text()))
        deadline_s = time.monotonic() + 10
        while child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline_s, "the script's child is still running"
            time.sleep(0.01)


def test_status_lines_keep_a_slow_script_alive(hadoop):
    hadoop.script("slow", "for n in $(seq 15); do echo reporter:status:$n >&2; sleep .1; done; cat")
    assert hadoop("-D mapreduce.task.timeout=1000 -mapper slow", b"a\n") == b"a\t\n"


def test_a_script_may_fill_every_pipe_before_it_reads(hadoop):
    hadoop.script("loud", "seq 400000 >&2; seq 400000; wc -l")
    output = hadoop("-mapper loud -reducer NONE", LARGE, split_size=len(LARGE))
    assert output == b"".join(b"%d\t\n" % n for n in [*range(1, 400_001), 100_000])


def test_output_that_comes_after_the_exit_is_kept(hadoop):
    hadoop.script("late", "(sleep .1; echo late) & sleep 60 >/dev/null &")
    assert hadoop("-mapper late", b"a\n") == b"late\t\n"


def test_leaving_input_unread_is_fine_if_it_is_small_or_allowed(hadoop):
    assert hadoop("-mapper 'head -1'", LARGE[:100_000]) == b"some line of input\t\n"
    flags = "-D stream.minRecWrittenToEnableSkip_=0 -mapper 'echo only' -reducer NONE"
    assert hadoop(flags, LARGE, split_size=len(LARGE)) == b"only\t\n"


def test_a_script_that_cannot_start_says_why(hadoop):
    hadoop.script("saved", "cat\r\n", first_line="#!/bin/sh\r\n")
    for command, message in {
        "absent.py": "absent.py is neither among the job's files nor on the PATH",
        "saved": "Save it with Unix line ends",
        "cat | sort": "use sh -c",
    }.items():
        with pytest.raises(amr.TaskError, match=message):
            hadoop(f"-mapper '{command}'", b"a\n")
