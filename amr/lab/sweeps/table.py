"""The result of a comparison, and its forms: rows, a table, CSV, JSON, Arrow and a page."""

import csv
import io
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Self

from amr.lab.sweeps import findings
from amr.lab.sweeps.labels import label
from amr.model.errors import InputError
from amr.model.settings.units import format_size
from amr.report.html.viewable import Viewable
from amr.report.plain import format_seconds, key_label, printable, valid_text
from amr.report.report import Report
from amr.report.saving import FilePath, load_json, save
from amr.report.text.tables import paragraph, table
from amr.report.tracks import network_of

if TYPE_CHECKING:
    import pyarrow as pa

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@")
_PHASES = ("map", "shuffle", "sort", "reduce", "shuffle_bound", "wall")
_HINT = "Give a file that to_json() or amr compare --json wrote."


class Comparison(Viewable):
    """The figures of each setting of an experiment."""

    def __init__(
        self, settings: Sequence[Mapping[str, object]], reports: Sequence[Sequence[Report]]
    ) -> None:
        self.varied = list(settings[0])
        """The names of what was varied."""
        self.rows = [
            {**setting, **_figures(runs)} for setting, runs in zip(settings, reports, strict=True)
        ]
        """One dict per setting: what was varied, its figures, and the `reports` of its runs."""

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a table that `to_json` saved. Values that JSON cannot hold come back as labels."""
        loaded = load_json(path, _HINT)
        records = loaded if isinstance(loaded, list) else []
        settings, reports = [], []
        for number, record in enumerate(records, 1):
            match record:
                case {"seconds": _, "reports": [_, *_] as runs}:
                    settings.append({n: record[n] for n in takewhile("seconds".__ne__, record)})
                    reports.append([Report.of(run, f"Row {number} of {path}") for run in runs])
        if not settings or [s.keys() for s in settings] != [settings[0].keys()] * len(records):
            raise InputError(f"{path} is not the table of a comparison. {_HINT}")
        return cls(settings, reports)

    @property
    def runs(self) -> list[dict[str, object]]:
        """One dict per run: what was varied, its number from 1, and its figures."""
        return [
            {name: row[name] for name in self.varied} | {"run": number} | _run_figures(report)
            for row in self.rows
            for number, report in enumerate(row["reports"], 1)
        ]

    @property
    def summary(self) -> str:
        """A few sentences on what the comparison shows."""
        return findings.summarize(self.rows, self.varied)

    def __str__(self) -> str:
        left = [*range(len(self.varied)), len(self.varied) + 5]
        return f"{table(self.cells(), left)}\n\n{paragraph(self.summary)}"

    def __repr__(self) -> str:
        return f"<amr comparison of {len(self.rows)} settings>"

    def cells(self) -> list[list[str]]:
        """Return the table as text for people, under a header."""
        header = [*self.varied, "time", "stdev", "wire", "imbalance", "floor", "bottleneck"]
        return [header] + [
            [
                *(label(name, row[name]) for name in self.varied),
                format_seconds(row["seconds"]),
                format_seconds(row["seconds_stdev"]) if row["reports"][1:] else "-",
                format_size(row["wire_bytes"]),
                f"{row['imbalance']:.2f}",
                f"{row['floor']:.2f}",
                row["bottleneck"],
            ]
            for row in self.rows
        ]

    def to_csv(self, path: FilePath | None = None, *, per_run: bool = False) -> str:
        """Return `rows`, or `runs`, as CSV, and write it to `path` if one is given."""
        records, buffer = self._records(per_run), io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow(records[0])
        writer.writerows(map(_as_safe_cell, record.values()) for record in records)
        return save(buffer.getvalue(), path)

    def to_json(self, path: FilePath | None = None) -> str:
        """Return the rows, with their reports, as JSON, and write them to `path` if given."""
        records = [
            record | {"reports": [json.loads(report.to_json()) for report in row["reports"]]}
            for record, row in zip(self._records(), self.rows, strict=True)
        ]
        return save(json.dumps(records, allow_nan=False) + "\n", path)

    def to_arrow(self, *, per_run: bool = False) -> "pa.Table":
        """Return `rows`, or `runs`, as a `pyarrow.Table`. A mix of text and numbers is text."""
        import pyarrow as pa

        records = self._records(per_run)
        columns = {name: [record[name] for record in records] for name in records[0]}
        for name, values in columns.items():
            types = {type(value) for value in values if value is not None}
            if len(types) > 1 and types != {int, float}:
                columns[name] = [value if value is None else str(value) for value in values]
        return pa.table(columns)

    def _page(self, whole: bool) -> str:
        from amr.lab.sweeps.page import comparison_page

        return comparison_page({"Comparison": self}, whole)

    def _records(self, per_run: bool = False) -> list[dict[str, object]]:
        return [
            {name: _plain(name, value) for name, value in row.items() if name != "reports"}
            for row in (self.runs if per_run else self.rows)
        ]


def _figures(reports: Sequence[Report]) -> dict[str, Any]:
    seconds = [report["seconds"]["total"] for report in reports]
    typical = findings.typical(reports)
    hot_keys = typical["skew"]["hot_keys"]
    return {
        "seconds": statistics.median(seconds),
        "seconds_stdev": statistics.stdev(seconds) if len(seconds) > 1 else None,
        "wire_bytes": statistics.median_low(r["counters"]["shuffle_wire_bytes"] for r in reports),
        "imbalance": statistics.median(report["skew"]["imbalance"] for report in reports),
        "floor": statistics.median(report["skew"]["floor"] for report in reports),
        "bottleneck": typical["bottleneck"],
        "hot_key": key_label(hot_keys[0][0], 200) if hot_keys else None,
        "reports": list(reports),
    }


def _run_figures(report: Report) -> dict[str, object]:
    """Return plain numbers. What a run lacks, such as a rate at full speed, is None."""
    network, options, counters = network_of(report), report["options"], report["counters"]
    return {
        "rate_bytes_per_s": network and network.bytes_per_s,
        "hosts": (options.get("cluster") or {}).get("hosts"),
        "seconds": report["seconds"]["total"],
        **{f"{phase}_seconds": report["seconds"].get(phase) for phase in _PHASES},
        "wire_bytes": counters["shuffle_wire_bytes"],
        "raw_bytes": counters["shuffle_raw_bytes"],
        "cross_rack_bytes": counters.get("cross_rack_bytes"),
        "shuffle_records": counters["shuffle_records"],
        **{
            name: report["skew"].get(name)
            for name in ("imbalance", "imbalance_bytes", "imbalance_cpu", "floor")
        },
        "bottleneck": report["bottleneck"],
    }


def _plain(name: str, value: object) -> object:
    if value is None or type(value) in (int, bool):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    return valid_text(value) if isinstance(value, str) else label(name, value, 1000)


def _as_safe_cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
