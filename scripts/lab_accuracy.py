"""Measures the laboratory's claims, and prints a Markdown table for each. Use a quiet machine."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import numpy as np
from lab_traffic import PATTERNS, shuffle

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
                mappers=2,
                reducers=2,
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


async def measure(checks, arguments):
    results = []
    async with amr.Engine() as engine:
        for check in checks:
            if check.__name__ in (arguments.only or [check.__name__]):
                print(f"\n## {check.__name__}\n\n{check.__doc__}\n")
                results += [met async for met in check(engine, arguments)]
    return results


def main(checks, description):
    names = [check.__name__ for check in checks]
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=names, help="the tables to measure")
    parser.add_argument("--patents", type=Path, help="NBER patent rows: `;`, country in column 5")
    results = asyncio.run(measure(checks, parser.parse_args()))
    if not all(results):
        sys.exit(f"\n{results.count(False)} of {len(results)} rows miss their target.")


if __name__ == "__main__":
    main([emulator, skew, ranges, auto], __doc__)
