"""The commands and their help. Each loads what it needs when it is called."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

import amr
from amr.cli.flags import CheckFlags, CompareFlags, NetworkFlags, ReportFile, RunFlags, options_of
from amr.cli.targets import check_target, check_targets, is_stdout, write
from amr.cli.workspace import workspace
from amr.model.errors import UsageError

if TYPE_CHECKING:
    from amr.lab.sweeps.table import Comparison

app = App(
    name="amr",
    help="A fast MapReduce engine for one machine, with an emulated network.",
    version=lambda: amr.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
)

JobName = Annotated[
    str, Parameter(help="file.py, file.py:name, module:name, wordcount, sort, aggregate or join.")
]
Input = Annotated[
    str,
    Parameter(
        name="INPUT", help="Files, folders, globs, URLs, - for stdin, or zipf:records=N,keys=N."
    ),
]
Encoding = Annotated[str | None, Parameter(help="The encoding of the input. Default: utf-8.")]
Page = Annotated[str | None, Parameter(help="Write one self-contained page with charts.")]
Csv = Annotated[str | None, Parameter(help="Write the table as CSV; - is stdout.")]
RunsCsv = Annotated[str | None, Parameter(help="Write a CSV with a row for each run.")]
SavedReport = Annotated[str, Parameter(help="A file saved with --report, or an output folder.")]


@app.command(sort_key=0)
def demo(*files: Annotated[str, Parameter(help="Text to count.")], html: Page = None) -> None:
    """Show what a combiner does for a cluster's network and its busiest reducer."""
    from amr.engine.threads import block_on
    from amr.lab.demo import demo as run_demo

    check_target(html, "html")
    block_on(partial(run_demo, files, html))


@app.command(sort_key=1)
def run(
    job: JobName,
    /,
    *inputs: Input,
    flags: RunFlags = None,
    report: ReportFile = None,
    encoding: Encoding = None,
    inline: Annotated[bool, Parameter(help="Run in this process, for a debugger.")] = False,
    quiet: Annotated[bool, Parameter(alias="-q", help="Show no progress or summary.")] = False,
) -> None:
    """Run a job. Pairs go to standard output unless -o is given.

    The built-in aggregate reads CSV, JSON Lines or Parquet, and takes -p key=COLUMN
    -p value=COLUMN -p op=count|sum|min|max|mean. The built-in join takes two such inputs, and
    -p key=COLUMN -p how=inner|left -p strategy=auto|shuffle|broadcast|spread.
    """
    from amr.cli.inputs import opened_input
    from amr.cli.loading import load_job
    from amr.cli.running import run_and_report
    from amr.model.settings.options import Options
    from amr.model.settings.partitioner_names import check_partition

    with workspace() as space:
        options = options_of(flags)
        check_partition(Options.of(options).partition)
        loaded = load_job(job, options.get("params", {}), encoding)
        with opened_input(inputs, space) as source:
            run_and_report(loaded, source, options, report, inline=inline, quiet=quiet)


@app.command(sort_key=2)
def compare(
    job: JobName,
    /,
    *inputs: Input,
    flags: CompareFlags = None,
    repeat: Annotated[int, Parameter(help="Runs of each setting. Default: 1.")] = 1,
    no_check: Annotated[bool, Parameter(help="Let settings differ in their output.")] = False,
    csv: Csv = None,
    runs_csv: RunsCsv = None,
    json: Annotated[str | None, Parameter(help="Write it as JSON, with each report.")] = None,
    html: Page = None,
    encoding: Encoding = None,
) -> None:
    """Run a job under every combination of settings, and print a table.

    Commas vary an option or the job, as in --combine off,task,node --network 10Mbit/s,1Gbit/s.
    """
    from amr.cli.inputs import opened_input
    from amr.cli.loading import load_job
    from amr.cli.progress import runs_bar
    from amr.engine.threads import block_on
    from amr.lab.sweeps.comparison import Sweep

    targets = {"json": json, "csv": csv, "runs_csv": runs_csv, "html": html}
    check_targets(targets)
    with workspace() as space:
        options = options_of(flags, vary=True)
        jobs = {
            name: load_job(name, options.get("params", {}), encoding) for name in job.split(",")
        }
        with opened_input(inputs, space, vary=True) as source:
            which = jobs if len(jobs) > 1 else next(iter(jobs.values()))
            sweep = Sweep(which, source, options, repeat, check=not no_check)
            try:
                with runs_bar() as show:
                    block_on(partial(sweep.run, space.engine(), show))
            finally:  # After a failure or Ctrl-C too, with the runs that had finished.
                if table := sweep.table():
                    _show_table(table, targets, prints=not any(map(is_stdout, targets.values())))


