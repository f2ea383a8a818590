"""The demo: what a combiner does for a slow network, then what a partitioner does for skew."""

import asyncio
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from amr.executors.processes.engine import Engine
from amr.jobs.builtins import wordcount
from amr.lab.demo_text import write_text
from amr.lab.sweeps.comparison import compare
from amr.lab.sweeps.findings import Row, payoff, typical
from amr.lab.sweeps.table import Comparison
from amr.model.settings.units import format_rate, format_size
from amr.report.html.viewable import require_libraries
from amr.report.plain import format_seconds, key_label
from amr.report.report import Report
from amr.report.saving import FilePath, save

if TYPE_CHECKING:
    from rich.console import Console

_WORKERS = 4
# The slow link is chosen so that the slowest run's shuffle takes about this long, on any input.
_SLOW_SHUFFLE_S = 1.6
_SPEEDS = (1, 10, 100)
_BAR_WIDTH = 14


async def demo(
    paths: Sequence[FilePath] = (), html: FilePath | None = None, console: "Console | None" = None
) -> dict[str, Comparison]:
    """Count the words of `paths`, or of made-up text, and print the story.

    Returns its comparisons by title, and writes them as one page if `html` names a file.
    """
    from rich.console import Console

    console = console or Console()
    if html is not None:
        require_libraries()

    def say(words: str, style: str = "") -> None:
        width = min(console.width, 88)
        console.print(words, style=style, markup=False, emoji=False, highlight=False, width=width)

    with tempfile.TemporaryDirectory(prefix="amr-demo-") as folder:
        # One file for each mapper, so that all send as much, whichever of them starts first.
        origin = await asyncio.to_thread(write_text, paths, Path(folder), _WORKERS)
        async with Engine(mappers=_WORKERS, reducers=_WORKERS, split_size="1GB") as engine:
            pilot = await engine.run(wordcount, folder, combine="off", compression="none")
            slow, *faster = _rates(pilot.report)
            words = pilot.counters["map_output_records"]
            key, count = pilot.report["skew"]["hot_keys"][0]
            say(
                f"Counting {words:,} words of {origin}, with {_WORKERS} mappers and {_WORKERS} "
                f"reducers, each on a link of {slow}."
            )

            say("\n1. Bandwidth: a combiner adds up each mapper's counts before they cross", "bold")
            bandwidth = await compare(
                wordcount,
                folder,
                engine=engine,
                network=[slow, *faster],
                compression=["none", "zstd"],
                combine=["off", "node"],
            )
            on_slow = [row for row in bandwidth.rows if row["network"] == slow]
            _show(console, on_slow, ["compression", "combine"])
            say(_bandwidth_moral(*on_slow))
            plain = [row for row in bandwidth.rows if row["compression"] == "none"]
            say(f"\nFaster links were tried too, uncompressed. {payoff(plain)}")
            if any(row["bottleneck"] == "host" for row in on_slow):
                say('A bottleneck of "host" means that this machine, not the links, set the time.')

            share = f'"{key_label(key, 20)}" is {count / words:.0%} of the words'
            say(f"\n2. Skew: {share} (combiner off, compression off)", "bold")
            skew = await compare(
                wordcount,
                folder,
                engine=engine,
                network=slow,
                combine="off",
                compression="none",
                partition=["hash", "balanced", "spread"],
            )
            _show(console, skew.rows, ["partition"])
            say(_skew_moral(*skew.rows))

    story = {"Bandwidth: combining and compression": bandwidth, "Skew: three partitioners": skew}
    if html is not None:
        await asyncio.to_thread(_write_page, story, html)
        say(f"\nThe charts are in {html}.")
    return story


def _write_page(story: dict[str, Comparison], path: FilePath) -> None:
    from amr.lab.sweeps.page import comparison_page

    save(comparison_page(story, whole=True), path)


def _rates(report: Report) -> list[str]:
    traffic = report["traffic"]
    busiest_bytes = max(*map(sum, traffic), *map(sum, zip(*traffic, strict=True)))
    bits_per_s = math.ceil(busiest_bytes * 8 / _SLOW_SHUFFLE_S)
    return [format_rate(float(f"{bits_per_s:.2g}") / 8 * speed) for speed in _SPEEDS]


def _bandwidth_moral(plain: Row, combined: Row, packed: Row, both: Row) -> str:
    def gain(before: Row, after: Row) -> str:
        return (
            f"{after['wire_bytes'] / before['wire_bytes']:.1%} of the bytes in "
            f"{after['seconds'] / before['seconds']:.0%} of the time"
        )

    return (
        f"Without compression, the combiner sends {gain(plain, combined)}. Compression removes "
        f"much the same repetition: with it on, the combiner sends {gain(packed, both)}."
    )


def _skew_moral(hashed: Row, balanced: Row, spread: Row) -> str:
    return (
        f'With "hash", the busiest reducer gets {hashed["imbalance"]:.2f} times the mean. Placing '
        f'whole keys by weight ("balanced") gives {balanced["imbalance"]:.2f}, and cannot go under '
        f'{balanced["floor"]:.2f}. Sharing hot keys between reducers ("spread") gives '
        f"{spread['imbalance']:.2f}. All runs gave the same counts."
    )


def _show(console: "Console", rows: Sequence[Row], names: Sequence[str]) -> None:
    """Print a column per setting, with a bar for the bytes that each reducer received."""
    from rich import box
    from rich.bar import Bar
    from rich.table import Table

    loads = [[load["wire_bytes"] for load in typical(row["reports"])["reducers"]] for row in rows]
    most = max(map(max, loads))
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 1), collapse_padding=True, pad_edge=False)
    table.add_column("\n".join(names), no_wrap=True)
    for row in rows:
        table.add_column("\n".join(row[name] for name in names), width=_BAR_WIDTH)
    table.add_row("time", *(format_seconds(row["seconds"]) for row in rows), style="bold")
    table.add_row("wire bytes", *(format_size(row["wire_bytes"]) for row in rows))
    table.add_row("imbalance", *(f"{row['imbalance']:.2f}" for row in rows))
    table.add_row("bottleneck", *(row["bottleneck"] for row in rows))
    for number, sizes in enumerate(zip(*loads, strict=True)):
        # An eighth of a cell is the thinnest bar that can be drawn.
        cells = [max(size / most * _BAR_WIDTH, 1 / 8) for size in sizes]
        bars = [
            "#" * math.ceil(n)
            if console.options.ascii_only
            else Bar(_BAR_WIDTH, 0, n, color="cyan")
            for n in cells
        ]
        table.add_row(f"reducer {number}", *bars)
    console.print(table)
