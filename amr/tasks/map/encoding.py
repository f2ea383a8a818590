"""Turns a map's output into batches, and says where a pair that cannot be one came from."""

from collections.abc import Callable
from functools import partial
from itertools import chain

from amr.model.columns import Column, Pairs
from amr.model.errors import TaskError
from amr.records.batch import Batch
from amr.records.keys.canonical import BadKey
from amr.records.values.columns import Values
from amr.tasks.calls.batch_output import Keys, Output
from amr.tasks.failures import USER_FAILURES, blaming


def batch_of(output: Output, near: Callable[[], str]) -> Batch:
    """Encode mapped pairs. `near` says where they came from."""
    keys, values = _columns(output)
    with blaming(lambda: f"map emitted a pair that cannot be pickled at {near()}"):
        try:
            return Batch.of(keys, Values.of(values))
        except BadKey as error:
            raise TaskError(f"At {near()}, map emitted the key {error}") from None


class SmallFilePairs:
    """The pairs of small files, held until they make a block: each encoding has a fixed cost."""

    def __init__(self) -> None:
        self._held: list[tuple[Output, str]] = []
        self.pairs = 0

    def take(self, output: Output, path: str) -> bool:
        """Hold an output of this file, unless its keys are columns already."""
        keys, _ = _columns(output)
        if isinstance(keys, list):
            self._held.append((output, path))
            self.pairs += len(keys)
        return isinstance(keys, list)

    def drain(self) -> list[Batch]:
        """Return all that is held, in order."""
        held, self._held, self.pairs = self._held, [], 0
        if not held:
            return []
        keys, values = zip(*(_columns(output) for output, _ in held), strict=True)
        try:
            if all(isinstance(part, list) for part in values):
                joined = Values.of(list(chain.from_iterable(values)))
            else:
                joined = Values.concat(list(map(Values.of, values)))
            return [Batch.of(list(chain.from_iterable(keys)), joined)]
        except USER_FAILURES:  # One by one, so that the error names its file.
            return [batch_of(output, partial(str, path)) for output, path in held]


def _columns(output: Output) -> tuple[Keys, Column | Values]:
    return (output.keys, output.values) if isinstance(output, Pairs) else output
