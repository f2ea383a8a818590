"""Builds an `amr.Job` from the parts of a streaming job."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from amr.formats.storage.paths import Path, path_texts
from amr.model.errors import UsageError
from amr.model.job import BlockReducer, Job
from amr.model.settings.partitioner_names import Partition
from amr.streaming.aggregate import Aggregate
from amr.streaming.inputs import InputFormat
from amr.streaming.process.script import Script
from amr.streaming.process.shipping import shipped
from amr.streaming.properties import Properties, class_name
from amr.streaming.steps import IdentityReducer, InKeyOrder, StreamMapper, StreamReducer
from amr.streaming.wire import Wire

if TYPE_CHECKING:
    from amr.streaming.key_fields import KeyOrder

_JAVA_CLASS = re.compile(r"(?:[a-z]\w*\.){2,}[A-Z][a-z][\w$]*")
_COMPARATOR = "mapreduce.job.output.key.comparator.class"


def job(
    *,
    mapper: str | None = None,
    reducer: str | None = None,
    combiner: str | None = None,
    files: Path | Iterable[Path] = (),
    cmdenv: Mapping[str, str] | None = None,
    inputformat: str = "TextInputFormat",
    partitioner: str | None = None,
    properties: Mapping[str, object] | None = None,
) -> Job:
    """Return the job that Hadoop Streaming's flags of the same names describe.

    `properties` are its `-D` settings. Those that describe a run, such as the number of reducers
    and the output's compression, are options of `amr.run` here. Keys and values are bytes.
    """
    if reducer == "NONE":
        raise UsageError('In Python, leave reducer="NONE" out and run the job with reducers=0.')
    job_id = f"job_{time.strftime('%Y%m%d%H%M%S')}_{os.getpid():04d}"
    settings = Properties({"mapreduce.job.id": job_id, **(properties or {})})
    links = shipped(path_texts(files))

    def script(role: str, command: str | None) -> Script | None:
        if command is None or class_name(command) in ("IdentityMapper", "IdentityReducer"):
            return None
        if _JAVA_CLASS.fullmatch(command) and command not in links and not os.path.exists(command):
            raise UsageError(f"-{role} {command} is a Java class, and amr runs only commands.")
        return Script(role, command, settings, cmdenv or {}, links)

    map_script, order = script("mapper", mapper), _order(settings)
    ignore_key = None
    if "stream.map.input.ignoreKey" in settings or class_name(inputformat) != "TextInputFormat":
        ignore_key = settings.flag("stream.map.input.ignoreKey", False)
    wires = Wire.of(settings, "map.input"), Wire.of(settings, "map.output")
    reduce, combine = _reducers(reducer, combiner, script, settings)
    if combine or order:
        reduce = reduce or IdentityReducer()
    if order and reduce:
        reduce = InKeyOrder(reduce, order, combines=False)
        combine = combine and InKeyOrder(combine, order, combines=True)
    return Job(
        map=StreamMapper(map_script, *wires, ignore_key, order),
        reduce=reduce,
        combiner=combine,
        partition=_partition(partitioner, settings, order),
        read=InputFormat.of(inputformat, settings, map_script is None or ignore_key is False),
    )


def _reducers(
    reducer: str | None,
    combiner: str | None,
    script: Callable[[str, str | None], Script | None],
    settings: Properties,
) -> tuple[BlockReducer | None, BlockReducer | None]:
    stdin, stdout = Wire.of(settings, "reduce.input"), Wire.of(settings, "reduce.output")
    if reducer and reducer.lower() == "aggregate":
        return Aggregate(combines=False), Aggregate(combines=True)
    mapped, combined = Wire.of(settings, "map.output"), stdout
    if stdin.separator == stdout.separator == mapped.separator:
        # Hadoop cuts a combiner's lines as it cuts the reducer's, which can shorten their keys.
        # Cutting them as the mapper's gives the reducer the same lines, and keeps them in order.
        combined = replace(stdout, key_fields=mapped.key_fields, fewer_fields=stdout.key_fields)
    reduce, combine = script("reducer", reducer), script("combiner", combiner)
    return (
        StreamReducer(reduce, stdin, stdout) if reduce else None,
        StreamReducer(combine, stdin, combined) if combine else None,
    )


def _order(settings: Properties) -> KeyOrder | None:
    name = class_name(settings.text(_COMPARATOR))
    if name in ("", "Text$Comparator"):
        return None
    if name != "KeyFieldBasedComparator":
        raise settings.refusal(_COMPARATOR, "is not supported. Use KeyFieldBasedComparator")
    from amr.streaming.key_fields import KeyFields, KeyOrder

    fields = KeyFields.of(settings, "mapreduce.partition.keycomparator.options")
    return KeyOrder(fields) if fields.specs else None


def _partition(given: str | None, settings: Properties, order: KeyOrder | None) -> Partition:
    given = given or settings.text("mapred.partitioner.class", "HashPartitioner")
    name = class_name(given)
    if name not in ("HashPartitioner", "KeyFieldBasedPartitioner"):
        raise UsageError(
            f"-partitioner {given} is not supported. Use KeyFieldBasedPartitioner or, "
            "for a total order, --partition range."
        )
    if name == "HashPartitioner" and order is None:
        return "hadoop"
    from amr.streaming.key_fields import HadoopPlacement, KeyFields, Spec

    if name == "HashPartitioner":
        return HadoopPlacement(None, order)
    fields = KeyFields.of(settings, "mapreduce.partition.keypartitioner.options")
    if "num.key.fields.for.partition" in settings:
        count = min(settings.number("num.key.fields.for.partition", 0), 2**31)
        fields = replace(fields, specs=(Spec(end_field=count),) if count else ())
    return HadoopPlacement(fields, order)
