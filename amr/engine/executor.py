"""The part of an engine that runs one resolved stage."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from amr.cluster.layout import Layout
from amr.engine.events import Event
from amr.engine.input.feed import Feed
from amr.model.checks import name_of
from amr.model.errors import TaskError, UsageError
from amr.model.settings.options import Options
from amr.records.keys.originals import decode_key
from amr.records.pickling import pack_input, ship
from amr.report.measurements import (
    AttemptRecord,
    LostWorker,
    Measurements,
    PartitionLoad,
    TransferRecord,
)
from amr.tasks.stage import Stage, Tally

if TYPE_CHECKING:
    from amr.cluster.link_use import LinkUse

Emit = Callable[[Event], None]


@dataclass(frozen=True)
class Watcher:
    """Who hears a stage's events, and where the stage stands in its run."""

    emit: Emit | None = None
    stage_number: int = 0
    began_s: float = 0.0
    """When the stage began, in seconds since the run did: the time of the stages before it."""


@dataclass
class Outcome:
    """What a stage did. Times are seconds since it began."""

    layout: Layout
    tally: Tally = field(default_factory=Tally)
    """The sum over committed attempts."""
    attempts: list[AttemptRecord] = field(default_factory=list)
    transfers: list[TransferRecord] = field(default_factory=list)
    lost_workers: list[LostWorker] = field(default_factory=list)
    split_bytes: list[int] = field(default_factory=list)
    sample_s: float = 0.0
    system_s: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    links: Mapping[str, "LinkUse"] = field(default_factory=dict)
    total_s: float = 0.0
    combined_by: str | None = None
    """The level that the virtual clock used."""

    def commit(self, tally: Tally, options: Options) -> None:
        """Count an attempt."""
        self.tally.absorb(tally)
        if len(skipped := self.tally.skipped) > options.skip_bad_records:
            raise TaskError(
                f"More than skip_bad_records={options.skip_bad_records} records failed.\n"
                + skipped[options.skip_bad_records]["error"]
            ).at("map", skipped[options.skip_bad_records]["place"])

    def measurements(self, stage: Stage, options: Options, wall_s: float) -> Measurements:
        """Return the raw material of the stage's report."""
        tally = self.tally
        loads = [tally.loads.get(number, PartitionLoad()) for number in range(options.reducers)]
        for number, load in enumerate(loads):
            load.records, load.records_before_combine = tally.sent[number], tally.emitted[number]
        counts: dict[bytes, int] = {}
        originals: dict[bytes, bytes] = {}
        for (key, original), count in tally.hot_keys.items():
            counts[key] = counts.get(key, 0) + count
            originals[key] = min(original, originals.get(key, original))
        hottest = sorted(counts, key=lambda key: (-counts[key], key))[
            : max(10, options.reducers + 1)
        ]
        tally.counters["skipped_records"] = len(tally.skipped)
        return Measurements(
            options=options,
            layout=self.layout,
            total_s=self.total_s,
            counters=tally.counters,
            user_counters=tally.user_counters,
            attempts=self.attempts,
            transfers=self.transfers,
            lost_workers=self.lost_workers,
            partitions=loads,
            hot_keys=[(decode_key(key, originals[key]), counts[key]) for key in hottest],
            skipped=tally.skipped,
            job=stage.job,
            combined_by=self.combined_by or (options.combine if stage.combines else "off"),
            split_bytes=self.split_bytes,
            sample_s=self.sample_s,
            system_s=self.system_s,
            wall_s=wall_s,
            links=self.links,
        )


@runtime_checkable
class Planner(Protocol):
    """A map that rewrites its stage once it can see the input, as a join chooses its strategy."""

    async def plan(self, stage: Stage, feed: Feed) -> Stage:
        """Return the stage to run."""


class Executor(ABC):
    """Runs the stages of one run: in processes, inline or on Spark."""

    scratch: str
    """A private folder that is removed when the run ends."""

    @abstractmethod
    async def run_stage(self, stage: Stage, feed: Feed, watcher: Watcher) -> Outcome:
        """Run every task. When this returns or raises, none of them is still writing."""

    def watch(self, folders: Sequence[PathLike[str] | str]) -> None:  # noqa: B027
        """See to it, if possible, that these folders go even if the driver is killed."""

    def check_finished(self) -> None:  # noqa: B027
        """Raise if the run as a whole went wrong. Called just before the commit."""


def shipped(stage: Stage) -> bytes:
    """Pickle a stage for workers, naming the part of it that cannot go."""
    try:
        return ship(stage)
    except Exception as error:
        parts = {f.name: getattr(stage.job, f.name) for f in fields(stage.job)}
        parts |= {"partition": stage.options.partition, "params": stage.options.params}
        parts |= {"source": stage.source, "output": stage.sink}
        culprit = next((name for name, part in parts.items() if not _can_pickle(part)), "job")
        raise UsageError(
            f"{culprit}={name_of(parts.get(culprit))} cannot be sent to the workers: {error}.\n"
            "Create locks, files and connections inside the task, for example in Mapper.setup()."
        ) from error


def _can_pickle(part: object) -> bool:
    try:
        pack_input(part)
    except Exception:
        return False
    return True
