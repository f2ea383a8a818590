"""The driver's side of a run on Spark: each stage becomes map tasks, a shuffle and reduce tasks.

Spark moves amr's sealed segments, and never a user's pair. Each attempt's counts travel with its
output, so they count only if Spark keeps that output. Checksums of what was sent and what was
received show if Spark ran a task again and got other pairs.
"""

from __future__ import annotations

import asyncio
import os
import shutil
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from amr.caller.feedback.relay import replay
from amr.cluster.layout import Layout
from amr.engine.base import BaseEngine
from amr.engine.events import Progress, TaskCommitted
from amr.engine.executor import Executor, Outcome, Watcher, shipped
from amr.engine.input.feed import Feed, drawn_file
from amr.engine.pipeline import Plan
from amr.engine.threads import to_the_end
from amr.formats.spool import SpoolSink
from amr.model.errors import UsageError, WorkerLost, writing_to
from amr.model.settings.options import MOST_WORKERS, Options
from amr.model.stores import Split
from amr.records.pickling import pack_input, unpack
from amr.spark.jobs import collect
from amr.spark.records import Account, Note, Piece, Setting, Work
from amr.spark.tasks import Attempt, attempt
from amr.tasks.stage import Stage

if TYPE_CHECKING:
    from pyspark import RDD, SparkContext, SparkStageInfo
    from pyspark.sql import SparkSession

Numbered = list[tuple[int, Split]]

_MOST_TASK_BYTES = 128 << 20
# Drawn records travel inside their task, whose size Spark limits to 128 MiB.
_MOST_DRAWN_TASK_BYTES = 16 << 20


class SparkEngine(BaseEngine):
    """Runs jobs on a `SparkSession`, which stays the caller's to stop. It needs no `with` block.

    Spark schedules, retries and shuffles. `mappers` and `reducers` default to the session's
    parallelism. Other keyword arguments are the defaults of its runs.
    """

    def _refused_options(self, options: Options) -> tuple[str, ...]:
        return "cluster", "clock", "network", "faults", "max_attempts", "retry_on", "task_timeout"

    def __init__(self, session: SparkSession, **defaults: object) -> None:
        try:
            self._context = session.sparkContext
            workers = min(self._context.defaultParallelism, MOST_WORKERS)
        except AttributeError:
            raise UsageError(
                "SparkEngine needs a running SparkSession, and not one of Spark Connect, which has "
                'no RDDs. Run: pip install "amr-engine[spark]", and write: '
                "SparkEngine(pyspark.sql.SparkSession.builder.getOrCreate())"
            ) from None
        super().__init__(**{"mappers": workers, "reducers": workers, **defaults})

    @asynccontextmanager
    async def _executor(self, plan: Plan) -> AsyncIterator[Executor]:
        with writing_to(tempfile.gettempdir()):
            scratch = tempfile.mkdtemp(prefix="amr-")
        executor = _SparkExecutor(self._context, scratch, len(plan))
        try:
            yield executor
        finally:
            await to_the_end(asyncio.to_thread(executor.release))


