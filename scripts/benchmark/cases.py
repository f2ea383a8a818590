"""Every case of the benchmark, once: its data, its job, who runs it and what amr must reach."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from scripts.benchmark import functions as f

WORKERS = 2
FEW_FILES = 4
"""Input in more files than this is "small files", for which each peer has a remedy."""
THROTTLED_LINK = "100Mbit/s"
RIVALS = ("spark", "dask", "hadoop")
"""The peers whose fastest time amr is held against."""


class Data(NamedTuple):
    """A generated input: a maker in `data`, its size at scale 1, and how it is stored."""

    kind: str
    rows: int
    keys: int = 0
    format: str = "txt"
    files: int = 1
    scales: bool = True


class Fold(NamedTuple):
    """How a peer combines a key's values. `finish` takes the key and its state, and gives pairs."""

    start: Callable[[Any], Any]
    add: Callable[[Any, Any], Any]
    merge: Callable[[Any, Any], Any]
    finish: Callable[[Any, Any], Iterable[f.Pair]]


class Step(NamedTuple):
    """One map and reduce. `reduce` is a function, a `Fold`, "sum", "mean" or nothing."""

    map: Callable[[Any], Iterable[f.Pair]]
    reduce: Callable[[Any, Any], f.Pairs] | Fold | str | None = None
    combiner: Callable[[Any, Any], f.Pairs] | None = None
    order_by: Callable[[Any], Any] | None = None


class Ratio(NamedTuple):
    """The least `measure` among the engines `over`, divided by that of `under`."""

    label: str
    over: tuple[str, ...]
    under: str
    at_least: float | None = None
    at_most: float | None = None
    measure: str = "seconds"
    mean_at_least: float | None = None
    """The goal for the geometric mean over a group."""


@dataclass(frozen=True)
class Case:
    """One row of the results."""

    name: str
    data: Data | None
    steps: tuple[Step, ...] = ()
    workload: str | None = None
    """Names the job for engines that have their own way to write it; others follow `steps`."""
    engines: tuple[str, ...] = ()
    ratios: tuple[Ratio, ...] = ()
    output: str = "text"
    """A file format, or "memory" for a list in and a list out, when only the call is timed."""
    reducers: int = WORKERS
    options: Mapping[str, Any] = field(default_factory=dict)
    """For amr alone."""
    must_spill: bool = False
    job: str | None = None
    """An everyday job for amr, as `module:name`. Its peers' steps are in `everyday.peers`."""
    rounds: int = 0
    """How many rounds of PageRank."""
    with_paths: bool = False
    """Whether the peers' map takes `(path, line)`."""
    rounded: bool = False
    """Whether the output has sums of floats, whose last digits depend on their order."""
    held_out: bool = False
    """Whether the job is kept from all profiling and tuning, to show what a new job meets."""

    def peer_steps(self) -> tuple[Step, ...]:
        """Return the steps for Spark, dask.bag and the pool."""
        if not self.job:
            return self.steps
        from scripts.benchmark.everyday.peers import steps_of

        return steps_of(self)


def _speedup(at_least: float | None = None) -> Ratio:
    return Ratio("fastest rival / amr-map", RIVALS, "amr-map", at_least)


def _everyday(name: str, job: str, data: Data, **more: Any) -> Case:
    floor = [] if "rounds" in more else ["floor"]
    hadoop = ["hadoop"] if "workload" in more else []
    return Case(
        name,
        data,
        engines=(*floor, "amr-map", "pool", "spark", "dask", *hadoop),
        ratios=(
            _speedup()._replace(mean_at_least=3),
            Ratio("pool / amr-map", ("pool",), "amr-map", 1, mean_at_least=1.3),
        ),
        job=job,
        **more,
    )


def _classic(case: Case) -> Case:
    return replace(
        case,
        engines=("amr-map", "pool", "hadoop", "spark", "dask", "mrjob"),
        ratios=(_speedup(3), Ratio("pool / amr-map", ("pool",), "amr-map")),
    )


def _batches(case: Case) -> Case:
    goals = {"duckdb": 1.3, "polars": None, "daft": 1}
    ratios = tuple(
        Ratio(f"amr-batches / {peer}", ("amr-batches",), peer, at_most=goal)
        for peer, goal in goals.items()
    )
    return replace(case, name=f"batch-{case.name}", engines=("amr-batches", *goals), ratios=ratios)


def _wire(case: Case, at_least: float) -> Case:
    under, goals = "amr-throttled", {"hadoop-deflate": at_least, "hadoop-deflate-tuned": 1}
    ratios = tuple(
        Ratio(f"bytes: {over} / {under}", (over,), under, goal, measure="wire_bytes")
        for over, goal in goals.items()
    )
    return replace(case, name=f"wire-{case.name}", engines=(under, *goals), ratios=ratios)


