"""Turns a map's output into batches, and says where a pair that cannot be one came from."""

from collections.abc import Callable

from amr.model.columns import Pairs
from amr.model.errors import TaskError
from amr.records.batch import Batch
from amr.records.keys.canonical import BadKey
from amr.records.values.columns import Values
from amr.tasks.calls.batch_output import Output
from amr.tasks.failures import blaming


def batch_of(output: Output, near: Callable[[], str]) -> Batch:
    """Encode mapped pairs. `near` says where they came from."""
    keys, values = (output.keys, output.values) if isinstance(output, Pairs) else output
    with blaming(lambda: f"map emitted a pair that cannot be pickled at {near()}"):
        try:
            return Batch.of(keys, Values.of(values))
        except BadKey as error:
            raise TaskError(f"At {near()}, map emitted the key {error}").at("map", near()) from None
