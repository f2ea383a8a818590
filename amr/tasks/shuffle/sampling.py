"""Plans "range", "balanced" and "spread" from a sample taken across the whole input.

The head of sorted input misleads, so every part of the input stands in the sample. Nothing that the
sample does is counted.
"""

import heapq
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from amr.model.context import Pulse, entered
from amr.model.errors import TaskError
from amr.model.stores import Chunk, Split
from amr.records.arrays import Numbers
from amr.records.batch import Batch
from amr.records.grouping import sort
from amr.records.values.columns import Values
from amr.tasks.map.encoding import batch_of
from amr.tasks.map.mapping import Mapping
from amr.tasks.shuffle.partition import ByRange, ByWeight, Partitioner
from amr.tasks.stage import Stage, Tally

_PROBES = 256
_PROBE_BYTES = 1 << 13
_MOST_SPLITS = 512
_RECORDS = 60_000
_MOST_SAMPLE_BYTES = 1 << 24
_KEYS_PLACED = 2000
_SLOTS_PER_REDUCER = 128
_SHARED_ABOVE_MEAN_LOAD = 0.1


@dataclass(frozen=True)
class _Sample:
    """Distinct keys in order, each with about how many of its records will reach a reducer."""

    batch: Batch
    weights: Numbers


def plan_partitioner(
    stage: Stage, splits: Sequence[Split], pulse: Pulse, attempt: int = 1
) -> Partitioner:
    """Return the partitioner that every attempt of the stage will use."""
    options = stage.options
    untraced = replace(stage, options=replace(options, trace=False))
    batch = _sample_keys(untraced, splits, pulse, attempt)
    if batch is None:
        return ByRange([])
    weights = batch.row_weights
    if stage.combines:
        tables = min(len(splits), options.mappers if stage.pools_splits else len(splits))
        weights = np.minimum(weights, tables * weights.min())
    planners: dict[object, Callable[[_Sample, int], Partitioner]] = {
        "range": _ranges,
        "balanced": partial(_placement, may_share=False),
        "spread": partial(_placement, may_share=True),
    }
    return planners[options.partition](_Sample(batch, weights), options.reducers)


def _sample_keys(stage: Stage, splits: Sequence[Split], pulse: Pulse, attempt: int) -> Batch | None:
    rng = random.Random(0)
    chosen = list(enumerate(splits))
    if len(chosen) > _MOST_SPLITS:
        chosen = rng.sample(chosen, _MOST_SPLITS)
    total_bytes = sum(split.size_bytes for _, split in chosen)
    parts: list[Batch] = []
    thinning, held_bytes = 1, 0
    for index, split in chosen:
        share = split.size_bytes / total_bytes if total_bytes else 1 / len(chosen)
        probes = stage.source.probes(split, max(1, round(_PROBES * share)), _PROBE_BYTES)
        probed_bytes = sum(probe.size_bytes for probe in probes)
        tally = Tally()
        mapping = Mapping(stage, tally, pulse)
        scope = stage.scope(f"map-{index}", attempt, split.path, tally, pulse)
        # A map that needs the records before may fail on a sample alone. The run will tell.
        with entered(scope), suppress(TaskError):
            chunks = (chunk for probe in probes for chunk in mapping.chunks(probe))
            kept, stride = _thinned(chunks, max(100, int(_RECORDS * share)), rng)
            weight = stride * (split.size_bytes / probed_bytes if probed_bytes else 1)
            for output in mapping.run(iter(kept)):
                batch = batch_of(output, mapping.near)
                parts.append(
                    _keys_only(batch, weight * thinning, _every(thinning, len(batch), rng))
                )
                held_bytes += parts[-1].size_bytes
                if held_bytes > _MOST_SAMPLE_BYTES:
                    whole = Batch.concat(parts)
                    parts = [_keys_only(whole, 2 * whole.row_weights, _every(2, len(whole), rng))]
                    thinning, held_bytes = 2 * thinning, parts[0].size_bytes
    return sort(Batch.concat(parts)) if any(map(len, parts)) else None


