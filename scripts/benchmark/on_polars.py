"""The batch workloads in Polars' lazy API. The launcher gives it two threads."""

import os

import polars as pl

from scripts.benchmark.cases import Case
from scripts.benchmark.child import files_in, serve


def _query(workload: str | None, path: str) -> pl.LazyFrame:
    if workload in ("wordcount", "sort"):
        lines = pl.scan_csv(path, has_header=False, schema={"line": pl.String})
        if workload == "sort":
            return lines.sort("line")
        return lines.select(pl.col("line").str.split(" ")).explode("line").group_by("line").len()
    schema = {"key": pl.String, "value": pl.Float64 if workload == "mean" else pl.Int64}
    groups, value = (
        pl.scan_csv(path, has_header=False, schema=schema).group_by("key"),
        pl.col("value"),
    )
    if workload == "mean":
        return groups.agg(value.mean())
    return groups.agg(value.quantile(0.5, "lower").cast(pl.Int64))


def run(engine: str, case: Case, folder: str, output: str) -> None:
    """Run one workload."""
    os.mkdir(output)
    query = _query(case.workload, files_in(folder)[0])
    query.sink_csv(f"{output}/part-0", include_header=False, separator="\t")


if __name__ == "__main__":
    serve(run)
