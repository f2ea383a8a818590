"""What a recorded task is charged: what was measured, or what `Costs` make of its counts."""

import numpy as np
from numpy.typing import NDArray

from amr.executors.virtual.efforts import Failure, Part, Wave
from amr.model.settings.cluster import Costs
from amr.tasks.orders import HELD
from amr.tasks.recordings import Recording

_MOST_WAVES = 16
_LEAST_WAVE_S = 0.002


def part_of(recording: Recording, costs: Costs | None, *, closing: bool, received: int = 0) -> Part:
    """Return a recording's try or its closing. `received` is how many records a reducer got."""
    segments = recording.segments[recording.segments["partition"] != HELD]
    if costs is None:
        seconds, cpu_s = (recording.closing if closing else recording.task) or (0.0, 0.0)
        own = segments[segments["closing"] == closing]
        waves = min(max(int(seconds / _LEAST_WAVE_S), 1), _MOST_WAVES)
        turns = np.minimum((own["share"] * waves).astype(int), waves - 1)
        groups = (own[turns == turn] for turn in np.unique(turns))
        return Part(seconds, cpu_s, [_wave(group, float(group["share"].max())) for group in groups])
    seconds = 0.0
    if not closing or recording.task is None:
        seconds = (
            float(costs.task) * (not closing and recording.partitioner is None)
            + float(costs.map_record) * recording.mapped_records
            + float(costs.combine_record) * recording.combined_records
            + float(costs.reduce_record) * received
        )
    # When a task sent something is a measurement too. So with costs, it sends all as it ends.
    is_last = closing or recording.closing is None
    return Part(seconds, seconds, [_wave(segments, 1.0)] if is_last and len(segments) else [])


def failure_charged(failure: Failure, costs: Costs | None) -> Failure:
    """Return a failure with its cost. How many records it got through is not known."""
    return failure._replace(seconds=float(costs.task)) if costs else failure


def _wave(segments: NDArray[np.void], share: float) -> Wave:
    sizes = np.bincount(segments["partition"], segments["size"]).astype(np.int64)
    partitions = np.flatnonzero(sizes)
    return Wave(share, partitions.tolist(), sizes[partitions].tolist())
