"""The built-in `join` of the command line."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from itertools import chain, islice

from amr.formats.storage.paths import Paths
from amr.formats.union import Union, union
from amr.jobs.join.job import join, rows_by_suffix
from amr.model.checks import suggest
from amr.model.errors import InputError, UsageError
from amr.model.job import Job
from amr.model.stores import Source

_PARAMS = ("key", "left_key", "right_key", "how", "strategy")
_TYPED = (bool, int, float, Decimal, datetime, date, time)
_SAMPLE_ROWS = 1000


def join_from(params: Mapping[str, str], encoding: str) -> Job:
    """Return a join of two tables, for arguments that were typed as text."""
    for name in params:
        if name not in _PARAMS:
            raise UsageError(f"join has no parameter {name!r}. {suggest(name, _PARAMS)}")
    typed = [params.get(name, params.get("key", "")) for name in ("left_key", "right_key")]
    if not all(typed):
        raise UsageError(
            "join needs the columns to match: -p key=COLUMN, or -p left_key=COLUMN "
            "-p right_key=COLUMN"
        )
    left_key, right_key = ([name.strip() for name in names.split(",")] for names in typed)

    def both(paths: Paths) -> Union:
        if not isinstance(paths, list) or len(paths) != 2:
            raise UsageError("join takes two inputs, the left and the right. Put a glob in quotes.")
        from amr.formats.csv.source import Csv, csv

        left, right = (rows_by_suffix(path, encoding) for path in paths)
        # CSV has only strings, and "7" would silently match no 7 in JSON Lines or Parquet.
        if isinstance(left, Csv) and not isinstance(right, Csv):
            left = csv(paths[0], types=_types(left_key, right, right_key), encoding=encoding)
        elif isinstance(right, Csv) and not isinstance(left, Csv):
            right = csv(paths[1], types=_types(right_key, left, left_key), encoding=encoding)
        return union(left=left, right=right)

    given = {name: params[name] for name in ("how", "strategy") if name in params}
    return replace(join(left_key, right_key, **given), read=both)


def _types(names: list[str], other: Source, others_names: list[str]) -> dict[str, type]:
    """Return for each named column the type of its counterpart in the other side's first rows."""
    types: dict[str, type] = {}
    records = chain.from_iterable(map(other.read, other.splits()))
    with suppress(InputError):  # The run itself reports a bad record, or skips it.
        for record in islice(records, _SAMPLE_ROWS):
            for name, counterpart in zip(names, others_names, strict=True):
                value = record.get(counterpart) if isinstance(record, dict) else None
                if isinstance(value, _TYPED) and types.get(name) is not float:
                    types[name] = next(kind for kind in _TYPED if isinstance(value, kind))
    return types
