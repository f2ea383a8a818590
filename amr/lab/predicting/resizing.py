"""A recorded workload at another input size, or on other numbers of mappers and reducers.

A report leaves some things open: how much of a task's time is a fixed cost, whether the input could
be cut more finely, whether two heavy keys would meet on one reducer. So there are two workloads:
one with each question answered kindly, and one unkindly. If their times are close, the answers do
not matter, and the prediction is their mean.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from amr.cluster.sharing import Floats
from amr.lab.predicting.replay import Split, Workload
from amr.model.settings.options import Options
from amr.report.shape import Fields

_FIXED_S = 0.002
"""The most that a task takes with no input, unless the job has code of its own to set up."""
_COLD_S = 0.015
"""The most that a fresh process adds to its first task, on the real clock."""
_SEGMENT_END_S = 25e-6
_SPLITS_PER_MAPPER = 6
_MOST_SEGMENTS = 100_000
_SPILL_SLOWDOWN = 1.5
_GROUP_IN_RECORDS = 20
"""A reducer's work for a group may be that for so many records."""


def resized(
    recorded: Workload, stage: Fields, target: Options, scale: float, *, kindly: bool
) -> Workload:
    """Return the workload on the target, with every doubt settled for it or against it."""
    shares = None
    if target.reducers != stage["options"]["reducers"]:
        shares = _shares(stage, target.reducers, kindly)
    splits = _splits(recorded, stage, target, scale, kindly)
    if shares is not None:
        splits = [split._replace(shares=shares) for split in splits]
    reduces_s = _reduces_s(recorded, stage, target, scale, shares, kindly)
    growth = _growth_of_bytes(recorded, stage, target, scale, len(splits), kindly)
    splits = [
        s._replace(task_bytes=s.task_bytes * growth, closing_bytes=s.closing_bytes * growth)
        for s in splits
    ]
    if not kindly:  # More segments than were recorded have a fixed cost at both ends.
        sending_s = _SEGMENT_END_S * target.reducers
        splits = [s._replace(closing_s=s.closing_s + sending_s) for s in splits]
        reduces_s = reduces_s + _SEGMENT_END_S * (
            target.mappers if recorded.pools_splits else len(splits)
        )
    return replace(recorded, splits=splits, reduces_s=reduces_s.tolist())


def _growth_of_bytes(
    recorded: Workload, stage: Fields, target: Options, scale: float, splits: int, kindly: bool
) -> float:
    """Return the factor for the bytes beyond `scale`. Headers go with the number of segments."""
    counters, before = stage["counters"], len(recorded.splits)
    sent_bytes = sum(split.task_bytes + split.closing_bytes for split in recorded.splits)
    if not sent_bytes:
        return 1.0
    senders = (min if kindly else max)(before, before * scale, splits)
    if recorded.pools_splits:
        before = senders = target.mappers
    elif stage["options"]["split_size"]:
        senders = before * scale
    records = max(1, counters["shuffle_records"])

    def segments(places: float, records: float) -> float:
        return -places * math.expm1(-records / places)  # Some get no record.

    more = segments(max(senders, 1) * target.reducers, records * scale)
    more /= scale * segments(before * stage["options"]["reducers"], records)
    headers = max(0.0, 1 - counters["shuffle_raw_bytes"] / sent_bytes)
    return float(1 - headers + headers * more)


def _fixed_s(stage: Fields, seconds: Sequence[float]) -> float:
    """Return the most that a task may take with no input."""
    return min(seconds, default=0.0) if stage["replay"].get("sets_up") else _FIXED_S


def _splits(
    recorded: Workload, stage: Fields, target: Options, scale: float, kindly: bool
) -> list[Split]:
    splits = list(recorded.splits)
    if not splits or (scale == 1 and target.mappers == stage["options"]["mappers"]):
        return splits
    cold_s = _COLD_S * stage["timing"]["map"]["workers"] * (stage["clock"] == "real")
    total_s = sum(split.task_s + split.closing_s for split in splits)
    fixed_s = _fixed_s(stage, [split.task_s for split in splits])
    kept = max(0.0, 1 - (cold_s + fixed_s * len(splits)) / (total_s or 1)) if kindly else 1.0
    copies = math.ceil(scale)
    if not kindly and len(splits) * copies <= _SPLITS_PER_MAPPER * target.mappers:
        return [_times(split, scale / copies, kept) for split in splits] * copies
    sizes = [split.task_bytes + split.closing_bytes for split in splits]
    whole = Split(
        size_bytes=sum(split.size_bytes for split in splits),
        task_s=sum(split.task_s for split in splits),
        task_bytes=sum(split.task_bytes for split in splits),
        closing_s=sum(split.closing_s for split in splits),
        closing_bytes=sum(split.closing_bytes for split in splits),
        shares=np.average([split.shares for split in splits], axis=0, weights=np.add(sizes, 1e-9)),
    )
    each = _MOST_SEGMENTS // (target.mappers * max(1, target.reducers))
    count = target.mappers * min(max(each, 1), _SPLITS_PER_MAPPER * (4 if kindly else 1))
    one = _times(whole, scale / count, kept)
    return [one._replace(task_s=one.task_s + fixed_s * (not kindly))] * count


