"""Measures the laboratory's claims, and prints a Markdown table for each. Use a quiet machine."""

import argparse
import asyncio
import os
import sys
import tempfile
import threading
from collections import defaultdict
from pathlib import Path
from statistics import median

import numpy as np
from lab_traffic import PATTERNS, count, shuffle

import amr
from amr.model.settings.units import format_size

SUM = amr.Job(reduce=amr.Sum())


def header(*names):
    print(f"| {' | '.join(names)} | Met |\n|---|{'--:|' * (len(names) - 1)}---|")


def row(*cells, met):
    print(f"| {' | '.join(map(str, cells))} | {'yes' if met else 'NO'} |", flush=True)
    return met


def model_seconds(report):
    """Return how long the run's traffic takes in the model, if all is offered at once."""
    transfers = [
        (0, f"mapper-{mapper}", f"reducer-{reducer}", size_bytes)
        for mapper, row in enumerate(report["traffic"])
        for reducer, size_bytes in enumerate(row)
    ]
    return max(amr.transfer_times(transfers, amr.Network(**report["options"]["network"])))


async def emulator(engine, arguments):
    """A network-bound shuffle is within 3% of the model, and never under the bound."""
    header("Traffic", "Link", "Bound (s)", "Model (s)", "Measured (s)", "Error")
    cases = [(name, rate) for rate in (1e5, 1e6, 1e7) for name in ("1x1", "skewed 4x4")]
    for name, rate in [*cases, ("1x1", 125e6), ("incast 4x1", 125e6)]:
        report = await shuffle(engine, PATTERNS[name], rate, 3)
        bound, measured = report["seconds"]["shuffle_bound"], report["seconds"]["shuffle"]
        model = model_seconds(report)
        yield row(
            name,
            f"{format_size(rate)}/s",
            *(f"{seconds:.3f}" for seconds in (bound, model, measured)),
            f"{measured / model - 1:+.1%}",
            met=measured >= bound and abs(measured / model - 1) <= 0.03,
        )


def write_text(folder, files):
    """Write files of 1.2 million words each."""
    rng = np.random.default_rng(0)
    words = np.array([f"word{rank}" for rank in range(50_000)], object)
    weights = 1 / np.arange(1, len(words) + 1)
    for number in range(files):
        lines = rng.choice(words, (100_000, 12), p=weights / weights.sum()).tolist()
        Path(folder, f"{number}.txt").write_text("\n".join(map(" ".join, lines)))
    return sorted(Path(folder).iterdir())


def words_of(line):
    for word in line.split():
        yield word, 1


WORDS = amr.Job(map=words_of, reduce=amr.Sum())
ROUNDS = 9


def prediction_row(cells, recorded, real, tolerance, **target):
    predicted = median(amr.predict(report, **target).seconds for report in recorded)
    times_s = [report["seconds"]["total"] for report in real]
    error = predicted / median(times_s) - 1
    return row(
        *cells,
        f"{predicted:.2f}",
        f"{median(times_s):.2f} ({min(times_s):.2f} to {max(times_s):.2f})",
        f"{error:+.1%}",
        met=abs(error) <= tolerance,
    )


async def prediction(engine, arguments):
    """From one recorded run, the time on another network is within 10% of a real run there."""
    header("Combine", "Recorded on", "Predicted for", "Predicted (s)", "Measured (s)", "Error")
    racks = amr.Network("16Mbit/s", racks=2, oversubscription=8, latency="20ms")
    slow_host = amr.Network("1Gbit/s", links={"reducer-1": "2Mbit/s"})
    with tempfile.TemporaryDirectory() as folder:
        write_text(folder, 16)
        for combine, networks in (
            ("off", [None, "2Mbit/s", racks, slow_host]),
            ("node", [None, "1Mbit/s"]),
        ):
            table = await amr.compare(
                WORDS,
                folder,
                engine=engine,
                combine=combine,
                network=networks,
                repeat=ROUNDS,
                check=False,
            )
            for source, target in [(0, n) for n in range(1, len(networks))] + [(1, 0)]:
                yield prediction_row(
                    (combine, *(networks[n] or "full speed" for n in (source, target))),
                    *(table.rows[n]["reports"] for n in (source, target)),
                    tolerance=0.1,
                    network=networks[target],
                )


def use_cores(cores):
    for thread in threading.enumerate():
        os.sched_setaffinity(thread.native_id, cores)


