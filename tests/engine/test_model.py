"""Each part of the MapReduce model, as a user meets it."""

import enum
import sqlite3
from collections import Counter

import pytest

import amr


def words(line):
    for word in line.split():
        yield word, 1


def add(key, values):
    yield key, sum(values)


def listed(key, values):
    yield key, list(values)


WORDCOUNT = amr.Job(map=words, reduce=amr.Sum())


def test_the_combiner_takes_four_records_and_the_reducer_gets_three(engine):
    job = amr.Job(map=words, combiner=add, reduce=add)
    result = engine.run_sync(job, ["hello edison", "hello kevin"], mappers=1, reducers=1)
    assert result.pairs == [("edison", 1), ("hello", 2), ("kevin", 1)]
    assert result.counters["combine_input_records"] == 4
    assert result.counters["reduce_input_records"] == 3


@pytest.mark.parametrize(("combine", "seen"), [("task", [20, 25]), ("off", [0, 20, 10, 25, 15])])
def test_what_a_reducer_sees(engine, combine, seen):
    def hottest(year, values):
        yield year, max(values)

    def note(year, values):
        amr.counter("seen", repr(list(values))).increment()
        yield year, max(values)

    source = amr.splits([(1950, 0), (1950, 20), (1950, 10)], [(1950, 25), (1950, 15)])
    result = engine.run_sync(amr.Job(combiner=hottest, reduce=note), source, combine=combine)
    assert result.report["user_counters"] == {"seen": {repr(seen): 1}}


def test_node_combines_across_splits_and_task_does_not(engine):
    source = amr.splits(["a a"], ["a"], ["a b"])
    sent = {
        mode: engine.run_sync(WORDCOUNT, source, mappers=1, combine=mode).counters
        for mode in ("off", "task", "node")
    }
    assert [counters["shuffle_records"] for counters in sent.values()] == [5, 4, 2]


