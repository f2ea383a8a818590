import random
from collections import defaultdict
from functools import reduce

import pytest

import amr
from amr.model.context import Pulse
from amr.model.settings.options import Options
from amr.records.frames import Header, unseal
from amr.records.keys import numbering
from amr.tasks.combine.combining import Combining
from amr.tasks.map import flushing, running_table
from amr.tasks.map.attempt import MapAttempt
from amr.tasks.map.flushing import FlushPolicy, Held
from amr.tasks.map.running_table import RunningTable
from amr.tasks.shuffle.output import ShuffleOutput
from amr.tasks.shuffle.partition import ByHash
from amr.tasks.stage import Stage, Tally

AGGREGATORS = [amr.Sum(), amr.Count(), amr.Min(), amr.Max(), amr.Mean(), amr.Variance()]
KEYS = [
    lambda rng: f"k{rng.randrange(30)}",
    lambda rng: f"k{rng.randrange(300)}" * rng.choice([1, 1, 1, 20]),
    lambda rng: rng.randrange(9),
    lambda rng: float(rng.randrange(9)),
    lambda rng: f"new{rng.random()}",
    lambda rng: "long" * 20,
]
VALUES = [
    lambda rng: 1,
    lambda rng: rng.randrange(-50, 50),
    lambda rng: rng.choice([None, None, 7]),
    lambda rng: None,
    lambda rng: rng.randrange(8) / 4,
    lambda rng: 2**54,
]


def watch_windows(monkeypatch):
    """List the values that each round of combining is given."""
    monkeypatch.setattr(flushing, "_WINDOW_PER_TABLE", 2)
    seen, run = [], Combining.run
    monkeypatch.setattr(Combining, "run", lambda c, g: seen.append(len(g.values)) or run(c, g))
    return seen


def watch_running_table(monkeypatch):
    """Shrink the running table, and list the batches that each of its folds is given."""
    monkeypatch.setattr(running_table, "_LEAST_WINDOW_BYTES", 4000)
    monkeypatch.setattr(numbering, "_MOST_SLOT_BITS", 8)
    seen, fold = [], RunningTable._fold
    monkeypatch.setattr(RunningTable, "_fold", lambda t, w: seen.append(len(w)) or fold(t, w))
    return seen


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.parametrize(("watch", "least_folds"), [(watch_windows, 2), (watch_running_table, 1)])
def test_any_turn_of_keys_or_values_gives_the_plain_answer(monkeypatch, watch, least_folds, seed):
    monkeypatch.setattr(flushing, "_LEAST_WINDOW_BYTES", 8000)
    folds = watch(monkeypatch)
    rng, aggregator = random.Random(seed), AGGREGATORS[seed % len(AGGREGATORS)]
    splits, key, value = [], KEYS[0], rng.choice(VALUES)
    for number in range(12):
        if number > 2 and rng.random() < 0.3:
            key = rng.choice(KEYS)
        if number > 2 and rng.random() < 0.15:
            value = rng.choice(VALUES)
        splits.append([(key(rng), value(rng)) for _ in range(300)])
    groups = defaultdict(list)
    for key, value in (pair for split in splits for pair in split):
        groups[key].append(value)

    engine = amr.testing.InlineEngine(mappers=1, combine="node")
    result = engine.run_sync(amr.Job(reduce=aggregator), amr.splits(*splits))

    assert len(folds) >= least_folds
    assert result.to_dict() == pytest.approx(
        {
            key: aggregator.finish(reduce(aggregator.merge, map(aggregator.start, values)))
            for key, values in groups.items()
        }
    )
    assert result.counters["map_output_records"] == 3600
    assert result.report["skew"]["hot_keys"][0][1] == max(map(len, groups.values()))


def test_a_large_count_sends_each_key_once_for_each_mapper(amr_engine):
    source = amr.zipf(1_500_000, 40_000, seed=3)
    expected = defaultdict(int)
    for split in source.splits():
        for key, value in source.read(split):
            expected[key] += value
    result = amr_engine.run_sync(amr.Job(reduce=amr.Sum()), source, mappers=1)
    assert result.to_dict() == expected
    assert result.counters["combine_input_records"] == 1_500_000
    assert result.counters["shuffle_records"] == len(expected)


class Starts(amr.Source):
    def splits(self):
        return [0, 20_000, 40_000]

    def read(self, split):
        return [split]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"network": "1Gbit/s"}, [20_000, 40_000, 60_000]),
        ({"network": "1Gbit/s", "combine": "node"}, [0, 0, 0]),
        ({}, [0, 0, 0]),
    ],
)
def test_pairs_that_auto_will_not_combine_leave_as_each_split_ends(options, expected):
    job = amr.Job(map=lambda n: [(key, 1) for key in range(n, n + 20_000)], reduce=amr.Sum())
    source, headers, sent = Starts(), [], []
    stage = Stage(job, source, amr.Files("unused"), Options(**options), None)
    output = ShuffleOutput(
        stage, ByHash(), Header(), lambda _, s: headers.append(unseal(s)[0]), tally := Tally()
    )
    attempt = MapAttempt(stage, output, tally, Pulse())
    for index, split in enumerate(source.plan(None, 1)):
        attempt.run(index, 1, split)
        sent.append(sum(header.records for header in headers))
    assert sent == expected
    attempt.close()
    assert tally.counters["shuffle_records"] == 60_000


def test_a_kernels_window_grows_with_its_tables_up_to_the_room_that_is_left():
    policy = FlushPolicy(limit_bytes=96 << 20, has_kernel=True, ships_early=False)
    assert policy.groups(Held(raw_bytes=8 << 20))
    assert not policy.groups(Held(raw_bytes=8 << 20, grouped_bytes=1 << 20))
    assert policy.groups(Held(raw_bytes=32 << 20, grouped_bytes=1 << 20))
    assert policy.groups(Held(raw_bytes=56 << 20, table_bytes=40 << 20, grouped_bytes=9 << 20))
