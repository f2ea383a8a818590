"""One map attempt: one or more splits that commit or fail together."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from amr.model.context import Pulse, Scope, entered
from amr.model.stores import Split
from amr.records.batch import Batch
from amr.schedule.tasks import Kind, Task
from amr.tasks.calls.batch_output import as_pairs
from amr.tasks.calls.pausing import isolated
from amr.tasks.map.buffer import MapBuffer
from amr.tasks.map.encoding import batch_of
from amr.tasks.map.holding import HeldOutput
from amr.tasks.map.mapping import Mapping
from amr.tasks.part_output import write_part
from amr.tasks.shuffle.output import ShuffleOutput
from amr.tasks.stage import Stage, Tally


class MapAttempt:
    """Call `run` for each split, in order, and then `close`."""

    def __init__(
        self, stage: Stage, output: ShuffleOutput | HeldOutput, tally: Tally, pulse: Pulse
    ) -> None:
        self._stage = stage
        self._pulse = pulse
        self._tally = tally
        self._mapping = Mapping(stage, tally, pulse)
        self._output = output
        self._buffer = MapBuffer(stage, output, tally, pulse)
        self._scope: Scope | None = None

    def run(self, index: int, attempt: int, split: Split) -> None:
        """Map one split. `attempt` counts the tries of this split, from 1."""
        stage, mapping = self._stage, self._mapping
        with self._entered(index, attempt, split):
            outputs = isolated(mapping.run(isolated(mapping.chunks(split))))
            if not stage.options.reducers:
                write_part(stage, "m", index, attempt, map(as_pairs, outputs), self._tally)
                return
            for output in outputs:
                batch = batch_of(output, mapping.near)
                self._tally.counters["map_output_records"] += len(batch)
                self._buffer.add(batch)
            self._buffer.end_split()

    def take_over(self, index: int, split: Split, held: Iterable[Batch], combines: bool) -> None:
        """In place of `run`, take what some splits have held. `split` is the first of them."""
        with self._entered(index, 1, split):
            for batch in held:
                is_table = batch.weights is not None
                if not combines:
                    self._tally.counters["combine_output_records"] += batch.records * is_table
                    (self._output.ship_table if is_table else self._output.ship)(batch)
                elif is_table:
                    self._buffer.add_table(batch)
                else:
                    self._buffer.add(batch.expanded())

    def close(self) -> None:
        """Send what is still held."""
        if self._scope is not None:
            with entered(self._scope):
                self._buffer.flush()

    def _entered(self, index: int, attempt: int, split: Split) -> AbstractContextManager[None]:
        task = Task(Kind.MAP, index)
        self._scope = self._stage.scope(task, attempt, split.path, self._tally, self._pulse)
        self._scope.split = split
        return entered(self._scope)
