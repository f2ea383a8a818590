"""The files that flags name for reports, tables and pages."""

import os
import re
from collections.abc import Callable, Mapping

from amr.cli.workspace import workspace
from amr.model.errors import OutputError, UsageError

_HEAD_BYTES = 1 << 14
_AMRS_OWN = {
    "report": rb'\A\{"format": \d+, "(options|clock)"',
    "trace": rb'\A\{"displayTimeUnit":"ms","otherData":\{"clock"',
    "csv": rb"\A[^\n]*seconds,seconds_stdev,",
    "runs_csv": rb"\A[^\n]*run,rate_bytes_per_s,",
    "json": rb'\A\[\{.*"seconds_stdev": ',
    "html": rb'(?s)\A\s*<!doctype html>.*<link rel="icon" href="data:,">\s*<title>',
}


def is_stdout(path: str | None) -> bool:
    """Return whether a flag asks for standard output."""
    return path in ("-", "/dev/stdout")


def check_target(path: str | None, form: str) -> None:
    """Refuse, before a long run, a file that cannot be written or must not be.

    In `--csv sales.csv`, or `--report a.txt b.txt`, the file was meant as input. So a file is
    replaced only if amr wrote it, in the same form.
    """
    if path is not None and form == "html":
        from amr.report.html.viewable import require_libraries

        require_libraries()
    if path is None or is_stdout(path):
        return
    found = target = os.path.abspath(os.path.expanduser(path))
    while not os.path.exists(found):
        found = os.path.dirname(found)
    if os.path.isdir(target):
        raise OutputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not os.access(found, os.W_OK) or (found != target and not os.path.isdir(found)):
        raise OutputError(f"Cannot write {path}: {found} is not writable. Choose another path.")
    if os.path.isfile(target):
        with open(target, "rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and not re.search(_AMRS_OWN[form], head):
            raise OutputError(
                f"{path} was named as a file to write, but it holds something else than an earlier "
                "result of this kind. amr will not replace it.\nChoose another path, or remove it."
            )


def check_targets(paths: Mapping[str, str | None]) -> None:
    """Check the file for each form of a table. Two forms must not share one."""
    for form, path in paths.items():
        check_target(path, form)
    named = [os.path.realpath(os.path.expanduser(path)) for path in paths.values() if path]
    if len(set(named)) < len(named):
        raise UsageError("Two flags name the same file to write. Give each its own.")


def write(path: str | None, save: Callable[[str | None], str]) -> None:
    """Call a method such as `to_csv` for the file that a flag names, if it names one."""
    if is_stdout(path):
        with workspace() as space:
            space.print(save(None).removesuffix("\n"))
    elif path is not None:
        save(path)
