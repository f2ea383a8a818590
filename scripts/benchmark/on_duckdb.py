"""The main workloads in DuckDB's SQL: the limit that native code sets."""

import os

import duckdb

from scripts.benchmark.cases import WORKERS, Case
from scripts.benchmark.child import files_in, serve

_CSV = "read_csv($source, auto_detect = false, header = false, delim = ',', columns = {{{}}})"
_LINES = _CSV.format("line: 'varchar'")
_FLOATS = _CSV.format("key: 'varchar', value: 'double'")
_INTEGERS = _CSV.format("key: 'varchar', value: 'bigint'")
_WORDS = f"(select unnest(string_split(line, ' ')) as word from {_LINES})"
_QUERIES = {
    "wordcount": f"select word, count(*) from {_WORDS} group by word",
    "mean": f"select key, avg(value) from {_FLOATS} group by key",
    "median": f"select key, quantile_disc(value, 0.5) from {_INTEGERS} group by key",
    "sort": f"select line from {_LINES} order by line",
}


def run(engine: str, case: Case, folder: str, output: str) -> None:
    """Run one workload."""
    assert case.workload is not None
    os.mkdir(output)
    with duckdb.connect(config={"threads": WORKERS}) as database:
        database.execute("set enable_progress_bar = false")
        database.execute(
            f"copy ({_QUERIES[case.workload]}) to $target (header false, delimiter '\t')",
            {"source": files_in(folder)[0], "target": f"{output}/part-0"},
        )


if __name__ == "__main__":
    serve(run)
