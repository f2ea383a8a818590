"""`amr streaming`: the command line of Hadoop's streaming jar, with its exit statuses."""

import os
from enum import IntEnum

from amr.cli.ending import ASK_FOR_HELP, say
from amr.cli.flags import parse_flags
from amr.cli.running import run_and_report
from amr.model.errors import AmrError, UsageError
from amr.streaming.arguments import FLAGS, SWITCHES, from_args

_HELP = """\
Usage: amr streaming [-D NAME=VALUE]... -input PATH... -output DIR [FLAGS] [--OPTIONS]

Run a Hadoop Streaming job, with the command line of Hadoop's jar.

  -input PATH...       Files, folders or globs. Repeat it, or use commas.
  -output DIR          The folder for part-00000 and on. It must not exist.
  -mapper COMMAND      Reads lines and prints key<TAB>value lines. It gets no shell.
  -combiner COMMAND    Runs on each map task's sorted output.
  -reducer COMMAND     Reads sorted key<TAB>value lines. Also NONE or aggregate.
  -numReduceTasks N    Default: 1. With 0, the mappers' output is the job's.
  -files A,B#NAME      Files or folders for the scripts' working folder. Also -file A.
  -cmdenv NAME=VALUE   An environment variable for the scripts.
  -inputformat CLASS   TextInputFormat, KeyValueTextInputFormat or NLineInputFormat.
  -partitioner CLASS   HashPartitioner or KeyFieldBasedPartitioner.
  -io KIND             text or keyonlytext.
  -lazyOutput          Leave out empty parts.
  -D NAME=VALUE        A job property, under its new or its old name.

amr's own options, such as --network, --combine, --report and --overwrite, work beside these.
See: amr run --help

Exit status: 0 done, 1 wrong usage or a failed job, 4 the output exists, 5 the input or
output cannot be reached, 6 interrupted."""


class Status(IntEnum):
    """What Hadoop's client returns."""

    DONE = 0
    FAILED = 1
    OUTPUT_EXISTS = 4
    UNREACHABLE = 5
    INTERRUPTED = 6


def main(argv: list[str]) -> int:
    """Run the job that the arguments after `streaming` describe, and return the exit status."""
    hadoop, own = _split_arguments(argv)
    if not argv or ASK_FOR_HELP.intersection(own):
        print(_HELP)
        return int(Status.DONE if argv else Status.FAILED)
    failure = Status.FAILED
    try:
        given, report_path = parse_flags(own)
        submitted = from_args(hadoop)
        if (submitted.output is None) != ("output" in given):
            raise UsageError(
                "The job needs one output: -output DIR for Hadoop's part files, "
                "or -o DIR for amr's, which --format and --output-compression apply to."
            )
        options = {**submitted.options, "output": submitted.output, **given}
        failure = Status.UNREACHABLE
        if submitted.output is not None:
            if submitted.output.exists():
                failure = Status.OUTPUT_EXISTS
            submitted.output.begin(options.get("overwrite", False), ()).abort()
        failure = Status.UNREACHABLE
        submitted.source.files()
        failure = Status.FAILED
        run_and_report(submitted.job, submitted.source, options, report_path)
    except KeyboardInterrupt:
        say("amr: interrupted.")
        return int(Status.INTERRUPTED)
    except AmrError as error:
        if os.environ.get("AMR_DEBUG"):
            raise
        say(f"amr: {error}")
        return int(failure)
    return int(Status.DONE)


def _split_arguments(argv: list[str]) -> tuple[list[str], list[str]]:
    """Return Hadoop's arguments and amr's. A word that is no flag goes with the one before it."""
    hadoop: list[str] = []
    own: list[str] = []
    side, is_value = hadoop, False
    for word in argv:
        if word.startswith("-") and word != "-" and not is_value:
            is_own = word.startswith("--") or word in ("-o", "-p", *ASK_FOR_HELP)
            side = own if is_own else hadoop
        is_value = not is_value and word in FLAGS and word not in SWITCHES
        side.append(word)
    return hadoop, own
