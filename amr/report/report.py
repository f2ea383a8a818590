"""The report of a run, and its forms: a mapping, a table, JSON, a trace and a page."""

import copy
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

from amr.model.errors import InputError
from amr.model.urls import is_url, shown
from amr.report.format_1 import upgraded
from amr.report.html.viewable import Viewable
from amr.report.saving import FilePath, load_json, local_path, save
from amr.report.shape import FORMAT, first_flaw
from amr.report.text.summary import summarize
from amr.report.text.tables import report_text
from amr.report.trace import trace_json

# The long lists. A lone stage has the same ones as the run, so a file holds them once.
_SHARED = ("traffic", "attempts", "skipped", "links")
_HINT = "Give an output folder, its _report.json, or a file saved with --report or to_json()."


class Report(Mapping[str, Any], Viewable):
    """What a run measured, as a read-only mapping: `report["counters"]["shuffle_wire_bytes"]`."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = dict(fields)

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __str__(self) -> str:
        return report_text(upgraded(self))

    def __repr__(self) -> str:
        return f"<amr.Report: {self['seconds']['total']:.3g} s, bottleneck {self['bottleneck']}>"

    @property
    def summary(self) -> str:
        """A few sentences that name the bottleneck and the option to try."""
        return summarize(upgraded(self))

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of every field, made of JSON's types only."""
        return copy.deepcopy(self._fields)

    def to_json(self, path: FilePath | None = None) -> str:
        """Return the report as JSON, and write it to `path` if one is given."""
        stages = self["stages"]
        if len(stages) == 1:
            stages = [{name: value for name, value in stages[0].items() if name not in _SHARED}]
        return save(json.dumps(self._fields | {"stages": stages}, allow_nan=False) + "\n", path)

    def to_trace(self, path: FilePath | None = None) -> str:
        """Return the run in the Trace Event Format, and write it to `path` if one is given."""
        return save(trace_json(upgraded(self)), path)

    def _page(self, whole: bool) -> str:
        from amr.report.html.run_page import run_page

        return run_page(upgraded(self), whole)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a saved report, or the one in a job's output folder."""
        if is_url(str(path)):
            raise InputError(f"{shown(str(path))} is not on this machine. Copy the report here.")
        file = local_path(path)
        if os.path.isdir(file):
            file /= "_report.json"
        return cls.of(load_json(file, _HINT), str(file))

    @classmethod
    def of(cls, fields: object, file: str) -> Self:
        """Check what `to_json` saved, once it is decoded. `file` names it in errors."""
        if isinstance(fields, dict) and "traceEvents" in fields:
            raise InputError(f"{file} is a trace, which only a trace viewer opens. {_HINT}")
        if not isinstance(fields, dict) or "format" not in fields:
            raise InputError(f"{file} is not the report of a run. {_HINT}")
        if type(fields["format"]) is not int or not 1 <= fields["format"] <= FORMAT:
            raise InputError(
                f"{file} has report format {fields['format']!r:.20}, and this amr reads formats "
                f"1 to {FORMAT}. Open it with the version of amr that wrote it."
            )
        match fields.get("stages"):
            case [dict() as stage]:
                stage |= {name: fields[name] for name in _SHARED if name in fields}
        if flaw := first_flaw(fields):
            raise InputError(f"{file} is damaged: {flaw}. Run the job again for a new report.")
        return cls(fields)
