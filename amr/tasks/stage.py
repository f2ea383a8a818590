"""What a task is given, and what it gives back."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from amr.caller.task_state import CallerState
from amr.cluster.topology import Topology
from amr.model.batches import ColumnTypes
from amr.model.context import Context, Pulse, Scope
from amr.model.errors import TaskError
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.settings.partitioner_names import SAMPLED
from amr.model.stores import Sink, Source
from amr.report.measurements import PartitionLoad
from amr.schedule.tasks import Kind, Task

_HOT_KEYS_KEPT = 2048
_MOST_BLOCK_BYTES = 1 << 20
_LEAST_BLOCK_BYTES = 1 << 13

Key = tuple[bytes, bytes]
"""A canonical key and its original."""


class Step(NamedTuple):
    """One call of a map, combine or reduce function. A map step has its record as its one value."""

    phase: str
    task: str
    key: Any
    values_in: list[Any]
    pairs_out: list[tuple[Any, Any]]


@dataclass(frozen=True)
class Stage:
    """One job of a chain with everything resolved. It is shipped whole to each worker."""

    job: Job
    source: Source
    sink: Sink
    options: Options
    scratch: str | None
    """The folder for spills; None for the system's."""
    guarded: bool = True
    """Whether the combiner is tried on regrouped values. Only `check_job` does without."""
    recompiles_at_once: bool = field(default=False, kw_only=True)
    """Whether a map is recompiled however small its input is, as `check_job` wants once."""
    earlier_classes: tuple[type, ...] = ()
    """The classes shipped with the chain's earlier jobs, which the input refers to by token."""
    broadcast_bytes: int = 0
    """What must reach each mapping host before its first map task, as it is on the wire."""
    caller: CallerState = field(default_factory=CallerState, compare=False)

    @cached_property
    def link_bytes_per_s(self) -> float | None:
        """The least that a host gets on any link of its way when all send. None at full speed."""
        network = self.options.links
        return (
            Topology(network, self.options.hosts).slowest_share_bytes_per_s() if network else None
        )

    @cached_property
    def pairs_so_far(self) -> Counter[str]:
        """What each phase has emitted in this worker. Many small tasks add up to a large input."""
        return Counter()

    @cached_property
    def combines(self) -> bool:
        """Whether a combiner may run."""
        return self.job.can_combine and self.options.combine != "off" and self.options.reducers > 0

    @property
    def pools_splits(self) -> bool:
        """Whether a worker folds several splits into one table."""
        return self.combines and self.options.combine != "task"

    @property
    def needs_sample(self) -> bool:
        """Whether the partitioner is planned from a sample."""
        return self.options.partition in SAMPLED and self.options.reducers > 1

    @property
    def merges(self) -> bool:
        """Whether reducers share hot keys, and so send each other their shares before reducing."""
        return self.needs_sample and self.options.partition == "spread" and self.job.can_combine

    @cached_property
    def buffer_bytes(self) -> int:
        """How much a worker gathers before it sorts, which takes as much again and more."""
        return self.options.memory_bytes * 3 // 8

    @cached_property
    def block_bytes(self) -> int:
        """The size of a segment or of a block of a spill, before compression."""
        return min(max(self.options.memory_bytes // 128, _LEAST_BLOCK_BYTES), _MOST_BLOCK_BYTES)

    def scope(
        self, task: Task, attempt: int, path: str | None, tally: Tally, pulse: Pulse
    ) -> Scope:
        """Return the scope in which an attempt's user code counts into a tally."""
        context = Context(self.options.params, path, task.name, attempt)
        may_skip = self.options.skip_bad_records
        scope = Scope(context, pulse, tally.user_counters, tally.skipped, may_skip, self)
        scope.task_number, scope.is_map = task.number, task.kind is Kind.MAP
        scope.caller_state = partial(self.caller.in_task, task.name)
        return scope


@dataclass
class Tally:
    """What attempts counted and wrote. It reaches the report only if they commit."""

    counters: Counter[str] = field(default_factory=Counter)
    user_counters: dict[tuple[str, str], float] = field(default_factory=dict)
    skipped: list[dict[str, str]] = field(default_factory=list)
    trace: list[Step] = field(default_factory=list)
    receipts: dict[int, Any] = field(default_factory=dict)
    """The sink's receipt for each part, by number."""
    sent: Counter[int] = field(default_factory=Counter)
    """Records for each partition, after combining."""
    emitted: Counter[int] = field(default_factory=Counter)
    """The same, before combining."""
    hot_keys: Counter[Key] = field(default_factory=Counter)
    loads: dict[int, PartitionLoad] = field(default_factory=dict)
    column_types: ColumnTypes = field(default_factory=ColumnTypes)
    numbers: dict[str, str] = field(default_factory=dict)
    """For each place in the values of `reduce_batches`: "integers" or "floats"."""

    def absorb(self, other: Tally) -> None:
        """Add another tally to this one."""
        self.counters.update(other.counters)
        for name, amount in other.user_counters.items():
            self.user_counters[name] = self.user_counters.get(name, 0) + amount
        self.skipped += other.skipped
        self.trace += other.trace
        self.receipts |= other.receipts
        self.sent.update(other.sent)
        self.emitted.update(other.emitted)
        self.loads |= other.loads
        self.column_types.absorb(other.column_types)
        self.note_numbers(other.numbers)
        self.count_hot_keys(other.hot_keys)

    def note_numbers(self, numbers: dict[str, str]) -> None:
        """Refuse integers in one batch and floats in another, which would divide differently."""
        for name, kind in numbers.items():
            if self.numbers.setdefault(name, kind) != kind:
                raise TaskError(
                    f"reduce_batches got integers as the {name} of some keys, and floats for "
                    "others.\nEmit float(value) for all. Or use reduce=, which takes any mix."
                ).at("reduce", "all keys")

    def count_hot_keys(self, counts: dict[Key, int]) -> None:
        """Add to the heaviest keys' counts, and forget the lightest to bound memory."""
        self.hot_keys.update(counts)
        if len(self.hot_keys) > 2 * _HOT_KEYS_KEPT:
            self.hot_keys = Counter(dict(self.hot_keys.most_common(_HOT_KEYS_KEPT)))
