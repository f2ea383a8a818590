"""The built-in `join` of the command line."""

from collections.abc import Mapping
from dataclasses import replace

from amr.formats.storage.paths import Paths
from amr.formats.union import Union, union
from amr.jobs.join.job import join, rows_by_suffix
from amr.model.checks import suggest
from amr.model.errors import UsageError
from amr.model.job import Job

_PARAMS = ("key", "left_key", "right_key", "how", "strategy")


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
        left, right = (rows_by_suffix(path, encoding) for path in paths)
        return union(left=left, right=right)

    given = {name: params[name] for name in ("how", "strategy") if name in params}
    return replace(join(left_key, right_key, **given), read=both)
