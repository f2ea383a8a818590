"""Checks amr's emulated network against real TCP. Needs Linux, root, `ip` and `tc`.

Each traffic pattern first goes through amr. The very bytes that it counted then go through TCP
between network namespaces, one per host, joined by a bridge in a namespace of its own and shaped
by `tc tbf` in both directions. The machine's own interfaces are never touched.
"""

import argparse
import asyncio
import ctypes
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from lab_traffic import PATTERNS, shuffle

import amr
from amr.model.settings.units import parse_rate

TOLERANCE = 0.03
PORT = 5000
CLONE_NEWNET = 0x40000000
# Jumbo frames keep headers, which amr does not model, under 1% of the bytes.
MTU = 9000


def sh(command):
    done = subprocess.run(command.split(), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"`{command}` failed: {done.stderr.strip()}")


def add_namespace(stack, name):
    """Make a namespace that goes, with its devices, when the stack closes."""
    name = f"amr-{os.getpid()}-{name}"
    sh(f"ip netns add {name}")
    stack.callback(sh, f"ip netns delete {name}")
    return name


def build_cluster(stack, hosts, bytes_per_s):
    """Return the namespace and the address of each host."""
    switch = add_namespace(stack, "switch")
    sh(f"ip -n {switch} link add bridge mtu {MTU} up type bridge")
    # The bucket covers a late timer. The queue is deep enough that TCP loses nothing.
    burst = max(2 * MTU, round(bytes_per_s * 0.004))
    shape = f"root tbf rate {bytes_per_s * 8:.0f}bit burst {burst} limit 32mb"
    cluster = []
    for number in range(hosts):
        host, address, port = add_namespace(stack, number), f"10.0.0.{number + 1}", f"port{number}"
        sh(f"ip -n {switch} link add {port} mtu {MTU} type veth peer eth mtu {MTU} netns {host}")
        sh(f"ip -n {switch} link set {port} master bridge up")
        sh(f"ip -n {host} address add {address}/24 dev eth")
        sh(f"ip -n {host} link set eth up")
        sh(f"tc -n {host} qdisc add dev eth {shape}")
        sh(f"tc -n {switch} qdisc add dev {port} {shape}")
        cluster.append((host, address))
    return cluster


def socket_in(namespace):
    """Return a TCP socket of a namespace. A thread of its own goes there to make it."""

    def make():
        with open(f"/run/netns/{namespace}") as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")
        made = socket.socket()
        # Reno is in every kernel, and has no probing phases that leave a link idle.
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
        made.settimeout(30)
        return made

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def receive(connection, size_bytes):
    buffer = bytearray(1 << 20)
    while size_bytes:
        if not (count := connection.recv_into(buffer)):
            raise ConnectionError("a flow ended early")
        size_bytes -= count


def tcp_seconds(traffic, bytes_per_s):
    """Return the time from the first byte sent to the last one received."""
    with ExitStack() as stack:
        cluster = build_cluster(stack, len(traffic) + len(traffic[0]), bytes_per_s)
        payload, work = memoryview(bytes(max(map(max, traffic)))), []
        for column, (namespace, address) in enumerate(cluster[len(traffic) :]):
            listener = stack.enter_context(socket_in(namespace))
            listener.bind((address, PORT))
            listener.listen()
            for (sender, _), row in zip(cluster, traffic, strict=False):
                outgoing = stack.enter_context(socket_in(sender))
                outgoing.connect((address, PORT))
                incoming = stack.enter_context(listener.accept()[0])
                outgoing.settimeout(None)
                incoming.settimeout(30)
                work += [
                    (outgoing.sendall, payload[: row[column]]),
                    (receive, incoming, row[column]),
                ]
        with ThreadPoolExecutor(len(work)) as threads:
            start_s = time.monotonic()
            for future in [threads.submit(*call) for call in work]:
                future.result()
            return time.monotonic() - start_s


async def amr_reports(bytes_per_s, seconds, repeat):
    async with amr.Engine() as engine:
        return {
            name: [await shuffle(engine, pattern, bytes_per_s, seconds) for _ in range(repeat)]
            for name, pattern in PATTERNS.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", default="10MB/s", help="of every link")
    parser.add_argument("--seconds", type=float, default=3, help="that the busiest link needs")
    parser.add_argument("--repeat", type=int, default=3, help="runs, of which the median counts")
    arguments = parser.parse_args()
    if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("tc")):
        sys.exit("Making network namespaces needs root, and `ip` and `tc` from iproute2.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that the namespaces go.

    bytes_per_s, errors = parse_rate(arguments.rate, "--rate"), []
    print("| Traffic | Bound (s) | TCP (s) | amr (s) | amr against TCP |\n|---|--:|--:|--:|--:|")
    runs = asyncio.run(amr_reports(bytes_per_s, arguments.seconds, arguments.repeat))
    for name, reports in runs.items():
        bound, emulated = (
            statistics.median(report["seconds"][field] for report in reports)
            for field in ("shuffle_bound", "shuffle")
        )
        real = statistics.median(tcp_seconds(report["traffic"], bytes_per_s) for report in reports)
        errors.append(emulated / real - 1)
        print(f"| {name} | {bound:.3f} | {real:.3f} | {emulated:.3f} | {errors[-1]:+.1%} |")
    if max(map(abs, errors)) > TOLERANCE:
        sys.exit(f"amr is more than {TOLERANCE:.0%} from TCP. Is the machine busy?")


if __name__ == "__main__":
    main()
