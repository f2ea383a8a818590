"""The results, as Markdown and as JSON."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from statistics import geometric_mean, median
from typing import Any

from scripts.benchmark.cases import CASES, GROUPS, Ratio
from scripts.benchmark.launch import Run

Row = Mapping[str, Sequence[Run]]
"""The runs of one case, by engine."""


def typical(runs: Sequence[Run], measure: str) -> float | None:
    """Return the median of a measure; None if it is missing, or if any run was at fault."""
    values = [value for run in runs if (value := getattr(run, measure))]
    return median(values) if values and not any(run.fault for run in runs) else None


def _was_cut(runs: Sequence[Run]) -> bool:
    return any(run.cut_off for run in runs)


def _judge(ratio: Ratio, row: Row) -> dict[str, Any] | None:
    """A run that was cut off gives only a bound, and a bound may leave the target undecided."""
    under = typical(row.get(ratio.under, ()), ratio.measure)
    overs = [
        (value, _was_cut(row[engine]), engine)
        for engine in ratio.over
        if (value := typical(row.get(engine, ()), ratio.measure))
    ]
    if not overs or not under or _was_cut(row[ratio.under]):
        return None
    over, is_bound, engine = min(overs)
    value, met = over / under, None
    if ratio.at_least:
        met = True if value >= ratio.at_least else None if is_bound else False
    elif ratio.at_most:
        met = False if value > ratio.at_most else None if is_bound else True
    return {"value": value, "is_lower_bound": is_bound, "over": engine, "met": met}


def _ratio_cell(ratio: Ratio, row: Row) -> str:
    if not (judged := _judge(ratio, row)):
        return ""
    cell = f"{'> ' if judged['is_lower_bound'] else ''}{judged['value']:.2f}x"
    if ratio.at_least or ratio.at_most:
        target = f"≥ {ratio.at_least}" if ratio.at_least else f"≤ {ratio.at_most}"
        cell += f" ({'**missed** ' if judged['met'] is False else ''}{target})"
    return cell


def seconds_cell(runs: Sequence[Run]) -> str:
    """Return the median seconds of some runs, or why there are none."""
    for run in runs:
        if run.fault:
            return f"**{run.fault.partition(':')[0]}**"
    if (seconds := typical(runs, "seconds")) is None:
        return ""
    return f"> {seconds:.3g} s" if _was_cut(runs) else f"{seconds:.{3 if seconds < 1 else 2}f}"


def _megabytes(runs: Sequence[Run], measure: str, digits: int) -> str:
    size_bytes = typical(runs, measure)
    return "" if size_bytes is None else f"{size_bytes / 1e6:.{digits}f}"


def _table(title: str, rows: Mapping[str, Mapping[str, str]]) -> Iterable[str]:
    names = dict.fromkeys(name for row in rows.values() for name in row)
    columns = [name for name in names if any(row.get(name) for row in rows.values())]
    if columns:
        yield f"| {title} | {' | '.join(columns)} |"
        yield f"|---|{'--:|' * len(columns)}"
        for case, row in rows.items():
            if any(row.values()):
                yield f"| {_title(case)} | {' | '.join(row.get(name, '') for name in columns)} |"
        yield ""


def _summary(rows: Mapping[str, Row]) -> dict[str, dict[str, str]]:
    """Return rows with the geometric mean and the worst of each ratio that every case has."""
    held_out = [name for name in rows if CASES[name].held_out]
    summary: dict[str, dict[str, str]] = {
        "**geometric mean**": {},
        "**held out alone**": {},
        "**worst**": {},
    }
    means, held_out_means, worst = summary.values()
    for ratio in CASES[next(iter(rows))].ratios:
        judged = {name: _judge(ratio, row) for name, row in rows.items()}
        values = {name: verdict["value"] for name, verdict in judged.items() if verdict}
        if len(values) == len(rows):
            mean = geometric_mean(values.values())
            means[ratio.label] = f"{mean:.2f}x"
            if goal := ratio.mean_at_least:
                means[ratio.label] += f" ({'**missed** ' * (mean < goal)}≥ {goal})"
            if held_out:
                held_out_means[ratio.label] = f"{geometric_mean(map(values.get, held_out)):.2f}x"
            name = (min if ratio.under.startswith("amr") else max)(values, key=values.__getitem__)
            worst[ratio.label] = f"{values[name]:.2f}x ({name})"
    return summary


def _title(name: str) -> str:
    return f"{name} (held out)" if name in CASES and CASES[name].held_out else name


def markdown(results: Mapping[str, Row]) -> str:
    """Return, for each group, tables of seconds and ratios, of peak memory and of wire bytes."""
    lines = []
    for group, cases in GROUPS.items():
        rows = {case.name: results[case.name] for case in cases if case.name in results}
        if not rows:
            continue
        times = {
            name: {engine: seconds_cell(runs) for engine, runs in row.items()}
            for name, row in rows.items()
        }
        # Every row names every engine first, so that the ratios are the last columns.
        engines = dict.fromkeys((engine for row in rows.values() for engine in row), "")
        for name, row in rows.items():
            ratios = {ratio.label: _ratio_cell(ratio, row) for ratio in CASES[name].ratios}
            times[name] = engines | times[name] | ratios
        if group in ("everyday", "batches", "classic", "cliffs"):
            times |= _summary(rows)
        lines += [f"## {group}", "", *_table("Median seconds", times)]
        for title, measure, digits in (("Peak MB", "peak_bytes", 0), ("Wire MB", "wire_bytes", 3)):
            sizes = {
                name: {engine: _megabytes(runs, measure, digits) for engine, runs in row.items()}
                for name, row in rows.items()
            }
            lines += _table(title, sizes)
    return "\n".join(lines)


def as_dict(results: Mapping[str, Row]) -> dict[str, Any]:
    """Return every run and every ratio, by case."""
    return {
        name: {
            "runs": {engine: [asdict(run) for run in runs] for engine, runs in row.items()},
            "median_seconds": {engine: typical(runs, "seconds") for engine, runs in row.items()},
            "ratios": {ratio.label: _judge(ratio, row) for ratio in CASES[name].ratios},
        }
        for name, row in results.items()
    }