class _SparkExecutor(Executor):
    def __init__(self, context: SparkContext, scratch: str, stages: int) -> None:
        self.scratch = scratch
        self._context = context
        self._stages = stages
        self._kept: list[RDD] = []
        """The output of each earlier job of a chain, on the executors' disks."""
        self._homes: dict[str, int] = {}
        """For each part of the last of those, its partition there."""
        self._stored: dict[str, int] = {}
        """And its checksum."""

    def watch(self, folders: Sequence[os.PathLike[str] | str]) -> None:
        """Let executors that run as another user pass through these folders, but not list them."""
        for folder in folders:
            with suppress(OSError):  # Some file systems have no modes.
                os.chmod(folder, os.stat(folder).st_mode | 0o011)

    def release(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        for rdd in self._kept:
            with suppress(Exception):  # The session may have stopped.
                rdd.unpersist()

    async def run_stage(self, stage: Stage, feed: Feed, watcher: Watcher) -> Outcome:
        began_s = time.time()
        await feed.draw_all()
        path = [os.path.abspath(entry) for entry in sys.path]
        setting = Setting(await asyncio.to_thread(shipped, stage), began_s, os.getcwd(), path)
        inputs = await asyncio.to_thread(self._inputs, feed.splits, stage.options.mappers)
        if stage.needs_sample:
            sample = await asyncio.to_thread(
                lambda: _tasks(inputs.coalesce(1), Attempt.sample, setting)
            )
            [(_, note)] = await collect(sample)
            setting = setting._replace(partitioner=note.account)
        keeps = watcher.stage_number < self._stages - 1
        results = await asyncio.to_thread(self._results, inputs, stage, setting, keeps)
        records = await collect(
            results, watcher.emit and partial(_progress, stage, watcher, began_s)
        )
        outcome = await asyncio.to_thread(self._outcome, stage, records, keeps)
        outcome.total_s = time.time() - began_s
        for done in outcome.attempts:
            if watcher.emit and done.ending == "committed":
                (task, nth), name = done.tried, outcome.layout.names[done.host]
                watcher.emit(TaskCommitted(task.name, nth, name, watcher.began_s + done.span.end_s))
        return outcome

    def _inputs(self, splits: Sequence[Split], mappers: int) -> RDD:
        """Return an RDD with a partition for each map task: its `Work`, and its scratch files."""
        if self._kept:
            work: dict[int, Numbered] = {}
            for index, split in enumerate(splits):
                work.setdefault(self._homes[split.part.path], []).append((index, split))
            orders = {home: Work(pack_input(own)) for home, own in work.items()}
            return self._kept[-1].mapPartitionsWithIndex(partial(_with_order, orders))
        groups = _groups(splits, mappers) or [[]]
        tasks = [[Work(pack_input(group)), *_pieces(group)] for group in groups]
        return self._context.parallelize(tasks, len(tasks)).flatMap(list)

    def _results(self, inputs: RDD, stage: Stage, setting: Setting, keeps: bool) -> RDD:
        from pyspark import StorageLevel

        rdd = _tasks(inputs, Attempt.map, setting)
        merges = [Attempt.merge] if stage.merges else []
        for work in (*merges, Attempt.reduce) if stage.options.reducers else ():
            rdd = _tasks(rdd.partitionBy(stage.options.reducers, int), work, setting)
        rdd = rdd.map(itemgetter(1))
        if not keeps:
            return rdd
        self._kept.append(rdd.persist(StorageLevel.DISK_ONLY))
        return rdd.filter(_is_note)

    def _outcome(self, stage: Stage, records: list[Any], keeps: bool) -> Outcome:
        accounts: list[Account] = [unpack(note.account) for note in filter(_is_note, records)]
        replay(line for account in accounts for line in account.relayed.splitlines())
        _check_flows(accounts, self._stored)
        self._stored = dict(chain.from_iterable(account.stored.items() for account in accounts))
        outcome = Outcome(Layout.of(stage.options))
        for account in accounts:
            outcome.commit(account.tally, stage.options)
            outcome.attempts += account.attempts
            outcome.transfers += account.transfers
        if keeps:
            self._homes = {
                written.path: account.spark_partition
                for account in accounts
                for written in account.tally.receipts.values()
            }
        elif isinstance(stage.sink, SpoolSink):
            for piece in (record for record in records if isinstance(record, Piece)):
                with writing_to(self.scratch), Path(self.scratch, piece.name).open("ab") as file:
                    file.write(piece.data)
            outcome.tally.receipts = {
                number: written._replace(path=os.path.join(self.scratch, written.path))
                for number, written in outcome.tally.receipts.items()
            }
        return outcome


def _progress(stage: Stage, watcher: Watcher, began_s: float, infos: list[SparkStageInfo]) -> None:
    reducers = stage.options.reducers
    own = 1 + bool(reducers) + stage.merges
    if watcher.emit and len(infos) >= own:
        watcher.emit(
            Progress(
                stage=watcher.stage_number,
                splits_done=infos[-own].numCompletedTasks,
                splits_total=infos[-own].numTasks,
                input_bytes=0,
                input_bytes_total=None,
                offered_bytes=0,
                wire_bytes=0,
                reducers_done=infos[-1].numCompletedTasks if reducers else 0,
                reducers_total=reducers,
                time_s=watcher.began_s + time.time() - began_s,
            )
        )


def _tasks(rdd: RDD, work: Callable[[Attempt, Iterable[Any]], None], setting: Setting) -> RDD:
    return rdd.mapPartitions(partial(attempt, work, setting))


def _is_note(record: object) -> bool:
    return isinstance(record, Note)


def _with_order(orders: dict[int, Work], index: int, records: Iterable[object]) -> Iterable[object]:
    return chain([orders[index]], records) if index in orders else records


def _groups(splits: Sequence[Split], mappers: int) -> list[Numbered]:
    """Deal neighbouring splits into even tasks: one for each mapper, or more if they are large."""
    weights = [split.size_bytes or 1 for split in splits]
    most = _MOST_DRAWN_TASK_BYTES if any(map(drawn_file, splits)) else _MOST_TASK_BYTES
    total, before = sum(weights), 0
    tasks = mappers * -(-total // (most * mappers))
    groups: dict[int, Numbered] = {}
    for index, weight in enumerate(weights):
        groups.setdefault((before + weight // 2) * tasks // total, []).append(
            (index, splits[index])
        )
        before += weight
    return list(groups.values())


def _pieces(group: Numbered) -> Iterator[Piece]:
    for path in dict.fromkeys(filter(None, (drawn_file(split) for _, split in group))):
        yield Piece(os.path.basename(path), Path(path).read_bytes())


def _check_flows(accounts: list[Account], stored: dict[str, int]) -> None:
    """After losing an executor, Spark repeats tasks for only the readers that had not finished."""
    sent = {flow: total for account in accounts for flow, total in account.sent.items()}
    received = {flow: total for account in accounts for flow, total in account.received.items()}
    loaded = {part: total for account in accounts for part, total in account.loaded.items()}
    changed = [task.name for (task, _), _ in sent.items() ^ received.items()]
    changed += [
        f"the task of {part}" for part, total in stored.items() if loaded.get(part) != total
    ]
    if changed:
        raise WorkerLost(
            f"Spark ran {min(changed)} again after some of its output had been used, and it gave "
            "other pairs than before, so records could be lost or repeated. Run the job again."
        )
