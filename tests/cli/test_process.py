"""The command among other programs: pipes, terminals and signals."""

import os
import pty
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.command import AMR, amr

NOISY = """
import os, amr
from dataclasses import dataclass
print("loading")

@dataclass(frozen=True)
class Word:
    text: str

def words(line):
    print("mapping")
    os.write(1, b"raw\\n")
    amr.counter("[bold]", "lines").increment()
    for word in line.split():
        yield Word(word + amr.context().params["end"]), 1

job = amr.Job(map=words, reduce=lambda word, ones: [(word.text, sum(ones))])
"""

SPINNING = """
import amr
def spin(line):
    open("started", "w").close()
    while True:
        pass
job = amr.Job(map=spin)
"""


@pytest.mark.parametrize("engine", [[], ["--inline"]])
def test_what_a_job_prints_stays_out_of_the_pairs(engine):
    Path("noisy.py").write_text(NOISY)
    done = amr("run", "noisy.py", "-", "in.txt", "-p", "end=!", *engine, input="c\n")
    assert sorted(done.stdout.splitlines()) == ["a!\t1", "b!\t2", "c!\t2"]
    assert [done.stderr.count(word) for word in ("loading", "mapping", "raw")] == [1, 3, 3]
    assert "[bold]: lines = 3" in done.stderr


def test_standard_input_is_named_in_errors():
    done = amr("run", "wordcount", "-", input=b"ok\n\xff\n", text=False)
    assert done.returncode == 1
    assert done.stderr.startswith(b"amr: standard input, line 2")


def test_a_closed_pipe_ends_it_quietly():
    Path("in.txt").write_text("".join(f"{n:06}\n" for n in reversed(range(100_000))))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*AMR, "run", "sort", "in.txt"], **pipes) as process:
        assert process.stdout.readline() == b"000000\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("number", "flags"),
    [(signal.SIGINT, ["-o", "out"]), (signal.SIGTERM, []), (signal.SIGINT, ["--inline"])],
)
def test_a_signal_gives_one_message_and_leaves_nothing(folder, number, flags):
    Path("spin.py").write_text(SPINNING)
    Path("tmp").mkdir()
    with subprocess.Popen(
        [*AMR, "run", "spin.py", "in.txt", *flags],
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
    ) as process:
        try:
            while not os.path.exists("started") and process.poll() is None:
                time.sleep(0.02)
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(number)
            assert process.communicate(timeout=30)[1] == b"amr: interrupted.\n"
        finally:
            process.kill()
    assert process.returncode == 130
    assert not any(child.is_running() for child in children)
    assert sorted(map(str, Path().rglob("*"))) == ["in.txt", "spin.py", "started", "tmp"]


@pytest.mark.parametrize(("command", "label"), [("run", b"shuffle"), ("compare", b"1 of 1")])
def test_a_terminal_gets_a_progress_bar(command, label):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*AMR, command, "wordcount", "in.txt"],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"},
    ) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                shown += data
        assert b"\x1b" not in process.stdout.read()
    assert process.returncode == 0 and label in shown and "━".encode() in shown
