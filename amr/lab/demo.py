"""The demo: what a combiner does on a cluster, and then how much of that compression does too."""

import asyncio
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from amr.executors.processes.engine import Engine
from amr.formats.synthetic import zipf
from amr.jobs.builtins import wordcount
from amr.lab.demo_text import write_text
from amr.lab.sweeps.comparison import compare
from amr.lab.sweeps.findings import Row, typical
from amr.lab.sweeps.table import Comparison
from amr.model.aggregators import Max
from amr.model.job import Job
from amr.model.settings.cluster import Cluster
from amr.model.settings.network import Network
from amr.model.settings.units import format_size
from amr.report.html.viewable import require_libraries
from amr.report.plain import format_seconds
from amr.report.saving import FilePath, save

if TYPE_CHECKING:
    from rich.console import Console

_CLUSTER = Cluster(hosts=8, cores=8)
_NETWORK = Network("1Gbit/s", racks=2, oversubscription=10)
_READINGS, _STATIONS = 5_000_000, 1_000
_BAR_WIDTH = 14


async def demo(
    paths: Sequence[FilePath] = (), html: FilePath | None = None, console: "Console | None" = None
) -> dict[str, Comparison]:
    """Print both lessons. The second counts the words of `paths`, or of made-up text.

    Returns the comparisons by title, and writes them as one page if `html` names a file.
    """
    from rich.console import Console

    console = console or Console()
    if html is not None:
        require_libraries()

    def say(words: str, style: str = "") -> None:
        width = min(console.width, 88)
        console.print(words, style=style, markup=False, emoji=False, highlight=False, width=width)

    with tempfile.TemporaryDirectory(prefix="amr-demo-") as folder:
        text = Path(folder, "text.txt")
        origin = await asyncio.to_thread(write_text, paths, text)
        say(
            f"The cluster has {_CLUSTER}, in {_NETWORK.racks} racks. Links carry {_NETWORK.rate}, "
            f"and a rack's uplink is oversubscribed {_NETWORK.oversubscription:g}:1. The jobs "
            "really run here, and the times are that cluster's."
        )
        async with Engine(cluster=_CLUSTER, network=_NETWORK) as engine:
            say("\n1. A combiner relieves the network and the busiest reducer", "bold")
            say(
                f"The highest temperature at each of {_STATIONS:,} stations, from {_READINGS:,} "
                "made-up readings. Some stations report far more often than others."
            )
            readings = zipf(_READINGS, _STATIONS, value_range=(-500, 500))
            highest = await compare(
                Job(reduce=Max()), readings, engine=engine, combine=["off", "auto"]
            )
            _show(console, highest)
            say(_combining_lesson(*highest.rows))

            say("\n2. Where every value is 1, compression does much of the same", "bold")
            say(f"Word count of {origin}.")
            counts = await compare(
                wordcount,
                text,
                engine=engine,
                compression=["none", "zstd"],
                combine=["off", "node"],
            )
            _show(console, counts)
            say(_compression_lesson(*counts.rows))

    lessons = {"Highest temperature: a combiner": highest, "Word count: compression": counts}
    if html is not None:
        await asyncio.to_thread(_write_page, lessons, html)
        say(f"\nThe charts are in {html}.")
    return lessons


def _write_page(lessons: dict[str, Comparison], path: FilePath) -> None:
    from amr.lab.sweeps.page import comparison_page

    save(comparison_page(lessons, whole=True), path)


def _combining_lesson(off: Row, auto: Row) -> str:
    return (
        f'Under the default, "auto", hosts send only the highest that they have seen. That takes '
        f"{_share(auto, off, 'wire_bytes'):.1%} of the bytes and "
        f"{_share(auto, off, 'seconds'):.0%} of the time, and gives the same answer."
    )


def _compression_lesson(plain: Row, combined: Row, compressed: Row, both: Row) -> str:
    return (
        f"Alone, the combiner leaves {_share(combined, plain, 'wire_bytes'):.0%} of the bytes, and "
        f"compression leaves {_share(compressed, plain, 'wire_bytes'):.0%}. On top of compression, "
        f"which is the default, the combiner sends {_share(both, compressed, 'wire_bytes'):.0%} of "
        f"the bytes in {_share(both, compressed, 'seconds'):.0%} of the time."
    )


def _share(row: Row, of: Row, field: str) -> float:
    """A text of a word or two may send nothing over a link."""
    return float(row[field] / of[field]) if of[field] else 1.0


def _show(console: "Console", comparison: Comparison) -> None:
    """Print a column per setting, with a bar for the bytes that each reducer received."""
    from rich import box
    from rich.bar import Bar
    from rich.table import Table

    rows, names = comparison.rows, comparison.varied
    loads = [[load["wire_bytes"] for load in typical(row["reports"])["reducers"]] for row in rows]
    most = max(1, *map(max, loads))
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
