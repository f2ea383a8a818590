"""One stage, played by imaginary workers that take turns on the calling thread."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Self

from amr.engine.executor import Outcome
from amr.model.context import Pulse
from amr.model.errors import writing_to
from amr.model.stores import Split
from amr.records.frames import FrameFile, Header, unseal
from amr.report.measurements import AttemptRecord, TransferRecord
from amr.tasks.calls.job_copies import separate_copy
from amr.tasks.map.attempt import MapAttempt
from amr.tasks.reduce.attempt import run_merge, run_reduce
from amr.tasks.reduce.spill import Place
from amr.tasks.shuffle.output import Send
from amr.tasks.shuffle.partition import unplanned_partitioner
from amr.tasks.shuffle.sampling import plan_partitioner
from amr.tasks.stage import Stage

_RUN = 0x8000
"""As wide in a header as the number of a real run, so that wire bytes agree."""


class Rehearsal:
    """Call `sample` if the stage needs one, `map` for each split, `end_maps`, `after_maps`."""

    def __init__(self, stage: Stage, pulse: Pulse) -> None:
        self._stage = stage
        self._pulse = pulse
        self._copies: defaultdict[str, Stage] = defaultdict(partial(separate_copy, stage))
        self._partitioner = unplanned_partitioner(stage.options)
        self._open: dict[str, MapAttempt] = {}
        self._inboxes: defaultdict[int, dict[Header, Place]] = defaultdict(dict)
        self._attempts = count()
        self._began_s = time.monotonic()
        self._cpu_s: defaultdict[str, float] = defaultdict(float)
        self._exits = ExitStack()
        self.outcome = Outcome()
        self.wire_bytes = 0

    def __enter__(self) -> Self:
        with writing_to(self._stage.scratch):
            file = self._exits.enter_context(tempfile.TemporaryFile(dir=self._stage.scratch))
        self._frames = FrameFile(file.fileno())
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()
        self.outcome.total_s = self._now_s()

    def worker_of(self, kind: str, index: int) -> str:
        """Return the worker that a task is given to."""
        if kind == "map":
            return f"mapper-{index % self._stage.options.mappers}"
        return f"reducer-{index}"

    def sample(self, splits: Sequence[Split]) -> None:
        """Plan the partitioner."""
        self._partitioner = plan_partitioner(self._copies["mapper-0"], splits, self._pulse)

    def map(self, index: int, split: Split) -> None:
        """Map one split."""
        with self._task("map", index) as worker:
            if worker not in self._open:
                header, send = self._sender(worker, index)
                self._open[worker] = MapAttempt(
                    self._copies[worker], self._partitioner, header, send, self._pulse
                )
            self._open[worker].run(index, 1, split)
            if not self._stage.pools_splits:
                self._close(worker)

    def end_maps(self) -> None:
        """Send what the mappers still hold."""
        for worker in list(self._open):
            self._close(worker)
        self._copies.clear()

    def after_maps(self) -> dict[str, Callable[[int], None]]:
        """Return the kinds of task that are left, in order. Each is run for every partition."""
        return ({"merge": self._merge} if self._stage.merges else {}) | {"reduce": self._reduce}

    def _merge(self, partition: int) -> None:
        with self._task("merge", partition) as worker:
            stage, segments = separate_copy(self._stage), self._segments(partition, shared=True)
            header, send = self._sender(worker, partition)
            tally = run_merge(
                stage, self._partitioner, (partition, 1), segments, header, send, self._pulse
            )
            self.outcome.commit(tally, stage.options)

    def _reduce(self, partition: int) -> None:
        with self._task("reduce", partition):
            stage, segments = separate_copy(self._stage), self._segments(partition, shared=False)
            tally = run_reduce(stage, partition, 1, segments, self._pulse)
            self.outcome.commit(tally, stage.options)

    def _close(self, worker: str) -> None:
        self.outcome.commit(self._open.pop(worker).close(), self._stage.options)

    def _sender(self, worker: str, task: int) -> tuple[Header, Send]:
        return Header(_RUN, task, next(self._attempts)), partial(self._send, worker)

    def _send(self, sender: str, partition: int, frame: bytes) -> None:
        with writing_to(self._stage.scratch):
            self._inboxes[partition][unseal(frame)[0]] = self._frames.append(frame)
        self.wire_bytes += len(frame)
        now_s, receiver = self._now_s(), self.worker_of("reduce", partition)
        self.outcome.transfers.append(
            TransferRecord(sender, receiver, len(frame), now_s, now_s, now_s, self._cpu_s[sender])
        )

    def _segments(self, partition: int, shared: bool) -> Iterator[bytes]:
        for header, place in sorted(self._inboxes[partition].items()):
            if header.shared == shared:
                yield self._frames.read(place)

    @contextmanager
    def _task(self, kind: str, index: int) -> Iterator[str]:
        worker = self.worker_of(kind, index)
        start_s, cpu_s = self._now_s(), time.thread_time()
        yield worker
        cpu_s = time.thread_time() - cpu_s
        self._cpu_s[worker] += cpu_s
        self.outcome.attempts.append(
            AttemptRecord(f"{kind}-{index}", 1, worker, start_s, self._now_s(), "committed", cpu_s)
        )

    def _now_s(self) -> float:
        return time.monotonic() - self._began_s
