"""Carries amr's errors through Spark, which turns every exception into the text of a Java one."""

import base64
import json
import re

from amr.model.errors import ERRORS_BY_NAME, AmrError, UsageError, WorkerLost

_MARK = re.compile(r"<amr (\w+) ([\w=-]*)>")
_MISSING = re.compile(r"No module named '([\w.]+)'")


def for_spark(error: AmrError) -> Exception:
    """Return an exception that reads well in Spark's log, and that `from_spark` can undo."""
    code = base64.urlsafe_b64encode(
        json.dumps([str(error), error.phase, error.place]).encode()
    ).decode()
    headline = ascii(str(error).partition("\n")[0])[1:-1].replace("<", "(")
    return RuntimeError(f"{headline}\n<amr {type(error).__name__} {code}>")


def from_spark(error: Exception) -> AmrError:
    """Return amr's error for the failure of a Spark job."""
    text = str(error)
    if mark := _MARK.search(text):
        message, phase, place = json.loads(base64.urlsafe_b64decode(mark[2]))
        return ERRORS_BY_NAME.get(mark[1], AmrError)(message).at(phase, place)
    if missing := _MISSING.search(text):
        return UsageError(
            f"Spark's executors cannot import {missing[1]}. Install amr-engine and the job's "
            "packages in the Python that PYSPARK_PYTHON names, or use sparkContext.addPyFile."
        )
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("at ", "..."))]
    return WorkerLost("Spark gave up on the job: " + "\n".join(lines[:12])[:4000])
