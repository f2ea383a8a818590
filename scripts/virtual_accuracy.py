"""Measures the virtual clock and `predict`, with a table for each claim. Use a quiet machine."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from lab_accuracy import SUM, WORDS, header, main, row, write_text

import amr


def total_s(result):
    return result.report["seconds"]["total"]


def error_row(name, expected_s, got_s, tolerance):
    error = got_s / expected_s - 1
    cells = f"{expected_s:.2f}", f"{got_s:.2f}", f"{error:+.1%}"
    return row(name, *cells, met=abs(error) <= tolerance)


def varied(records, keys, exponent=1.0):
    return amr.zipf(records, keys, exponent, value_range=(0, 10**6))


async def links(engine, arguments):
    """Where links set the time, the virtual clock is within 5% of the real one."""
    header("Run", "Real (s)", "Virtual (s)", "Error")
    racks = amr.Network("9Mbit/s", racks=2, oversubscription=20, latency="5ms")
    changing = amr.Network("1Gbit/s", links={"reducer-1": {0: "800kbit/s", "1s": "250kbit/s"}})
    cases = {
        f"combine {combine}": {"combine": combine, "network": rate}
        for combine, rate in (("off", 1.5e5), ("task", 1e5), ("node", 5e4), ("auto", 5e4))
    }
    cases["2 racks at 20:1"] = {"combine": "off", "network": racks}
    cases["one slow link, whose rate falls"] = {"combine": "node", "network": changing}
    await engine.run(SUM, [(0, 0)], network=1e9)  # Starting the engine is not the run's time.
    for name, options in cases.items():
        options |= {"mappers": 2, "reducers": 2, "split_size": "500kB"}
        real, virtual = [
            await engine.run(SUM, varied(400_000, 100_000), clock=clock, **options)
            for clock in ("real", "virtual")
        ]
        yield error_row(name, total_s(real), total_s(virtual), 0.05)


def digits_of(number):
    yield number % 1000, sum(int(digit) for digit in str(number**40))


def add(key, values):
    yield key, sum(values)


async def cores(engine, arguments):
    """Where the work fits this machine's cores, it is within 5%. Medians of seven runs."""
    header("Run", "Real (s)", "Virtual (s)", "Error")
    heavy = amr.Job(map=digits_of, combiner=add, reduce=add), range(150_000)
    with tempfile.TemporaryDirectory() as folder:
        write_text(folder, 40)
        cases = {f"word count, combine {c}": (WORDS, folder, c) for c in ("off", "task", "auto")}
        cases["arithmetic, a Python combiner"] = (*heavy, "node")
        for name, (job, source, combine) in cases.items():
            # The driver and the workers' socket threads need a core too.
            options = {"combine": combine, "mappers": 1, "reducers": 1}
            runs = [
                total_s(await engine.run(job, source, clock=clock, **options))
                for _ in range(7)  # Two runs on one clock differ by up to a tenth.
                for clock in ("real", "virtual")
            ]
            yield error_row(name, median(runs[::2]), median(runs[1::2]), 0.05)


def work(seconds):
    """Sleep on the real clock, where there are too few cores, and compute on the virtual one."""
    if amr.context().params["sleeps"]:
        time.sleep(seconds)
    else:
        until_s = time.thread_time() + seconds
        while time.thread_time() < until_s:
            pass


def working_map(task):
    number, seconds = task
    work(seconds)
    draw = random.Random(number)
    for _ in range(2000):
        yield draw.randrange(1000), draw.randrange(10**6)


class WorkingReducer(amr.Reducer):
    def setup(self):
        work(0.6)

    def reduce(self, key, values):
        yield key, sum(values)


