"""Reports as plain text, in which nothing is markup."""

import textwrap
from collections.abc import Sequence

from amr.model.settings.units import format_size
from amr.report.measurements import COUNTERS
from amr.report.plain import format_seconds, key_label, printable
from amr.report.shape import Fields
from amr.report.skew import times_the_mean
from amr.report.text.summary import describe_setting, summarize

_WIDTH = 88
_BAR_WIDTH = 24
_MOST_REDUCERS = 16
_MOST_SKIPPED = 10

Rows = list[list[str]]


def table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """Line up cells: to the left in the columns named, and to the right in all others."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column in left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def paragraph(text: str) -> str:
    """Wrap sentences for a terminal."""
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def report_text(report: Fields) -> str:
    """Return the summary of a run, then the tables of each stage."""
    stages = report["stages"]
    blocks = [paragraph(summarize(report))]
    for number, stage in enumerate(stages, 1):
        title = f"Job {number} of {len(stages)}: " if len(stages) > 1 else ""
        blocks += [
            paragraph(title + describe_setting(stage)),
            table(time_rows(stage if len(stages) > 1 else report)),
            table(counter_rows(stage)),
            _reducer_table(stage),
            table(hot_key_rows(stage)) if stage["skew"]["hot_keys"] else "",
        ]
    skipped = report["skipped"]
    blocks += [
        "\n".join(
            printable(f"skipped {record['place']}: {record['error']}")
            for record in skipped[:_MOST_SKIPPED]
        ),
        f"and {len(skipped) - _MOST_SKIPPED:,} more" if len(skipped) > _MOST_SKIPPED else "",
    ]
    return "\n\n".join(block for block in blocks if block)


def time_rows(report: Fields) -> Rows:
    """Return the phases and their times, under a header."""
    rows = [["phase", f"{report['clock']} clock"]] + [
        [name, format_seconds(seconds)]
        for name in ("total", "map", "shuffle", "sort", "reduce", "shuffle_bound")
        if (seconds := report["seconds"][name]) is not None
    ]
    if report["clock"] == "virtual":
        rows.append(["wall (this machine)", format_seconds(report["seconds"]["wall"])])
    return rows


def counter_rows(report: Fields) -> Rows:
    """Return the counters that are not zero, the user's included, under a header."""
    rows = [["counter", "value"]] + [
        [name, format_size(count) if name.endswith("_bytes") else f"{count:,}"]
        for name in COUNTERS
        if (count := report["counters"][name]) or name == "map_input_records"
    ]
    return rows + user_counter_rows(report)


def user_counter_rows(report: Fields) -> Rows:
    """Return the name and the value of each of the user's counters."""
    return [
        [printable(f"{group}: {name}"), "not finite" if count is None else f"{count:,}"]
        for group, counts in report["user_counters"].items()
        for name, count in counts.items()
    ]


def hot_key_rows(report: Fields) -> Rows:
    """Return the most emitted keys, under a header."""
    emitted = max(1, report["counters"]["map_output_records"])
    return [["hot key", "emitted", "share"]] + [
        [key_label(key), f"{count:,}", f"{count / emitted:.1%}"]
        for key, count in report["skew"]["hot_keys"]
    ]


def _reducer_table(stage: Fields) -> str:
    loads, skew = stage["reducers"], stage["skew"]
    if not loads:
        return ""
    columns = ([load[name] for load in loads] for name in ("records", "wire_bytes", "cpu_seconds"))
    ratios = list(map(max, *map(times_the_mean, columns)))
    busiest = sorted(range(len(loads)), key=lambda n: -ratios[n])[:_MOST_REDUCERS]
    most = max(1, *(load["records"] for load in loads))
    rows = [["reducer", "emitted", "received", "groups", "wire", "CPU", ""]] + [
        [
            str(number),
            *(f"{load[name]:,}" for name in ("records_before_combine", "records", "groups")),
            format_size(load["wire_bytes"]),
            format_seconds(load["cpu_seconds"]),
            "#" * round(_BAR_WIDTH * load["records"] / most),
        ]
        for number, load in enumerate(loads)
        if number in busiest
    ]
    cut = f"(the busiest {len(busiest)} of {len(loads)})\n" if len(busiest) < len(loads) else ""
    return (
        f"{table(rows, left=(0, 6))}\n{cut}"
        f"imbalance {skew['imbalance']:.2f} (floor {skew['floor']:.2f}); before combining "
        f"{skew['imbalance_before_combine']:.2f} (floor {skew['floor_before_combine']:.2f})\n"
        f"imbalance in bytes {skew['imbalance_bytes']:.2f}, in CPU time {skew['imbalance_cpu']:.2f}"
    )
