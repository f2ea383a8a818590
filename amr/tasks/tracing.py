"""Records each call of user code, for `trace=True`."""

from collections.abc import Iterable, Iterator

from amr.model.columns import Pairs
from amr.model.context import context
from amr.model.errors import UsageError
from amr.tasks.stage import Step, Tally

MOST_STEPS = 100_000


def record_step(
    tally: Tally,
    phase: str,
    key: object,
    values: Iterable[object],
    pairs: Iterable[tuple[object, object]],
) -> None:
    """Add one step to the trace."""
    if len(tally.trace) >= MOST_STEPS:
        raise UsageError(f"trace=True is for small inputs: a task made over {MOST_STEPS:,} steps.")
    tally.trace.append(Step(phase, context().task, key, list(values), list(pairs)))


def traced(
    tally: Tally, phase: str, key: object, values: Iterable[object], blocks: Iterable[Pairs]
) -> Iterator[Pairs]:
    """Pass on the output of one call, and add it to the trace."""
    output = list(blocks)
    if values or output:
        record_step(tally, phase, key, values, [pair for block in output for pair in block])
    yield from output
