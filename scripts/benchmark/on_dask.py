"""The cases on dask.bag, with its process scheduler.

Its manual advises `foldby` over `groupby`, so even whole groups are gathered with `foldby`.
"""

# mypy: disable-error-code="no-untyped-call, attr-defined"
import csv
import json
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import add, iadd, itemgetter
from typing import Any

import dask
import dask.bag as db

from scripts.benchmark import functions as f
from scripts.benchmark.cases import FEW_FILES, WORKERS, Case, Fold, Step
from scripts.benchmark.child import Figures, files_in, in_memory, serve


def _text(path: str) -> Any:
    # A partition per worker is fastest: each one's table crosses to another process to be merged.
    return db.read_text(path, blocksize=os.path.getsize(path) // WORKERS + 1)


def _parquet_records(path: str) -> Iterator[dict[str, Any]]:
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile(path).iter_batches(columns=["user", "price"], use_threads=False):
        yield from batch.to_pylist()


def _csv_records(path: str) -> Iterator[dict[str, str]]:
    with open(path, newline="") as file:
        yield from csv.DictReader(file)


def _write_parquet(pairs: list[f.Pair], path: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {"key": [pair[0] for pair in pairs], "value": [pair[1] for pair in pairs]}
    pq.write_table(pa.table(columns), path)


def _read(case: Case, folder: str) -> Any:
    assert case.data is not None
    paths = files_in(folder)
    if case.with_paths:
        lines = db.read_text(paths, files_per_partition=len(paths) // WORKERS, include_path=True)
        return lines.map(itemgetter(1, 0))
    if len(paths) == 1:
        return _text(paths[0])
    if case.data.format == "parquet":
        return db.from_sequence(paths, npartitions=WORKERS).map(_parquet_records).flatten()
    if case.data.format == "csv" and len(paths) > FEW_FILES:
        return db.from_sequence(paths, npartitions=WORKERS).map(_csv_records).flatten()
    if case.data.format == "csv":
        return db.read_text(paths).map_partitions(f.csv_records)
    lines = db.read_text(paths, files_per_partition=len(paths) // WORKERS)
    return lines.map(json.loads) if case.data.format == "jsonl" else lines


def _append(values: list[Any], pair: f.Pair) -> list[Any]:
    values.append(pair[1])
    return values


def _step(records: Any, step: Step) -> Any:
    pairs = records.map(step.map).flatten()
    reduce, order_by = step.reduce, step.order_by
    if reduce == "sum":
        return pairs.foldby(0, lambda total, pair: total + pair[1], 0, add)
    if isinstance(reduce, Fold):
        start, add_value = reduce.start, reduce.add

        def fold(state: Any, pair: f.Pair) -> Any:
            return start(pair[1]) if state is None else add_value(state, pair[1])

        return pairs.foldby(0, fold, None, reduce.merge).starmap(reduce.finish).flatten()
    if not callable(reduce):
        return pairs
    groups = pairs.foldby(0, _append, list, iadd)
    if order_by:
        groups = groups.starmap(lambda key, values: (key, sorted(values, key=order_by)))
    return groups.starmap(reduce).flatten()


def _add_reading(state: tuple[float, int], fields: list[str]) -> tuple[float, int]:
    return state[0] + float(fields[1]), state[1] + 1


def _pairs(records: Any, case: Case) -> Any:
    match case.workload:
        case "wordcount":
            return records.map(str.split).flatten().frequencies()
        case "mean":
            states = records.map(lambda line: line.split(",")).foldby(
                0, _add_reading, (0.0, 0), lambda a, b: (a[0] + b[0], a[1] + b[1])
            )
            return states.starmap(lambda key, state: (key, state[0] / state[1]))
    for step in case.peer_steps():
        records = _step(records, step)
    return records


def _join(folder: str) -> Any:
    users = db.read_text(f"{folder}/users.txt").map(lambda line: line.split(","))
    sales = _text(f"{folder}/sales.txt").map(lambda line: line.split(","))
    matches = sales.join(users, itemgetter(0))
    return matches.starmap(lambda user, sale: (user[0], (int(user[1]), int(sale[2]))))


def _join_patents(folder: str) -> Any:
    patents = db.read_text(f"{folder}/patents").map(lambda line: itemgetter(0, 4)(line.split(";")))
    citations = _text(f"{folder}/citations").map(lambda line: line.rstrip().split(";"))
    matches = citations.join(patents, itemgetter(1), itemgetter(0))
    return matches.starmap(lambda patent, citation: (citation[0], patent))


def _merge(runs: Iterable[list[str]]) -> list[str]:
    # Python's sort finds the sorted runs and merges them, faster than heapq.merge does.
    return sorted(chain.from_iterable(runs))


def _write(pairs: Any, format: str, output: str) -> None:
    if format == "parquet":
        os.mkdir(output)
        write = dask.delayed(_write_parquet)
        parts = enumerate(pairs.to_delayed())
        dask.compute(*[write(part, f"{output}/part-{index}") for index, part in parts])
    elif format == "jsonl":
        pairs.map(f.as_record).map(json.dumps).to_textfiles(f"{output}/part-*")
    else:
        pairs.map(f.as_csv if format == "csv" else f.as_text).to_textfiles(f"{output}/part-*")


def run(engine: str, case: Case, folder: str, output: str) -> Figures | None:
    """Run one case."""
    # By default tasks go out six at a time, which would leave the second worker idle.
    dask.config.set(scheduler="processes", num_workers=WORKERS, chunksize=1)
    if case.output == "memory":
        return in_memory(
            lambda lines: _pairs(db.from_sequence(lines, npartitions=WORKERS), case).compute(),
            folder,
            output,
        )
    if case.workload == "sort":
        # A bag has no sort of its own.
        lines = _read(case, folder).map(str.rstrip).reduction(sorted, _merge, out_type=db.Bag)
        lines.to_textfiles(f"{output}/part-*")
    elif case.name == "join":
        _write(_join_patents(folder), case.output, output)
    else:
        pairs = _join(folder) if case.workload == "join" else _pairs(_read(case, folder), case)
        _write(pairs, case.output, output)
    return None


if __name__ == "__main__":
    serve(run)
