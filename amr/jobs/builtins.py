"""The jobs that the command line knows by name."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from amr.formats.rows import columns_like
from amr.model.aggregators import Max, Mean, Min, Sum
from amr.model.checks import check_choice, suggest
from amr.model.errors import UsageError
from amr.model.job import Job

if TYPE_CHECKING:
    import pyarrow as pa

_OPS = {"count": Sum(), "sum": Sum(), "min": Min(), "max": Max(), "mean": Mean()}
_CSV_PARAMS = ("delimiter", "columns", "skip_lines", "quoted", "nulls")
_PARAMS = ("key", "value", "op", "format", "decimal", *_CSV_PARAMS, "partitions")


def _line_column(batch: "pa.RecordBatch") -> "pa.Array":
    if "line" not in batch.schema.names:
        raise UsageError(
            f"wordcount and sort read lines of text, and this input has the columns "
            f"{', '.join(batch.schema.names)}. Give text files, or write a job of your own."
        )
    return batch["line"]


def _words(batch: "pa.RecordBatch") -> tuple["pa.Array", int]:
    import pyarrow.compute as pc

    words = pc.utf8_split_whitespace(_line_column(batch)).flatten()
    return words.filter(pc.not_equal(words, "")), 1


def _lines(batch: "pa.RecordBatch") -> tuple["pa.Array", None]:
    return _line_column(batch), None


wordcount = Job(map_batches=_words, reduce=Sum())
"""Counts the words between white space, as `str.split` finds them."""

sort = Job(map_batches=_lines, partition="range")
"""Sorts lines by code point across all parts, and keeps duplicates. Each is a key with no value."""

FIXED = {"wordcount": wordcount, "sort": sort}
NAMES = (*FIXED, "aggregate", "join")


def aggregate(
    key: str,
    value: str | None = None,
    op: str | None = None,
    *,
    format: str | None = None,
    decimal: str = ".",
    encoding: str = "utf-8",
    partitions: bool = False,
    **csv_arguments: Any,
) -> Job:
    """Return the job `SELECT key, op(value) GROUP BY key` over CSV, JSON Lines or Parquet.

    `op` is count, sum, min, max or mean; left out, it is sum, or count if there is no `value`.
    `format` is that of the input, if its suffix does not say. `partitions` goes to
    `amr.parquet`, and other arguments to `amr.csv`.
    """
    from amr.jobs.aggregate import KeyAndNumber
    from amr.jobs.table_files import TableFiles

    op = op or ("count" if value is None else "sum")
    check_choice(op, "op", _OPS)
    if value is None and op != "count":
        raise UsageError(f"op={op} needs a column of numbers: add -p value=COLUMN.")
    if format is not None:
        check_choice(format, "format", ("csv", "jsonl", "parquet"))
    check_choice(decimal, "decimal", (".", ","))
    # Two spellings of one column must be asked for once.
    names = [key] if value is None or columns_like(value, [key]) else [key, value]
    read = partial(
        TableFiles,
        names=names,
        format=format,
        encoding=encoding,
        partitions=partitions,
        **csv_arguments,
    )
    return Job(read=read, map=KeyAndNumber(key, value, op, decimal), reduce=_OPS[op])


def aggregate_from(params: Mapping[str, str], encoding: str) -> Job:
    """Return `aggregate` for arguments that were typed as text."""
    for name in params:
        if name not in _PARAMS:
            raise UsageError(f"aggregate has no parameter {name!r}. {suggest(name, _PARAMS)}")
    if "key" not in params:
        raise UsageError("aggregate needs a column to group by: -p key=COLUMN -p value=COLUMN")
    arguments: dict[str, Any] = dict(params)
    if "columns" in params:
        arguments["columns"] = [name.strip() for name in params["columns"].split(",")]
    if params.get("skip_lines", "").isdecimal():
        arguments["skip_lines"] = int(params["skip_lines"])
    if params.get("delimiter") in ("\\t", "tab"):
        arguments["delimiter"] = "\t"
    if "nulls" in params:
        arguments["nulls"] = params["nulls"].split(",")
    for name in {"quoted", "partitions"} & params.keys():
        check_choice(params[name].lower(), name, ("true", "false"))
        arguments[name] = params[name].lower() == "true"
    return aggregate(**arguments, encoding=encoding)