async def sleepers(engine, arguments):
    """Workers that sleep on the real clock are within 5% of ones that compute on the virtual."""
    header("Run", "Real, asleep (s)", "Virtual, computing (s)", "Error")
    job = amr.Job(map=working_map, combiner=add, reduce=WorkingReducer())
    racks = amr.Network("150kbit/s", racks=2, oversubscription=8)
    slow_link = amr.Network("1Gbit/s", links={"reducer-3": "30kbit/s"})
    await engine.run(SUM, [(0, 0)], network=1e9)
    for name, workers, longest_s, options in (
        ("combine off, 2 racks at 8:1", 8, 0.8, {"combine": "off", "network": racks}),
        ("combine task, one slow link", 8, 0.8, {"combine": "task", "network": slow_link}),
        ("combine auto, a straggler", 8, 4, {"combine": "auto"}),
        ("combine node, 20 kbit/s", 16, 0.8, {"combine": "node", "network": "20kbit/s"}),
    ):
        tasks = [[(n, longest_s if n == 3 else 0.8)] for n in range(2 * workers)]
        options |= {"mappers": workers, "reducers": workers}
        real, virtual = [
            await engine.run(job, amr.splits(*tasks), clock=c, params={"sleeps": s}, **options)
            for c, s in (("real", True), ("virtual", False))
        ]
        yield error_row(f"{workers} x {workers}, {name}", total_s(real), total_s(virtual), 0.05)


async def steadiness(engine, arguments):
    """With another program on a whole core, the total moves by under 10%. Medians of three."""
    header("Run", "Alone (s)", "Beside it (s)", "Change")
    with tempfile.TemporaryDirectory() as folder:
        write_text(folder, 24)
        for name, options in (
            ("word count, 2 hosts", {"cluster": amr.Cluster(2)}),
            ("the same, combine off", {"cluster": amr.Cluster(2), "combine": "off"}),
        ):
            alone_s, beside_s = [], []
            for _ in range(3):
                alone_s.append(total_s(await engine.run(WORDS, folder, **options)))
                with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
                    try:
                        beside_s.append(total_s(await engine.run(WORDS, folder, **options)))
                    finally:
                        other.kill()
            yield error_row(name, median(alone_s), median(beside_s), 0.1)


THOUSAND_HOSTS = """
import amr
amr.run_sync(
    amr.Job(reduce=amr.Sum()), amr.zipf(10_000_000, 1_000_000, value_range=(0, 1000)),
    cluster=amr.Cluster(1000), reducers=200, combine={combine!r},
    network=amr.Network("1Gbit/s", racks=25, oversubscription=4),
)
"""


def whole_program(code):
    """Return the wall time of a program, and the most memory that all its processes held."""
    began_s, most_bytes = time.monotonic(), 0
    program = psutil.Popen([sys.executable, "-c", code])
    while program.poll() is None:
        try:
            family = [program, *program.children(recursive=True)]
            most_bytes = max(most_bytes, sum(one.memory_full_info().pss for one in family))
        except psutil.Error:
            continue
        time.sleep(0.2)
    assert program.returncode == 0
    return time.monotonic() - began_s, most_bytes


async def size(engine, arguments):
    """Large clusters and long sweeps take little of this machine."""
    header("Run", "Took", "Limit")
    with tempfile.TemporaryDirectory() as folder:
        write_text(folder, 21)
        megabytes = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
        wide = {"cluster": amr.Cluster(100, cores=4), "network": "1Gbit/s"}
        plain_s, wide_s = [
            median(
                [(await engine.run(WORDS, folder, **o)).report["seconds"]["wall"] for _ in "123"]
            )
            for o in ({}, wide)
        ]
        yield row(
            f"word count of {megabytes:.0f} MB on 100 hosts of 4 cores",
            f"{wide_s:.1f} s, {wide_s / plain_s:.1f} times a plain run",
            "5 times",
            met=wide_s <= 5 * plain_s,
        )
    for combine in ("auto", "off"):
        seconds, most_bytes = whole_program(THOUSAND_HOSTS.format(combine=combine))
        yield row(
            f"10 M pairs on 1,000 hosts, 200 reducers, combine {combine}",
            f"{seconds:.0f} s, {most_bytes / 1e6:.0f} MB",
            "60 s, 1 GB",
            met=seconds < 60 and most_bytes < 1e9,
        )
    began_s = time.monotonic()
    await amr.compare(
        SUM,
        varied(1_000_000, 10_000),
        engine=engine,
        cluster=[amr.Cluster(32, speeds={"host-7": s}) for s in (1, 0.5, 0.3, 0.2, 0.1)],
        network=[f"{rate}Mbit/s" for rate in (1, 10, 100, 1000, 10_000)],
        backups=[False, True],
    )
    seconds = time.monotonic() - began_s
    name = "50 speeds, rates and backups, 1 M pairs on 32 hosts"
    yield row(name, f"{seconds:.1f} s", "20 s", met=seconds < 20)


