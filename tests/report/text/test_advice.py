"""Each case reads the summary of a run, does what it says, and must get a shorter time."""

import ast
import random
import re
import time
from dataclasses import replace
from operator import itemgetter

import pytest

import amr
from amr import Cluster, Costs, Network
from tests.support.clusters import COSTS, SUM, numbers, run

FREE, MAPPING, REDUCING = Costs(), Costs(map_record="1ms"), Costs(reduce_record="1ms")
EVEN = numbers(exponent=0)
DISTINCT = [(n, random.Random(n).randbytes(50)) for n in range(3000)]
GROUP = amr.Job()
COUNT = amr.Job(reduce=lambda key, values: [(key, sum(1 for _ in values))])
PLAIN = {"costs": FREE, "network": "100kbit/s", "cluster": Cluster(4)}
SLOW_HOST = Cluster(6, cores=2, speeds={"host-3": 0.05})


def followed(report, options):
    """Return the options with what the summary says to try."""
    advice = re.split("[Tt]ry ", report.summary)[1]
    changes = {n: ast.literal_eval(v) for n, v in re.findall(r'(\w+)=("\w+"|\w+)', advice)}
    if "smaller split_size" in advice:
        changes["split_size"] = "2kB"
    for size in {"hosts", "cores"} & set(changes):
        changes["cluster"] = replace(options["cluster"], **{size: changes.pop(size)})
    return options | changes


