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
from functools import partial
from typing import Any

from xxhash import xxh3_64_intdigest

from amr.caller.relay import calls_in
from amr.formats.spool import SpoolSink
from amr.model.columns import Pairs
from amr.model.context import Pulse
from amr.model.errors import writing_to
from amr.model.stores import Sink, Split
from amr.records.frames import PREFIX_BYTES, FrameFile, Header, unseal
from amr.records.pickling import pack, receive, release, unpack
from amr.report.measurements import AttemptRecord, TransferRecord
from amr.spark.failures import failing_for_spark
from amr.spark.records import Account, Note, Parcel, Piece, Setting, Work, moved

_PIECE_BYTES = 1 << 20


def attempt(
    work: Callable[["Attempt", Iterable[Any]], None], setting: Setting, records: Iterable[Any]
) -> Iterator[Any]:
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

        from amr.tasks.shuffle.partition import unplanned_partitioner

        context = TaskContext.get()
        self._index, self._try = context.partitionId(), context.attemptNumber() + 1
        self._began_s, self._cpu_s = setting.began_s, time.process_time()
        self._folder, self._frames, self._pulse = folder, frames, Pulse()
        stage = receive(setting.shipped_stage, folder)
        self._spools = isinstance(stage.sink, SpoolSink)
        sink = replace(stage.sink, folder=folder) if self._spools else stage.sink
        self._stage = replace(
            stage, sink=_Renumbered(sink, context.taskAttemptId() + 1), scratch=folder
        )
        self._partitioner = (
            unpack(setting.partitioner)
            if setting.partitioner
            else unplanned_partitioner(stage.options)
        )
        self._account = Account(spark_partition=self._index)
        self._outbox: list[tuple[int, Parcel, tuple[int, int]]] = []
        self._notes: list[Note] = []
        self._task = self._worker = self._next = ""

    def sample(self, records: Iterable[Any]) -> None:
        """Plan the partitioner, which goes out as a note."""
        from amr.tasks.shuffle.sampling import plan_partitioner

        splits = [split for _, split in self._unpack(records)]
        self._notes.append(Note(pack(plan_partitioner(self._stage, splits, self._pulse))))

    def map(self, records: Iterable[Any]) -> None:
        """Map some neighbouring splits."""
        from amr.tasks.map.attempt import MapAttempt

        options = self._stage.options
        if not (splits := self._unpack(records)):
            return
        self._next = "merge" if self._stage.merges else "reduce"
        first = splits[0][0]
        with self._timed(f"map-{first}", f"mapper-{self._index % options.mappers}"):
            # The header leaves out Spark's attempt, so that a second one gives the same bytes.
            header = Header(0, first, self._index)
            mapping = MapAttempt(self._stage, self._partitioner, header, self._send, self._pulse)
            for index, split in splits:
                mapping.run(index, self._try, split)
            self._account.tally = mapping.close()

    def merge(self, records: Iterable[Any]) -> None:
        """Combine this partition's share of the hot keys, and pass the other segments on."""
        from amr.tasks.reduce.attempt import run_merge

        self._next = "reduce"
        with self._timed(f"merge-{self._index}", f"reducer-{self._index}"):
            inbox = self._receive(records)
            for header, place in inbox:
                if not header.shared:
                    self._send(self._index, self._frames.read(place))
            self._account.tally = run_merge(
                self._stage,
                self._partitioner,
                (self._index, self._try),
                (self._frames.read(place) for header, place in inbox if header.shared),
                Header(1, self._index, self._index),
                self._send,
                self._pulse,
            )

    def reduce(self, records: Iterable[Any]) -> None:
        """Reduce this partition."""
        from amr.tasks.reduce.attempt import run_reduce

        with self._timed(f"reduce-{self._index}", f"reducer-{self._index}"):
            segments = (self._frames.read(place) for _, place in self._receive(records))
            self._account.tally = run_reduce(
                self._stage, self._index, self._try, segments, self._pulse
            )

    def output(self) -> Iterator[tuple[int, Any]]:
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

    def _unpack(self, records: Iterable[Any]) -> list[tuple[int, Split]]:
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

    def _receive(self, records: Iterable[Any]) -> list[tuple[Header, tuple[int, int]]]:
        """Save the segments, which come in any order, and return their places in input order."""
        inbox, account = [], self._account
        transfers: dict[str, TransferRecord] = {}
        for _, record in records:
            if isinstance(record, Note):
                self._notes.append(record)
                continue
            task, worker, offered_s, cpu_s, frame = record
            with writing_to(self._folder):
                inbox.append((unseal(frame)[0], self._frames.append(frame)))
            _add_checksum(account.received, (task, self._task), frame)
            # One record for each sending task keeps what goes to the driver small.
            size_bytes, before = len(frame), transfers.get(task)
            if before:
                size_bytes, offered_s = size_bytes + before.size_bytes, before.offered_s
            now_s = max(self._now_s(), offered_s)
            transfers[task] = TransferRecord(
                worker, self._worker, size_bytes, offered_s, offered_s, now_s, cpu_s
            )
        account.transfers += transfers.values()
        return sorted(inbox)

    def _send(self, partition: int, frame: bytes) -> None:
        parcel = Parcel(
            self._task, self._worker, self._now_s(), time.process_time() - self._cpu_s, b""
        )
        with writing_to(self._folder):
            self._outbox.append((partition, parcel, self._frames.append(frame)))
        _add_checksum(self._account.sent, (self._task, f"{self._next}-{partition}"), frame)

    @contextmanager
    def _timed(self, task: str, worker: str) -> Iterator[None]:
        self._task, self._worker = task, worker
        start_s, self._cpu_s = self._now_s(), time.process_time()
        yield
        cpu_s = time.process_time() - self._cpu_s
        self._account.attempts += [
            *(
                AttemptRecord(task, n, worker, start_s, start_s, "failed")
                for n in range(1, self._try)
            ),
            AttemptRecord(task, self._try, worker, start_s, self._now_s(), "committed", cpu_s),
        ]

    def _now_s(self) -> float:
        return max(0.0, time.time() - self._began_s)


@dataclass(frozen=True)
class _Renumbered(Sink):
    """Gives a sink unique attempts: Spark counts from 0 again when it repeats a stage."""

    sink: Sink
    attempt: int

    def write(self, part: str, attempt: int, pairs: Iterable[tuple[Any, Any]]) -> Any:
        return self.sink.write(part, self.attempt, pairs)

    def write_blocks(self, part: str, attempt: int, blocks: Iterable[Pairs]) -> tuple[Any, int]:
        return self.sink.write_blocks(part, self.attempt, blocks)

    def commit(self, receipts: Sequence[Any]) -> None:
        self.sink.commit(receipts)


def _add_checksum(sums: dict[tuple[str, str], int], flow: tuple[str, str], frame: bytes) -> None:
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
