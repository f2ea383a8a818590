"""The part of the caller's state that each task starts from afresh, on every engine."""

import decimal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from amr.caller.feedback.messages import flush_printed
from amr.caller.generators import Stream, drawing_for
from amr.caller.refusal import raising_refusals


class CallerState:
    """Make it in the caller's context: the decimal context and NumPy's settings live there."""

    def __init__(self, stage_number: int = 0) -> None:
        self._stage_number = stage_number
        self._decimals = decimal.getcontext().copy()
        self._float_errors, self._printing = {}, {}
        if hasattr(numpy := sys.modules.get("numpy"), "get_printoptions") and numpy:
            self._float_errors, self._printing = numpy.geterr(), numpy.get_printoptions()
        self.streams: list[Stream] = []
        """Filled in when the job is shipped, which is what finds its generators."""
        self.report_coverage: Callable[[], None] | None = None
        """Filled in by a worker."""

    @contextmanager
    def in_task(self, task: str) -> Iterator[None]:
        """Run a task's code in this state, and leave the thread as it was."""
        import numpy

        with ExitStack() as stack:
            if self.report_coverage:
                stack.callback(self.report_coverage)
            stack.callback(flush_printed)
            stack.enter_context(raising_refusals())
            stack.enter_context(decimal.localcontext(self._decimals))
            stack.enter_context(numpy.errstate(**self._float_errors))
            stack.enter_context(numpy.printoptions(**self._printing))
            stack.enter_context(drawing_for(f"{self._stage_number} {task}", self.streams))
            yield
