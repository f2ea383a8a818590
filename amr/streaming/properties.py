"""Hadoop's job properties: their old names, their types, and those that amr refuses.

Values are what a Hadoop task would read. An empty one is unset, because it does not survive the
job.xml in which Hadoop sends it, and `${name}` stands for the value of another property.
"""

import getpass
import os
import re
from collections.abc import Callable, Mapping
from tempfile import gettempdir

from amr.model.errors import UsageError

OLD_NAMES = {
    "mapreduce.job.reduces": "mapred.reduce.tasks",
    "mapreduce.job.maps": "mapred.map.tasks",
    "mapreduce.job.name": "mapred.job.name",
    "mapreduce.job.id": "mapred.job.id",
    "mapreduce.job.local.dir": "job.local.dir",
    "mapreduce.job.output.key.comparator.class": "mapred.output.key.comparator.class",
    "mapreduce.job.output.group.comparator.class": "mapred.output.value.groupfn.class",
    "mapreduce.partition.keypartitioner.options": "mapred.text.key.partitioner.options",
    "mapreduce.partition.keycomparator.options": "mapred.text.key.comparator.options",
    "mapreduce.map.output.key.field.separator": "map.output.key.field.separator",
    "mapreduce.map.input.file": "map.input.file",
    "mapreduce.map.input.start": "map.input.start",
    "mapreduce.map.input.length": "map.input.length",
    "mapreduce.map.maxattempts": "mapred.map.max.attempts",
    "mapreduce.reduce.maxattempts": "mapred.reduce.max.attempts",
    "mapreduce.map.env": "mapred.map.child.env",
    "mapreduce.reduce.env": "mapred.reduce.child.env",
    "mapreduce.map.failures.maxpercent": "mapred.max.map.failures.percent",
    "mapreduce.reduce.failures.maxpercent": "mapred.max.reduce.failures.percent",
    "mapreduce.map.skip.maxrecords": "mapred.skip.map.max.skip.records",
    "mapreduce.reduce.skip.maxgroups": "mapred.skip.reduce.max.skip.groups",
    "mapreduce.input.keyvaluelinerecordreader.key.value.separator": (
        "key.value.separator.in.input.line"
    ),
    "mapreduce.input.lineinputformat.linespermap": "mapred.line.input.format.linespermap",
    "mapreduce.input.fileinputformat.split.minsize": "mapred.min.split.size",
    "mapreduce.input.fileinputformat.split.maxsize": "mapred.max.split.size",
    "mapreduce.input.linerecordreader.line.maxlength": "mapred.linerecordreader.maxlength",
    "mapreduce.input.pathFilter.class": "mapred.input.pathFilter.class",
    "mapreduce.output.textoutputformat.separator": "mapred.textoutputformat.separator",
    "mapreduce.output.fileoutputformat.compress": "mapred.output.compress",
    "mapreduce.output.fileoutputformat.compress.codec": "mapred.output.compression.codec",
    "mapreduce.task.timeout": "mapred.task.timeout",
    "mapreduce.task.partition": "mapred.task.partition",
    "mapreduce.task.ismap": "mapred.task.is.map",
    "mapreduce.task.attempt.id": "mapred.task.id",
    "mapreduce.task.id": "mapred.tip.id",
    "mapreduce.task.output.dir": "mapred.work.output.dir",
    "fs.defaultFS": "fs.default.name",
}
_NEW_NAMES = {old: new for new, old in OLD_NAMES.items()}

_USE_FLAGS = "Name the job's parts with flags, such as -mapper, -inputformat and -partitioner"
_REFUSED = {
    r"mapreduce\.job\.(output|combiner)\.group\.comparator\.class": (
        "Partition on the first key fields, and let the script notice where a group ends"
    ),
    r"mapreduce\.input\.linerecordreader\.line\.maxlength": "Drop long lines in the mapper",
    r"mapreduce\.input\.pathFilter\.class": "Choose the files with a glob",
    r"mapreduce\.(map|reduce)\.(failures\.maxpercent|skip\.max(records|groups))": (
        "Let the script pass over the records that it cannot handle"
    ),
    r"(mapreduce\.job\.cache\.|mapred\.cache\.|tmp)(files|archives)": "Use -files",
    r"mapred\.(mapper|reducer|combiner|map\.runner|(in|out)put\.format)\.class": _USE_FLAGS,
    r"mapreduce\.job\.(map|reduce|combine|partitioner|inputformat|outputformat)\.class": _USE_FLAGS,
    r"stream\.(\w+\.streamprocessor|recordreader\..*|.*\.(writer|reader|resolver)\.class)": (
        _USE_FLAGS
    ),
    r"stream\.addenvironment": "Use -cmdenv",
    r"aggregate\.max\.num\.unique\.values": "Leave it out: amr counts all the values",
    r"fs\.defaultFS": "Give whole URLs to -input and -output",
}
_HARMLESS = re.compile(r"0|local|file:/*")

