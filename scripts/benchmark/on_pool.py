"""The cases by hand, on a `multiprocessing.Pool` over byte ranges, with everything in memory.

In an everyday job both phases are parallel. Each worker folds its pairs into a dict and leaves a
pickled share of it for each reducer, so no data passes through the parent. Word count and the other
classic workloads have loops of their own, merged in the parent. The "floor" runs the map alone.
"""

import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, repeat, starmap
from multiprocessing import get_context
from operator import add, iadd
from typing import Any

from scripts.benchmark.cases import CASES, FEW_FILES, WORKERS, Case, Fold, Step
from scripts.benchmark.child import files_in, serve, write_lines
from scripts.benchmark.functions import Pair, as_text, median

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


def _shares(folder: str) -> list[list[Span]]:
    """Give each worker a range of each file or, of many files, some whole ones."""
    files = [(path, os.path.getsize(path)) for path in files_in(folder)]
    if len(files) > FEW_FILES:
        return [[(path, 0, size) for path, size in files[i::WORKERS]] for i in range(WORKERS)]
    return [
        [(path, size * i // WORKERS, size * (i + 1) // WORKERS) for path, size in files]
        for i in range(WORKERS)
    ]


def _records(case: Case, spans: list[Span]) -> Iterator[Any]:
    return chain.from_iterable(
        zip(repeat(span[0]), _lines(span)) if case.with_paths else _lines(span) for span in spans
    )


def _map_alone(name: str, spans: list[Span]) -> None:
    mapper = CASES[name].peer_steps()[0].map
    for record in _records(CASES[name], spans):
        for _ in mapper(record):
            pass


def _table(step: Step, records: Iterable[Any]) -> dict[Any, Any]:
    pairs = chain.from_iterable(map(step.map, records))
    table: dict[Any, Any]
    if step.reduce == "sum":
        table = defaultdict(int)
        for key, value in pairs:
            table[key] += value
    elif isinstance(step.reduce, Fold):
        table, start, add_value = {}, step.reduce.start, step.reduce.add
        for key, value in pairs:
            state = table.get(key)
            table[key] = start(value) if state is None else add_value(state, value)
    else:
        table = defaultdict(list)
        for key, value in pairs:
            table[key].append(value)
    return table


def _send(table: dict[Any, Any], prefix: str) -> None:
    shares: list[dict[Any, Any]] = [{} for _ in range(WORKERS)]
    for key, state in table.items():
        shares[hash(key) % WORKERS][key] = state  # Forked workers hash alike.
    for reducer, share in enumerate(shares):
        with open(f"{prefix}-{reducer}", "wb") as file:
            pickle.dump(share, file, pickle.HIGHEST_PROTOCOL)


def _receive(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


def _reduced(step: Step, paths: list[str]) -> Iterable[Pair]:
    reduce = step.reduce
    merge = reduce.merge if isinstance(reduce, Fold) else add if reduce == "sum" else iadd
    table, *others = map(_receive, paths)
    for other in others:
        for key, state in other.items():
            table[key] = merge(table[key], state) if key in table else state
    if step.order_by:
        for values in table.values():
            values.sort(key=step.order_by)
    finish = reduce.finish if isinstance(reduce, Fold) else reduce
    return (
        chain.from_iterable(starmap(finish, table.items())) if callable(finish) else table.items()
    )


def _phase(name: str, phase: int, worker: int, spans: list[Span], output: str) -> None:
    """Reduce what the phase before left, if any, and map the result for the next, if any."""
    steps = CASES[name].peer_steps()
    records: Iterable[Any] = _records(CASES[name], spans)
    if phase:
        sent = [f"{output}/_{phase - 1}-{mapper}-{worker}" for mapper in range(WORKERS)]
        records = _reduced(steps[phase - 1], sent)
    if phase < len(steps):
        _send(_table(steps[phase], records), f"{output}/_{phase}-{worker}")
    else:
        write_lines(map(as_text, records), output, worker)


def run(engine: str, case: Case, folder: str, output: str) -> None:
    """Run one case."""
    shares, steps = _shares(folder), case.peer_steps()
    os.mkdir(output)
    with get_context("fork").Pool(WORKERS) as pool:
        if engine == "floor":
            pool.starmap(_map_alone, [(case.name, spans) for spans in shares], 1)
        elif case.workload:
            write_lines(_output_lines(case.workload, pool, [span for (span,) in shares]), output)
        else:
            for phase in range(len(steps) + 1):
                tasks = [(case.name, phase, i, spans, output) for i, spans in enumerate(shares)]
                pool.starmap(_phase, tasks, 1)


if __name__ == "__main__":
    serve(run)
