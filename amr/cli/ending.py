"""Turns each way that a command can end into one message and an exit status."""

import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce

from amr.model.errors import AmrError, UsageError
from amr.model.urls import scrubbed, shown

ASK_FOR_HELP = {"--help", "-h", "-help", "-info"}
_CLEAN_UP_S = 2
# The library's messages show the fix in Python. These say how it is typed here.
_HINTS = {
    r'example encoding="': "On the command line, that is --encoding NAME.",
    r'format="(jsonl|parquet)"': r"On the command line, that is --format \1.",
    r"(?:Pass|example|check|with|pass) (delimiter|skip_lines|columns|quoted)=": (
        r"For aggregate, that is -p \1=..."
    ),
    r"^compression='(gz|gzip|bz2|xz|zst)'": r"For the parts, that is --output-compression \1.",
    r"^\w+='[^',]+,[^']+' (is not|must)": "Only amr compare takes a list of values.",
    r"^\w+='' ": "Write a list with no space after its commas.",
    r"^The input (\w+=\S*) does not exist": r"If that is a parameter, write -p \1",
    r"(?s)params\[.*KeyError: '(\w+)'$": r"If that is a parameter, add -p \1=VALUE",
    r"^InlineEngine cannot": "On the command line, amr.Engine is what runs without --inline.",
}


def exit_status(command: Callable[[], int]) -> int:
    """Run a command. With AMR_DEBUG set, an error keeps its traceback."""
    with _interruptible():
        try:
            status = command()
            sys.stdout.flush()
            return status
        except KeyboardInterrupt:
            say("amr: interrupted.")
            # All is cleaned up, and a normal exit would wait for threads that are still reading.
            os._exit(130)
        except BrokenPipeError:
            # The reader has had enough, as `head` does. Python would flush again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            return 0
        except Exception as error:
            if os.environ.get("AMR_DEBUG"):
                raise
            say(f"amr: {reduce(scrubbed, _urls_with_secrets(), _message(error))}")
            return 2 if isinstance(error, UsageError) else 1


def say(text: str) -> None:
    """Write lines to standard error. Control characters, which may be data, are spelled out."""
    from amr.report.plain import printable

    with suppress(OSError):
        lines = map(printable, text.expandtabs().split("\n"))
        print("\n".join(lines), file=sys.stderr, flush=True)


def _urls_with_secrets() -> list[str]:
    """An error may quote any word of the command, such as a URL that stands in the wrong place."""
    values = (re.sub(r"^[\w.-]+=", "", word) for word in sys.argv)
    return [value for value in values if shown(value) != value]


def _message(error: Exception) -> str:
    if not isinstance(error, AmrError):
        from amr.tasks.failures import task_error

        return str(task_error("the command failed", error))
    for pattern, hint in _HINTS.items():
        if match := re.search(pattern, str(error)):
            return f"{error}\n{match.expand(hint)}"
    return str(error)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C. Repeats leave the clean-up alone, unless it is stuck."""
    first_s: list[float] = []

    def interrupt(*_: object) -> None:
        if not first_s:
            first_s.append(time.monotonic())
            raise KeyboardInterrupt
        if time.monotonic() - first_s[0] > _CLEAN_UP_S:
            os._exit(130)

    before = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