_VARIABLE = re.compile(r"\$\{([^}$ ]+)\}")
_FROM_ENVIRONMENT = re.compile(r"env\.(.+?)(?:(:?-)(.*))?")
_MOST_SUBSTITUTIONS = 100
_JAVA_PROPERTIES: dict[str, Callable[[], str]] = {
    "user.name": getpass.getuser,
    "user.home": lambda: os.path.expanduser("~"),
    "user.dir": os.getcwd,
    "java.io.tmpdir": gettempdir,
    "file.separator": lambda: os.sep,
    "path.separator": lambda: os.pathsep,
    "line.separator": lambda: os.linesep,
}


class Properties:
    """A job's properties, under their current names. Of two spellings, the later one wins."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self.unexpanded: dict[str, str] = {}
        self._as_typed: dict[str, str] = {}
        for typed, value in given.items():
            name = _NEW_NAMES.get(typed, typed)
            self._as_typed[name] = typed
            self.unexpanded[name] = str(value).lower() if isinstance(value, bool) else str(value)
        self.values = {name: self.expand(text) for name, text in self.unexpanded.items() if text}
        for name, value in self.values.items():
            for pattern, fix in _REFUSED.items():
                if re.fullmatch(pattern, name) and not _HARMLESS.fullmatch(value):
                    raise self.refusal(name, f"would change the result and is not supported. {fix}")

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def expand(self, text: str) -> str:
        """Replace each `${name}` from the left. Like Hadoop, stop at a name that has no value."""
        expanded = text
        for _ in range(_MOST_SUBSTITUTIONS):
            match = _VARIABLE.search(expanded)
            if not match or (value := self._variable(match[1])) is None:
                return expanded
            if match[0] in value:
                return text
            expanded = expanded.replace(match[0], value, 1)
        raise UsageError(
            f"{text!r:.200} needs {_MOST_SUBSTITUTIONS} or more substitutions of ${{name}}. "
            "Look for properties that refer to each other."
        )

    def _variable(self, name: str) -> str | None:
        if name in _JAVA_PROPERTIES:
            return _JAVA_PROPERTIES[name]()
        if match := _FROM_ENVIRONMENT.fullmatch(name):
            variable, operator, default = match.groups()
            value = os.environ.get(variable, default)
            if value is not None:
                return default if operator == ":-" and not value else value
        return self.unexpanded.get(_NEW_NAMES.get(name, name)) or None

    def text(self, name: str, default: str = "") -> str:
        """Return a property without the spaces around it."""
        return self.values.get(name, default).strip()

    def separator(self, name: str) -> bytes:
        """Return a separator of fields, which is a tab unless it is set."""
        separator = os.fsencode(self.values.get(name, "\t"))
        if not separator or b"\n" in separator or b"\r" in separator:
            raise self.refusal(name, "must not be empty or hold a line end")
        return separator

    def number(self, name: str, default: int, least: int = 0) -> int:
        """Return a whole number."""
        text = self.text(name, str(default))
        if not re.fullmatch(r"[-+]?[0-9]{1,19}", text) or int(text) < least:
            raise self.refusal(name, f"must be a whole number of at least {least}")
        return int(text)

    def flag(self, name: str, default: bool) -> bool:
        """Return true or false."""
        text = self.text(name, str(default)).lower()
        if text not in ("true", "false"):
            raise self.refusal(name, "must be true or false")
        return text == "true"

    def refusal(self, name: str, reason: str) -> UsageError:
        """Return the error for a property, named as the user typed it."""
        return UsageError(f"The property {self._as_typed[name]}={self.values[name]!r} {reason}.")


def class_name(given: str) -> str:
    """Return one of Hadoop's own classes without its package, and any other name whole."""
    return given.rpartition(".")[2] if given.startswith("org.apache.hadoop.") else given
