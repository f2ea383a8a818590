import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from operator import itemgetter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr.jobs.join.broadcast import BroadcastMap
from amr.tasks.reduce.paging import LargeGroup
from amr.testing import InlineEngine, Kill, check_job

STRATEGIES = ["shuffle", "broadcast", "spread", "auto"]
first = itemgetter(0)


def plain_join(left, right, how="inner", key=first):
    table = defaultdict(list)
    for record in right:
        table[key(record)].append(record)
    lone = [None] if how == "left" else []
    return [(key(one), (one, other)) for one in left for other in table.get(key(one), lone)]


def skewed(rows, keys=500):
    """Two thirds of the rows have the key 0."""
    rng = random.Random(rows)
    left = [(0 if n % 3 else rng.randrange(1, 2 * keys), n) for n in range(rows)]
    return left, [(key, f"name {key}") for key in range(keys)] + [(0, "again")]


KEYS = st.sampled_from([0, 1, 1.0, True, 2, None, "", "a", b"a", (1, "a"), 2**70])
RECORDS = st.lists(st.tuples(KEYS, st.integers() | st.text(max_size=3) | st.none()), max_size=40)


@pytest.mark.parametrize("strategy", STRATEGIES)
@settings(max_examples=30)
@given(RECORDS, RECORDS, st.sampled_from(["inner", "left"]), st.integers(1, 4))
def test_every_strategy_gives_plain_pythons_pairs(strategy, left, right, how, reducers):
    job = amr.join(first, first, how=how, strategy=strategy)
    source = amr.union(right=right, left=amr.splits(left[::2], left[1::2]))
    result = InlineEngine().run_sync(job, source, reducers=reducers)
    assert Counter(result.pairs) == Counter(plain_join(left, right, how))
    assert result.counters["map_input_records"] == len(left) + len(right)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_in_processes_with_a_hot_key(engine, strategy):
    left, right = skewed(9000)
    job = amr.join(first, first, how="left", strategy=strategy)
    result = engine.run_sync(job, amr.union(left=iter(left), right=right), reducers=8)
    assert Counter(result.pairs) == Counter(plain_join(left, right, "left"))
    if strategy == "shuffle":
        assert result.report["skew"]["imbalance"] > 5
    elif strategy == "spread":
        assert result.report["skew"]["imbalance"] < 1.25
    else:
        assert result.counters["shuffle_records"] == 0


def test_auto_spreads_when_both_sides_are_large(engine):
    left, right = skewed(9000, keys=6000)
    result = engine.run_sync(amr.join(0, 0), amr.union(left=left, right=right), reducers=8)
    assert Counter(result.pairs) == Counter(plain_join(left, right))
    assert result.report["stages"][0]["options"]["partition"] == "spread"
    assert 1 <= result.report["skew"]["imbalance"] < 1.25


def test_a_lost_reducer_changes_nothing(engine):
    left, right = skewed(3000)
    source, faults = amr.union(left=left, right=right), [Kill("reducer-1")]
    result = engine.run_sync(amr.join(0, 0), source, reducers=2, faults=faults)
    assert Counter(result.pairs) == Counter(plain_join(left, right))


