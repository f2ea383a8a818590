import random
from collections import defaultdict

import pytest

import amr
from amr.model.context import Pulse
from amr.model.settings.options import Options
from amr.records.batch import Batch
from amr.records.frames import Header, unseal
from amr.records.grouping import sort
from amr.records.segment import decode_batch
from amr.records.values.columns import Values
from amr.tasks.reduce import spill
from amr.tasks.reduce.attempt import in_order
from amr.tasks.reduce.sorter import Sorter
from amr.tasks.shuffle.output import ShuffleOutput
from amr.tasks.shuffle.partition import ByHash
from amr.tasks.stage import Stage, Tally

KEYS = [lambda n: f"k{n}", lambda n: (n, "x" * (n % 300)), lambda n: n + 0.5, lambda n: b"%d" % n]
VALUES = [
    lambda rng: 1,
    lambda rng: rng.randrange(-(2 ** rng.choice([3, 20, 63])), 2**63),
    lambda rng: rng.randrange(70_000),
    lambda rng: rng.choice([None, 7]),
    lambda rng: None,
    lambda rng: rng.choice([0.5, 2, None]),
    lambda rng: rng.choice([True, False, None]),
    lambda rng: ("t" * rng.randrange(400), rng.random()),
    lambda rng: [rng.random()],
]


def shuffled(hosts, **options):
    stage = Stage(amr.Job(), None, None, Options(**options), None)
    inboxes, tally = defaultdict(list), Tally()
    for host, pairs in enumerate(hosts):
        keys, values = map(list, zip(*pairs, strict=True))
        output = ShuffleOutput(
            stage, ByHash(), Header(0, host, host), lambda n, s: inboxes[n].append(s), tally
        )
        output.ship(sort(Batch.of(keys, Values.of(values))))
    return stage, inboxes, tally


@pytest.mark.parametrize("seed", range(24))
def test_segments_of_any_size_and_form_give_each_key_its_values_in_input_order(seed):
    rng, hosts, expected = random.Random(seed), [], defaultdict(list)
    makers = rng.sample(VALUES, rng.choice([1, 2, 4]))
    for _ in range(12):
        key, value = rng.choice(KEYS[: 1 + seed % 4]), rng.choice(makers)
        count, keys = rng.choice([1, 40, 900]), rng.choice([2, 500])
        hosts.append([(key(rng.randrange(keys)), value(rng)) for _ in range(count)])
        for key, value in hosts[-1]:
            expected[key].append(repr(value))
    stage, inboxes, tally = shuffled(
        hosts,
        reducers=rng.choice([1, 3, 20]),
        memory=rng.choice(["64kB", "64MB"]),
        compression=rng.choice(["none", "zstd"]),
    )
    got, owners = defaultdict(list), {}
    for partition, inbox in inboxes.items():
        for header, body in map(unseal, inbox):
            batch = decode_batch(body)
            assert (header.records, header.size_bytes) == (batch.records, batch.size_bytes)
        assert sum(unseal(s)[0].records for s in inbox) == tally.sent[partition]
        for block in in_order(stage, Sorter(stage, Tally(), Pulse()), inbox):
            for key, values in zip(*block.groups(), strict=True):
                assert owners.setdefault(key, partition) == partition
                got[key] += map(repr, values)
    assert got == expected


def test_small_segments_are_opened_and_spilled_in_bulk(monkeypatch):
    hosts = [[(f"k{n}", host) for n in range(20)] for host in range(1000)]
    stage, inboxes, _ = shuffled(hosts, reducers=1, memory="1MB")
    calls, decode, tally = [], spill.decode_segments, Tally()
    monkeypatch.setattr(spill, "decode_segments", lambda some: calls.append(1) or decode(some))
    blocks = list(in_order(stage, Sorter(stage, tally, Pulse()), inboxes[0]))
    assert [v for block in blocks for v in block.values.to_list()] == list(range(1000)) * 20
    assert tally.counters["spilled_records"] == 20_000
    assert len(calls) < 200


def test_raw_bytes_are_what_no_compression_sends():
    job, source = amr.Job(reduce=amr.Sum()), amr.zipf(50_000, 300)
    plain, packed = (
        amr.testing.InlineEngine().run_sync(job, source, combine="off", compression=name).counters
        for name in ("none", "zstd")
    )
    assert plain["shuffle_raw_bytes"] == packed["shuffle_raw_bytes"]
    assert plain["shuffle_raw_bytes"] == pytest.approx(plain["shuffle_wire_bytes"], rel=0.01)
    assert packed["shuffle_wire_bytes"] < packed["shuffle_raw_bytes"] / 10