def _times(split: Split, factor: float, kept: float) -> Split:
    return split._replace(
        size_bytes=round(split.size_bytes * factor),
        task_s=split.task_s * factor * kept,
        task_bytes=split.task_bytes * factor,
        closing_s=split.closing_s * factor * kept,
        closing_bytes=split.closing_bytes * factor,
    )


def _reduces_s(
    recorded: Workload,
    stage: Fields,
    target: Options,
    scale: float,
    shares: Floats | None,
    kindly: bool,
) -> Floats:
    counters = stage["counters"]
    seconds: Floats = np.array(recorded.reduces_s)
    if not target.reducers or (scale == 1 and shares is None):
        return seconds
    records, groups = max(1, counters["reduce_input_records"]), counters["reduce_input_groups"]
    # More input may bring more keys, or only more records for the same keys.
    for_groups = 0.0 if groups > 0.95 * records else min(1.0, _GROUP_IN_RECORDS * groups / records)
    growths = scale, for_groups + (1 - for_groups) * scale
    fixed_s = _fixed_s(stage, recorded.reduces_s)
    if kindly:
        seconds = np.maximum(seconds - fixed_s - _COLD_S * (stage["clock"] == "real"), 0)
    seconds = seconds * (min(growths) if kindly else max(growths))
    if shares is not None:
        # A hot key's reducer may spend its time on records, or all reducers theirs on groups.
        seconds = seconds.sum() * (
            (1 - for_groups * kindly) * shares + for_groups * kindly / len(shares)
        )
    seconds = seconds + fixed_s * (not kindly)
    busiest = shares.max() if shares is not None else stage["skew"]["imbalance"] / target.reducers
    held_bytes = (counters["shuffle_raw_bytes"] + 24 * records) * scale * busiest
    would_spill = held_bytes > target.memory_bytes * 3 / 8
    if would_spill != bool(counters["spilled_records"]) and would_spill != kindly:
        return seconds * _SPILL_SLOWDOWN if would_spill else seconds / _SPILL_SLOWDOWN
    return seconds


def _shares(stage: Fields, reducers: int, kindly: bool) -> Floats:
    """Return each reducer's share of the bytes, had there been so many of them."""
    loads, counters = stage["reducers"], stage["counters"]
    records, groups = max(1, counters["shuffle_records"]), max(1, counters["reduce_input_groups"])
    hot = [count / records for _, count in stage["skew"]["hot_keys"]]
    if counters["combine_input_records"] or not hot:
        hot = [stage["skew"]["largest_group"] / records] * 2
    others = hot[1:]
    wire_bytes = max(1, counters["shuffle_wire_bytes"])
    heaviest = _heaviest_bytes(loads, hot[0] * records, kindly) / wire_bytes
    luck = 0.0
    if not kindly:
        unlisted = max(0.0, 1 - sum(hot)) * max(hot[-1], 1 / groups)
        deviation = math.sqrt((sum(share**2 for share in others) + unlisted) / reducers)
        luck = max([deviation * math.sqrt(2 * math.log(reducers)), *others[:1]])
    first = min(1.0, heaviest + (1 - heaviest) / reducers + luck)
    return np.array([first, *[(1 - first) / max(1, reducers - 1)] * (reducers - 1)])


def _heaviest_bytes(loads: Sequence[Fields], hot_records: float, kindly: bool) -> float:
    """Return the bytes of the heaviest key, judged by the size of other reducers' records."""
    top, *rest = sorted(loads, key=lambda load: -load["records"])
    sizes = [load["wire_bytes"] / load["records"] for load in rest if load["records"]]
    if not sizes:
        return 0 if kindly else int(top["wire_bytes"])
    size = max(sizes) if kindly else min(sizes)
    hot_bytes = top["wire_bytes"] - max(0, top["records"] - hot_records) * size
    # A key with few records but large ones shows as a reducer with too many bytes.
    return float(max(0, hot_bytes, *(load["wire_bytes"] - load["records"] * size for load in rest)))
