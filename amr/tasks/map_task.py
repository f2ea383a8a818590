"""One map attempt: one or more splits that commit or fail together."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from amr.model.columns import Pairs
from amr.model.context import Pulse, Scope, entered
from amr.model.errors import TaskError
from amr.model.stores import Split
from amr.records.batch import Batch
from amr.records.frames import Header
from amr.records.key_columns import canonical_keys
from amr.records.keys import BadKey
from amr.records.values import Values
from amr.tasks.batch_output import as_pairs
from amr.tasks.failures import blaming
from amr.tasks.map_buffer import MapBuffer
from amr.tasks.mapping import Mapping, Output
from amr.tasks.partition import Partitioner
from amr.tasks.shuffle_output import Send, ShuffleOutput
from amr.tasks.stage import Stage, Tally


class MapAttempt:
    """Call `run` for each split, in order, and then `close`."""

    def __init__(
        self, stage: Stage, partitioner: Partitioner, header: Header, send: Send, pulse: Pulse
    ) -> None:
        self._stage = stage
        self._pulse = pulse
        self._tally = Tally()
        self._mapping = Mapping(stage, self._tally, pulse)
        output = ShuffleOutput(stage, partitioner, header, send, self._tally)
        self._buffer = MapBuffer(stage, output, self._tally, pulse)
        self._scope: Scope | None = None

    def run(self, index: int, attempt: int, split: Split) -> None:
        """Map one split. `attempt` counts the tries of this split, from 1."""
        stage, mapping = self._stage, self._mapping
        self._scope = stage.scope(f"map-{index}", attempt, split.path, self._tally, self._pulse)
        self._scope.split = split
        with entered(self._scope):
            outputs = mapping.run(mapping.chunks(split))
            if not stage.options.reducers:
                blocks = (o if isinstance(o, Pairs) else as_pairs(*o) for o in outputs)
                write_part(stage, "m", index, attempt, blocks, self._tally)
                return
            for output in outputs:
                batch = batch_of(output, mapping.near)
                self._tally.counters["map_output_records"] += len(batch)
                self._buffer.add(batch)
            self._buffer.end_split()

    def close(self) -> Tally:
        """Send what is still held, and return what the splits counted."""
        if self._scope is not None:
            with entered(self._scope):
                self._buffer.flush()
        return self._tally


def batch_of(output: Output, near: Callable[[], str]) -> Batch:
    """Encode mapped pairs. `near` says where they came from."""
    with blaming(lambda: f"map emitted a pair that cannot be pickled at {near()}"):
        keys, values = (
            (output.keys, Values.of(output.values)) if isinstance(output, Pairs) else output
        )
        try:
            return Batch.of(keys, values)
        except BadKey as error:
            raise TaskError(f"At {near()}, map emitted the key {error}") from None


def _refuse_changing_keys(keys: list[Any], part: str) -> None:
    """Only values are copied as they are emitted, so a key must be one that cannot change."""
    try:
        hash(tuple(keys))
    except TypeError:
        try:
            canonical_keys(keys)
        except BadKey as error:
            raise TaskError(f"The output for {part} has the key {error}") from None


def write_part(
    stage: Stage, side: str, number: int, attempt: int, blocks: Iterable[Pairs], tally: Tally
) -> None:
    """Give a task's output to the sink. `side` is "m" for a map-only job, else "r"."""
    part = f"part-{side}-{number:05d}"
    counter = "map_output_records" if side == "m" else "reduce_output_records"
    failures: list[BaseException] = []

    def counted() -> Iterator[Pairs]:
        try:
            for block in blocks:
                tally.counters[counter] += len(block)
                if isinstance(block.keys, list):
                    _refuse_changing_keys(block.keys, part)
                if len(block):
                    yield block
        except Exception as error:
            failures.append(error)
            raise

    output = counted()
    with blaming(f"writing {part} failed"):
        try:
            tally.receipts[number], size_bytes = stage.sink.write_blocks(part, attempt, output)
        finally:
            # A sink that swallows the task's error must not turn it into a short part.
            if failures:
                raise failures[0]
    if next(output, None) is not None:
        raise TaskError(f"{type(stage.sink).__name__}.write() left pairs of {part} unread.")
    tally.counters["output_bytes"] += size_bytes
