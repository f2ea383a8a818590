"""Times tables against a Parquet detour, an async map, and a CPU-bound list against dask.bag.

    python scripts/scripting_speed.py [tables] [async] [list] [--repeat 5] [--scale 1]

The ways of one case take turns, and their answers are compared. Each line has the median wall time
and the median CPU time, that of all child processes included. Tables and the async map run on a
warm engine. The list runs as a script would, with default options and start-up included.
"""

import argparse
import asyncio
import multiprocessing
import socket
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import psutil

import amr

if TYPE_CHECKING:  # dask's workers import this file, and should not pay for Arrow.
    import pyarrow as pa

ROWS, CALLS, ITEMS = 2_000_000, 1000, 50_000
CALL_S = 0.05


def cpu_seconds() -> float:
    """Return the CPU time of this process and of all below it, living or ended."""
    total_s = 0.0
    for process in (me := psutil.Process(), *me.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:4])
    return total_s


def race(case: str, ways: Mapping[str, Callable[[], object]], repeat: int) -> list[object]:
    """Print the times of each way, and return their answers. A first round is not counted."""
    answers = [way() for way in ways.values()]
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in ways}
    for _ in range(repeat):
        for name, way in ways.items():
            cpu_s, began_s = cpu_seconds(), time.perf_counter()
            way()
            times[name].append((time.perf_counter() - began_s, cpu_seconds() - cpu_s))
    for name, own in times.items():
        wall_s, cpu_s = map(statistics.median, zip(*own, strict=True))
        print(f"{case:34} {name:12} {wall_s:6.2f} s  {cpu_s:6.2f} s of CPU", flush=True)
    return answers


def columns(batch: "pa.RecordBatch") -> tuple[object, object]:
    """Map rows to a user and an amount."""
    return batch["user"], batch["cents"]


def tables(repeat: int, scale: float) -> None:
    """Sum by key, or pass every row on, from each kind of table to an Arrow table."""
    import duckdb
    import polars as pl
    import pyarrow.parquet as pq

    database = duckdb.connect()
    database.execute(
        "create table sales as select 'user-' || hash(n) % 100000 as user, "
        "(hash(n + 1) % 10000)::bigint as cents, n / 7 as weight "
        f"from range({int(ROWS * scale)}) rows(n)"
    )
    sales = partial(database.table, "sales")
    pandas, polars = sales().df(), pl.DataFrame(sales())
    kinds = {
        "pandas": (lambda: pandas, pandas.to_parquet),
        "Polars": (lambda: polars, polars.write_parquet),
        "DuckDB": (sales, lambda path: sales().write_parquet(path)),
    }
    job = amr.Job(map_batches=columns, reduce=amr.Sum())

    def direct(table: Callable[[], object], **options: int) -> "pa.Table":
        return engine.run_sync(job, table(), **options).to_arrow()

    def by_parquet(write: Callable[[str], object], **options: int) -> "pa.Table":
        with tempfile.TemporaryDirectory() as folder:
            write(f"{folder}/in.parquet")
            output = amr.Files(f"{folder}/out", format="parquet")
            engine.run_sync(job, amr.parquet(f"{folder}/in.parquet"), output=output, **options)
            return pq.read_table(f"{folder}/out")

    with amr.Engine() as engine:
        for work, options in {"sums": {}, "every row": {"reducers": 0}}.items():
            for kind, (table, write) in kinds.items():
                ways = {
                    "direct": partial(direct, table, **options),
                    "by Parquet": partial(by_parquet, write, **options),
                }
                one, other = race(f"{kind}, {work}", ways, repeat)
                assert one == other


def serve(listener: socket.socket) -> None:
    """Answer each HTTP request with its path, after `CALL_S`."""
    from aiohttp import web

    async def answer(request: web.Request) -> web.Response:
        await asyncio.sleep(CALL_S)
        return web.Response(text=request.path)

    app = web.Application()
    app.router.add_get("/{name}", answer)
    web.run_app(app, sock=listener, backlog=1024, print=None)


class Fetch(amr.Mapper):
    """Gets each URL, as a user would."""

    async def setup(self) -> None:
        """Open a session."""
        import aiohttp

        self.session = aiohttp.ClientSession()

    async def map(self, url: str) -> AsyncIterator[tuple[str, str]]:
        """Yield a URL with its page."""
        async with self.session.get(url) as response:
            yield url, await response.text()

    async def cleanup(self) -> None:
        """Close the session."""
        await self.session.close()


def calls(repeat: int, scale: float) -> None:
    """Call a server on loopback."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = multiprocessing.get_context("spawn").Process(target=serve, args=(listener,))
        server.start()
        port = listener.getsockname()[1]
    pages = {f"http://127.0.0.1:{port}/{n}": f"/{n}" for n in range(int(CALLS * scale))}
    try:
        with amr.Engine() as engine:
            ways = {
                "async map": lambda: engine.run_sync(amr.Job(map=Fetch()), list(pages)).to_dict()
            }
            assert race(f"{len(pages):,} calls of {CALL_S * 1000:.0f} ms", ways, repeat) == [pages]
    finally:
        server.terminate()
        server.join()


def crunch(item: int) -> list[tuple[int, int]]:
    """Spend about 0.1 ms."""
    return [(item % 100, sum(item * n % 7 for n in range(1500)))]


def add_value(total: int, pair: tuple[int, int]) -> int:
    """Fold a pair into its key's total."""
    return total + pair[1]


def cpu_list(repeat: int, scale: float) -> None:
    """Map a list in Python, and sum by key."""
    from operator import add, itemgetter

    import dask.bag

    items = list(range(int(ITEMS * scale)))

    def on_dask() -> dict[int, int]:
        pairs = dask.bag.from_sequence(items).map(crunch).flatten()
        return dict(pairs.foldby(itemgetter(0), add_value, 0, add, 0).compute())

    job = amr.Job(map=crunch, reduce=amr.Sum())

    def on_amr() -> dict[int, int]:
        with amr.Engine() as engine:  # A new one each time, as dask starts a new pool.
            return engine.run_sync(job, items).to_dict()

    one, other = race(f"a list of {len(items):,}", {"amr": on_amr, "dask.bag": on_dask}, repeat)
    assert one == other


if __name__ == "__main__":
    cases = {"tables": tables, "async": calls, "list": cpu_list}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Some of {', '.join(cases)}. Default: all.")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1)
    arguments = parser.parse_args()
    for case in arguments.cases or cases:
        cases[case](arguments.repeat, arguments.scale)
