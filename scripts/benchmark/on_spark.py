"""The cases on PySpark's RDDs.

One warmed-up session serves them all, so start-up is left out: a line of JSON on standard input
names a case, and a line of JSON answers with its seconds.
"""

import json
import sys
import time
from operator import add
from typing import Any

from pyspark.sql import SparkSession

from scripts.benchmark import functions as f
from scripts.benchmark.cases import CASES, FEW_FILES, WORKERS, Case, Fold, Step
from scripts.benchmark.child import Figures, files_in, in_memory


def _reading(line: str) -> tuple[str, float]:
    key, value = line.split(",")
    return key, float(value)


def _field(line: str, index: int) -> tuple[str, int]:
    fields = line.split(",")
    return fields[0], int(fields[index])


def _read(spark: Any, case: Case, folder: str) -> Any:
    assert case.data is not None
    if case.data.format == "parquet":
        return spark.read.parquet(folder).select("user", "price").rdd
    if case.with_paths:
        text = spark.sparkContext.textFile
        paths = files_in(folder)
        pieces = WORKERS if len(paths) <= FEW_FILES else 1
        named = [text(path, pieces).map(lambda line, path=path: (path, line)) for path in paths]
        lines = spark.sparkContext.union(named)
        return lines if len(paths) <= FEW_FILES else lines.coalesce(WORKERS)
    lines = spark.sparkContext.textFile(folder, WORKERS)
    if case.job:
        return lines
    if case.data.format == "csv":
        return lines.mapPartitions(f.csv_records)
    if case.data.format == "jsonl":
        return lines.map(json.loads)
    return lines.coalesce(WORKERS) if case.data.files > FEW_FILES else lines


def _step(records: Any, step: Step, reducers: int) -> Any:
    pairs = records.flatMap(step.map)
    reduce, order_by = step.reduce, step.order_by
    if reduce == "sum":
        return pairs.reduceByKey(add, reducers)
    if isinstance(reduce, Fold):
        states = pairs.combineByKey(reduce.start, reduce.add, reduce.merge, reducers)
        return states.flatMap(lambda pair: reduce.finish(*pair))
    if not callable(reduce):
        return pairs
    groups = pairs.groupByKey(reducers)
    if order_by:
        groups = groups.mapValues(lambda values: sorted(values, key=order_by))
    return groups.flatMap(lambda group: reduce(*group))


def _pairs(records: Any, case: Case) -> Any:
    match case.workload:
        case "wordcount":
            return records.flatMap(f.words).reduceByKey(add, case.reducers)
        case "mean":
            states = records.map(_reading).combineByKey(
                lambda value: (value, 1),
                lambda state, value: (state[0] + value, state[1] + 1),
                lambda a, b: (a[0] + b[0], a[1] + b[1]),
                case.reducers,
            )
            return states.mapValues(lambda state: state[0] / state[1])
    for step in case.peer_steps():
        records = _step(records, step, case.reducers)
    return records


def _write(pairs: Any, format: str, output: str) -> None:
    if format == "parquet":
        pairs.toDF("key string, value long").write.parquet(output)
    elif format == "jsonl":
        pairs.map(f.as_record).map(json.dumps).saveAsTextFile(output)
    else:
        pairs.map(f.as_csv if format == "csv" else f.as_text).saveAsTextFile(output)


def run(spark: Any, case: Case, folder: str, output: str) -> Figures:
    """Run one case, and return its seconds."""
    context = spark.sparkContext
    if case.output == "memory":
        return in_memory(
            lambda lines: _pairs(context.parallelize(lines, WORKERS), case).collect(),
            folder,
            output,
        )
    start_s = time.perf_counter()
    if case.workload == "sort":
        lines = _read(spark, case, folder)
        lines.sortBy(lambda line: line, numPartitions=case.reducers).saveAsTextFile(output)
    elif case.workload == "join":
        users = context.textFile(f"{folder}/users.txt", WORKERS).map(lambda line: _field(line, 1))
        sales = context.textFile(f"{folder}/sales.txt", WORKERS).map(lambda line: _field(line, 2))
        _write(users.join(sales, case.reducers), case.output, output)
    else:
        _write(_pairs(_read(spark, case, folder), case), case.output, output)
    return {"seconds": time.perf_counter() - start_s}


def main(scratch: str) -> None:
    """Start a session on the loopback interface, then serve cases until standard input ends."""
    spark = (
        SparkSession.builder.master(f"local[{WORKERS}]")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.memory", "2g")
        .config("spark.python.worker.memory", "2g")
        .config("spark.driver.extraJavaOptions", f"-Djava.io.tmpdir={scratch}")
        .config("spark.local.dir", scratch)
        .config("spark.sql.warehouse.dir", f"{scratch}/warehouse")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    # Python workers, the shuffle and the Parquet code all start lazily; that is start-up too.
    sums = spark.sparkContext.parallelize([("a", 1), ("b", 2)], WORKERS).reduceByKey(add)
    for format in ("text", "parquet"):
        _write(sums, format, f"{scratch}/warm-{format}")
    spark.read.parquet(f"{scratch}/warm-parquet").rdd.count()
    print("{}", flush=True)
    for request in sys.stdin:
        name, folder, output = json.loads(request)
        print(json.dumps(run(spark, CASES[name], folder, output)), flush=True)
    spark.stop()


if __name__ == "__main__":
    main(sys.argv[1])
