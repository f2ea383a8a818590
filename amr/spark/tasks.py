"""The functions that run in Spark's Python workers.

Tasks push their output and Spark pulls it, so an attempt first does all its work, into files on
the executor's disk, and then yields from those. No partition is ever held in memory.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from xxhash import xxh3_64_intdigest

from amr.caller.feedback.relay import calls_in
from amr.cluster.layout import HostId, Layout
from amr.formats.spool import SpoolSink
from amr.model.columns import Pairs
from amr.model.errors import writing_to
from amr.model.stores import Sink, Split
from amr.records.frames import PREFIX_BYTES, FrameFile, Header, unseal
from amr.records.pickling import pack, receive, release, unpack
from amr.report.measurements import AttemptRecord, Reading, Span, TransferRecord
from amr.schedule.tasks import Kind, Task, Try
from amr.spark.failures import failing_for_spark
from amr.spark.records import Account, Flow, Note, Parcel, Piece, Record, Setting, Work, moved
from amr.tasks.orders import RUN_NUMBERS, Done, Order

_PIECE_BYTES = 1 << 20


def attempt(
    work: Callable[["Attempt", Iterable[Any]], None], setting: Setting, records: Iterable[Any]
) -> Iterator[tuple[int, Record]]:
    """Do one Spark task, and yield `(partition, record)` for all that it gives out."""
    parent = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0]  # Spark clears it at its end.
    with (
        tempfile.TemporaryDirectory(prefix="amr-", dir=parent or None) as folder,
        tempfile.TemporaryFile(dir=folder) as frames,
        failing_for_spark(folder := os.path.abspath(folder)),
    ):
        with _as_in_the_driver(setting):
            running = Attempt(setting, folder, FrameFile(frames.fileno()))
            work(running, records)
        yield from running.output()


class Attempt:
    """One attempt of a Spark task: a sample, a map, a merge or a reduce."""

    def __init__(self, setting: Setting, folder: str, frames: FrameFile) -> None:
        from pyspark import TaskContext

        from amr.tasks.runner import AttemptRunner

        context = TaskContext.get()
        self._index, self._try = context.partitionId(), context.attemptNumber() + 1
        self._setting, self._folder, self._frames = setting, folder, frames
        stage = receive(setting.shipped_stage, folder)
        self._spools = isinstance(stage.sink, SpoolSink)
        sink = replace(stage.sink, folder=folder) if self._spools else stage.sink
        self._stage = replace(
            stage, sink=_Renumbered(sink, context.taskAttemptId() + 1), scratch=folder
        )
        self._layout = Layout.of(stage.options)
        self._runner = AttemptRunner(self._stage, RUN_NUMBERS[0], self._send, clock=self._clock)
        self._account = Account(spark_partition=self._index)
        self._inbox: list[tuple[Header, tuple[int, int]]] = []
        self._outbox: list[tuple[int, Parcel, tuple[int, int]]] = []
        self._notes: list[Note] = []
        self._task = Task(Kind.SAMPLE, 0)
        self._host = HostId(self._index % stage.options.mappers)

    def sample(self, records: Iterable[Record]) -> None:
        """Plan the partitioner, which goes out as a note."""
        splits = [split for _, split in self._unpack(records)]
        self._notes.append(Note(self._run([self._task], splits).partitioner or b""))

    def map(self, records: Iterable[Record]) -> None:
        """Map some neighbouring splits."""
        if numbered := self._unpack(records):
            tasks = [Task(Kind.MAP, number) for number, _ in numbered]
            self._task = tasks[0]
            self._record(self._run(tasks, [split for _, split in numbered]))

    def merge(self, records: Iterable[tuple[int, Record]]) -> None:
        """Combine this partition's share of the hot keys, and pass the other segments on."""
        self._receive(Kind.MERGE, records)
        for frame in self._segments(self._task, False):
            self._send(0, self._index, frame)
        self._record(self._run([self._task]))

    def reduce(self, records: Iterable[tuple[int, Record]]) -> None:
        """Reduce this partition."""
        self._receive(Kind.REDUCE, records)
        self._record(self._run([self._task]))

    def output(self) -> Iterator[tuple[int, Record]]:
        """Yield segments, or the parts that stay in Spark, and then the accounts."""
        home = self._index % max(self._stage.options.reducers, 1)
        for partition, parcel, place in self._outbox:
            yield partition, parcel._replace(frame=self._frames.read(place))
        receipts = self._account.tally.receipts
        for number, written in receipts.items() if self._spools else ():
            receipts[number] = written._replace(path=written.part)
            if written.block_bytes:
                with open(written.path, "rb") as file:
                    for data in iter(partial(file.read, _PIECE_BYTES), b""):
                        self._account.stored[written.part] += xxh3_64_intdigest(data)
                        yield home, Piece(written.part, data)
        if self._account.attempts:
            self._account.relayed = calls_in(self._folder)
            self._notes.append(Note(pack(self._account)))
        yield from ((home, note) for note in self._notes)

    def _unpack(self, records: Iterable[Record]) -> list[tuple[int, Split]]:
        folder, splits = os.path.join(self._folder, "input"), []
        os.mkdir(folder)
        for record in records:
            if isinstance(record, Work):
                splits += unpack(record.splits)
            elif isinstance(record, Piece):
                with writing_to(folder), open(os.path.join(folder, record.name), "ab") as file:
                    file.write(record.data)
                self._account.loaded[record.name] += xxh3_64_intdigest(record.data)
        return [(index, moved(split, folder)) for index, split in splits]

    def _receive(self, kind: Kind, records: Iterable[tuple[int, Record]]) -> None:
        """Save the segments, which come in any order."""
        self._task, self._host = Task(kind, self._index), self._layout.homes[self._index]
        transfers: dict[Task, TransferRecord] = {}
        for _, record in records:
            if isinstance(record, Note):
                self._notes.append(record)
            elif isinstance(record, Parcel):
                task, host, offered_s, frame = record
                with writing_to(self._folder):
                    self._inbox.append((unseal(frame)[0], self._frames.append(frame)))
                _add_checksum(self._account.received, (task, self._task), frame)
                # One record for each sending task keeps what goes to the driver small.
                size_bytes = len(frame)
                if before := transfers.get(task):
                    size_bytes, offered_s = size_bytes + before.size_bytes, before.offered_s
                times_s = offered_s, offered_s, max(self._clock().now_s, offered_s)
                transfers[task] = TransferRecord(
                    task.kind, host, self._host, self._index, size_bytes, *times_s
                )
        self._account.transfers += transfers.values()
        self._inbox.sort()

    def _segments(self, _: Task, shared: bool) -> Iterator[bytes]:
        return (self._frames.read(place) for head, place in self._inbox if head.shared == shared)

    def _run(self, tasks: Sequence[Task], splits: Sequence[Split] = ()) -> Done:
        # The number leaves out Spark's attempt, so that a second one gives the same bytes.
        number = 2 * self._index + (self._task.kind is Kind.MERGE)
        tries = tuple(Try(task, self._try) for task in tasks)
        order = Order(number, tries, True, splits, self._setting.partitioner)
        done = self._runner.run_order(order, self._segments)
        assert done is not None
        return done

    def _record(self, done: Done) -> None:
        """Spark runs a map task's splits as one, so the first of them stands for all."""
        span = reduce(Span.then, filter(None, [*done.spans.values(), done.closing]))
        no_time = Span(span.start_s, span.start_s)
        self._account.tally = done.tally
        self._account.attempts += [
            *(
                AttemptRecord(Try(self._task, nth), self._host, no_time, "failed")
                for nth in range(1, self._try)
            ),
            AttemptRecord(Try(self._task, self._try), self._host, span, "committed"),
        ]

    def _send(self, _: int, partition: int, frame: bytes) -> None:
        parcel = Parcel(self._task, self._host, self._clock().now_s, b"")
        with writing_to(self._folder):
            self._outbox.append((partition, parcel, self._frames.append(frame)))
        is_merged = self._stage.merges and self._task.kind is Kind.MAP
        receiver = Task(Kind.MERGE if is_merged else Kind.REDUCE, partition)
        _add_checksum(self._account.sent, (self._task, receiver), frame)

    def _clock(self) -> Reading:
        return Reading(max(0.0, time.time() - self._setting.began_s), time.process_time())


@dataclass(frozen=True)
class _Renumbered(Sink):
    """Gives a sink unique attempts: Spark counts from 0 again when it repeats a stage."""

    sink: Sink
    attempt: int

    def write(self, part: str, attempt: int, pairs: Iterable[tuple[object, object]]) -> object:
        return self.sink.write(part, self.attempt, pairs)

    def write_blocks(self, part: str, attempt: int, blocks: Iterable[Pairs]) -> tuple[object, int]:
        return self.sink.write_blocks(part, self.attempt, blocks)

    def commit(self, receipts: Sequence[object]) -> None:
        self.sink.commit(receipts)


def _add_checksum(sums: dict[Flow, int], flow: Flow, frame: bytes) -> None:
    sums[flow] = sums.get(flow, 0) + int.from_bytes(frame[:PREFIX_BYTES])


@contextmanager
def _as_in_the_driver(setting: Setting) -> Iterator[None]:
    """Where the driver's folders are mounted, its relative paths and its modules work."""
    before = sys.path[:]
    sys.path += [entry for entry in setting.path if entry not in before]
    try:
        with chdir(setting.cwd) if os.access(setting.cwd, os.X_OK) else nullcontext():
            yield
    finally:
        release()
        sys.path[:] = before
