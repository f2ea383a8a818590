import json

import pytest

from amr import Job, Network, UsageError

HOSTS = [f"host-{n}" for n in range(4)]
PAIRS = [HOSTS[:2], HOSTS[2:]]


@pytest.mark.parametrize(
    "network",
    [
        Network("1Gbit/s"),
        Network(5, latency="2ms", racks=PAIRS, oversubscription=2.5, links={"rack-0": "2Gbit/s"}),
        Network(5, links={"a": {"2s": "1Mbit/s", 0: 9, "10us": 3}, "b": {1: 2}, "c": {0: 4}}),
    ],
)
def test_a_network_comes_back_from_json(network):
    assert Network(**json.loads(json.dumps(network.to_dict()))) == network
    assert hash(Network(**network.to_dict())) == hash(network)


def test_its_text_names_changes_and_stays_short():
    network = Network("1Gbit/s", racks=PAIRS, links={"a": {0: "1Gbit/s", "2s": "10Mbit/s"}})
    assert str(network) == "1 Gbit/s, 2 racks at 1:1, a 1 Gbit/s then 10 Mbit/s from 2 s"
    assert str(Network(1, links={f"h{n}": 1 for n in range(99)})).endswith("and 96 more")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"racks": []}, "racks=.. must be a number, or list"),
        ({"racks": HOSTS}, r"racks\[0\]='host-0' must be a list"),
        ({"racks": [HOSTS, []]}, r"racks\[1\]"),
        ({"racks": [HOSTS, HOSTS[:1]]}, "host-0 more than once"),
        ({"racks": PAIRS[:1]}, "leaves out host-2, host-3"),
        ({"racks": [HOSTS, ["host-4"]]}, "names host-4, but the hosts are host-0 to host-3"),
        ({"links": {3: 1}}, "must map hosts or racks"),
        ({"links": {"host-9": 1}}, "names host-9, but"),
        ({"links": {"rack-2": 1}, "racks": 2}, "names rack-2, but .* in rack-0, rack-1"),
        ({"links": {"rack-4": 1}, "racks": 9}, "names rack-4, but .* in rack-0 to rack-3"),
        ({"links": {"host-0": {}}}, "is empty"),
        ({"links": {"host-0": {"soon": 1}}}, "'soon' is not a time"),
        ({"links": {"host-0": {1: "fast"}}}, r"links\['host-0'\]\[1\]='fast' is not a rate"),
        ({"links": {"host-0": {1: 1, "1s": 2}}}, "two rates for 1 s"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        Network(1, **arguments).check_hosts(HOSTS)


@pytest.mark.parametrize(
    ("arguments", "starts"),
    [
        ({"racks": PAIRS, "oversubscription": 4, "links": {"rack-0": 1, "rack-1": {2: 1}}}, []),
        ({"oversubscription": 4, "links": {"rack-0": 1}}, ["oversubscription=4", "links['rack-0"]),
        ({"racks": 2, "oversubscription": 4, "links": {"rack-0": 1, "rack-1": 1}}, ["oversub"]),
        ({"racks": 6}, ["Only 4 of the 6 racks"]),
        ({"links": dict.fromkeys(HOSTS, 2)}, ["The rate of 8 bit/s"]),
    ],
)
def test_settings_without_effect_are_named(arguments, starts):
    network = Network(1, **arguments)
    network.check_hosts(HOSTS)
    for sentence, start in zip(network.without_effect(HOSTS), starts, strict=True):
        assert sentence.startswith(start)


def test_a_runs_summary_names_them(engine):
    for racks in (1, 2):
        network = Network("1Gbit/s", racks=racks, oversubscription=4)
        summary = engine.run_sync(Job(), [(1, 2)], network=network).report.summary
        assert ("oversubscription=4 has no effect" in summary) == (racks == 1)
