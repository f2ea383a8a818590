"""Hands a task's output to the sink, as one part."""

from collections.abc import Iterable, Iterator

from amr.model.columns import Pairs
from amr.model.errors import TaskError
from amr.records.keys.canonical import BadKey
from amr.records.keys.encoding import canonical_keys
from amr.records.values.columns import Values, column_of
from amr.tasks.failures import blaming
from amr.tasks.stage import Stage, Tally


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
                    _refuse_unhashable_keys(block.keys, part)
                if not stage.sink.takes_fields and Values in (type(block.keys), type(block.values)):
                    block = Pairs(column_of(block.keys), column_of(block.values))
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
        raise TaskError(f"{type(stage.sink).__name__}.write() left pairs of {part} unread.").at(
            "write", part
        )
    tally.counters["output_bytes"] += size_bytes


def _refuse_unhashable_keys(keys: list[object], part: str) -> None:
    """The output may become a dict or the next job's keys, so a list or a dict is no key here."""
    try:
        hash(tuple(keys))
    except TypeError:
        try:
            canonical_keys(keys)
        except BadKey as error:
            raise TaskError(f"The output for {part} has the key {error}").at(
                "write", part
            ) from None
