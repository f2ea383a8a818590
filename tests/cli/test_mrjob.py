from pathlib import Path

import pytest

pytest.importorskip("mrjob.job")

SCRIPT = """
from dataclasses import dataclass
from mrjob.job import MRJob
from mrjob.protocol import PickleProtocol

@dataclass
class Seen:
    times: int

class Base(MRJob):
    INTERNAL_PROTOCOL = PickleProtocol
    FILES = ["stop.txt"]

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--memory", type=int, default=1, help="Also a flag of amr.")

    def mapper(self, _, line):
        self.increment_counter("text", "lines")
        for word in line.split():
            if word not in open("stop.txt").read():
                yield word, Seen(self.options.memory)

class Words(Base):
    def reducer(self, word, seen):
        yield word, sum(one.times for one in seen)

if __name__ == "__main__":
    Words.run()
"""


@pytest.fixture
def mrjob(call):
    Path("src").mkdir()
    Path("src/job.py").write_text(SCRIPT)
    Path("src/stop.txt").write_text("c")
    return lambda *words: call("mrjob", "src/job.py", "--no-conf", *words)


@pytest.mark.parametrize("engine", [[], ["--inline"]])
def test_the_jobs_flags_and_amrs_mix(mrjob, engine):
    status, out, err = mrjob("--memory", "5", "--reducers", "1", "in.txt", *engine)
    assert (status, out) == (0, '"a"\t5\n"b"\t10\n'), err
    assert "lines" in err


def test_an_output_folder_has_hadoops_parts(mrjob):
    assert mrjob("in.txt", "-o", "out", "-q", "--num-cores=1") == (0, "", "")
    assert Path("out/part-00000").read_text() == '"a"\t1\n"b"\t2\n'


def test_help_lists_the_jobs_options(mrjob):
    status, out, _ = mrjob("--help")
    assert status == 0 and "Also a flag of amr." in out


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--format", "csv"], "--format"),
        (["--no-cat-output"], "needs -o"),
        (["--memory", "much"], "--memory"),
        (["absent.txt"], "absent.txt"),
    ],
)
def test_mistakes_are_named(mrjob, words, named):
    status, out, err = mrjob("in.txt", *words)
    assert status and not out and named in err
