"""Plans "balanced" and "spread": which reducer gets each heavy key, and each slot of the rest.

A load has two parts, records and bytes, each in units of a reducer's mean. Keys with large values
go first, by their bytes alone. Then the other heavy keys, heaviest first, and last the equal slots
into which all remaining keys are hashed. Each of those goes where it adds least to the sum of the
loads' squares, which evens out both parts. Where large values matter, bytes come before records:
no reducer is filled past a cap in bytes while another has room.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from amr.records.arrays import Array, Numbers
from amr.tasks.shuffle.partition import ByWeight

LARGE_TIMES_USUAL = 8
"""A record is large if it has this many times the median's bytes."""

_KEYS_PLACED = 2000
_SLOTS_PER_REDUCER = 128
_SHARED_ABOVE_MEAN_LOAD = 0.1
_BYTES_MATTER_ABOVE_MEAN_LOAD = 0.1
_CAP_OVER_BEST = 1.02
_MOST_SWAPS = 200


@dataclass(frozen=True)
class Sample:
    """Distinct keys in order, each with about how much of it will reach a reducer."""

    keys: Array
    records: Numbers
    size_bytes: Numbers
    divisible: Numbers
    """The share of its records that "spread" can deal out. A join's right records are copied."""
    is_sure: Numbers
    """False for a key that a partial sample saw just a few times, and so is likely to overrate."""
    usual_bytes: float
    """The median record's."""


def place(sample: Sample, reducers: int, may_share: bool) -> ByWeight:
    """Return the plan. With `may_share`, the heaviest keys are dealt out to all reducers."""
    records = sample.records
    weights = np.stack([part / part.sum() for part in (records, sample.size_bytes)], 1) * reducers
    is_large = sample.size_bytes > LARGE_TIMES_USUAL * sample.usual_bytes * records
    rows = np.argsort(-weights.max(axis=1), kind="stable")[:_KEYS_PLACED]
    rows = rows[sample.is_sure[rows] | is_large[rows]]
    slots = _SLOTS_PER_REDUCER * reducers
    slot = np.maximum(reducers - weights[rows].sum(axis=0), reducers / records.sum()) / slots

    heavy, divisible = weights[rows], sample.divisible[rows]
    is_shared = may_share & (records[rows] * divisible > reducers)
    is_shared &= heavy.max(axis=1) * divisible > _SHARED_ABOVE_MEAN_LOAD
    heavy[is_shared] = reducers / records.sum()  # Its own reducer only merges the shares.
    owners = np.zeros(len(rows), np.intp)
    is_large = is_large[rows] & ~is_shared
    owners[is_large] = _even_out(heavy[is_large, 1], reducers)
    loads = np.zeros((reducers, 2))
    np.add.at(loads, owners[is_large], heavy[is_large])

    cap = np.inf
    if loads[:, 1].sum() > _BYTES_MATTER_ABOVE_MEAN_LOAD:
        mean = (heavy[:, 1].sum() + slot[1] * slots) / reducers
        cap = _CAP_OVER_BEST * max(mean, loads[:, 1].max(), heavy[:, 1].max())
    for row in np.flatnonzero(~is_large):
        has_room = loads[:, 1] + heavy[row, 1] <= cap
        costs = np.where(has_room, loads @ heavy[row], np.inf) if has_room.any() else loads[:, 1]
        owners[row] = costs.argmin()
        loads[owners[row]] += heavy[row]

    keys = sample.keys.take(rows)
    return ByWeight(
        placed=dict(zip(keys.to_pylist(), owners.tolist(), strict=True)),
        slot_owners=_fill(loads, slot, slots, cap),
        shared=keys.filter(is_shared).to_pylist(),
    )


def _even_out(sizes: Numbers, reducers: int) -> Numbers:
    """Give the largest to the lightest reducer, again and again. Then swap while that helps."""
    owners, loads = np.zeros(len(sizes), np.intp), np.zeros(reducers)
    for item in np.argsort(-sizes, kind="stable"):
        owners[item] = loads.argmin()
        loads[owners[item]] += sizes[item]
    for _ in range(min(len(sizes), _MOST_SWAPS)):
        top = loads.argmax()
        own = np.flatnonzero(owners == top)[:_MOST_SWAPS]
        moved = sizes[own, None] - sizes
        peaks = np.maximum(loads[top] - moved, loads[owners] + moved)
        if peaks.min() > 0.999 * loads[top]:
            break
        mine, theirs = np.unravel_index(peaks.argmin(), peaks.shape)
        owners[own[mine]], owners[theirs] = owners[theirs], top
        loads = np.bincount(owners, sizes, reducers).astype(np.float64)
    return owners


def _fill(loads: Numbers, slot: Numbers, slots: int, cap: float) -> list[int]:
    """Return the owner of each slot, by the rule for keys. A heap serves, as all weigh the same."""
    step, slot_bytes = float(slot @ slot), float(slot[1])

    def entry(cost: float, size: float, reducer: int) -> tuple[float, float, float, int]:
        return max(size + slot_bytes - cap, 0), cost, size, reducer

    heap = sorted(map(entry, (loads @ slot).tolist(), loads[:, 1].tolist(), range(len(loads))))
    owners = []
    for _ in range(slots):
        _, cost, size, reducer = heap[0]
        heapq.heapreplace(heap, entry(cost + step, size + slot_bytes, reducer))
        owners.append(reducer)
    return owners
