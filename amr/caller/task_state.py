"""The part of the caller's state that each task starts from afresh, on every engine."""

import decimal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from amr.caller.generators import Stream, drawing_for
from amr.caller.refusal import insisting


class TaskState:
    """Make it in the caller's context: the decimal context and NumPy's `errstate` live there."""

    def __init__(self) -> None:
        self._decimals = decimal.getcontext().copy()
        numpy = sys.modules.get("numpy")
        self._float_errors = numpy.geterr() if numpy and hasattr(numpy, "geterr") else {}
        self.streams: list[Stream] = []
        """Filled in when the job is shipped, which is what finds its generators."""

    @contextmanager
    def in_task(self, task: str) -> Iterator[None]:
        """Run a task's code in this state, and leave the thread as it was."""
        import numpy

        with ExitStack() as stack:
            stack.enter_context(insisting())
            stack.enter_context(decimal.localcontext(self._decimals))
            stack.enter_context(numpy.errstate(**self._float_errors))
            stack.enter_context(drawing_for(task, self.streams))
            yield