@pytest.mark.parametrize(
    ("strategy", "awkward_path"),
    [("shuffle", (LargeGroup, "pages")), ("broadcast", (BroadcastMap, "_table"))],
)
def test_sides_larger_than_memory(monkeypatch, strategy, awkward_path):
    calls, method = [], getattr(*awkward_path)
    monkeypatch.setattr(*awkward_path, lambda *args: calls.append(args[1:]) or method(*args))
    left = [(key, f"{n:0200}") for key, count in ((0, 3), (1, 400), (2, 400)) for n in range(count)]
    right = [(key, f"{n:0200}") for key, count in ((0, 900), (1, 2)) for n in range(count)]
    source = amr.union(left=left, right=amr.splits(right[:400], right[400:800], right[800:]))
    job = amr.join(0, 0, how="left", strategy=strategy)
    result = InlineEngine().run_sync(job, source, reducers=1, memory="200kB")
    assert Counter(result.pairs) == Counter(plain_join(left, right, "left"))
    assert len(calls) >= 6 if strategy == "shuffle" else (2,) in calls


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_columns_of_bare_paths_in_a_chain_that_changes_its_records(engine, tmp_path, strategy):
    (tmp_path / "sales.csv").write_text("city,year,cents\n" + "Oslo,1,5\nRome,1,7\nOslo,2,9\n" * 50)
    (tmp_path / "rates.jsonl").write_text('{"town": "Oslo", "year": "1", "rate": 2}\n' * 2)

    def converted(pair):
        key, (sale, rate) = pair
        yield key, int(sale.pop("cents")) * rate.pop("rate")

    job = amr.join(("city", "year"), ("town", "year"), strategy=strategy)
    source = amr.union(left=tmp_path / "sales.csv", right=tmp_path / "rates.jsonl")
    result = engine.run_sync(job.then(amr.Job(map=converted, reduce=amr.Sum())), source)
    assert result.pairs == [(("Oslo", "1"), 1000)]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_local_classes_counters_and_bad_records(engine, strategy):
    @dataclass(frozen=True)
    class Row:
        text: str

    def number(row):
        amr.counter("keys", "asked").increment()
        return int(row.text)

    source = amr.union(left=list(map(Row, "12x22222")), right=list(map(Row, "1y")))
    job = amr.join(number, number, strategy=strategy)
    result = engine.run_sync(job, source, skip_bad_records=2)
    assert result.pairs == [(1, (Row("1"), Row("1")))]
    assert result.counters["skipped_records"] == 2
    assert result.report["user_counters"]["keys"]["asked"] == 10
    with pytest.raises(amr.TaskError, match=r"calling right_key, at right, record 2: ValueError"):
        engine.run_sync(job, amr.union(left=[], right=list(map(Row, "1y"))))


def test_check_job_takes_a_join():
    left, right = skewed(30, keys=5)
    assert check_job(amr.join(0, 0), amr.union(left=left, right=right))


ROWS = [{"id": 1}]
NOISE = [{"id": random.Random(0).randbytes(100_000)}]


@pytest.mark.parametrize(
    ("arguments", "source", "options", "message"),
    [
        ({"how": "outer"}, None, {}, "how='outer'"),
        ({"strategy": "hash"}, None, {}, "strategy='hash'"),
        ({"left_key": None}, None, {}, "left_key=None must be"),
        ({"left_key": ("a", "b")}, None, {}, "never be equal"),
        ({}, amr.union(a=ROWS, b=ROWS), {}, "not a union of a, b"),
        ({}, ROWS, {}, r"A join reads amr.union\(left"),
        ({"strategy": "broadcast"}, [("left", {"id": 1})], {}, "as the run's input"),
        ({"left_key": "ID"}, None, {}, "no column of .* at left, record 1. Did you mean 'id'"),
        ({}, amr.union(left=["text"], right=ROWS), {}, "Read the input as rows"),
        ({"strategy": "broadcast"}, amr.union(left=[{"id": []}], right=ROWS), {}, r"the key \[\]"),
        ({"strategy": "shuffle"}, None, {"reducers": 0}, "needs reducers"),
        (
            {"strategy": "broadcast"},
            amr.union(left=ROWS, right=NOISE),
            {"memory": 1e5},
            "too large",
        ),
    ],
)
def test_mistakes_are_named(arguments, source, options, message):
    with pytest.raises(amr.AmrError, match=message):
        job = amr.join(**{"left_key": "id", "right_key": "id"} | arguments)
        InlineEngine().run_sync(job, source or amr.union(left=ROWS, right=ROWS), **options)


@pytest.mark.parametrize("where", [{"mappers": 2}, {"cluster": amr.Cluster(3, cores=2)}])
def test_a_broadcast_crosses_the_network_once_for_each_host(engine, where):
    right = [(key, random.Random(key).randbytes(1000)) for key in range(50)]
    source = amr.union(left=amr.splits(*([(n, 0)] for n in range(12))), right=right)
    result = engine.run_sync(amr.join(0, 0, strategy="broadcast"), source, network="1MB/s", **where)
    hosts = where.get("mappers", 3)
    assert result.counters["shuffle_wire_bytes"] == pytest.approx(hosts * 50_000, rel=0.05)
    assert result.report["seconds"]["total"] > 0.05
    assert len(result.pairs) == 12
    assert "more mappers" not in result.report.summary


def test_a_spread_on_a_cluster(engine):
    left, right = skewed(9000)
    job, source = amr.join(0, 0, strategy="spread"), amr.union(left=left, right=right)
    result = engine.run_sync(job, source, cluster=amr.Cluster(8), split_size="10kB")
    assert Counter(result.pairs) == Counter(plain_join(left, right))
    assert result.report["skew"]["imbalance"] < 1.25