def _every(stride: int, count: int, rng: random.Random) -> Numbers:
    """Pick one row from each stretch. A fixed stride could fall in step with the input."""
    starts = np.arange(0, count, stride)
    rows = starts + np.random.default_rng(rng.getrandbits(32)).integers(stride, size=len(starts))
    return rows[rows < count]


def _keys_only(batch: Batch, weights: float | Numbers, rows: Numbers) -> Batch:
    spelled = np.broadcast_to(np.asarray(weights, np.float64), len(batch))
    return Batch(batch.keys, Values.of(pa.nulls(len(batch))), weights=spelled).take(rows)


def _thinned(chunks: Iterator[Chunk], most: int, rng: random.Random) -> tuple[list[Chunk], int]:
    """Keep up to `most` records, evenly from all chunks, and say how many each stands for."""
    kept: list[Chunk] = []
    stride, count, size_bytes = 1, 0, 0
    for chunk in chunks:
        kept += _pick([chunk], stride, rng)
        count += len(chunk.records) // stride
        size_bytes += chunk.size_bytes // stride
        while count > most or (size_bytes > _MOST_SAMPLE_BYTES and count > 100):
            kept = list(_pick(kept, 2, rng))
            stride, count, size_bytes = 2 * stride, count // 2, size_bytes // 2
    return kept, stride


def _pick(chunks: Iterable[Chunk], stride: int, rng: random.Random) -> Iterator[Chunk]:
    for chunk in chunks:
        if stride == 1:
            yield chunk
        elif rows := _every(stride, len(chunk.records), rng).tolist():
            given = chunk.records
            records = [given[row] for row in rows] if isinstance(given, list) else given.take(rows)
            yield Chunk(records, partial(_place_of_row, chunk.place, rows))


def _place_of_row(place: Callable[[int], str], rows: list[int], index: int) -> str:
    return place(rows[index])


def _ranges(sample: _Sample, reducers: int) -> ByRange:
    """Cut between distinct keys, sharing out what is left, so a hot key spoils only one cut."""
    before = np.concatenate([[0], np.cumsum(sample.weights)])
    points, row = [], 0
    for left in range(reducers, 1, -1):
        goal = before[row] + (before[-1] - before[row]) / left
        above = int(before.searchsorted(goal))
        nearest = above - 1 if goal - before[above - 1] < before[above] - goal else above
        row = max(nearest, row + 1)
        if row >= len(sample.batch):
            break
        points.append(sample.batch.key_at(row))
    return ByRange(points)


def _placement(sample: _Sample, reducers: int, may_share: bool) -> ByWeight:
    """Give the heaviest key to the lightest reducer, again and again; then the slots likewise."""
    weights = sample.weights
    heaviest = np.argsort(-weights, kind="stable")[:_KEYS_PLACED]
    # A key seen just once in a partial sample says nothing about its own weight.
    if len(weights) > _KEYS_PLACED or (weights.min() > 1 and np.ptp(weights) > 0):
        heaviest = heaviest[weights[heaviest] > weights.min()]
    share_above = max(reducers, _SHARED_ABOVE_MEAN_LOAD * weights.sum() / reducers)
    loads = [(0.0, reducer) for reducer in range(reducers)]

    def place(weight: float) -> int:
        load, reducer = loads[0]
        heapq.heapreplace(loads, (load + weight, reducer))
        return reducer

    placed, shared = {}, []
    keys = sample.batch.keys.take(heaviest).to_pylist()
    for key, weight in zip(keys, weights[heaviest].tolist(), strict=True):
        if may_share and weight > share_above:
            shared.append(key)
            weight = 1
        placed[key] = place(weight)
    slots = _SLOTS_PER_REDUCER * reducers
    slot_weight = max(weights.sum() - weights[heaviest].sum(), 1) / slots
    return ByWeight(placed, [place(slot_weight) for _ in range(slots)], shared)
