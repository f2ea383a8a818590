"""Lawful jobs that are easy to get wrong: unusual classes, large values, stateful maps."""

import enum
import functools
import shlex
import typing
from collections import namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

import amr
from amr.model.batches import record_batch
from amr.model.context import Pulse
from amr.tasks.calls.emitter import Emitter

COUNT = amr.Job(map=lambda key: [(key, 1)], reduce=amr.Sum())


class Order:
    class Status(enum.Enum):
        NEW = 1

    @dataclass(frozen=True)
    class Id:
        number: int


class Payment:
    class Status(enum.Enum):
        DUE = 1

    @dataclass(frozen=True)
    class Id:
        number: int


def test_nested_classes_of_one_name_are_different_keys(engine):
    keys = [Order.Id(1), Payment.Id(1), Order.Status.NEW, Payment.Status.DUE]
    assert engine.run_sync(COUNT, keys * 2).to_dict() == dict.fromkeys(keys, 2)


def test_a_dataclass_with_its_own_equality_is_refused(engine):
    @dataclass(frozen=True)
    class Caseless:
        text: str

        def __eq__(self, other):
            return self.text.lower() == other.text.lower()

    with pytest.raises(amr.TaskError, match="Caseless has its own idea of equality"):
        engine.run_sync(COUNT, [Caseless("a"), Caseless("A")])


def test_classes_with_slots_come_back(engine):
    @dataclass(slots=True)
    class Box:
        items: list

    class Hidden:
        __slots__ = ("__weakref__", "__x")

        def __init__(self, x):
            self.__x = x

        def __eq__(self, other):
            return self.__x == other.__x

    class Typed(typing.NamedTuple):
        x: int

    class Point(namedtuple("Point", "x")):
        __slots__ = ()

    def values(n):
        return [Box([n]), Hidden(n), Typed(n), Point(n)]

    job = amr.Job(map=lambda n: enumerate(values(n)))
    back = [value for _, value in engine.run_sync(job, [7], reducers=1).pairs]
    assert back == values(7)
    assert list(map(type, back)) == [Box, Hidden, Typed, Point]


def test_enums_keep_their_fields_and_aliases(engine):
    class Planet(enum.Enum):
        EARTH = (6, "blue")
        TERRA = EARTH

        def __init__(self, mass, colour):
            self.mass = mass

    class Code(int, enum.Enum):
        OK = 200, "fine"

        def __new__(cls, number, label):
            member = int.__new__(cls, number)
            member._value_, member.label = number, label
            return member

    class Mode(enum.Flag):
        NONE = 0
        READ = 1
        WRITE = 2
        BOTH = 3

    def pairs(_):
        return [(Planet["TERRA"], Planet.EARTH.mass), (Code.OK, Code(200).label), (Mode.BOTH, 1)]

    assert engine.run_sync(amr.Job(map=pairs), [0]).to_dict() == dict(pairs(0))


def test_later_jobs_of_a_chain_know_the_classes_of_earlier_ones(engine):
    first = amr.Job(map=lambda n: [(Order.Status.NEW, Order.Id(n))])
    chain = first.then(amr.Job()).then(amr.Job(reduce=lambda key, ids: [(key, set(ids))]))
    result = engine.run_sync(chain, [1, 2], reducers=2)
    assert result.pairs == [(Order.Status.NEW, {Order.Id(1), Order.Id(2)})]


def test_a_mapper_may_have_a_cached_property(engine):
    class Scaled(amr.Mapper):
        @functools.cached_property
        def factor(self):
            return 3

        def map(self, record):
            yield record, record * self.factor

    assert engine.run_sync(amr.Job(map=Scaled()), [1, 2]).to_dict() == {1: 3, 2: 6}


def test_a_job_may_cache_a_function_of_a_library(engine):
    quote = functools.lru_cache(shlex.quote)
    assert engine.run_sync(amr.Job(map=lambda s: [(s, quote(s))]), ["$"]).pairs == [("$", "'$'")]


@dataclass(slots=True)
class Holder:
    held: object


@pytest.mark.parametrize(
    "large",
    [np.zeros(125_000), ("x", np.zeros(125_000)), {"a": ["x" * 10**6]}, Holder(bytes(10**6))],
    ids=["array", "in a tuple", "nested", "in slots"],
)
def test_large_values_are_gathered_a_few_at_a_time(large):
    blocks = Emitter("map", Pulse()).run(lambda n: [(n, large)], str, list(range(40)))
    _, *later = map(len, blocks)
    assert max(later) <= 2


