"""One map attempt: one or more splits that commit or fail together."""

from amr.model.context import Pulse, Scope, entered
from amr.model.stores import Split
from amr.records.frames import Header
from amr.tasks.calls.batch_output import as_pairs
from amr.tasks.calls.pausing import isolated
from amr.tasks.map.buffer import MapBuffer
from amr.tasks.map.encoding import batch_of
from amr.tasks.map.mapping import Mapping
from amr.tasks.part_output import write_part
from amr.tasks.shuffle.output import Send, ShuffleOutput
from amr.tasks.shuffle.partition import Partitioner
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
            outputs = isolated(mapping.run(isolated(mapping.chunks(split))))
            if not stage.options.reducers:
                write_part(stage, "m", index, attempt, map(as_pairs, outputs), self._tally)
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