def _interface(case: Case) -> Case:
    return replace(
        case,
        name=f"cli-{case.name}",
        engines=("amr-batches", "amr-async", "amr-cli"),
        ratios=tuple(
            Ratio(f"{engine} / amr-batches", (engine,), "amr-batches")
            for engine in ("amr-async", "amr-cli")
        ),
    )


def _cliff(name: str, data: Data, *steps: Step, **more: Any) -> Case:
    has_java_job = more.get("workload") in ("wordcount", "median")
    engines = ("amr-map", "dask", "spark", *(["hadoop"] if has_java_job else []))
    return Case(name, data, steps, engines=engines, ratios=(_speedup(2),), **more)


def _sales(rows: int, users: int = 50_000, format: str = "txt") -> Data:
    # Parquet and headed CSV are simplest for the peers to share out as whole files.
    return Data("sales", rows, users, format, files=1 if format == "txt" else FEW_FILES)


_COUNT = Step(f.words, "sum")
_MEDIAN = Step(f.int_reading, f.median)
_SPEND = Step(f.price_by_user, "sum")
_SPEND_OF_RECORDS = Step(f.price_of_record, "sum")
_SPREAD = Fold(
    f.Spread().start,
    f.Spread().add,
    f.Spread().merge,
    lambda key, state: [(key, f.Spread().finish(state))],
)
_TEXT = Data("words", 1_400_000, 100_000)
_READINGS = Data("floats", 10_000_000, 10_000)
_MANY_USERS = _sales(2_000_000, 1_500_000)

_WORDCOUNT = Case("wordcount", Data("words", 2_700_000, 300_000), (_COUNT,), "wordcount")
_MEAN = Case("mean", _READINGS, (Step(f.float_reading, "mean"),), "mean", rounded=True)
_REDUCER = Case("reducer", Data("integers", 8_000_000, 1_000_000), (_MEDIAN,), "median")
_SORT = Case(
    "sort", Data("lines", 3_000_000), (Step(f.whole_line),), "sort", options={"partition": "range"}
)

_CLASSIC = (_WORDCOUNT, _MEAN, _REDUCER, _SORT)
_OWN = "scripts.benchmark.everyday.jobs"
_LOG = Data("log", 1_500_000, 5000)


def _prose(lines: int, files: int = 1) -> Data:
    return Data("words", lines, 50_000, files=files)


