import functools
import heapq
import logging
import math
import operator
import random
import statistics
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amr
from amr.tasks.combine.purity import harmless_copy
from amr.tasks.combine.regrouping import pairs_of
from amr.testing import InlineEngine, task_context

SMALL = {"mappers": 2, "reducers": 3}
SPILLING = {"memory": "16kB"}
SEEDS = 4


def both(function):
    def combine(key, values):
        yield key, function(values)

    return amr.Job(combiner=combine, reduce=combine)


def under_one_key(*splits):
    return amr.splits(*[[("k", value) for value in split] for split in splits])


def mean(values):
    return sum(values) / len(values)


def total(key, values):
    yield key, sum(values)


class MeanInCleanup(amr.Reducer):
    def setup(self):
        self.means = {}

    def reduce(self, key, values):
        self.means[key] = mean(values)

    def cleanup(self):
        yield from self.means.items()


@pytest.mark.parametrize(
    "splits", [([2, 2], [12]), ([1, 2, 6],), ([1], [2], [6]), ([2, 3], [2, 3, 3])]
)
@pytest.mark.parametrize(("function", "fix"), [(mean, "amr.Mean"), (len, "amr.Count")])
def test_a_mean_or_a_length_is_refused_by_default(amr_engine, function, fix, splits):
    with pytest.raises(amr.CombinerError, match=fix):
        amr_engine.run_sync(both(function), under_one_key(*splits))


@pytest.mark.parametrize(
    "options", [{"combine": "task"}, {"combine": "node"}, SPILLING, {"partition": "spread"}]
)
def test_a_mean_is_refused_however_it_is_combined(amr_engine, options):
    with pytest.raises(amr.CombinerError, match="for the key 'k'"):
        amr_engine.run_sync(both(mean), under_one_key([2] * 900, [12]), **SMALL, **options)


def test_a_mean_is_refused_when_auto_skips_combining(amr_engine):
    pairs = amr.splits([(key, 1) for key in range(3000)] + [(1500, 9)])
    assert amr_engine.run_sync(both(sum), pairs).counters["combine_input_records"] == 0
    with pytest.raises(amr.CombinerError, match="for the key 1500"):
        amr_engine.run_sync(both(mean), pairs)