async def clusters(engine, arguments):
    """Predictions for more input, more hosts and a core per worker are within 15% of real runs."""
    header("Recorded", "Predicted for", "Predicted (s)", "Measured (s)", "Error")
    with tempfile.TemporaryDirectory() as folder:
        files = write_text(folder, 32)
        # Sixteen hosts on a few cores stand for a cluster only if they have little to compute.
        light = amr.Job(reduce=count), amr.zipf(120_000, 120_000, exponent=0.5, value_bytes=100)
        many = {"mappers": 8, "reducers": 8, "network": "2Mbit/s"}
        runs = {
            "half": (WORDS, files[:16], {"combine": "off"}),
            "all": (WORDS, files, {"combine": "off"}),
            "few": (*light, {"split_size": "200kB"}),
            "many": (*light, {"split_size": "200kB", **many}),
        }
        reports = defaultdict(list)
        cores = os.sched_getaffinity(0)
        # An engine's workers keep the cores that this process had when it was opened.
        use_cores({min(cores)})
        async with amr.Engine(mappers=2, reducers=2) as cramped:
            for _ in range(ROUNDS):
                use_cores({min(cores)})
                reports["cramped"].append(
                    (await cramped.run(WORDS, files[:16], combine="off")).report
                )
                use_cores(cores)
                for name, (job, source, options) in runs.items():
                    reports[name].append((await engine.run(job, source, **options)).report)
    for cells, source, target, change in (
        (("19 M words", "38 M words"), "half", "all", {"scale": 2}),
        (("2 x 2 hosts at full speed", "8 x 8 at 2 Mbit/s"), "few", "many", many),
        (("one core", "a core per worker"), "cramped", "half", {"core_per_worker": True}),
    ):
        yield prediction_row(cells, reports[source], reports[target], tolerance=0.15, **change)


async def skew(engine, arguments):
    """On 8 reducers, "balanced" is within 5% of the floor and "spread" is under 1.1."""
    header("Input", "Floor", "hash", "balanced", "spread")
    cases = {f"Zipf {s}": (SUM, amr.zipf(400_000, 20_000, s)) for s in (0.5, 0.8, 1, 1.5, 2)}
    if arguments.patents:
        job = amr.Job(map=lambda line: [(line.split(";")[4], 1)], reduce=amr.Sum())
        cases["patents by country"] = job, arguments.patents
    for name, (job, source) in cases.items():
        table = await amr.compare(
            job,
            source,
            engine=engine,
            reducers=8,
            combine="off",
            partition=["hash", "balanced", "spread"],
        )
        floor = table.rows[0]["floor"]
        hashed, balanced, spread = (setting["imbalance"] for setting in table.rows)
        yield row(
            name,
            *(f"{figure:.3f}" for figure in (floor, hashed, balanced, spread)),
            met=balanced <= floor * 1.05 and spread < 1.1,
        )


async def ranges(engine, arguments):
    """On 8 reducers, "range" gives a total order and stays within 15% of the floor."""
    header("Input", "Floor", "Imbalance")
    lines = [f"{number:09}" for number in range(500_000)]
    cases = {
        "sorted": lines,
        "reversed": lines[::-1],
        "half of it one key": sorted(lines[::2] + [lines[250_000]] * 250_000),
    }
    job = amr.Job(map=lambda line: [(line, None)], partition="range")
    with tempfile.TemporaryDirectory() as folder:
        for name, given in cases.items():
            Path(folder, "lines.txt").write_text("\n".join(given))
            result = await engine.run(job, folder, reducers=8)
            floor, imbalance = (result.report["skew"][field] for field in ("floor", "imbalance"))
            ordered = [key for key, _ in result.pairs] == sorted(given)
            yield row(
                name, f"{floor:.3f}", f"{imbalance:.3f}", met=ordered and imbalance <= floor * 1.15
            )


async def auto(engine, arguments):
    """combine="auto" is within 10% of the better of "off" and "node"."""
    header("Keys", "Link", "off (s)", "node (s)", "auto (s)", "auto against the better")
    records, per_split = 2_000_000, 250_000
    splits = amr.splits(*([first] for first in range(0, records, per_split)))

    def pairs(keys):
        return lambda first: ((n * 2654435761 % keys, 1) for n in range(first, first + per_split))

    for name, keys, slow in (
        ("repeated", 10_007, "200kbit/s"),
        ("all distinct", 2**40, "40Mbit/s"),
    ):
        for network in (slow, None):
            table = await amr.compare(
                amr.Job(map=pairs(keys), reduce=amr.Sum()),
                splits,
                engine=engine,
                network=network,
                combine=["off", "node", "auto"],
                repeat=ROUNDS,
                check=False,
            )
            off, node, chosen = (setting["seconds"] for setting in table.rows)
            yield row(
                name,
                network or "full speed",
                *(f"{seconds:.2f}" for seconds in (off, node, chosen)),
                f"{chosen / min(off, node) - 1:+.1%}",
                met=chosen <= 1.1 * min(off, node),
            )


CHECKS = {check.__name__: check for check in (emulator, prediction, clusters, skew, ranges, auto)}


async def measure(arguments):
    results = []
    async with amr.Engine(mappers=2, reducers=2) as engine:
        for name in arguments.only or CHECKS:
            print(f"\n## {name}\n\n{CHECKS[name].__doc__}\n")
            results += [met async for met in CHECKS[name](engine, arguments)]
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, help="the tables to measure")
    parser.add_argument("--patents", type=Path, help="NBER patent rows: `;`, country in column 5")
    results = asyncio.run(measure(parser.parse_args()))
    if not all(results):
        sys.exit(f"\n{results.count(False)} of {len(results)} rows miss their target.")


if __name__ == "__main__":
    main()
