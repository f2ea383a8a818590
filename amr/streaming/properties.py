"""Hadoop's job properties: their old names, their types, and those that amr refuses."""

import os
import re
from collections.abc import Mapping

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
    r"(mapreduce\.job\.cache\.|mapred\.cache\.|tmp)(files|archives)": ("Use -files"),
    r"mapred\.(mapper|reducer|combiner|map\.runner|(in|out)put\.format)\.class": _USE_FLAGS,
    r"mapreduce\.job\.(map|reduce|combine|partitioner|inputformat|outputformat)\.class": _USE_FLAGS,
    r"stream\.(\w+\.streamprocessor|recordreader\..*|.*\.(writer|reader|resolver)\.class)": (
        _USE_FLAGS
    ),
    r"stream\.addenvironment": "Use -cmdenv",
    r"aggregate\.max\.num\.unique\.values": "Leave it out: amr counts all the values",
    r"fs\.defaultFS": "Give whole URLs to -input and -output",
}
_HARMLESS = re.compile(r"|0|local|file:/*")


class Properties:
    """A job's properties, under their current names. Of two spellings, the later one wins."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self.values: dict[str, str] = {}
        self._as_typed: dict[str, str] = {}
        for typed, value in given.items():
            name = _NEW_NAMES.get(typed, typed)
            self._as_typed[name] = typed
            self.values[name] = str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in self.values.items():
            for pattern, fix in _REFUSED.items():
                if re.fullmatch(pattern, name) and not _HARMLESS.fullmatch(value):
                    raise self.refusal(name, f"would change the result and is not supported. {fix}")

    def __contains__(self, name: str) -> bool:
        return name in self.values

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
