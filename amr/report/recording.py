"""The `replay` field of a stage's report: each task's cost and bytes, from which `predict` works.

A task's seconds are those that it would take with a core to itself and no wait for the network.
"""

from collections import Counter

from amr.model.job import BlockMapper, BlockReducer, Mapper, Reducer
from amr.report.measurements import AttemptRecord, Measurements, Span
from amr.report.shape import Fields
from amr.schedule.tasks import Kind

_MOST_COLD_S = 0.15
"""So much of a real worker's time in the kernel is taken for its first page faults."""
_WITH_SET_UP = Mapper | Reducer | BlockMapper | BlockReducer


def recording(stage: Measurements) -> Fields:
    """Return the field. Hosts are numbers: the mappers first, or a cluster's hosts."""
    job = stage.job
    committed = sorted(a for a in stage.attempts if a.ending == "committed")
    maps = [attempt for attempt in committed if attempt.kind is Kind.MAP]
    local_bytes = [0] * stage.options.reducers
    merge_bytes: Counter[tuple[int, int]] = Counter()
    for transfer in stage.transfers:
        if transfer.made_by is Kind.MERGE:
            merge_bytes[transfer.sender, transfer.partition] += transfer.size_bytes
        elif transfer.made_by is Kind.MAP and transfer.sender == transfer.receiver:
            local_bytes[transfer.partition] += transfer.size_bytes
    sizes = stage.split_bytes or [0] * (1 + max((a.tried.task.number for a in maps), default=0))
    return {
        "sample": round(stage.sample_s, 6),
        "pools_splits": stage.combined_by not in ("off", "task"),
        "maps": [[*_row(a, a.span), sizes[a.tried.task.number]] for a in maps],
        "closes": [[*_row(a, a.closing), n] for n, a in enumerate(maps) if a.closing],
        "merges": [_row(a, a.span) for a in committed if a.kind is Kind.MERGE],
        "reduces": [_row(a, a.span) for a in committed if a.kind is Kind.REDUCE],
        "broadcast": any(t.made_by is None and t.partition == -1 for t in stage.transfers),
        "sets_up": any(
            isinstance(step, _WITH_SET_UP) for step in (job.map, job.combiner, job.reduce)
        ),
        "cold": [[host, round(min(s, _MOST_COLD_S), 6)] for host, s in stage.system_s.items() if s],
        "local": local_bytes,
        "merge": [[*ends, size_bytes] for ends, size_bytes in merge_bytes.items()],
    }


def _row(attempt: AttemptRecord, span: Span) -> list[float]:
    """Return [host, seconds, bytes sent]."""
    return [attempt.host, round(span.own_s, 7), span.sent_bytes]
