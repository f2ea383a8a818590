"""`amr.mrjob.job`, against mrjob's own runner or a plain-Python answer."""

import asyncio
import gzip
import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import ClassVar

import pytest

import amr

pytest.importorskip("mrjob.job")

from mrjob import protocol
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep


class Count(MRJob):
    def mapper(self, _, line):
        self.increment_counter("text", "lines")
        for word in line.split():
            yield word, 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    reducer = combiner


class Lengths(Count):
    """Three steps, of which the second has no reducer, with lists and dicts as keys."""

    SORT_VALUES = True

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--protocol", default="JSONProtocol")

    def internal_protocol(self):
        return getattr(protocol, self.options.protocol)()

    def steps(self):
        return [
            MRStep(mapper=self.mapper, combiner=self.combiner, reducer=self.reducer),
            MRStep(mapper=self.by_length),
            MRStep(reducer=self.listed),
        ]

    def by_length(self, word, count):
        yield [len(word), {"odd": count % 2}], [count, word]

    def listed(self, key, values):
        yield key, list(values)


@pytest.fixture
def words():
    rng = random.Random(3)
    words = ["".join(rng.choices('abé"\\', k=rng.randint(1, 5))) for _ in range(2000)]
    lines = (" ".join(words[n : n + 10]) + "\n" for n in range(0, len(words), 10))
    Path("in.txt").write_text("".join(lines))
    return words


@pytest.mark.parametrize("name", ["JSONProtocol", "ReprProtocol", "PickleProtocol"])
def test_steps_protocols_and_sorted_values(name, words, engine, by_mrjob):
    lines, counters = by_mrjob(Lengths, "--protocol", name, "in.txt")
    pairs = map(protocol.JSONProtocol().read, lines)
    expected = {(size, tuple(odd.items())): values for (size, odd), values in pairs}
    job = amr.mrjob.job(Lengths, ["--protocol", name])
    result = engine.run_sync(job, "in.txt", split_size=4000, reducers=2)
    assert result.to_dict() == expected and len(expected) > 5
    assert result.report["user_counters"] == counters[0] == {"text": {"lines": 200}}


def test_a_small_buffer_and_the_inline_engine_give_the_same_counts(words, engine):
    job = amr.mrjob.job(Count)
    Path("in.txt").write_text(Path("in.txt").read_text() * 30)
    expected = Counter(words * 30)
    assert engine.run_sync(job, "in.txt", memory="200KB").to_dict() == expected
    before = os.getcwd(), dict(os.environ)
    assert amr.testing.InlineEngine().run_sync(job, "in.txt").to_dict() == expected
    assert (os.getcwd(), dict(os.environ)) == before


def test_compare_shows_what_the_combiner_saves(words):
    job = amr.mrjob.job(Count)
    off, on = asyncio.run(amr.compare(job, "in.txt", combine=["off", "task"])).rows
    assert off["reports"][0]["counters"]["reduce_input_records"] == len(words)
    assert on["reports"][0]["counters"]["reduce_input_records"] == len(set(words))


def test_records_may_come_from_a_list_and_go_to_another_job(engine):
    total = amr.Job(map=lambda pair: [("all", pair[1])], reduce=amr.Sum())
    assert engine.run_sync(amr.mrjob.job(Count).then(total), ["a b", "a"]).pairs == [("all", 3)]


class Echo(MRJob):
    def mapper(self, _, line):
        yield line, 1


def test_lines_end_where_mrjob_ends_them(engine, by_mrjob):
    Path("in.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\rc\n\ncaf\xe9\t\nlast")
    expected = sorted(map(protocol.JSONProtocol().read, by_mrjob(Echo, "in.txt")[0]))
    for size in (2, 100):
        assert sorted(engine.run_sync(amr.mrjob.job(Echo), "in.txt", split_size=size)) == expected


class Total(MRJob):
    def mapper(self, _, line):
        yield from ((word, 1) for word in line.split())

    def reducer_init(self):
        self.total = 0

    def reducer(self, _, ones):
        self.total += sum(ones)

    def reducer_final(self):
        yield "total", self.total


@pytest.mark.parametrize(("text", "total"), [("", 0), ("\n\n", 0), ("a a\na\n", 3)])
def test_only_reducers_with_input_run_or_else_one(text, total, engine):
    Path("in.txt").write_text(text)
    assert engine.run_sync(amr.mrjob.job(Total), "in.txt", reducers=4).pairs == [("total", total)]


def test_the_jobconf_limits_the_reducers(words, engine):
    job = amr.mrjob.job(Total, ["-D", "mapreduce.job.reduces=1"])
    assert engine.run_sync(job, "in.txt", reducers=4).pairs == [("total", len(words))]


class InClassBody(MRJob):
    seen: ClassVar = Counter()

    def mapper(self, _, line):
        self.seen.update(line.split())

    def mapper_final(self):
        yield from self.seen.items()

    def reducer(self, word, counts):
        yield word, sum(counts)


