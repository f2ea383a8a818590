"""The main workloads by hand: a `multiprocessing.Pool` over byte ranges, merged in the parent."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from multiprocessing import Pool
from typing import Any

from scripts.benchmark.cases import WORKERS, Case
from scripts.benchmark.child import files_in, serve, write_lines
from scripts.benchmark.functions import as_text, median

_BLOCK_BYTES = 1 << 20

Span = tuple[str, int, int]


def _blocks(span: Span) -> Iterator[str]:
    """Yield blocks of the whole lines that start within a byte range."""
    path, start, end = span
    with open(path, "rb") as file:
        if start:
            file.seek(start - 1)
            file.readline()
        while (left := end - file.tell()) > 0:
            block = file.read(min(left, _BLOCK_BYTES))
            yield (block if block.endswith(b"\n") else block + file.readline()).decode()


def _lines(span: Span) -> Iterator[str]:
    return chain.from_iterable(map(str.splitlines, _blocks(span)))


def _count(span: Span) -> Counter[str]:
    return Counter(chain.from_iterable(map(str.split, _blocks(span))))


def _sums(span: Span) -> dict[str, list[float]]:
    states: dict[str, list[float]] = defaultdict(lambda: [0.0, 0])
    for line in _lines(span):
        key, value = line.split(",")
        state = states[key]
        state[0] += float(value)
        state[1] += 1
    return dict(states)


def _groups(span: Span) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for line in _lines(span):
        key, value = line.split(",")
        groups[key].append(int(value))
    return groups


def _sort(span: Span) -> list[str]:
    return sorted(_lines(span))


def _output_lines(workload: str | None, pool: Any, spans: list[Span]) -> Iterator[str]:
    if workload == "sort":
        return iter(sorted(chain.from_iterable(pool.map(_sort, spans))))
    if workload == "wordcount":
        counts, *others = pool.map(_count, spans)
        for other in others:
            counts.update(other)
        return map(as_text, counts.items())
    merged, *others = pool.map(_sums if workload == "mean" else _groups, spans)
    for other in others:
        for key, values in other.items():
            merged.setdefault(key, []).extend(values)
    if workload == "mean":
        return (f"{key}\t{sum(both[::2]) / sum(both[1::2])}" for key, both in merged.items())
    return map(as_text, chain.from_iterable(map(median, merged, merged.values())))


def run(engine: str, case: Case, folder: str, output: str) -> None:
    """Run one workload."""
    (path,) = files_in(folder)
    size = os.path.getsize(path)
    spans = [(path, size * i // WORKERS, size * (i + 1) // WORKERS) for i in range(WORKERS)]
    with Pool(WORKERS) as pool:
        write_lines(_output_lines(case.workload, pool, spans), output)


if __name__ == "__main__":
    serve(run)
