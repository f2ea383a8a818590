import json

import pytest

from amr.lab.prediction import predict
from amr.model.errors import InputError, UsageError
from amr.model.settings.network import Network
from amr.model.settings.options import Options
from amr.report import timing
from amr.report.measurements import AttemptRecord, Measurements, TransferRecord
from tests.support.measured import measured, report_of


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(timing, "usable_cores", lambda: 2)


@pytest.mark.parametrize("recorded", [None, "50kB/s"])
@pytest.mark.parametrize(
    ("network", "seconds", "bottleneck"),
    [
        (None, 1.5, "map"),
        ("100kB/s", 7.5, "network"),
        (Network("100kB/s", latency=2), 9.5, "network"),
        (Network("100kB/s", links={"reducer-1": "10kB/s"}), 21.5, "network"),
        (Network("100kB/s", racks=2, oversubscription=20), 31.5, "network"),
    ],
)
def test_another_network(recorded, network, seconds, bottleneck):
    prediction = predict(report_of(measured(network=recorded)), network=network)
    assert prediction.seconds == pytest.approx(seconds, rel=0.005)
    assert (prediction.bottleneck, prediction.wire_bytes) == (bottleneck, 800_000)


def test_with_nothing_changed_a_chain_takes_as_long_as_it_did(tmp_path):
    report = report_of(measured(network="100kB/s"), measured(lag_s=0.3))
    report.to_json(tmp_path / "report.json")
    assert predict(tmp_path / "report.json").seconds == pytest.approx(9.3, rel=0.005)


def test_the_shuffle_overlaps_the_map_and_recorded_blocking_is_taken_out():
    stage = Measurements(Options(mappers=1, reducers=1, network=100), total_s=10.1)
    stage.attempts = [AttemptRecord("map-0", 1, "mapper-0", 0, 9, "committed", 1, 8)]
    stage.transfers = [
        TransferRecord("mapper-0", "reducer-0", 100, 0.9 * n, n + 0.1, n + 0.1, n / 10)
        for n in range(1, 11)
    ]
    assert predict(report_of(stage), network=500).seconds == pytest.approx(2.1, rel=0.01)
    assert predict(report_of(stage), network=1e4).seconds == pytest.approx(1.01, rel=0.01)


def test_a_core_per_worker_removes_queueing_for_cores_but_not_sleep():
    crowded, asleep = (report_of(measured(mappers=8, cpu_share=share)) for share in (0.25, 0.01))
    assert predict(crowded, core_per_worker=True).seconds == pytest.approx(0.75)
    assert predict(asleep, core_per_worker=True).seconds == pytest.approx(1.5)


def test_on_a_thousand_hosts_the_hot_key_sets_the_time():
    prediction = predict(
        report_of(measured()), network="1MB/s", scale=1000, mappers=900, reducers=100
    )
    # The heaviest key has 60% of the records, and its reducer 1% of the rest.
    assert prediction.map_seconds == pytest.approx(2000 / 900)
    assert prediction.network_seconds == pytest.approx(800 * 0.604, rel=0.005)
    assert prediction.reduce_seconds == pytest.approx(500 * 0.604 / 0.75)
    assert str(prediction).startswith("Predicted, not measured")
    assert "1,000 times as large" in str(prediction)
    assert json.loads(json.dumps(prediction.to_dict()))["predicted"] is True


@pytest.mark.parametrize("reducers", [0, 2])
def test_a_run_without_traffic(reducers):
    report = report_of(Measurements(Options(mappers=1, reducers=reducers), total_s=0.2))
    assert predict(report, network=1, mappers=3, reducers=5).seconds == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"scale": 0}, "scale=0"),
        ({"scale": float("nan")}, "scale=nan"),
        ({"mappers": 10**6}, "from 1 to 1024"),
        ({"network": "fast"}, "is not a rate"),
        ({"network": Network(1, links={"reducer-7": 1})}, "reducer-7"),
    ],
)
def test_a_wrong_target_is_refused(arguments, words):
    with pytest.raises(UsageError, match=words):
        predict(report_of(measured()), **arguments)


def test_something_other_than_a_report_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"result\.report"):
        predict(42)
    with pytest.raises(InputError, match="Cannot read"):
        predict(tmp_path / "absent.json")


def test_a_link_that_mostly_waits_for_the_map_is_not_the_bottleneck():
    stage = Measurements(Options(mappers=1, reducers=1), total_s=1.0)
    stage.attempts = [AttemptRecord("map-0", 1, "mapper-0", 0, 1, "committed", 1)]
    stage.transfers = [TransferRecord("mapper-0", "reducer-0", 100, s, s, s, s) for s in (0.1, 1)]
    prediction = predict(report_of(stage), network=500)
    assert (prediction.bottleneck, prediction.seconds) == ("map", pytest.approx(1.2, rel=0.01))