@pytest.mark.parametrize(
    ("job", "values"),
    [
        (amr.Job(combiner=MeanInCleanup(), reduce=MeanInCleanup()), [2, 2, 12]),
        (both(lambda v: round(mean(v), 2)), [2, 2, 12]),
        (both(lambda v: np.mean(v, axis=0)), [np.array([2.0, n]) for n in (2, 2, 12)]),
        (both(lambda v: {"t": mean([d["t"] for d in v])}), [{"t": n} for n in (2, 2, 12)]),
        (both(mean), [Decimal(n) for n in (2, 2, 12)]),
        (both(mean), [1.7e9, 1.7e9, 1.7e9 + 60]),
        (both(mean), [2e-20, 2e-20, 12e-20]),
        (both(lambda v: round(mean(v), 1)), [3, 4, 5]),
        (both(lambda v: round(mean(v), 1)), [4.0, 4.1, 4.3]),
        (both(lambda v: round(mean(v))), [1, 2, 5]),
        (both(lambda v: sum(v) // len(v)), [10, 11, 14]),
        (both(mean), [2001, 2001, 2004]),
        (both(mean), [1.7e9, 1.7e9, 1.7e9 + 0.5]),
        (both(mean), [np.float32(n) for n in (20.1, 20.2, 20.4)]),
        (both(lambda v: mean(v).quantize(Decimal("0.01"))), [Decimal(f"1.0{n}") for n in "125"]),
        (both(statistics.geometric_mean), [1.5, 1.6, 1.7]),
        (both(statistics.pvariance), [1.5, 1.6, 1.7]),
        (both(lambda v: functools.reduce(operator.sub, v)), [9, 2, 4]),
        (both(statistics.median), [1, 2, 12]),
        (both(lambda v: sum(n * n for n in v)), [2, 2, 12]),
    ],
)
def test_other_spellings_of_the_mistake_are_refused(amr_engine, job, values):
    with pytest.raises(amr.CombinerError):
        amr_engine.run_sync(job, under_one_key(values[:2], values[2:]))


def size(values):
    return sum(1 for _ in values)


class Counting(amr.Reducer):
    def setup(self):
        self.counts = {}

    def reduce(self, key, values):
        amr.counter("keys", "seen").increment()
        self.counts[key] = len(values)

    def cleanup(self):
        yield from self.counts.items()


LOG = logging.getLogger(__name__)
NAMES = {"k": "the key"}


def talkative(key, values):
    LOG.warning("reducing %s", key)
    print(key, file=sys.stderr)
    yield NAMES[key], len(values) * amr.context().params.get("scale", 1)


@pytest.mark.parametrize("values", [[1] * 6, [3, 5, 1, 2]])
@pytest.mark.parametrize(
    ("combiner", "reduce"),
    [
        (total, lambda key, values: [(key, len(values))]),
        (total, lambda key, values: [(key, {"n": size(values)})]),
        (total, Counting()),
        (total, talkative),
        (total, lambda key, values: [(key, np.mean(values))]),
        (total, lambda key, values: [(key, max(values))]),
        (lambda key, values: [(key, max(values))], total),
    ],
)
def test_a_reducer_that_can_tell_is_refused(amr_engine, combiner, reduce, values):
    with pytest.raises(amr.CombinerError, match="The reducer"):
        amr_engine.run_sync(amr.Job(combiner=combiner, reduce=reduce), under_one_key(values))


SEEN = []


class Remembering(amr.Reducer):
    seen = SEEN

    def reduce(self, key, values):
        self.seen.append(key)


def numbering(key, values):
    global NUMBER
    NUMBER = key


@pytest.mark.parametrize(
    "reducer",
    [
        *(Remembering(), numbering, functools.partial(numbering)),
        lambda key, values: SEEN.append(key),
        lambda key, values, show=print: show(key) or [],
        lambda key, values: numbering(key, values),
        lambda key, values: amr.context().params["seen"].append(key),
        lambda key, values: logging.getLogger().error(key) or [],
        talkative,
    ],
)
def test_a_harmless_copy_leaves_no_trace(reducer, capsys, caplog):
    with task_context(params={"seen": SEEN}):
        pairs_of(harmless_copy(reducer, [1]), "k", [1])
    assert not SEEN and "NUMBER" not in globals()
    assert not caplog.records and capsys.readouterr() == ("", "")


class Noting:
    def note(self):
        SEEN.append(self)


@pytest.mark.parametrize(
    ("reducer", "value"),
    [
        (lambda key, values, add=SEEN.append: add(key), 1),
        (lambda key, values: np.save(key, values), 1),
        (lambda key, values: Path(key).touch(), 1),
        (lambda key, values: [random.random() for _ in values], 1),
        (total, Path("a value that can write")),
        (total, Noting()),
    ],
)
def test_a_reducer_with_other_effects_has_no_harmless_copy(reducer, value):
    assert harmless_copy(reducer, [value]) is None


def test_reduce_batches_with_effects_sees_each_group_once(amr_engine, tmp_path):
    def writing(batch):
        with open(tmp_path / "calls", "a") as file:
            file.write("x" * len(batch))

    amr_engine.run_sync(amr.Job(combiner=total, reduce_batches=writing), under_one_key([1, 2], [3]))
    assert (tmp_path / "calls").read_text() == "x"


def test_a_combiner_that_does_not_run_is_not_judged(amr_engine):
    result = amr_engine.run_sync(both(mean), under_one_key([2, 2], [11]), combine="off")
    assert result.pairs == [("k", 5)]


def flat(values):
    return [item for value in values for item in value]


def top_two(key, values):
    return [(key, value) for value in heapq.nlargest(2, values, key=lambda value: value[0])]


def sum_of_three_or_more(key, values):
    return [(key, value) for value in ([sum(values)] if len(values) > 2 else values)]


def with_batch_size(key, values):
    yield key, (sum(total for total, _ in values), len(values))


def disjoint_union(key, values):
    assert len(set(flat(values))) == len(flat(values))
    yield key, sorted(flat(values))


FLOATS = [1e16, 0.1, -1e16, 0.2, 0.3, 1e-9, 7.125]
LAWFUL = {
    "float sum": (both(sum), FLOATS),
    "float32 sum": (both(sum), [np.float32(n) for n in (1e4, 0.1, -1e4, 0.7, 0.3)]),
    "rounded sum": (both(lambda v: round(sum(v), 2)), [0.114, 0.114, 0.224, 0.334, 1.004]),
    "overflow": (both(sum), [1e308, 1e308, -1e308, math.nan, 1.0]),
    "top with ties": (amr.Job(combiner=top_two, reduce=top_two), [(1, n) for n in range(7)]),
    "concatenation": (both(flat), [[n] for n in range(7)]),
    "reversed concatenation": (both(lambda v: flat(v)[::-1]), [[n] for n in range(7)]),
    "random sample": (both(random.choice), list(range(7))),
    "seeded sample": (both(lambda v: random.Random(1).choice(v)), list(range(7))),
    "random priority": (both(lambda v: (random.random(), v[0][1])), [(0, n) for n in range(7)]),
    "equal after reduce": (amr.Job(combiner=sum_of_three_or_more, reduce=total), [3, 4, 5, 9, 20]),
    "ignored by reduce": (
        amr.Job(combiner=with_batch_size, reduce=lambda k, v: [(k, sum(n for n, _ in v))]),
        [(n, 1) for n in range(5, 12)],
    ),
    "filter": (
        amr.Job(
            combiner=lambda k, v: [(k, n) for n in v if n > 3],
            reduce=lambda k, v: [(k, n) for n in v if n > 3],
        ),
        list(range(7)),
    ),
    "raises on a repeat": (
        amr.Job(combiner=disjoint_union, reduce=disjoint_union),
        [[n] for n in range(4)],
    ),
    "changes its values": (
        both(lambda v: functools.reduce(operator.iadd, v)),
        [Counter(a=n) for n in range(1, 7)],
    ),
}


@pytest.mark.parametrize("name", LAWFUL)
def test_a_lawful_combiner_is_accepted(amr_engine, name):
    job, values = LAWFUL[name]
    result = amr_engine.run_sync(job, under_one_key(values[:3], values[3:]), **SMALL)
    assert result.counters["combine_input_records"] == len(values)
    assert {key for key, _ in result.pairs} == {"k"}


def pooled(cast):
    def merge(a, b):
        (m, ours, our_squares), (n, theirs, their_squares) = a, b
        gap = theirs - ours
        squares = our_squares + their_squares + gap * gap * m * n / (m + n)
        return m + n, cast(ours + gap * n / (m + n)), squares

    return lambda values: functools.reduce(merge, values)


def from_squares(values):
    count = sum(n for n, _, _ in values)
    middle = sum(n * mean for n, mean, _ in values) / count
    return count, middle, sum(s + n * mean * mean for n, mean, s in values) - count * middle**2


def any_of(chances):
    return 1 - math.prod(1 - p for p in chances)


ROUNDING = {
    "float32": (pooled(np.float32), lambda x: (1, np.float32(1000 + x), np.float32(0))),
    "hidden float32": (pooled(lambda x: float(np.float32(x))), lambda x: (1, 1000 + x, 0.0)),
    "rounded mean": (pooled(lambda x: round(x, 2)), lambda x: (1, 20 + 9 * x, 0.0)),
    "timestamps": (pooled(float), lambda x: (1, 1.7e9 + x / 100, 0.0)),
    "nanoseconds": (pooled(float), lambda x: (1, 17 * 10**17 + int(x * 1e5), 0.0)),
    "cancelling": (from_squares, lambda x: (1, 1.7e9 + 600 * x, 0.0)),
    "tiny chances": (any_of, lambda x: x * 1e-12),
    "tinier chances": (any_of, lambda x: x * 1e-15),
    "percentages": (lambda v: 100 * any_of(p / 100 for p in v), lambda x: x * 1e-12),
    "float16": (sum, lambda x: np.array([x, 1 - x], np.float16)),
    "cents": (lambda v: round(sum(v), 2), lambda x: x),
    "whole numbers": (lambda v: round(sum(v)), lambda x: 9 * x),
    "product": (lambda v: round(math.prod(v), 3), lambda x: 0.5 + x),
    "decimals": (lambda v: sum(v).quantize(Decimal("0.01")), Decimal),
    "logarithms": (lambda v: math.log(sum(map(math.exp, v))), lambda x: -1.1 + x / 1e6),
}


@pytest.mark.parametrize("name", ROUNDING)
def test_rounding_alone_is_never_refused(name):
    function, value_of = ROUNDING[name]
    for rng in map(random.Random, range(SEEDS)):
        splits = [[value_of(rng.random()) for _ in range(rng.randint(1, 5))] for _ in range(3)]
        result = InlineEngine().run_sync(both(function), under_one_key(*splits), reducers=1)
        assert len(result.pairs) == 1


def test_a_reducer_may_round_what_the_combiner_added():
    job = amr.Job(combiner=total, reduce=lambda key, values: [(key, int(100 * sum(values)))])
    for rng in map(random.Random, range(SEEDS)):
        cents = [rng.randrange(500) for _ in range(5)]
        result = InlineEngine().run_sync(job, under_one_key([n / 100 for n in cents]), reducers=1)
        assert result.to_dict()["k"] in (sum(cents) - 1, sum(cents))


@pytest.mark.parametrize("options", [{}, {"combine": "off"}, SPILLING])
def test_lawful_combiners_give_the_plain_answer(amr_engine, options):
    values = [n / 7 for n in range(3000)]
    floats = under_one_key(values[:1000], values[1000:])
    assert amr_engine.run_sync(both(sum), floats, **SMALL, **options).to_dict() == pytest.approx(
        {"k": math.fsum(values)}
    )
    lists = under_one_key([[v] for v in values[:1000]], [[v] for v in values[1000:]])
    result = amr_engine.run_sync(both(flat), lists, **SMALL, **options)
    assert sorted(result.to_dict()["k"]) == values
    assert bool(result.counters["spilled_records"]) == (options is SPILLING)


@settings(max_examples=60)
@given(
    st.lists(st.floats() | st.integers(-(2**70), 2**70), min_size=1, max_size=6),
    st.sampled_from([sum, max, min, math.prod]),
)
def test_no_numbers_make_an_associative_combiner_look_wrong(values, function):
    options = {"mappers": 1, "reducers": 1}
    assert len(InlineEngine().run_sync(both(function), under_one_key(values), **options).pairs) == 1


def test_the_guard_leaves_no_trace(amr_engine):
    seen = set()

    def unseen(key, values):
        amr.counter("combiner", amr.context().task).increment()
        for value in set(values) - seen:
            seen.add(value)
            yield key, value

    def distinct(key, values):
        amr.counter("reducer", "calls").increment()
        yield key, set(values)

    job = amr.Job(combiner=unseen, reduce=distinct)
    result = amr_engine.run_sync(job, under_one_key([1, 2, 2, 3]), trace=True)
    assert result.pairs == [("k", {1, 2, 3})]
    assert result.report["user_counters"] == {"combiner": {"map-0": 1}, "reducer": {"calls": 1}}
    assert [step.phase for step in result.trace] == ["map"] * 4 + ["combine", "reduce"]


def test_a_reducer_is_not_tried_while_the_combiner_looks_right(amr_engine, tmp_path):
    log = tmp_path / "log"

    def logged(key, values):
        with log.open("a") as file:
            print(key, sum(values), file=file)

    amr_engine.run_sync(amr.Job(combiner=total, reduce=logged), under_one_key([1, 2, 3], [4]))
    assert log.read_text() == "k 10\n"


def test_the_guard_makes_a_bounded_number_of_calls(amr_engine, tmp_path):
    log = tmp_path / "log"

    def logged(key, values):
        with log.open("a") as file:
            file.write(".")
        yield key, sum(values)

    pairs = amr.splits([(n % 500, n) for n in range(1500)])
    amr_engine.run_sync(amr.Job(combiner=logged, reduce=total), pairs, reducers=1)
    assert 500 < len(log.read_text()) <= 500 + 2 * 28


def test_the_guard_tries_small_values_in_place_of_large_ones(amr_engine, tmp_path):
    log = tmp_path / "log"

    def longest(key, texts):
        with log.open("a") as file:
            file.write(key)
        yield key, max(texts)

    pairs = [(key, "x" * (size + n)) for key, size in (("a", 5000), ("b", 1)) for n in range(3)]
    job = amr.Job(combiner=longest, reduce=lambda key, texts: [(key, max(texts))])
    amr_engine.run_sync(job, amr.splits(pairs), reducers=1)
    assert log.read_text().count("a") == 1 < log.read_text().count("b")


def test_a_combiner_may_not_change_the_key(amr_engine):
    job = amr.Job(combiner=lambda key, values: [(key.lower(), sum(values))], reduce=total)
    with pytest.raises(amr.CombinerError, match="'pear' for the key 'Pear'"):
        amr_engine.run_sync(job, [("Pear", 1), ("Pear", 2)], **SMALL)


@pytest.mark.parametrize("options", [{}, SPILLING])
def test_values_have_a_length_and_can_be_walked_twice(amr_engine, options):
    def spread(key, values):
        middle = sum(values) / len(values)
        yield key, (middle, sum(abs(value - middle) for value in values), type(values) is tuple)

    source = under_one_key(range(4000), range(4000, 10_001))
    result = amr_engine.run_sync(amr.Job(reduce=spread), source, **SMALL, **options)
    assert result.pairs == [("k", (5000, 5000 * 5001, not options))]


def yields_a_string(line):
    yield line


@pytest.mark.parametrize("mapper", [yields_a_string, lambda line: (line, line), lambda line: line])
@pytest.mark.parametrize("combine", ["auto", "off"])
def test_two_letters_are_never_a_pair(amr_engine, mapper, combine):
    job = amr.Job(map=mapper, combiner=total, reduce=total)
    with pytest.raises(amr.TaskError, match=r"yield word, 1\n.*return \[\(word, 1\)\]"):
        amr_engine.run_sync(job, ["ab"], combine=combine, **SMALL)


def stops_at_two(item, *_):
    if item == 2:
        raise StopIteration
    return [(item, 1)]


def stops_in_a_generator(item, *_):
    yield from stops_at_two(item)


@pytest.mark.parametrize("function", [stops_at_two, stops_in_a_generator])
@pytest.mark.parametrize(
    ("role", "place"), [("map", "record 2"), ("combiner", "key 2"), ("reduce", "key 2")]
)
def test_stop_iteration_fails_the_job_where_it_is_raised(amr_engine, function, role, place):
    job = amr.Job(**{"map": lambda n: [(n, 1)], "reduce": total, role: function})
    with pytest.raises(amr.TaskError, match=f"{place}: StopIteration"):
        amr_engine.run_sync(job, [1, 2, 3], **SMALL)