def test_a_task_does_not_see_what_an_earlier_one_left_in_the_class(words, engine):
    result = engine.run_sync(amr.mrjob.job(InClassBody), "in.txt", split_size=1000)
    assert result.to_dict() == Counter(words)


class Shipped(MRJob):
    def configure_args(self):
        super().configure_args()
        self.add_file_arg("--table")

    def mapper(self, _, line):
        yield "files", [Path(p).read_text() for p in (self.options.table, "b", "d/c", "z/c")]
        yield "env", [os.environ["GIVEN"], jobconf_from_env("my.name")]


def test_files_and_variables_reach_a_task(engine):
    Path("d").mkdir()
    for path in ("a.txt", "b.txt", "d/c"):
        Path(path).write_text(path)
    shutil.make_archive("d", "zip", "d")
    args = "--table a.txt --files b.txt#b --dirs d --archives d.zip#z --cmdenv GIVEN=x -D my.name=y"
    assert engine.run_sync(amr.mrjob.job(Shipped, args.split()), ["line"]).to_dict() == {
        "files": ["a.txt", "b.txt", "d/c", "d/c"],
        "env": ["x", "y"],
    }


class Raw(MRJob):
    def mapper_raw(self, path, uri):
        yield os.path.basename(uri), Path(path).read_text()
        os.remove(path)


def test_mapper_raw_gets_a_decompressed_copy(engine):
    Path("a.txt").write_text("a\n")
    Path("b.txt.gz").write_bytes(gzip.compress(b"b\n"))
    result = engine.run_sync(amr.mrjob.job(Raw), "*.txt*")
    assert result.to_dict() == {"a.txt": "a\n", "b.txt.gz": "b\n"}
    assert Path("a.txt").exists()
    Path("b.txt.gz").write_bytes(gzip.compress(b"b\n")[:-5])
    with pytest.raises(amr.InputError, match=r"b\.txt\.gz"):
        engine.run_sync(amr.mrjob.job(Raw), "*.txt*")


class Commands(Count):
    def steps(self):
        return [
            MRStep(mapper_pre_filter="grep -v skip", mapper=self.mapper),
            MRStep(reducer_cmd="uniq"),
        ]


def test_pre_filters_and_commands(engine):
    Path("in.txt").write_text("b a b\nskip c\n")
    result = engine.run_sync(amr.mrjob.job(Commands), "in.txt", reducers=1)
    assert result.pairs == [(None, '"a"\t1'), (None, '"b"\t1')]


class Numbers(MRJob):
    def mapper(self, _, line):
        yield "n", int(line)
        yield "next", 1

    def reducer(self, key, values):
        yield key, 1 / sum(values)


@pytest.mark.parametrize(
    ("text", "place"),
    [("1\nx\n2\n", r"mapper of step 1 failed at .*in\.txt, line 2"), ("0\n", "reducer.*key 'n'")],
)
def test_an_error_names_the_step_and_the_place(text, place, engine):
    Path("in.txt").write_text(text)
    with pytest.raises(amr.TaskError, match=place):
        engine.run_sync(amr.mrjob.job(Numbers), "in.txt")


@pytest.mark.parametrize("option", [{"skip_bad_records": 1}, {"reducers": 0}])
def test_options_that_cannot_apply_are_refused(option, engine):
    with pytest.raises(amr.UsageError, match=min(option)):
        engine.run_sync(amr.mrjob.job(Count), ["a"], **option)


def test_without_mrjob_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mrjob.job", None)
    with pytest.raises(amr.UsageError, match=r"pip install .*\[mrjob\]"):
        amr.mrjob.job(Count)


def test_distutils_is_loaded_only_when_mrjob_calls_it():
    code = """
import sys, amr.mrjob.preload
assert "amr.mrjob.calls" in sys.modules
assert not [name for name in sys.modules if name.startswith(("distutils", "setuptools"))]
from mrjob import compat, util
assert compat.version_gte("2.10", "2.9") and util.which("sh")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


class OwnLoop(Count):
    def run_mapper(self, step_num=0):
        pass


@pytest.mark.parametrize(
    ("job_class", "args", "named"),
    [
        (Count, ["-r", "emr"], "-r emr"),
        (Count, ["--setup", "make"], "--setup"),
        (Count, ["--python-bin", "pypy"], "--python-bin"),
        (Count, ["--mapper"], "--mapper"),
        (Count, ["--files", "absent"], "absent"),
        (Count, ["--nonsense"], "--nonsense"),
        (Count, ["in.txt"], "Give the input"),
        (Count, "-q", "must be a list"),
        (OwnLoop, [], "run_mapper()"),
        (MRJob, [], "no steps"),
        (dict, [], "not a subclass of MRJob"),
    ],
)
def test_what_cannot_run_is_refused_by_name(job_class, args, named):
    with pytest.raises(amr.UsageError, match=re.escape(named)):
        amr.mrjob.job(job_class, args)
