"""Reads the command line of Hadoop's streaming jar.

`_flags` groups the words by flag. `_properties` turns `-D`, and the flags that only spell a
property, into one table. The job, its source, its sink and amr's options are built from those two.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from subprocess import SubprocessError

from amr.model.checks import suggest
from amr.model.errors import UsageError
from amr.model.job import Job
from amr.streaming.globs import comma_separated
from amr.streaming.inputs import HadoopInput, InputFormat
from amr.streaming.jobs import job
from amr.streaming.parts import Parts
from amr.streaming.properties import Properties, class_name

_SINGLE = (
    *("-output", "-mapper", "-combiner", "-reducer", "-numReduceTasks"),
    *("-inputformat", "-outputformat", "-partitioner", "-io"),
)
_GREEDY = ("-input", "-file", "-cmdenv", "-jobconf", "-cacheFile")
"""Like Hadoop's, these take every word up to the next flag, such as those of a shell's glob."""
_REPEATED = ("-D", "-files", "-fs", "-dfs", "-jt", "-libjars", "-mapdebug", "-reducedebug")
SWITCHES = ("-lazyOutput", "-verbose", "-debug", "-background")
_UNPACK = "Unpack the archive, and ship its folder with -files folder#name"
_REFUSED = {
    "-archives": _UNPACK,
    "-cacheArchive": _UNPACK,
    "-conf": "Give its properties with -D",
    "-additionalconfspec": "Give its properties with -D",
    "-inputreader": "To cut records at a closing tag, set textinputformat.record.delimiter",
}
FLAGS = (*_SINGLE, *_GREEDY, *_REPEATED, *SWITCHES, *_REFUSED)
_CODECS = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "GzipCodec": "gz",
    "BZip2Codec": "bz2",
    "ZStandardCodec": "zst",
}
_NO_TIMEOUT_S = 10**9


@dataclass(frozen=True)
class Submission:
    """What a command line asks for. Run it as `amr.run(job, source, output=output, **options)`."""

    job: Job
    source: HadoopInput
    output: Parts | None
    options: dict[str, object]


def from_args(argv: Sequence[str]) -> Submission:
    """Read the arguments that follow `hadoop jar hadoop-streaming.jar`. `-output` may be absent."""
    if isinstance(argv, str):
        raise UsageError("from_args takes a list of arguments: use shlex.split(command).")
    flags = _flags([os.fspath(word) for word in argv])
    single = {flag: flags[flag][0] for flag in _SINGLE if flag in flags}
    given = _properties(flags, single)
    properties = Properties(given)
    inputs = map(properties.expand, flags["-input"])  # Hadoop keeps its paths in properties too.
    if not (paths := [path for listed in inputs for path in comma_separated(listed)]):
        raise UsageError("The job has no input: add -input PATH.")
    options = _options(properties)
    has_reducers = single.get("-reducer") != "NONE"
    built = job(
        mapper=single.get("-mapper"),
        reducer=single.get("-reducer") if has_reducers else None,
        combiner=single.get("-combiner") if has_reducers else None,
        files=[
            *flags["-file"],
            *flags["-cacheFile"],
            *(path for paths in flags["-files"] for path in comma_separated(paths)),
        ],
        cmdenv=dict(_setting("-cmdenv", setting) for setting in flags["-cmdenv"]),
        inputformat=single.get("-inputformat", "TextInputFormat"),
        partitioner=single.get("-partitioner"),
        properties=given,
    )
    assert isinstance(built.read, InputFormat)
    return Submission(built, built.read(paths), _output(flags, single, properties), options)


def _flags(argv: list[str]) -> defaultdict[str, list[str]]:
    flags: defaultdict[str, list[str]] = defaultdict(list)
    words, last = iter(argv), ""
    for word in words:
        if word.startswith("-D") and word != "-D":
            flags[last := "-D"].append(word[2:])
        elif word in _REFUSED:
            raise UsageError(f"{word} is not supported. {_REFUSED[word]}.")
        elif word in _SINGLE and word in flags:
            raise UsageError(f"{word} is given twice. Keep one.")
        elif word in SWITCHES:
            flags[last := word].append("")
        elif word in FLAGS:
            if (value := next(words, None)) is None or value in FLAGS:
                raise UsageError(f"{word} needs a value.")
            # Both spell a property, and the later setting wins.
            flags["-D" if word == "-jobconf" else word].append(value)
            last = word
        elif word.startswith("-"):
            known = [flag for flag in FLAGS if flag not in _REFUSED]
            raise UsageError(f"There is no flag {word}. {suggest(word, known)}")
        elif last in _GREEDY:
            flags["-D" if last == "-jobconf" else last].append(word)
        else:
            raise UsageError(
                f"The argument {word!r} belongs to no flag. "
                "Put a command that has arguments in quotes, as in: -mapper 'python3 map.py'."
            )
    return flags


def _setting(flag: str, setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not name or not equals:
        raise UsageError(f"{flag} {setting} must have the form NAME=VALUE.")
    return name, value


def _properties(flags: defaultdict[str, list[str]], single: dict[str, str]) -> dict[str, str]:
    settings = [_setting("-D", setting) for setting in flags["-D"]]
    for store in (*flags["-fs"], *flags["-dfs"]):
        if store != "local" and not store.startswith("file:"):
            raise UsageError(
                f"-fs {store} is not supported. Give whole URLs to -input and -output."
            )
    if (kind := single.get("-io")) is not None:
        if kind.lower() not in ("text", "keyonlytext"):
            raise UsageError(f"-io {kind} is not supported. Use text or keyonlytext.")
        pipes = ("map.input", "map.output", "reduce.input", "reduce.output")
        settings += [(f"stream.{pipe}", kind) for pipe in pipes]
    count = "0" if single.get("-reducer") == "NONE" else single.get("-numReduceTasks")
    if count is not None:
        if not count.isdecimal():
            raise UsageError(f"-numReduceTasks {count} must be a whole number.")
        settings.append(("mapreduce.job.reduces", count))
    given: dict[str, str] = {}
    for name, value in settings:
        given.pop(name, None)  # Keep the order of the last settings, for old and new names.
        given[name] = value
    return given


def _options(properties: Properties) -> dict[str, object]:
    # Scripts that were written for Hadoop may count on their combiner running in every map task.
    options: dict[str, object] = {"combine": "task"}
    options["reducers"] = properties.number("mapreduce.job.reduces", 1)
    if "mapreduce.task.timeout" in properties:
        timeout_ms = properties.number("mapreduce.task.timeout", 0)
        options["task_timeout"] = timeout_ms / 1000 or _NO_TIMEOUT_S
    names = [f"mapreduce.{side}.maxattempts" for side in ("map", "reduce")]
    if attempts := [properties.number(name, 1, 1) for name in names if name in properties]:
        options |= {"max_attempts": max(attempts), "retry_on": (SubprocessError,)}
    return options


def _output(
    flags: defaultdict[str, list[str]], single: dict[str, str], properties: Properties
) -> Parts | None:
    if class_name(form := single.get("-outputformat", "TextOutputFormat")) != "TextOutputFormat":
        raise UsageError(f"-outputformat {form} is not supported. Use TextOutputFormat.")
    compression = None
    if properties.flag("mapreduce.output.fileoutputformat.compress", False):
        name = "mapreduce.output.fileoutputformat.compress.codec"
        compression = _CODECS.get(class_name(properties.text(name, "DefaultCodec")))
        if compression is None:
            raise properties.refusal(name, f"is not supported. Use {', '.join(_CODECS)}")
    if "-output" not in single:
        return None
    separator = properties.values.get("mapreduce.output.textoutputformat.separator", "\t")
    folder = properties.expand(single["-output"])
    return Parts(folder, os.fsencode(separator), compression, "-lazyOutput" in flags)