@pytest.mark.parametrize(
    ("words", "job", "source", "options"),
    [
        ("cores=4", SUM, EVEN, {"costs": MAPPING, "cluster": Cluster(3, cores=2)}),
        ("mappers=4", SUM, EVEN, {"costs": MAPPING, "mappers": 2, "reducers": 8}),
        ("had no split", SUM, EVEN, {"costs": MAPPING, "cluster": Cluster(4), "split_size": "1MB"}),
        ("for host-3, whose speed is 0.05: try backups", SUM, EVEN, {"cluster": SLOW_HOST}),
        ("backups=True", COUNT, EVEN, {"costs": REDUCING, "cluster": SLOW_HOST}),
        ("reducers=6", COUNT, DISTINCT, {"costs": REDUCING, "cluster": Cluster(2, cores=3)}),
        ("cores=2 and reducers=4", COUNT, DISTINCT, {"costs": REDUCING, "cluster": Cluster(2)}),
        ('combine="node"', SUM, EVEN, PLAIN | {"combine": "off"}),
        ('combine="node"', SUM, EVEN, {"costs": REDUCING, "cluster": Cluster(2), "combine": "off"}),
        ("more reducers than keys", SUM, numbers(50, 5), {"cluster": Cluster(2), "reducers": 40}),
        ("hosts=8", GROUP, DISTINCT, PLAIN | {"costs": Costs(task="1ms")}),
        ("reducers=4", GROUP, DISTINCT, PLAIN | {"reducers": 1}),
        (
            "mappers=2",
            GROUP,
            DISTINCT,
            {"costs": FREE, "network": 1e4, "mappers": 1, "reducers": 4},
        ),
        (
            'combine="rack"',
            SUM,
            EVEN,
            {
                "costs": FREE,
                "cluster": Cluster(8),
                "combine": "node",
                "network": Network("1Mbit/s", racks=2, oversubscription=20),
            },
        ),
        (
            'compression="zstd"',
            GROUP,
            [(n, "abc" * 50) for n in range(2000)],
            PLAIN | {"compression": "none", "split_size": "20kB"},
        ),
        (
            'of records: try partition="balanced"',
            COUNT,
            numbers(keys=5000),
            {"costs": REDUCING, "cluster": Cluster(6)},
        ),
        (
            'too heavy for any one: try partition="spread"',
            SUM,
            numbers(exponent=2),
            {"costs": REDUCING, "cluster": Cluster(6), "combine": "off"},
        ),
        (
            'of bytes: try partition="balanced"',
            GROUP,
            [(n, random.Random(n).randbytes(20 if n % 200 else 20_000)) for n in range(2400)],
            {"costs": FREE, "network": 1e4, "mappers": 12, "reducers": 6},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_following_the_advice_shortens_the_run(words, job, source, options):
    before = run(job, source, **options)
    assert words in before.summary
    after = run(job, source, **followed(before, options))
    assert after["seconds"]["total"] < 0.85 * before["seconds"]["total"]


def test_a_broadcast_of_a_large_side_is_told_to_spread():
    sides = amr.union(left=DISTINCT, right=DISTINCT)
    broadcast, spread = (
        run(
            amr.join(itemgetter(0), itemgetter(0), strategy=name), sides, **PLAIN | {"costs": COSTS}
        )
        for name in ("broadcast", "spread")
    )
    assert 'try strategy="spread"' in broadcast.summary
    assert spread["seconds"]["total"] < 0.85 * broadcast["seconds"]["total"]


def test_a_slow_host_is_still_named_when_its_backups_win():
    report = run(COUNT, EVEN, costs=REDUCING, cluster=SLOW_HOST, backups=True)
    assert "for host-3, whose speed is 0.05, in spite of backups" in report.summary


def test_random_bytes_are_not_told_to_compress():
    noise = [(n, random.Random(n).randbytes(2000)) for n in range(300)]
    report = run(GROUP, noise, **PLAIN, compression="none", split_size="30kB")
    assert report["bottleneck"] == "network"
    assert "zstd" not in report.summary


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (Network(1e5, links={"host-2": 1e3}), "only 8 kbit/s, where the usual rate is 800 kbit/s"),
        (Network(1e5, racks=2, oversubscription=20), "a lower oversubscription"),
        (Network(1e5, racks=2, oversubscription=2, links={"rack-1": 1e3}), "uplink for rack-1"),
    ],
)
def test_the_narrow_link_is_named(network, words):
    assert words in run(GROUP, DISTINCT, **PLAIN | {"network": network}).summary


def test_keys_that_cost_more_show_as_skew_in_cpu():
    def reduce(key, values):
        until_s = time.thread_time() + 0.3 * (key == 0)
        while time.thread_time() < until_s:
            pass
        yield key, len(list(values))

    pairs = [(n, 1) for n in range(400)]
    summary = run(amr.Job(reduce=reduce), pairs, cluster=Cluster(4), costs=None).summary
    assert "times the mean of CPU time" in summary
    assert "partition" not in summary


@pytest.mark.parametrize(
    ("job", "options", "words"),
    [
        (SUM, {"network": Network(1e6, oversubscription=4)}, "oversubscription=4 has no effect"),
        (COUNT, {"combine": "rack"}, 'combine="rack" had no effect: the job has no combiner'),
        (SUM, {"combine": "rack"}, "all hosts are in one rack"),
        (GROUP, {"reducers": 0, "network": 1e6}, "The network had no effect"),
        (SUM, {"backups": True, "costs": FREE}, "backups=True had no effect"),
        (SUM, {"cluster": Cluster(9, speeds={"host-8": 0.5}), "reducers": 1}, "speeds had no"),
    ],
)
def test_a_setting_without_effect_is_named(job, options, words):
    assert words in run(job, numbers(100), **{"cluster": Cluster(2)} | options).summary


def test_a_setting_that_one_job_of_a_chain_used_had_an_effect():
    assert "effect" not in run(COUNT.then(SUM), numbers(100), combine="node").summary


def test_the_text_tells_the_clock_and_the_wall_time():
    text = " ".join(str(run(source=numbers(100))).split())
    assert re.match(r"The run took \S+ m?s on the virtual clock \(\S+ m?s on this machine\)", text)
    assert "phase virtual clock" in text and "wall (this machine)" in text
    assert "imbalance in bytes" in text
    assert "real clock" in str(run(source=numbers(100), clock="real", costs=None))
