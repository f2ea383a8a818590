import json

import pytest

import amr
from amr.report import timing
from amr.testing import InlineEngine, Kill
from tests.support.measured import blank, measured, report_of

COSTS = amr.Costs(map_record="100us", reduce_record="20us")
SUM = amr.Job(reduce=amr.Sum())
PLAIN = {"combine": "off", "compression": "none", "mappers": 4, "reducers": 4}


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(timing, "usable_cores", lambda: 2)


def virtual(job=SUM, records=24_000, keys=500, exponent=1.0, **options):
    source = amr.zipf(records, keys=keys, exponent=exponent, value_range=(0, 10**6))
    options = {"clock": "virtual", "costs": COSTS, "split_size": 16_000} | options
    return InlineEngine().run_sync(job, source, **options).report


def check(prediction, report):
    assert prediction.seconds == pytest.approx(report["seconds"]["total"], rel=0.1)
    parts = prediction.map_seconds + prediction.network_seconds + prediction.reduce_seconds
    assert parts == pytest.approx(prediction.seconds)
    wire_bytes = report["counters"]["shuffle_wire_bytes"]
    assert prediction.wire_bytes == pytest.approx(wire_bytes, rel=0.1)


@pytest.mark.parametrize("recorded", [None, "50kB/s"])
@pytest.mark.parametrize(
    ("network", "seconds", "bottleneck"),
    [
        (None, 1.5, "map"),
        ("100kB/s", 7.5, "network"),
        (amr.Network("100kB/s", latency=2), 9.5, "network"),
        (amr.Network("100kB/s", links={"reducer-1": "10kB/s"}), 21.5, "network"),
        (amr.Network("100kB/s", racks=2, oversubscription=20), 31.5, "network"),
    ],
)
def test_another_network_by_hand(recorded, network, seconds, bottleneck):
    prediction = amr.predict(report_of(measured(network=recorded)), network=network)
    assert prediction.seconds == pytest.approx(seconds, rel=0.005)
    assert (prediction.bottleneck, prediction.wire_bytes) == (bottleneck, 800_000)


@pytest.mark.parametrize(
    "options",
    [
        PLAIN,
        PLAIN | {"combine": "task"},
        PLAIN | {"combine": "node", "compression": "zstd"},
        PLAIN | {"combine": "auto"},
        PLAIN | {"combine": "task", "partition": "spread"},
        {"cluster": amr.Cluster(4, 2, {"host-1": 0.2}), "combine": "node", "backups": True},
    ],
    ids=str,
)
def test_another_network_agrees_with_the_virtual_clock(options):
    recorded = virtual(keys=100, **options)
    slow = "host-0" if "cluster" in options else "mapper-0"
    for network in ("5kB/s", amr.Network("200kB/s", links={slow: "4kB/s"}, racks=2)):
        check(amr.predict(recorded, network=network), virtual(keys=100, network=network, **options))


@pytest.mark.parametrize(
    ("scale", "sizes"), [(3, {}), (2, {"mappers": 8}), (1, {"reducers": 8}), (0.5, {"mappers": 2})]
)
def test_another_size_agrees_with_the_virtual_clock(scale, sizes):
    shape = {"exponent": 4, "network": "30kB/s"}
    prediction = amr.predict(virtual(**PLAIN, **shape), scale=scale, **sizes)
    check(prediction, virtual(records=int(24_000 * scale), **PLAIN | sizes, **shape))
    assert str(prediction).startswith("Predicted, not measured")
    assert json.loads(json.dumps(prediction.to_dict()))["predicted"] is True


@pytest.mark.parametrize(("records", "change"), [(1000, {"scale": 100}), (10, {"reducers": 8})])
def test_the_headers_of_small_segments_are_not_taken_for_data(records, change):
    def run(records, **more):
        tasks = ([(task * records + n, 1) for n in range(records)] for task in range(16))
        options = PLAIN | {"clock": "virtual", "network": 1000, "costs": amr.Costs()} | more
        return InlineEngine().run_sync(SUM, amr.splits(*tasks), **options).report

    true_s = run(records, reducers=change.get("reducers", 4))["seconds"]["total"]
    try:
        assert amr.predict(run(10), **change).seconds == pytest.approx(true_s, rel=0.1)
    except amr.UsageError as refusal:
        assert "tells only that the time is between" in str(refusal)


