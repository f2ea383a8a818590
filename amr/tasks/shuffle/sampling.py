"""Plans "range", "balanced" and "spread" from a sample taken across the whole input.

The head of sorted input misleads, so every part of the input stands in the sample. Nothing that the
sample does is counted. If a few large records make its bytes unsure, a larger one is taken.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from amr.model.context import Pulse, entered
from amr.model.errors import TaskError
from amr.model.job import JoinReducer
from amr.model.stores import Chunk, Split
from amr.records.arrays import Numbers, lengths_of
from amr.records.batch import Batch
from amr.records.grouping import sort
from amr.records.values.columns import Values
from amr.schedule.tasks import Kind, Task
from amr.tasks.map.encoding import batch_of
from amr.tasks.map.mapping import Mapping
from amr.tasks.shuffle.partition import ByRange, Partitioner
from amr.tasks.shuffle.placement import LARGE_TIMES_USUAL, Sample, place
from amr.tasks.shuffle.sides import are_left
from amr.tasks.stage import Stage, Tally

_PROBES = 256
_PROBE_BYTES = 1 << 13
_MOST_SPLITS = 512
_RECORDS = 60_000
_RECORDS_TO_BALANCE = 150_000
"""With `_RECORDS`, chance alone can put one of eight reducers 5% above the mean."""
_MOST_SAMPLE_BYTES = 1 << 24
_USUAL_KEY_BYTES = 64
"""A key crosses the wire once for many values, so only its bytes past these count for a record."""
_BYTES_ERROR = 0.02
_MOST_EFFORT = 32
_FEW_SIGHTINGS = 8
_JOINS_FULL_SAMPLE_REDUCERS = 16


def plan_partitioner(
    stage: Stage, splits: Sequence[Split], pulse: Pulse, attempt: int = 1
) -> Partitioner:
    """Return the partitioner that every attempt of the stage will use."""
    options = stage.options
    sampler = _Sampler(replace(stage, options=replace(options, trace=False)), pulse, attempt)
    rows = sampler.rows(splits)
    if rows is None:
        return ByRange([])
    if options.partition != "range" and (effort := _effort(rows, options.reducers)) > 2:
        rows = sampler.rows(splits, effort) or rows
    sample = _by_key(rows)
    if stage.combines:
        tables = min(len(splits), options.mappers if stage.pools_splits else len(splits))
        records = np.minimum(sample.records, tables * sample.records.min())
        size_bytes = sample.size_bytes * records / sample.records
        sample = replace(sample, records=records, size_bytes=size_bytes)
    if options.partition == "range":
        return _ranges(sample, options.reducers)
    return place(sample, options.reducers, may_share=options.partition == "spread")


@dataclass
class _Sampler:
    """Maps parts of the input.

    It gives a row for each pair. Its weight is how many pairs it stands for, and its value is its
    size in bytes and whether "spread" may deal it out.
    """

    stage: Stage
    pulse: Pulse
    attempt: int
    _first_weights: dict[int, float] = field(default_factory=dict)

    def rows(self, splits: Sequence[Split], effort: float = 1) -> Batch | None:
        """Return a sample. A second call takes one that is `effort` times as large."""
        rng = random.Random(0)
        chosen = list(enumerate(splits))
        if len(chosen) > _MOST_SPLITS:
            chosen = rng.sample(chosen, _MOST_SPLITS)
        total_bytes = sum(split.size_bytes for _, split in chosen)
        # A join samples unasked, and on few reducers a part of the usual sample finds its hot keys.
        is_join = isinstance(self.stage.job.reduce, JoinReducer)
        scale = min(1, self.stage.options.reducers / _JOINS_FULL_SAMPLE_REDUCERS) if is_join else 1
        parts: list[Batch] = []
        thinning, held_bytes = 1, 0
        for index, split in chosen:
            share = split.size_bytes / total_bytes if total_bytes else 1 / len(chosen)
            for rows in self._of_split(index, split, share * scale, effort, rng):
                parts.append(_thinner(rows, thinning, rng))
                held_bytes += parts[-1].size_bytes
                if held_bytes > _MOST_SAMPLE_BYTES:
                    parts = [_thinner(Batch.concat(parts), 2, rng)]
                    thinning, held_bytes = 2 * thinning, parts[0].size_bytes
        return Batch.concat(parts) if any(map(len, parts)) else None

    def _of_split(
        self, index: int, split: Split, share: float, effort: float, rng: random.Random
    ) -> Iterator[Batch]:
        stage, tally = self.stage, Tally()
        count = max(1, round(_PROBES * share))
        probes = stage.source.probes(split, count, int(_PROBE_BYTES * effort))
        probed_bytes = sum(probe.size_bytes for probe in probes)
        weight = split.size_bytes / probed_bytes if probed_bytes else 1
        mapping = Mapping(stage, tally, self.pulse)
        scope = stage.scope(Task(Kind.MAP, index), self.attempt, split.path, tally, self.pulse)
        # A map that needs the records before may fail on a sample alone. The run will tell.
        with entered(scope), suppress(TaskError):
            chunks = (chunk for probe in probes for chunk in mapping.chunks(probe))
            kept: Iterable[Chunk]
            if index in self._first_weights:
                stride = max(1, int(self._first_weights[index] / effort / weight))
                kept = _pick(chunks, stride, rng)
            else:
                most = _RECORDS_TO_BALANCE if stage.options.partition == "balanced" else _RECORDS
                kept, stride = _thinned(chunks, max(100, int(most * share)), rng)
                self._first_weights[index] = weight * stride
            for output in mapping.run(iter(kept)):
                batch = batch_of(output, mapping.near)
                sizes = np.diff(batch.values.bytes_before_each(np.arange(len(batch) + 1)))
                sizes += np.maximum(lengths_of(batch.keys) - _USUAL_KEY_BYTES, 0)
                is_join = isinstance(stage.job.reduce, JoinReducer)
                divisible = are_left(batch) if is_join else np.ones(len(batch), np.int64)
                values = Values.record([Values.of(pa.array(part)) for part in (sizes, divisible)])
                yield Batch(batch.keys, values, weights=np.full(len(batch), 1.0 * weight * stride))


def _are_large(sizes: Numbers) -> Numbers:
    return sizes > LARGE_TIMES_USUAL * float(np.median(sizes))


def _effort(rows: Batch, reducers: int) -> float:
    """Return how many times as large a sample would give a reducer's bytes within `_BYTES_ERROR`.

    Only large records count, since a few of those can decide the bytes.
    """
    sizes, weights = rows.values.arrays[0].to_numpy(), rows.row_weights
    variance = (weights * (weights - 1) * sizes * sizes)[_are_large(sizes)].sum()
    return float(min(variance * reducers / (_BYTES_ERROR * (weights @ sizes)) ** 2, _MOST_EFFORT))


def _thinner(rows: Batch, stride: int, rng: random.Random) -> Batch:
    """Let one row stand for `stride` of them. The few largest stay, and stand for themselves."""
    if stride == 1 or not len(rows):
        return rows
    factors, sizes = np.zeros(len(rows)), rows.values.arrays[0].to_numpy()
    factors[_every(stride, len(rows), rng)] = stride
    factors[_are_large(sizes) & (sizes > np.quantile(sizes, 1 - 1 / (8 * stride)))] = 1
    return replace(rows, weights=rows.row_weights * factors).take(np.flatnonzero(factors))


def _by_key(rows: Batch) -> Sample:
    sizes, divisible = (array.to_numpy() for array in rows.values.arrays)
    weighted = [Values.of(pa.array(part * rows.row_weights)) for part in (sizes, divisible)]
    keys = sort(replace(rows, values=Values.record(weighted)))
    size_bytes, dealt = (
        np.add.reduceat(a.to_numpy(), keys.bounds[:-1]) for a in keys.values.arrays
    )
    records = keys.row_weights
    sightings = keys.row_sizes
    return Sample(
        keys=keys.keys,
        records=records,
        size_bytes=size_bytes,
        divisible=dealt / records,
        is_sure=(sightings > _FEW_SIGHTINGS) | (records < 1.5 * sightings),
        usual_bytes=float(np.median(sizes)),
    )


def _every(stride: int, count: int, rng: random.Random) -> Numbers:
    """Pick one row from each stretch. A fixed stride could fall in step with the input."""
    starts = np.arange(0, count, stride)
    rows = starts + np.random.default_rng(rng.getrandbits(32)).integers(stride, size=len(starts))
    return rows[rows < count]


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


def _ranges(sample: Sample, reducers: int) -> ByRange:
    """Cut between distinct keys, sharing out what is left, so a hot key spoils only one cut."""
    before = np.concatenate([[0], np.cumsum(sample.records)])
    points, row = [], 0
    for left in range(reducers, 1, -1):
        goal = before[row] + (before[-1] - before[row]) / left
        above = int(before.searchsorted(goal))
        nearest = above - 1 if goal - before[above - 1] < before[above] - goal else above
        row = max(nearest, row + 1)
        if row >= len(sample.keys):
            break
        points.append(sample.keys[row].as_py())
    return ByRange(points)