def _show_table(table: "Comparison", targets: Mapping[str, str | None], prints: bool) -> None:
    forms: dict[str, Callable[[str | None], str]] = {
        "json": table.to_json,
        "csv": table.to_csv,
        "runs_csv": partial(table.to_csv, per_run=True),
        "html": table.to_html,
    }
    try:
        if prints:
            with workspace() as space:
                space.print(table)
    finally:
        for form, path in targets.items():
            write(path, forms[form])


_CORES = "Tasks have a core to themselves, or wait for cores as they did."


@app.command(sort_key=3)
def predict(
    report: SavedReport,
    /,
    *,
    flags: NetworkFlags = None,
    scale: Annotated[float, Parameter(help="Multiply the input by this.")] = 1,
    mappers: Annotated[int | None, Parameter(help="Mapper hosts. Default: as recorded.")] = None,
    reducers: Annotated[int | None, Parameter(help="Reducer hosts. Default: as recorded.")] = None,
    core_per_worker: Annotated[bool, Parameter(negative="--shared-cores", help=_CORES)] = True,
    json: Annotated[bool, Parameter(help="Print JSON.")] = False,
) -> None:
    """Predict a recorded run's time on another network or cluster, without running it."""
    from json import dumps

    prediction = amr.predict(
        report,
        scale=scale,
        mappers=mappers,
        reducers=reducers,
        core_per_worker=core_per_worker,
        **options_of(flags),
    )
    print(dumps(prediction.to_dict()) if json else prediction)


@app.command(sort_key=4)
def report(
    report: SavedReport,
    /,
    *,
    html: Page = None,
    trace: Annotated[str | None, Parameter(help="Write a run as a trace for Perfetto.")] = None,
    csv: Csv = None,
    runs_csv: RunsCsv = None,
) -> None:
    """Print a saved report, or a table from compare --json, or write it in another form."""
    targets = {"csv": csv, "runs_csv": runs_csv, "html": html}
    check_targets(targets | {"trace": trace})
    if csv or runs_csv or _holds_a_table(report):
        if trace:
            raise amr.UsageError("--trace is for one run, not for a table. Save one with --report.")
        _show_table(amr.Comparison.load(report), targets, prints=not any(targets.values()))
        return
    loaded = amr.Report.load(report)
    write(html, loaded.to_html)
    write(trace, loaded.to_trace)
    if html is None and trace is None:
        print(loaded)


def _holds_a_table(path: str) -> bool:
    """A saved table is a JSON list, and a report is a JSON object."""
    if not (file := Path(path).expanduser()).is_file():
        return False
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(64).removeprefix(BOM_UTF8).lstrip().startswith(b"[")
    return False


@app.command(sort_key=5)
def check(
    job: JobName,
    /,
    *inputs: Input,
    flags: CheckFlags = None,
    no_reorder: Annotated[bool, Parameter(help="Keep the order of the records.")] = False,
    encoding: Encoding = None,
) -> None:
    """Check that a job's answer does not depend on combining, splits, order or reducers."""
    from amr.cli.inputs import opened_input
    from amr.cli.loading import load_job
    from amr.testing.job_check import check_job

    with workspace() as space:
        options = options_of(flags)
        loaded = load_job(job, options.get("params", {}), encoding)
        with opened_input(inputs, space) as source:
            space.print(check_job(loaded, source, reorder=not no_reorder, **options))


@app.command(sort_key=6)
def streaming() -> None:
    """Run a Hadoop Streaming job, with the command line of Hadoop's jar."""
    raise UsageError("streaming must be the first word. See: amr streaming --help")


@app.command(sort_key=7)
def mrjob() -> None:
    """Run an unchanged mrjob script."""
    raise UsageError("mrjob must be the first word. See: amr mrjob --help")