def test_a_hot_keys_share_of_the_records_is_not_taken_for_its_share_of_the_bytes():
    job = amr.Job(map=lambda pair: [(pair[0], "" if pair[0] == "key-0" else "x" * 100)])
    recorded = virtual(job, exponent=1.5, **PLAIN)
    with pytest.raises(amr.UsageError, match="tells only that the time is between"):
        amr.predict(recorded, network="100kB/s", reducers=32)


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        (PLAIN | {"combine": "node"}, {"scale": 10}, "combiner would gain"),
        (PLAIN | {"combine": "auto"}, {"mappers": 8}, "would gain at another size"),
        (PLAIN | {"combine": "auto", "keys": 50_000}, {"network": 1e3}, "would choose"),
        (PLAIN | {"compression": "zstd"}, {"reducers": 8, "network": 1e3}, "would compress"),
        (PLAIN | {"partition": "range"}, {"reducers": 8}, "would put the keys"),
        (PLAIN | {"costs": amr.Costs(task=1)}, {"reducers": 1}, "how many tasks"),
        (PLAIN | {"combine": "rack"}, {}, "racks would combine"),
        (PLAIN | {"faults": [Kill("mapper-0")]}, {}, "its faults"),
    ],
)
def test_what_a_report_cannot_tell_is_refused_with_a_call_that_works(options, arguments, words):
    if "keys" in options:
        options = options | {"exponent": 0.5}
    with pytest.raises(amr.UsageError, match=words) as caught:
        amr.predict(virtual(**options), **arguments)
    call = str(caught.value).splitlines()[-1].replace("amr.run", "engine.run_sync")
    result = eval(call, {"engine": InlineEngine(), "job": SUM, "source": [("a", 1)]})
    assert result.report["clock"] == "virtual"


def test_a_chain_from_a_file_takes_the_sum_of_its_jobs(tmp_path):
    report_of(measured(network="100kB/s"), measured()).to_json(tmp_path / "report.json")
    assert amr.predict(tmp_path / "report.json").seconds == pytest.approx(9, rel=0.005)


def test_waits_for_a_core_are_left_out_unless_asked_for_and_sleep_never_is():
    crowded, asleep = measured(mappers=8, cpu_share=0.25), measured(mappers=8, cpu_share=0.01)
    crowded.attempts[:8] = [
        one._replace(span=one.span._replace(queued_s=0.75)) for one in crowded.attempts[:8]
    ]
    assert amr.predict(report_of(crowded)).seconds == pytest.approx(0.75)
    assert amr.predict(report_of(crowded), core_per_worker=False).seconds == pytest.approx(1.5)
    assert amr.predict(report_of(asleep)).seconds == pytest.approx(1.5)


@pytest.mark.parametrize("reducers", [0, 2])
def test_a_run_without_input(reducers):
    report = report_of(blank(mappers=1, reducers=reducers, compression="none"))
    assert amr.predict(report, network=1, mappers=3, reducers=5).seconds < 0.01


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"scale": 0}, "scale=0"),
        ({"scale": float("nan")}, "scale=nan"),
        ({"mappers": 10**6}, "from 1 to 1024"),
        ({"network": "fast"}, "is not a rate"),
        ({"network": amr.Network(1, links={"reducer-7": 1})}, "reducer-7"),
    ],
)
def test_a_wrong_target_is_refused(arguments, words):
    with pytest.raises(amr.UsageError, match=words):
        amr.predict(report_of(measured()), **arguments)


def test_something_other_than_a_report_is_refused(tmp_path):
    with pytest.raises(amr.UsageError, match=r"result\.report"):
        amr.predict(42)
    with pytest.raises(amr.InputError, match="Cannot read"):
        amr.predict(tmp_path / "absent.json")