GROUPS: dict[str, list[Case]] = {
    "everyday": [
        _everyday("word-count", "word_count:job", _prose(1_000_000), workload="wordcount"),
        _everyday(
            "mean-temperature", "mean_temperature:job", Data("weather", 3_000_000), rounded=True
        ),
        _everyday("log-regex", f"{_OWN}:log_regex", _LOG),
        _everyday("n-grams", f"{_OWN}:n_grams", _prose(250_000)),
        _everyday("pairs", "cooccurrence:pairs", _prose(70_000)),
        _everyday("stripes", "cooccurrence:stripes", _prose(70_000)),
        _everyday("inverted-index", "inverted_index:job", _prose(500_000, 40), with_paths=True),
        _everyday("positions", f"{_OWN}:positions", Data("documents", 120_000, 50_000)),
        _everyday("nested-json", f"{_OWN}:nested_json", Data("orders", 400_000, 2000, "jsonl")),
        _everyday(
            "vectors",
            "scripts.benchmark.everyday.vectors:job",
            Data("points", 400_000),
            rounded=True,
        ),
        _everyday("top", f"{_OWN}:top", _sales(2_500_000)),
        _everyday("distinct", f"{_OWN}:distinct", _LOG._replace(rows=2_500_000)),
        _everyday("join", "join:job", Data("patents", 1_000_000, 250_000), with_paths=True),
        _everyday(
            "pagerank", "pagerank:step", Data("edges", 400_000, 50_000), rounds=5, rounded=True
        ),
        _everyday(
            "sessions", "sessions:job", Data("clicks", 2_000_000, 30_000, "csv"), held_out=True
        ),
        _everyday(
            "mutual-friends", f"{_OWN}:mutual_friends", Data("friends", 40_000), held_out=True
        ),
        _everyday(
            "sales-report", f"{_OWN}:sales_report", _sales(2_500_000), rounded=True, held_out=True
        ),
    ],
    "batches": list(map(_batches, _CLASSIC)),
    "classic": list(map(_classic, _CLASSIC)),
    "wire": [_wire(_WORDCOUNT, 3), _wire(_MEAN, 1), _wire(_REDUCER, 1), _wire(_SORT, 1)],
    "small": [
        Case(
            "100-lines",
            Data("words", 100, 1000, scales=False),
            (_COUNT,),
            "wordcount",
            ("amr-map", "amr-warm", "hadoop", "spark", "dask", "pool", "duckdb", "mrjob"),
            (
                Ratio("dask / amr-map", ("dask",), "amr-map", 1.4),
                Ratio("dask / amr-warm", ("dask",), "amr-warm", 30),
            ),
        ),
        Case(
            "pagerank-loop",
            Data("edges", 15_000, 3000, scales=False),
            engines=("amr-map", "dask", "pool"),
            ratios=(Ratio("dask / amr-map", ("dask",), "amr-map", 0.67),),
            job="pagerank:step",
            rounds=20,
            rounded=True,
        ),
        Case(
            "10000-csv-files",
            Data("sales", 1_000_000, 50_000, "csv", files=10_000),
            (_SPEND_OF_RECORDS,),
            engines=("amr-map", "dask"),
            ratios=(Ratio("dask / amr-map", ("dask",), "amr-map", 1.5),),
        ),
        Case("help", None, engines=("amr-cli",)),
    ],
    "cli": [
        _interface(_WORDCOUNT),
        _interface(replace(_MEAN, name="aggregate", data=_READINGS._replace(format="csv"))),
        _interface(_SORT),
    ],
    "scaling": [
        Case(
            "cpu-bound",
            _sales(500_000),
            (Step(f.churn, "sum"),),
            engines=("amr-single", "amr-map"),
            ratios=(Ratio("one mapper / two", ("amr-single",), "amr-map", 1.7),),
        )
    ],
    "cliffs": [
        _cliff("function-combiner", _TEXT, Step(f.words, f.total, f.total), workload="wordcount"),
        _cliff("returned-list", _sales(4_000_000), Step(f.listed_price, "sum")),
        _cliff("date-keys", _sales(3_000_000), Step(f.date_key, "sum")),
        _cliff("custom-aggregator", _sales(4_000_000), Step(f.price_by_user, _SPREAD)),
        _cliff("tuple-keys", _sales(3_000_000), Step(f.tuple_key, "sum")),
        _cliff("tuple-values", _sales(1_500_000), Step(f.tuple_value, f.last_price)),
        _cliff("dict-values", _sales(1_500_000), Step(f.dict_value, f.dearest_of_dicts)),
        _cliff("dataclass-values", _sales(800_000), Step(f.dataclass_value, f.dearest_of_objects)),
        _cliff("non-ascii-keys", _TEXT._replace(kind="foreign"), _COUNT, workload="wordcount"),
        _cliff("mixed-keys", _sales(3_000_000), Step(f.mixed_key, "sum")),
        _cliff("order-by", _sales(1_500_000), Step(f.tuple_value, f.rises, order_by=f.time_of)),
        _cliff(
            "tagged-join",
            Data("shop", 1_000_000, 100_000),
            Step(f.tagged, f.joined),
            workload="join",
        ),
        _cliff("chain", _sales(3_000_000, 300_000), _SPEND, Step(f.total_band, "sum")),
        _cliff("map-only", _sales(4_000_000), Step(f.dear_sale), reducers=0),
        _cliff("csv-in", _sales(2_500_000, format="csv"), _SPEND_OF_RECORDS),
        _cliff("jsonl-in", _sales(2_000_000, format="jsonl"), _SPEND_OF_RECORDS),
        _cliff("parquet-in", _sales(4_000_000, format="parquet"), _SPEND_OF_RECORDS),
        _cliff(
            "gzip-in",
            _TEXT._replace(format="txt.gz", files=FEW_FILES),
            _COUNT,
            workload="wordcount",
        ),
        _cliff("text-out", _MANY_USERS, _SPEND),
        _cliff("csv-out", _MANY_USERS, _SPEND, output="csv"),
        _cliff("jsonl-out", _MANY_USERS, _SPEND, output="jsonl"),
        _cliff("parquet-out", _MANY_USERS, _SPEND, output="parquet"),
        # 2.5 M draws from 1.13 M users hit just over a million of them.
        _cliff("in-memory", _sales(2_500_000, 1_130_000), _SPEND, output="memory"),
        _cliff("small-files", _TEXT._replace(files=10_000), _COUNT, workload="wordcount"),
        _cliff(
            "spill",
            Data("integers", 3_000_000, 100_000),
            _MEDIAN,
            workload="median",
            options={"memory": "8MB"},
            must_spill=True,
        ),
        _cliff("64-reducers", _TEXT, _COUNT, workload="wordcount", reducers=64),
    ],
}

CASES = {case.name: case for cases in GROUPS.values() for case in cases}
