import random
from collections import defaultdict
from functools import reduce

import pytest

import amr
from amr.records.keys import numbering
from amr.tasks.map import flushing, running_table
from amr.tasks.map.running_table import RunningTable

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


@pytest.fixture
def folds(monkeypatch):
    """Shrink the windows and the table, and list the pairs that each fold is given."""
    monkeypatch.setattr(flushing, "_LEAST_WINDOW_BYTES", 8000)
    monkeypatch.setattr(running_table, "_LEAST_WINDOW_BYTES", 4000)
    monkeypatch.setattr(numbering, "_MOST_SLOT_BITS", 8)
    seen, fold = [], RunningTable._fold
    monkeypatch.setattr(RunningTable, "_fold", lambda t, w: seen.append(len(w)) or fold(t, w))
    return seen


@pytest.mark.parametrize("seed", range(36))
def test_any_turn_of_keys_or_values_gives_the_plain_answer(folds, seed):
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

    assert folds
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
