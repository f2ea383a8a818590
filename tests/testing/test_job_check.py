import itertools
import operator
import random
import statistics
import threading
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import amr
from amr.testing import check_job

RNG = random.Random(1)
PAIRS = [(RNG.choice("abcde"), RNG.randrange(1, 50)) for _ in range(40)]


def reducer(function):
    return lambda key, values: [(key, function(values))]


def job_of(combine, reduce=None, **more):
    return amr.Job(combiner=combine and reducer(combine), reduce=reducer(reduce or combine), **more)


def words(line):
    for word in line.split():
        yield word, 1


class RunningTotal(amr.Reducer):
    def setup(self):
        self.total = 0

    def reduce(self, key, values):
        self.total += sum(values)
        yield key, self.total


class Numbering(amr.Mapper):
    def setup(self):
        self.numbers = itertools.count()

    def map(self, record):
        yield next(self.numbers), record


def sharing_a_list():
    seen = []
    return amr.Job(reduce=reducer(lambda values: seen.extend(values) or len(seen)))


def mean_of_pairs(values):
    return sum(total for total, _ in values) / sum(count for _, count in values)


WRONG = {
    "mean of means": (job_of(statistics.mean), 3, "amr.Mean"),
    "counting reducer": (job_of(sum, len), 2, "amr.Count"),
    "median": (job_of(statistics.median), 3, "median of medians"),
    "subtraction": (job_of(lambda v: v[0] - sum(v[1:])), 3, "Subtraction"),
    "first": (job_of(lambda v: v[0]), 2, "first or last"),
    "first, with no combiner": (job_of(None, lambda v: v[0]), 2, "reorder=False"),
    "order in a string": (job_of(None, lambda v: " ".join(map(str, v))), 2, "sort the values"),
    "type for the reducer": (job_of(lambda v: (sum(v), len(v)), mean_of_pairs), 1, "the type"),
    "type for itself": (job_of(lambda v: str(sum(v)), lambda v: sum(map(int, v))), 1, "the type"),
    "state on self": (amr.Job(reduce=RunningTotal()), 2, "shared between keys"),
    "state in a closure": (sharing_a_list(), 2, "shared between keys"),
    "state in the map": (amr.Job(map=Numbering()), 2, "every split starts afresh"),
    "chance": (job_of(None, lambda v: random.random()), 1, "chance"),
    "folded mean": (amr.Job(reduce=amr.Fold(lambda a, b: (a + b) / 2)), 3, "amr.Mean"),
    "folded subtraction": (amr.Job(reduce=amr.Fold(operator.sub)), 3, "Subtraction"),
    "later in a chain": (amr.Job().then(job_of(statistics.mean)), 3, "amr.Mean"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_mistake_is_shown_on_the_fewest_records_with_its_fix(name):
    job, fewest, fix = WRONG[name]
    with pytest.raises(amr.CombinerError, match=fix) as caught:
        check_job(job, PAIRS)
    assert str(caught.value).splitlines()[0].count("(") == fewest


def test_the_message_has_the_input_and_both_answers():
    with pytest.raises(amr.CombinerError) as caught:
        check_job(job_of(lambda v: sum(v) / len(v)), [("a", 2), ("a", 2), ("b", 5), ("a", 11)])
    assert str(caught.value).splitlines()[:3] == [
        "The job gives two answers for the records [('a', 2), ('a', 2), ('a', 11)].",
        "  in one split, on one reducer, with no combiner: [('a', 5.0)]",
        "  with the combiner run on each split, as [('a', 2), ('a', 2)], [('a', 11)]: [('a', 6.5)]",
    ]


def test_it_misses_nothing_that_the_guard_would_find():
    with pytest.raises(amr.CombinerError, match=r"amr\.Mean"):
        check_job(job_of(statistics.mean), [("a", 1), ("a", 9)])


def test_a_combiner_that_changes_the_key_is_named():
    job = amr.Job(combiner=lambda k, v: [(k.upper(), sum(v))], reduce=reducer(sum))
    with pytest.raises(amr.CombinerError, match="must keep the key"):
        check_job(job, PAIRS)


RIGHT = {
    "float sum": job_of(sum, map=lambda pair: [(pair[0], pair[1] / 7)]),
    "sum and count": job_of(
        lambda v: tuple(map(sum, zip(*v, strict=True))),
        mean_of_pairs,
        map=lambda pair: [(pair[0], (pair[1], 1))],
    ),
    "median with no combiner": job_of(None, statistics.median),
    "merged in place": amr.Job(
        map=lambda pair: [(pair[0], Counter([pair[1]]))], reduce=amr.Fold(operator.iadd)
    ),
    "first in order": job_of(None, lambda v: v[0], order_by=lambda value: -value),
    "joined lists": job_of(lambda v: [n for ns in v for n in ns], map=lambda p: [(p[0], [p[1]])]),
    "variance": amr.Job(reduce=amr.Variance()),
    "spread": amr.Job(reduce=amr.Sum(), partition="spread"),
    "no reducer": amr.Job(),
    "one reducer at the end": amr.Job(reduce=amr.Sum()).then(
        amr.Job(reduce=RunningTotal()), reducers=1
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_lawful_job_passes(name):
    checked = check_job(RIGHT[name], PAIRS)
    assert (checked.records, checked.is_whole_input) == (40, True)


def test_the_caller_can_fix_what_a_job_relies_on():
    assert check_job(amr.Job(reduce=RunningTotal()), PAIRS, reducers=1)
    assert check_job(job_of(None, tuple), PAIRS, reorder=False)
    scaled = amr.Job(map=lambda pair: [(pair[0], amr.context().params["n"])], reduce=amr.Sum())
    assert check_job(scaled, PAIRS[:1], params={"n": 2})


def test_one_setting_really_spills(monkeypatch):
    from amr.tasks.reduce.spill import SpillFile

    spills, write = [], SpillFile.write
    monkeypatch.setattr(SpillFile, "write", lambda *args: spills.append(1) or write(*args))
    check_job(job_of(sum), PAIRS[:6])
    assert spills


def test_files_keep_their_paths_and_are_sampled_throughout(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text("".join(f"{n % 7}\n" for n in range(2000)))

    def last_file_only(line):
        if Path(amr.context().path).stem == "c":
            yield "c", int(line)

    checked = check_job(amr.Job(map=last_file_only, reduce=amr.Sum()), tmp_path)
    assert (checked.records, checked.is_whole_input) == (1000, False)
    assert "a sample of 1,000 records" in str(checked)
    with pytest.raises(amr.CombinerError, match=r"records \['\d', '\d'\]"):
        check_job(job_of(sum, len, map=last_file_only), tmp_path)


def test_batches_keep_the_types_of_their_source(tmp_path):
    (tmp_path / "a.csv").write_text("k,n\na,2\na,2\nb,\na,12\n")
    source = amr.csv(tmp_path / "a.csv", types={"n": int})

    def columns(batch):
        return batch["k"], pc.add(batch["n"], 1).fill_null(0)

    assert check_job(amr.Job(map_batches=columns, reduce=amr.Mean()), source).records == 4
    with pytest.raises(amr.CombinerError, match="'k': 'a', 'n': 12"):
        check_job(job_of(statistics.mean, map_batches=columns), source)


def test_a_small_table_is_checked_whole():
    checked = check_job(amr.Job(map=lambda row: [(row["n"] % 3, 1)]), pa.table({"n": range(600)}))
    assert (checked.records, checked.is_whole_input) == (600, True)


def test_an_endless_input_is_sampled():
    assert not check_job(amr.Job(map=lambda n: []), itertools.count()).is_whole_input


async def test_it_works_inside_a_running_loop():
    source = amr.union(x=["a b"], y=amr.splits(["b"], ["c"]))
    assert check_job(amr.Job(map=lambda r: words(r[1]), reduce=amr.Sum()), source).records == 3


def test_a_job_that_always_fails_raises_its_own_error(tmp_path):
    (tmp_path / "a.txt").write_text("1\nx\n")
    with pytest.raises(amr.TaskError, match=r"a\.txt, line 2: ValueError"):
        check_job(amr.Job(map=lambda line: [(int(line), 1)]), tmp_path / "a.txt")


def test_wrong_use_is_refused():
    lock = threading.Lock()
    with pytest.raises(amr.UsageError, match="needs records"):
        check_job(job_of(sum), [])
    with pytest.raises(amr.UsageError, match="not output"):
        check_job(job_of(sum), PAIRS, output="out")
    with pytest.raises(amr.UsageError, match=r"must be an amr\.Job"):
        check_job(sum, PAIRS)
    with pytest.raises(amr.UsageError, match="cannot be sent"):
        check_job(amr.Job(map=lambda pair: lock and [pair]), PAIRS)
