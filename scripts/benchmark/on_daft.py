"""The batch workloads on Daft's native runner."""

import os

os.environ["DO_NOT_TRACK"] = "true"  # Or importing Daft reports to its makers.

import daft

from scripts.benchmark.cases import WORKERS, Case
from scripts.benchmark.child import files_in, serve


def _query(workload: str | None, path: str) -> daft.DataFrame:
    def read(**schema: daft.DataType) -> daft.DataFrame:
        return daft.read_csv(path, has_headers=False, infer_schema=False, schema=schema)

    text, line, value = daft.DataType.string(), daft.col("line"), daft.col("value")
    if workload == "sort":
        return read(line=text).sort("line")
    if workload == "wordcount":
        words = read(line=text).select(line.split(" ")).explode("line")
        return words.groupby("line").agg(line.count().alias("count"))
    if workload == "mean":
        return read(key=text, value=daft.DataType.float64()).groupby("key").agg(value.mean())
    groups = read(key=text, value=daft.DataType.int64()).groupby("key").agg(value.list_agg())
    middle = ((value.list_count().cast(daft.DataType.int64()) - 1) // 2).cast(daft.DataType.int64())
    return groups.select("key", value.list_sort().get(middle))


def run(engine: str, case: Case, folder: str, output: str) -> None:
    """Run one workload."""
    daft.set_runner_native(num_threads=WORKERS)
    written = _query(case.workload, files_in(folder)[0]).write_csv(output, header=False)
    for number, path in enumerate(written.to_pydict()["path"]):
        os.rename(path.removeprefix("file://"), f"{output}/part-{number:05}")


if __name__ == "__main__":
    serve(run)