def test_auto_weighs_the_link(engine):
    job, records = amr.Job(combiner=add, reduce=add), [(n // 2, 1) for n in range(20_000)]
    fast, slow = (engine.run_sync(job, records, mappers=1, network=r) for r in (None, "8Mbit/s"))
    assert (fast.counters["shuffle_records"], slow.counters["shuffle_records"]) == (20_000, 10_000)


def test_a_reducer_combines_before_it_spills(engine):
    source = amr.splits(*[[(n, 1) for n in range(300)]] * 12)
    job = amr.Job(combiner=add, reduce=add)
    result = engine.run_sync(job, source, combine="task", reducers=1, memory="80kB")
    assert result.to_dict() == dict.fromkeys(range(300), 12)
    counters = result.counters
    assert counters["reduce_combine_input_records"] > counters["reduce_combine_output_records"] > 0


def test_mapper_and_reducer_classes_start_fresh(engine):
    class Quality(enum.Enum):
        GOOD = 1

    class InMap(amr.Mapper):
        def __init__(self):
            self.counts = Counter()

        def map(self, line):
            amr.counter(Quality.GOOD).increment(0.5)
            self.counts.update(line.split())

        def cleanup(self):
            return self.counts.items()

    class Best(amr.Reducer):
        def setup(self):
            self.totals = {}

        def reduce(self, word, counts):
            self.totals[word] = sum(counts) * amr.context().params["times"]

        def cleanup(self):
            yield amr.context().task, self.totals

    job, source = amr.Job(map=InMap(), reduce=Best()), amr.splits(["a a", "b"], ["a"])
    result = engine.run_sync(job, source, mappers=1, reducers=1, params={"times": 10})
    assert result.pairs == [("reduce-0", {"a": 30, "b": 10})]
    assert result.counters["map_output_records"] == 3
    assert result.report["user_counters"] == {"Quality": {"GOOD": 1.5}}


def test_a_reducer_class_as_combiner(engine):
    class Late(amr.Reducer):
        def setup(self):
            self.totals = {}

        def reduce(self, key, values):
            self.totals[key] = sum(values)

        def cleanup(self):
            return self.totals.items()

    result = engine.run_sync(amr.Job(map=words, combiner=Late(), reduce=add), ["b a b b"])
    assert result.to_dict() == {"a": 1, "b": 3}
    assert result.counters["shuffle_records"] == 2


def test_map_only_keeps_input_order_and_knows_its_place(engine, tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("2\n1\n")
    job = amr.Job(map=lambda line: [(line, (amr.context().path[-1], amr.context().task))])
    places = [("a", "map-0"), ("b", "map-1")]
    assert engine.run_sync(job, tmp_path, reducers=0).pairs == [
        (n, p) for p in places for n in "21"
    ]


def test_a_group_on_disk_is_a_sequence(engine):
    def look(key, values):
        assert not isinstance(values, tuple | list)
        yield key, (sum(values) / len(values), sum(1 for _ in values), values[-1], values[5:7])
        yield "all", values

    records = [("k", n) for n in range(20_000)]
    result = engine.run_sync(amr.Job(reduce=look), records, memory="100kB")
    assert result.to_dict() == {"k": (9999.5, 20_000, 19_999, (5, 6)), "all": tuple(range(20_000))}
    assert result.counters["spilled_records"] > 0


def test_chains_unions_and_results(engine, tmp_path):
    (tmp_path / "more.txt").write_text("b c\n")

    async def late():
        yield "c c"

    source = amr.union(one=["a b"], two=tmp_path / "more.txt", three=late())
    count = amr.Job(map=lambda record: words(record[1]), reduce=amr.Sum())
    by_count = amr.Job(map=lambda pair: [(-pair[1], pair[0])])
    result = engine.run_sync(count.then(by_count, reducers=1), source)
    assert result.pairs == [(-3, "c"), (-2, "b"), (-1, "a")]
    assert [stage["counters"]["map_input_records"] for stage in result.report["stages"]] == [3, 3]
    assert engine.run_sync(amr.Job(), result, reducers=0).pairs == result.pairs


def test_a_cursor_and_a_generator_that_reuses_its_row(engine):
    def rows():
        row = {}
        for n in range(3):
            row["n"] = n
            yield row

    job = amr.Job(map=lambda row: [(row["n"], 1)], reduce=amr.Sum())
    assert engine.run_sync(job, rows()).to_dict() == {0: 1, 1: 1, 2: 1}
    database = sqlite3.connect(":memory:")
    assert engine.run_sync(amr.Job(), database.execute("select 1, 2")).pairs == [(1, 2)]
    database.close()


@pytest.mark.parametrize("source", [[], [""], amr.splits([], []), amr.splits()])
@pytest.mark.parametrize("partition", ["hash", "range", "spread"])
def test_nothing_in_nothing_out(engine, source, partition):
    assert engine.run_sync(WORDCOUNT, source, partition=partition).pairs == []


def test_to_dict_refuses_a_repeated_key(engine):
    with pytest.raises(amr.UsageError, match="'a' repeats"):
        engine.run_sync(amr.Job(map=words), ["a a"]).to_dict()


def yields_text(line):
    yield "ab"


def stops(line):
    if line == "second":
        raise StopIteration
    return []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"map": yields_text}, r"yields_text\(\) yielded 'ab' at .*record 1.\n.*yield word, 1"),
        ({"map": lambda line: ("ab", "cd")}, r"(?s)'ab'.*return \[\(word, 1\)\]"),
        ({"map": lambda line: 7}, "returned 7"),
        ({"map": stops}, "record 2: StopIteration"),
        ({}, "no map.*not a pair: 'first'"),
        ({"map": words, "reduce": lambda key, values: 1 / 0}, "reduce failed at key 'first'"),
        ({"map": words, "reduce": lambda key, values: sum(values)}, "returned 1 at key"),
        ({"map": lambda line: [(1, line)], "reduce": amr.Sum()}, "key 1.*'first' is text"),
        ({"map": words, "reduce": listed, "order_by": lambda v: [v]}, "order_by returned"),
        ({"map": words, "partition": lambda key, n: n}, "returned 1 for key 'first'"),
        ({"map_batches": lambda batch: batch}, "not two arrays"),
        ({"map_batches": lambda batch: (batch["line"][:1], [1, 2])}, "different lengths"),
        ({"map": lambda line: [(1, (n for n in line))]}, "pickle"),
    ],
)
def test_a_wrong_function_is_told_where_and_how(engine, fields, message):
    with pytest.raises(amr.TaskError, match=message):
        engine.run_sync(amr.Job(**fields), ["first", "second"], mappers=1, reducers=1)


def test_a_column_in_another_letter_case_is_pointed_out(engine, tmp_path):
    (tmp_path / "a.csv").write_text("City,Price\nOslo,3\n")
    with pytest.raises(amr.TaskError, match=r"(?s)line 2: KeyError.*'City'"):
        engine.run_sync(amr.Job(map=lambda row: [(row["city"], 1)], read=amr.csv), tmp_path)
