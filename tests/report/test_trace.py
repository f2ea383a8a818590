import json
from collections import defaultdict
from itertools import pairwise

import pytest

import amr
from amr.report.measurements import Span
from tests.support.clusters import SUM, eventful, run
from tests.support.measured import attempt, measured, report_of


def read(report):
    """Return the events of each track by its name, and check that no two slices overlap."""
    events = json.loads(report.to_trace())["traceEvents"]
    names = {e["tid"]: e["args"].get("name") for e in events if e["name"].endswith("_name")}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] != "M":
            tracks[names[event["pid"]], names.get(event.get("tid"), event["name"])].append(event)
    for track in tracks.values():
        for first, second in pairwise(track):
            assert first["ts"] + first.get("dur", 0) <= second["ts"]
    return tracks


def test_every_attempt_is_on_a_core_of_its_host():
    report = eventful()
    tracks = read(report)
    cores = {place: track for place, track in tracks.items() if place[1].startswith("core")}
    assert len(cores) == 8
    assert sorted(
        (host.split()[0], event["name"].split()[0], event["ts"])
        for (host, _), track in cores.items()
        for event in track
    ) == sorted((a["worker"], a["task"], round(a["start"] * 1e6)) for a in report["attempts"])
    assert any("(backup)" in event["name"] for track in cores.values() for event in track)
    assert ("host-3 (speed 0.1) in rack-1", "reduce-3 receiving") in tracks
    (kill,) = tracks["host-1 in rack-1", "lost"]
    assert (kill["ts"], kill["name"]) == (50_000, "host-1 was killed at 0.05 s")


def test_the_counters_of_a_chain_add_up_to_the_bytes_of_their_links():
    report = run(SUM.then(SUM), cluster=amr.Cluster(3), network="1Mbit/s")
    tracks = read(report)
    assert len(report["links"]) == 6
    for name, link in report["links"].items():
        steps = pairwise(tracks[name.split()[0], name])
        bits = sum((after["ts"] - step["ts"]) * step["args"]["Mbit/s"] for step, after in steps)
        assert bits / 8 == pytest.approx(link["bytes"], rel=0.01)
    first, second = tracks["run", "jobs"]
    assert first["dur"] == second["ts"] == round(report["stages"][0]["seconds"]["total"] * 1e6)
    assert tracks["host-0", "core 0"][-1]["ts"] > second["ts"]


def test_lost_attempts_that_were_queued_together_do_not_overlap():
    stage = measured()
    stage.attempts.append(attempt("map-7", 0, Span(0.5, 1.5), "discarded"))
    assert read(report_of(stage))["mapper-0", "queue 0"][0]["name"] == "map-7 (discarded)"
