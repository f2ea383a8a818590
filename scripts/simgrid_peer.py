"""Checks `amr.transfer_times` against SimGrid, a simulator that shares no code with it.

SimGrid is optional: `apt install python3-simgrid`, or name a Python that has it with --python. It
runs in a process of its own, under its CM02 model with every TCP effect off, which leaves max-min
sharing. It knows no order within a flow, so each pair of hosts has one transfer.
"""

import argparse
import json
import random
import subprocess
import sys

TOLERANCE = 1e-4
RATE = 1e6
PURE_SHARING = ("model:CM02", "TCP-gamma:0", "crosstraffic:0")


def simulate(case):
    """Return SimGrid's arrivals. This runs in the other Python, which need not have amr."""
    import simgrid

    flags = [f"--cfg=network/{flag}" for flag in PURE_SHARING]
    engine = simgrid.Engine(["peer", "--log=root.thresh:critical", *flags])
    zone = simgrid.NetZone.create_full_zone("cluster")
    rack_of = {host: f"rack-{n}" for n, rack in enumerate(case["racks"]) for host in rack}
    hosts = {name: zone.create_host(name, 1e9).seal() for name in rack_of}
    links = {
        (name, way): zone.create_link(f"{name} {way}", steps[0][1]).seal()
        for name, steps in case["rates"].items()
        for way in ("up", "down")
    }
    for _, sender, receiver, _ in case["transfers"]:
        path = [(sender, "up"), (receiver, "down")]
        if rack_of[sender] != rack_of[receiver]:
            path += [(rack_of[sender], "up"), (rack_of[receiver], "down")]
        route = [simgrid.LinkInRoute(links[link]) for link in path]
        zone.add_route(hosts[sender].netpoint, hosts[receiver].netpoint, None, None, route, False)
    zone.seal()
    arrivals = [None] * len(case["transfers"])

    def send(number, start_s, sender, receiver, size_bytes):
        simgrid.this_actor.sleep_until(start_s)
        simgrid.Comm.sendto(hosts[sender], hosts[receiver], size_bytes)
        arrivals[number] = simgrid.Engine.clock

    def change(name, steps):
        for time_s, rate in steps[1:]:
            simgrid.this_actor.sleep_until(time_s)
            for way in ("up", "down"):
                links[name, way].set_bandwidth(rate)

    anywhere = next(iter(hosts.values()))
    for number, transfer in enumerate(case["transfers"]):
        simgrid.Actor.create("send", anywhere, send, number, *transfer)
    for name, steps in case["rates"].items():
        simgrid.Actor.create("change", anywhere, change, name, steps)
    engine.run()
    return arrivals


def make_case(senders, receivers, stagger_s=0, racks=1, oversubscription=1, links=None):
    """Return a case for SimGrid, with every link's rates spelled out, and amr's arguments."""
    rng = random.Random(0)
    hosts = [f"host-{n}" for n in range(max(senders, receivers))]
    members = [hosts[rack::racks] for rack in range(racks)]
    rates = dict.fromkeys(hosts, RATE)
    rates |= {f"rack-{n}": RATE * len(rack) / oversubscription for n, rack in enumerate(members)}
    steps = {
        name: sorted(({0: r} | (links or {}).get(name, {})).items()) for name, r in rates.items()
    }
    transfers = [
        (rng.uniform(0, stagger_s), sender, receiver, rng.randrange(10_000, 1_000_000))
        for sender in hosts[:senders]
        for receiver in hosts[:receivers]
        if sender != receiver
    ]
    arguments = {"racks": members, "oversubscription": oversubscription, "links": links}
    return {"racks": members, "rates": steps, "transfers": transfers}, arguments


CASES = {
    "incast, 32 to 1": make_case(33, 1),
    "all to all, 24 hosts": make_case(24, 24),
    "with staggered starts": make_case(24, 24, 8),
    "in 3 racks at 4:1": make_case(24, 24, 8, 3, 4),
    "with a slow host and rack": make_case(
        24, 24, 8, 3, 4, {"host-1": {0: 1e5}, "rack-2": {0: 9e5}}
    ),
    # SimGrid holds a flow to the rates that its links had when it began, so here they only fall.
    "with rates that fall": make_case(
        24, 24, 8, 3, 4, {"host-1": {2: 5e5, 9: 2e5}, "rack-0": {5: 1.5e6, 20: 1e6}}
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="/usr/bin/python3", help="a Python with SimGrid 3.32")
    parser.add_argument("--simulate", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.simulate:
        return print(json.dumps(simulate(json.load(sys.stdin))))
    import amr

    print("| Traffic | Transfers | SimGrid ends (s) | amr ends (s) | Worst arrival, relative |")
    print("|---|--:|--:|--:|--:|")
    errors = []
    for name, (case, arguments) in CASES.items():
        command = [flags.python, __file__, "--simulate"]
        done = subprocess.run(command, input=json.dumps(case), capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"SimGrid did not run under {flags.python}. See --help.\n{done.stderr}")
        theirs = json.loads(done.stdout)
        ours = amr.transfer_times(case["transfers"], amr.Network(RATE, **arguments))
        errors.append(max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True)))
        print(f"| {name} | {len(ours)} | {max(theirs):.4f} | {max(ours):.4f} | {errors[-1]:.0e} |")
    sys.exit(max(errors) > TOLERANCE)


if __name__ == "__main__":
    main()