@pytest.mark.parametrize("partition", ["range", "balanced", "spread"])
def test_a_map_that_needs_the_record_before_survives_the_sample(engine, partition):
    class Headed(amr.Mapper):
        def map(self, line):
            if line.startswith(">"):
                self.header = line
            else:
                yield vars(self).pop("header"), 1

    source = amr.splits([">a", "x", ">b", "y"] * 16_000)
    job = amr.Job(map=Headed(), reduce=amr.Sum())
    result = engine.run_sync(job, source, reducers=2, partition=partition)
    assert result.to_dict() == {">a": 16_000, ">b": 16_000}


def test_a_failing_map_is_still_reported_after_a_sample(engine):
    with pytest.raises(amr.TaskError, match="record 2: ZeroDivisionError"):
        engine.run_sync(amr.Job(map=lambda n: [(1 / n, 1)]), [1, 0], reducers=2, partition="range")


@pytest.mark.parametrize(
    "records",
    [
        [date(2020, 1, 1), datetime(2020, 1, 1, 5)],
        [datetime(2020, 1, 1), None, datetime(2020, 1, 1, tzinfo=UTC)],
        [datetime(2020, 1, 1), 7],
        [timedelta(1), 3],
    ],
)
def test_arrow_never_turns_one_kind_of_time_into_another(records):
    with pytest.raises(amr.InputError, match=r"holds .*both"):
        record_batch(records, str)
    assert record_batch([records[0], None], str)["value"].to_pylist() == [records[0], None]


@pytest.mark.parametrize(
    ("values", "expected"),
    [(range(2), [0, 1]), (np.timedelta64(5, "ns"), [np.timedelta64(5, "ns")] * 2)],
)
def test_batch_values_may_be_a_range_or_a_numpy_duration(engine, values, expected):
    result = engine.run_sync(amr.Job(map_batches=lambda _: ([1, 2], values)), [0], reducers=1)
    assert repr([value for _, value in result.pairs]) == repr(expected)


def test_halving_a_batch_counts_each_row_once(engine):
    def counting(batch):
        amr.counter("rows", "seen").increment(len(batch))
        return batch["line"].cast("int64"), 1

    lines = [str(number) for number in range(99)] + ["bad"]
    result = engine.run_sync(amr.Job(map_batches=counting), lines, skip_bad_records=1)
    assert len(result.pairs) == 99
    assert result.report["user_counters"] == {"rows": {"seen": 100}}


def test_a_failing_read_is_the_jobs_error(engine, tmp_path):
    def read(paths):
        raise BrokenPipeError("gone")

    with pytest.raises(amr.TaskError, match="read failed: BrokenPipeError: gone"):
        engine.run_sync(amr.Job(read=read), tmp_path)


@pytest.mark.parametrize("read", [amr.text, lambda path: amr.csv(path, columns=["n", "text"])])
def test_the_last_splits_are_short(monkeypatch, tmp_path, read):
    monkeypatch.setattr("amr.formats.storage.splitting._LEAST_SPLIT_BYTES", 100)
    path = tmp_path / "in.csv"
    path.write_text("".join(f'{number},"a\nb"\n' for number in range(2000)))
    source = read(path)
    splits = source.plan(None, 2)
    assert max(split.size_bytes for split in splits[-4:]) < splits[0].size_bytes / 2
    records = [record for split in splits for record in source.read(split)]
    assert records == [record for split in source.plan(1 << 30, 2) for record in source.read(split)]


@pytest.mark.parametrize(("cycle", "least_combined"), [(300_000, 1_000_000), (2**40, 0)])
def test_auto_finds_keys_that_repeat_in_a_long_cycle(engine, cycle, least_combined):
    def numbers(batch):
        first = batch["value"][0].as_py()
        return np.arange(first, first + 50_000) % cycle, 1

    starts = amr.splits(*([first] for first in range(0, 1_800_000, 50_000)))
    result = engine.run_sync(amr.Job(map_batches=numbers, reduce=amr.Sum()), starts, mappers=1)
    assert result.counters["reduce_output_records"] == min(cycle, 1_800_000)
    assert sum(total for _, total in result.pairs) == 1_800_000
    assert least_combined <= result.counters["combine_input_records"] <= 2 * least_combined
