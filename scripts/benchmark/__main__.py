"""Time amr beside its peers, with two workers each, and check that their outputs agree.

Times are of whole processes, except: Spark's leave out the start of its session; amr-warm is one
run on an engine that has run before; in-memory times only the call. Memory is sampled, so it misses
short peaks, and Spark's includes what its session kept from earlier cases. Tables go to standard
output and progress to standard error. The exit status is 1 if a run failed or outputs differ.
"""

import argparse
import compileall
import json
import platform
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped]

import amr
from scripts.benchmark import data, tables
from scripts.benchmark.answers import Answer, answer_in
from scripts.benchmark.cases import CASES, GROUPS, RIVALS, THROTTLED_LINK, WORKERS, Case
from scripts.benchmark.launch import EXAMPLES, Launcher, Run

_ENGINES = list(dict.fromkeys(engine for case in CASES.values() for engine in case.engines))
_PACKAGES = ("amr-engine", "pyarrow", "pyspark", "dask", "duckdb", "polars", "daft", "mrjob")
_LEAST_CUT_OFF_S = 5


def _names(text: str) -> list[str]:
    return text.split(",")


def _arguments() -> argparse.Namespace:
    listing = [f"{group}: {' '.join(c.name for c in cases)}." for group, cases in GROUPS.items()]
    parser = argparse.ArgumentParser(
        "python -m scripts.benchmark", description=__doc__, epilog=" ".join(listing)
    )
    add = parser.add_argument
    add("--only", type=_names, default=list(GROUPS), help="groups and cases, with commas between")
    add(
        "--engines",
        type=_names,
        default=[engine for engine in _ENGINES if engine != "mrjob"],
        help=f"from {', '.join(_ENGINES)}; amr is every amr-*. Default: all but the slow mrjob",
    )
    add("--skip-held-out", action="store_true", help="for tuning, which must not see those jobs")
    add("--repeat", type=int, default=3, help="runs of each engine on each case (3)")
    add("--scale", type=float, default=1.0, help="multiplies the rows and keys of the data (1)")
    add("--timeout", type=float, default=300, help="seconds after which any run is cut off (300)")
    add(
        "--cut-off",
        type=float,
        default=1,
        help=f"stop Spark, dask, Hadoop or mrjob at this multiple of the fastest of the first "
        f"three, but not before {_LEAST_CUT_OFF_S} s; 0 is never (1)",
    )
    add("--data", type=Path, default=Path(tempfile.gettempdir(), "amr-bench"), help="input cache")
    add("--json", type=Path, help="write every run to this file, as the benchmark goes")
    add("--prepare", action="store_true", help="only generate the data")
    args = parser.parse_args()
    for given, known in ((args.only, [*GROUPS, *CASES]), (args.engines, ["amr", *_ENGINES])):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"there is no {unknown[0]!r}; choose from {', '.join(known)}")
    if min(args.repeat, args.scale, args.timeout) <= 0 or args.cut_off < 0:
        parser.error("--repeat, --scale and --timeout must be above 0, and --cut-off at least 0")
    if "amr" in args.engines:
        args.engines += [engine for engine in _ENGINES if engine.startswith("amr-")]
    return args


def _setting(args: argparse.Namespace) -> dict[str, Any]:
    versions = {d.name: d.version for name in _PACKAGES for d in distributions(name=name)}
    return {
        "machine": f"{platform.system()} {platform.machine()}",
        "cores": psutil.cpu_count(),
        "memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "python": platform.python_version(),
        **versions,
        "workers": WORKERS,
        "throttled link": THROTTLED_LINK,
        "scale": args.scale,
        "repeat": args.repeat,
    }


def _limit_s(engine: str, row: tables.Row, args: argparse.Namespace) -> float:
    limits_s = [args.timeout]
    if args.cut_off and engine in (*RIVALS, "mrjob"):
        others = [tables.typical(row.get(name, ()), "seconds") for name in RIVALS if name != engine]
        limits_s += [max(_LEAST_CUT_OFF_S, args.cut_off * seconds) for seconds in others if seconds]
    return float(min(limits_s))


def _check(answers: list[tuple[str, Run, Answer]]) -> None:
    """Fault the runs that differ from the commonest answer; in a tie, a peer's is trusted."""
    _, _, usual = max(
        answers,
        key=lambda one: (
            len({engine.partition("-")[0] for engine, _, a in answers if a.agrees_with(one[2])}),
            not one[0].startswith("amr"),
        ),
    )
    for _, run, answer in answers:
        agrees = answer.lines and answer.agrees_with(usual)
        run.fault = None if agrees else f"differs: {answer.lines} lines against {usual.lines}"


def _measure(
    case: Case, row: dict[str, list[Run]], launcher: Launcher, out: Path, args: argparse.Namespace
) -> Iterator[None]:
    """Fill in a row with interleaved repeats, yielding after each run."""
    source = data.ensure(case.data, args.scale, args.data.resolve()) if case.data else Path()
    answers: list[tuple[str, Run, Answer]] = []
    for _ in range(args.repeat):
        for engine, runs in row.items():
            if any(run.cut_off or run.fault for run in runs):
                continue
            run = launcher.run(engine, case, source, out, _limit_s(engine, row, args))
            runs.append(run)
            if case.data and engine != "floor" and not run.cut_off and not run.fault:
                answers.append((engine, run, answer_in(out, case)))
            shutil.rmtree(out, ignore_errors=True)
            outcome = run.fault or tables.seconds_cell([run])
            if run.cpu_seconds:
                outcome += f"  (CPU {run.cpu_seconds:.2f})"
            print(f"{case.name:18} {engine:15} {outcome}", file=sys.stderr)
            yield
    if answers:
        _check(answers)
    for engine, run, _ in answers:
        if case.must_spill and run.spilled_records == 0 and args.scale >= 1:
            run.fault = run.fault or "did not spill"
        if run.fault:
            print(f"{case.name:18} {engine:15} {run.fault}", file=sys.stderr)
    yield


def main() -> int:
    """Run the benchmark, and return the exit status."""
    args = _arguments()
    cases = [
        case
        for group, members in GROUPS.items()
        for case in members
        if {group, case.name} & set(args.only) and set(case.engines) & set(args.engines)
        if not (case.held_out and args.skip_held_out)
    ]
    if not cases:
        sys.exit("None of these engines runs any of these cases.")
    # All of it first, so that making data never competes with a timed run.
    for case in cases:
        if case.data:
            data.ensure(case.data, args.scale, args.data.resolve())
    if args.prepare:
        return 0
    # pip has compiled the peers. A checkout that may not write bytecode would compile on every run.
    for folder in (*amr.__path__, EXAMPLES, Path(__file__).parent):
        compileall.compile_dir(folder, quiet=1)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    setting, status = _setting(args), 130
    results: dict[str, dict[str, list[Run]]] = {}
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="bench-") as scratch,
        closing(Launcher(Path(scratch))) as launcher,
    ):
        for case in cases:
            row = results[case.name] = {name: [] for name in case.engines if name in args.engines}
            for _ in _measure(case, row, launcher, Path(scratch, "output"), args):
                if args.json:
                    everything = {"setting": setting, "cases": tables.as_dict(results)}
                    args.json.write_text(json.dumps(everything, indent=1))
        every_run = [run for row in results.values() for runs in row.values() for run in runs]
        status = int(any(run.fault for run in every_run))
    print(", ".join(f"{name} {value}" for name, value in setting.items()), end="\n\n")
    print(tables.markdown(results))
    return status


if __name__ == "__main__":
    sys.exit(main())
