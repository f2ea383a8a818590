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


class Step(NamedTuple):
    """One map and reduce. `reduce` is a function, "sum", "mean", "spread" or nothing."""

    map: Callable[[Any], Iterable[f.Pair]]
    reduce: Callable[[Any, Any], f.Pairs] | str | None = None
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


def _speedup(at_least: float) -> Ratio:
    return Ratio("fastest rival / amr-map", RIVALS, "amr-map", at_least)


def _with_loop(case: Case) -> Case:
    """Time a word count also as "amr-loop", whose map amr cannot split in bulk."""
    if case.workload != "wordcount":
        return case
    ratio = Ratio("fastest rival / amr-loop", RIVALS, "amr-loop")
    return replace(case, engines=("amr-loop", *case.engines), ratios=(*case.ratios, ratio))


def _main(case: Case, of_duckdb: float) -> Case:
    return replace(
        case,
        engines=("amr-map", "amr-batches", "hadoop", "spark", "dask", "pool", "duckdb", "mrjob"),
        ratios=(
            _speedup(3),
            Ratio("amr-batches / duckdb", ("amr-batches",), "duckdb", at_most=of_duckdb),
            Ratio("pool / amr-map", ("pool",), "amr-map"),
        ),
    )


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
    return _with_loop(Case(name, data, steps, engines=engines, ratios=(_speedup(2),), **more))


def _sales(rows: int, users: int = 50_000, format: str = "txt") -> Data:
    # Parquet and headed CSV are simplest for the peers to share out as whole files.
    return Data("sales", rows, users, format, files=1 if format == "txt" else FEW_FILES)


_COUNT = Step(f.words, "sum")
_MEDIAN = Step(f.int_reading, f.median)
_SPEND = Step(f.price_by_user, "sum")
_SPEND_OF_RECORDS = Step(f.price_of_record, "sum")
_TEXT = Data("words", 1_400_000, 100_000)
_READINGS = Data("floats", 10_000_000, 10_000)
_MANY_USERS = _sales(2_000_000, 1_500_000)

_WORDCOUNT = Case("wordcount", Data("words", 2_700_000, 300_000), (_COUNT,), "wordcount")
_MEAN = Case("mean", _READINGS, (Step(f.float_reading, "mean"),), "mean")
_REDUCER = Case("reducer", Data("integers", 8_000_000, 1_000_000), (_MEDIAN,), "median")
_SORT = Case(
    "sort", Data("lines", 3_000_000), (Step(f.whole_line),), "sort", options={"partition": "range"}
)

GROUPS: dict[str, list[Case]] = {
    "main": [
        _with_loop(_main(_WORDCOUNT, 1.3)),
        _main(_MEAN, 1.3),
        _main(_REDUCER, 1.7),
        _main(_SORT, 1.7),
    ],
    "wire": [_wire(_WORDCOUNT, 3), _wire(_MEAN, 1), _wire(_REDUCER, 1), _wire(_SORT, 1)],
    "small": [
        Case(
            "100-lines",
            Data("words", 100, 1000, scales=False),
            (_COUNT,),
            "wordcount",
            ("amr-map", "amr-warm", "hadoop", "spark", "dask", "pool", "duckdb", "mrjob"),
            (
                Ratio("dask / amr-map", ("dask",), "amr-map", 2),
                Ratio("dask / amr-warm", ("dask",), "amr-warm", 15),
            ),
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
        _cliff("custom-aggregator", _sales(4_000_000), Step(f.price_by_user, "spread")),
        _cliff("tuple-keys", _sales(3_000_000), Step(f.tuple_key, "sum")),
        _cliff("tuple-values", _sales(1_500_000), Step(f.tuple_value, f.last_price)),
        _cliff("dict-values", _sales(1_500_000), Step(f.dict_value, f.dearest_of_dicts)),
        _cliff("dataclass-values", _sales(800_000), Step(f.dataclass_value, f.dearest_of_objects)),
        _cliff("non-ascii-keys", _TEXT._replace(kind="foreign"), _COUNT, workload="wordcount"),
        _cliff("mixed-keys", _sales(3_000_000), Step(f.mixed_key, "sum")),
        _cliff("order-by", _sales(1_500_000), Step(f.tuple_value, f.rises, order_by=f.time_of)),
        _cliff("join", Data("shop", 1_000_000, 100_000), Step(f.tagged, f.joined), workload="join"),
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
