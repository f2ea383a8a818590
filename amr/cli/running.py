"""Runs one job for a command: progress, pairs, the report and the summary."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from amr.cli.ending import say
from amr.cli.printing import Printed, output_for
from amr.cli.progress import run_bar
from amr.cli.targets import check_target, write
from amr.cli.workspace import workspace
from amr.engine.base import BaseEngine
from amr.engine.events import Event
from amr.engine.result import Result
from amr.engine.threads import block_on
from amr.model.job import Job
from amr.model.settings.units import format_size
from amr.report.plain import format_seconds, printable
from amr.report.report import Report
from amr.report.text.summary import count_of
from amr.report.text.tables import paragraph, user_counter_rows
from amr.tasks.stage import Step

_MOST_LISTED = 20
_FORMS = {".html": "html", ".htm": "html", ".trace.json": "trace"}


def run_and_report(
    job: Job,
    source: object,
    options: Mapping[str, object],
    report_path: str | None = None,
    *,
    inline: bool = False,
    quiet: bool = False,
) -> Result:
    """Run a job. Pairs go to standard output unless `options` has an output; all else to stderr."""
    name = str(report_path).lower()
    form = next((form for ending, form in _FORMS.items() if name.endswith(ending)), "report")
    check_target(report_path, form)
    with workspace() as space:
        if inline:
            from amr.testing import InlineEngine

        engine = InlineEngine() if inline else space.engine()
        output = options.get("output")
        if output in (None, "-"):
            output = output_for(None)
        if isinstance(output, Printed):
            output = output.within(space.scratch)
        options = {**options, "output": output}
        if inline or quiet or not sys.stderr.isatty():
            result = engine.run_sync(job, source, **options)
        else:
            with run_bar(len(job.stages())) as show:
                result = block_on(partial(_watched, engine, job, source, options, show))
        if result.trace:
            say("\n".join(map(_step_line, result.trace)) + "\n")
        try:
            if isinstance(output, Printed):
                output.copy_to(space.stdout)
        finally:
            savers = {"html": result.report.to_html, "trace": result.report.to_trace}
            write(report_path, savers.get(form, result.report.to_json))
    if not quiet:
        say("\n".join(_summary(result.report)))
    return result


async def _watched(
    engine: BaseEngine,
    job: Job,
    source: object,
    options: Mapping[str, object],
    show: Callable[[Event], None],
) -> Result:
    async with engine.start(job, source, **options) as run:
        async for event in run.events():
            show(event)
        return await run.result()


def _step_line(step: Step) -> str:
    pairs = ", ".join(map(repr, step.pairs_out)) or "nothing"
    given = f"{step.key!r} {step.values_in!r}"
    if step.phase == "map":
        given = ", ".join(map(repr, step.values_in)) or "cleanup()"
    return printable(f"{step.task:9} {step.phase:8} {given} -> {pairs}")


def _summary(report: Report) -> Iterator[str]:
    first, last = report["stages"][0], report["stages"][-1]
    side = "reduce" if last["options"]["reducers"] else "map"
    yield (
        f"Read {count_of(first['counters']['map_input_records'], 'record')}, shuffled "
        f"{format_size(report['counters']['shuffle_wire_bytes'])} and wrote "
        f"{count_of(last['counters'][f'{side}_output_records'], 'pair')} to "
        f"{last['options']['output']} in {format_seconds(report['seconds']['total'])}."
    )
    yield paragraph(report.summary)
    listed = {
        "counters": [" = ".join(row) for row in user_counter_rows(report)],
        "skipped records": [f"Skipped: {record['error']}" for record in report["skipped"]],
    }
    for name, lines in listed.items():
        yield from map(printable, lines[:_MOST_LISTED])
        if len(lines) > _MOST_LISTED:
            yield f"The report lists all {len(lines):,} {name}."
