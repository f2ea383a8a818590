"""Carries amr's errors through Spark, which turns every exception into the text of a Java one."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from amr.caller.feedback.relay import calls_in, replay
from amr.model.errors import ERRORS_BY_NAME, AmrError, UsageError, WorkerLost

_LAST_LOG_BYTES = 1 << 15
_MARK = re.compile(r"<amr (\w+) ([\w=-]*)>")
_MISSING = re.compile(r"No module named '([\w.]+)'")


@contextmanager
def failing_for_spark(folder: str) -> Iterator[None]:
    """Raise what reads well in Spark's log, and what `from_spark` can undo."""
    try:
        yield
    except AmrError as error:
        raise _encoded(error, calls_in(folder, _LAST_LOG_BYTES)) from None


def _encoded(error: AmrError, relayed: bytes) -> Exception:
    fields = [str(error), error.phase, error.place, relayed.decode()]
    code = base64.urlsafe_b64encode(json.dumps(fields).encode()).decode()
    headline = ascii(str(error).partition("\n")[0])[1:-1].replace("<", "(")
    return RuntimeError(f"{headline}\n<amr {type(error).__name__} {code}>")


def from_spark(error: Exception) -> AmrError:
    """Return amr's error for the failure of a Spark job, and pass on what the task last logged."""
    text = str(error)
    if mark := _MARK.search(text):
        message, phase, place, relayed = json.loads(base64.urlsafe_b64decode(mark[2]))
        replay(relayed.encode().splitlines())
        return ERRORS_BY_NAME.get(mark[1], AmrError)(message).at(phase, place)
    if missing := _MISSING.search(text):
        return UsageError(
            f"Spark's executors cannot import {missing[1]}. Install amr-engine and the job's "
            "packages in the Python that PYSPARK_PYTHON names, or use sparkContext.addPyFile."
        )
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("at ", "..."))]
    return WorkerLost("Spark gave up on the job: " + "\n".join(lines[:12])[:4000])
