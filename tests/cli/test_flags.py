from dataclasses import fields

import pytest

import amr
from amr.cli.flags import parse_flags
from amr.model.settings.options import Options


def test_every_option_is_a_flag_with_its_help(call, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    status, out, _ = call("run", "--help")
    assert status == 0
    names = [o.name.replace("cluster", "hosts").replace("_", "-") for o in fields(Options)]
    assert [name for name in names if f"--{name} " not in out] == []
    assert "Data held per worker" in out


def test_flags_become_options():
    options, report = parse_flags(
        [
            "--reducers",
            "3",
            "--memory",
            "64MB",
            "--network",
            "8Mbit/s",
            "--latency",
            "2ms",
            "--racks",
            "2",
            "--oversubscription",
            "2.5",
            "--link",
            "reducer-0=1Mbit/s",
            "-p",
            "year=1950",
            "-p",
            "q=a=b,c",
            "--overwrite",
            "--retry-on",
            "OSError,json:JSONDecodeError",
            "--faults",
            "reducer-0:map",
            "-o",
            "out",
            "--format",
            "csv",
            "--output-compression",
            "gz",
            "--report",
            "r.json",
        ]
    )
    assert report == "r.json"
    assert repr(options.pop("output")) == repr(amr.Files("out", "csv", "gz"))
    assert [kind.__name__ for kind in options.pop("retry_on")] == ["OSError", "JSONDecodeError"]
    assert options == {
        "reducers": 3,
        "memory": "64MB",
        "network": amr.Network(
            1e6, latency=0.002, racks=2, oversubscription=2.5, links={"reducer-0": 125_000}
        ),
        "params": {"year": "1950", "q": "a=b,c"},
        "overwrite": True,
        "faults": (amr.testing.Kill("reducer-0", "map"),),
    }


def test_only_given_flags_are_options():
    assert parse_flags([]) == ({}, None)
    with pytest.raises(amr.UsageError, match="Did you mean --reducers"):
        parse_flags(["--reducer", "2"])


def test_racks_by_their_members_and_rates_that_change():
    words = ["--network=100", "--rack=a,b", "--rack=c"]
    words += ["--link", "rack-0=5", "--link", "a=7", "--link", "a@2s=1"]
    network = amr.Network(100, racks=[["a", "b"], ["c"]], links={"rack-0": 5, "a": {0: 7, 2: 1}})
    assert parse_flags(words) == ({"network": network}, None)
    with pytest.raises(amr.UsageError, match="either --racks"):
        parse_flags([*words, "--racks", "2"])


def test_a_cluster_its_costs_and_a_timed_fault_are_spelled():
    words = "--hosts 8 --cores 4 --speed host-7=0.2 --cost map-record=2us --backups"
    options, _ = parse_flags([*words.split(), "--faults", "host-3@2s"])
    assert options == {
        "cluster": amr.Cluster(8, 4, {"host-7": 0.2}),
        "costs": amr.Costs(map_record="2us"),
        "backups": True,
        "faults": (amr.testing.Kill("host-3", at=2),),
    }
    with pytest.raises(amr.UsageError, match="--cores needs a cluster"):
        parse_flags(["--cores", "4"])
