"""The `amr` command."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module

from amr.cli.ending import ASK_FOR_HELP, exit_status
from amr.cli.workspace import workspace

_RUN_JOBS = ("run", "compare", "streaming", "mrjob")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its status: 0 done, 1 failed, 2 wrong usage, 130 interrupted."""
    words = list(sys.argv[1:] if argv is None else argv)
    return exit_status(lambda: _prepared(words))


def _prepared(words: list[str]) -> int:
    if len(words) < 2 or words[0] not in _RUN_JOBS or ASK_FOR_HELP.intersection(words):
        return _dispatch(words)
    with workspace() as space:
        if "--inline" not in words:
            # It loads its libraries while this process loads its own.
            space.engine(*["amr.mrjob.preload", "mrjob.job"] * (words[0] == "mrjob"))
        return _dispatch(words)


def _dispatch(words: list[str]) -> int:
    is_adapter = words[:1] in (["streaming"], ["mrjob"])
    module = import_module(f"amr.cli.{words[0] if is_adapter else 'commands'}")
    # What is loaded so far stays to the end, and collecting it would add 50 ms to the exit.
    gc.freeze()
    if is_adapter:
        return int(module.main(words[1:]))
    from amr.cli.flags import call

    call(module.app, words)
    return 0