async def levels(engine, arguments):
    """`combine="auto"` is within 10% of the best fixed level. Medians of three."""
    modes = ("off", "task", "node", "rack", "auto")
    header(
        "24 hosts in 3 racks", *(f"{mode} (s)" for mode in modes), "auto chose", "Against the best"
    )
    thin = amr.Network("100Mbit/s", racks=3, oversubscription=200)
    for name, source, network in (
        ("a thin core", varied(4_000_000, 20_000, 0), thin),
        ("a fast network", varied(4_000_000, 20_000, 0), amr.Network("100Gbit/s", racks=3)),
        ("all keys distinct", varied(1_000_000, 10**12, 0), thin),
    ):
        options = {"cluster": amr.Cluster(24), "network": network, "repeat": 3, "check": False}
        table = await amr.compare(SUM, source, engine=engine, combine=list(modes), **options)
        *fixed_s, auto_s = times_s = [setting["seconds"] for setting in table.rows]
        yield row(
            name,
            *(f"{seconds:.3f}" for seconds in times_s),
            table.rows[-1]["reports"][0]["stages"][0]["combined_by"],
            f"{auto_s / min(fixed_s) - 1:+.1%}",
            met=auto_s <= 1.1 * min(fixed_s),
        )


async def predictions(engine, arguments):
    """A prediction from a real run is within 10% of the virtual clock, or is refused."""
    header("Recorded, and predicted for", "Virtual (s)", "Predicted (s)", "Error")
    racks = amr.Network("16Mbit/s", racks=2, oversubscription=8, latency="20ms")
    slow_mapper = amr.Network("1Gbit/s", links={"mapper-1": "2Mbit/s"})
    plain = {"combine": "off", "compression": "none"}
    with tempfile.TemporaryDirectory() as folder:
        files = write_text(folder, 16)
        for name, options, target in (
            ("combine off: 2 Mbit/s", {"combine": "off"}, {"network": "2Mbit/s"}),
            ("combine off: 2 racks at 8:1", {"combine": "off"}, {"network": racks}),
            ("combine off: one slow mapper", {"combine": "off"}, {"network": slow_mapper}),
            ("combine auto: 1 Mbit/s", {}, {"network": "1Mbit/s"}),
            ("combine auto: twice the input", {}, {"scale": 2}),
            ("uncompressed: twice the input", plain, {"scale": 2, "network": "20Mbit/s"}),
            ("uncompressed: 8 mappers", plain, {"mappers": 8, "network": "20Mbit/s"}),
            ("uncompressed: 16 reducers", plain, {"reducers": 16, "network": "20Mbit/s"}),
        ):
            options = options | {"mappers": 2, "reducers": 2}
            recorded = await engine.run(WORDS, files[:8], **options)
            try:
                predicted_s = amr.predict(recorded.report, **target).seconds
            except amr.UsageError:
                yield row(name, "", "refused", "", met=True)
                continue
            source = files[: 8 * target.pop("scale", 1)]
            virtual = await engine.run(WORDS, source, clock="virtual", **options | target)
            yield error_row(name, total_s(virtual), predicted_s, 0.1)


if __name__ == "__main__":
    main([links, cores, sleepers, steadiness, size, levels, predictions], __doc__)
