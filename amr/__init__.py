"""amr: a fast MapReduce engine for one machine, with an emulated network.

Names are loaded on first use, so that `import amr` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amr import mrjob as mrjob
    from amr import spark as spark
    from amr import streaming as streaming
    from amr import testing as testing
    from amr.cluster.transfer_times import transfer_times as transfer_times
    from amr.engine.base import Run as Run
    from amr.engine.events import Progress as Progress
    from amr.engine.events import TaskCommitted as TaskCommitted
    from amr.engine.events import TaskFailed as TaskFailed
    from amr.engine.events import TaskStarted as TaskStarted
    from amr.engine.result import Result as Result
    from amr.executors.processes.engine import Engine as Engine
    from amr.executors.processes.single_run import run as run
    from amr.executors.processes.single_run import run_sync as run_sync
    from amr.formats.csv.source import csv as csv
    from amr.formats.files import Files as Files
    from amr.formats.jsonl.source import jsonl as jsonl
    from amr.formats.listed import splits as splits
    from amr.formats.parquet.source import parquet as parquet
    from amr.formats.saved.source import saved as saved
    from amr.formats.synthetic import zipf as zipf
    from amr.formats.text.source import text as text
    from amr.formats.union import union as union
    from amr.jobs.join.job import join as join
    from amr.lab.predicting.prediction import predict as predict
    from amr.lab.sweeps.comparison import compare as compare
    from amr.lab.sweeps.table import Comparison as Comparison
    from amr.model.aggregators import Aggregator as Aggregator
    from amr.model.aggregators import Count as Count
    from amr.model.aggregators import Distinct as Distinct
    from amr.model.aggregators import Fields as Fields
    from amr.model.aggregators import Fold as Fold
    from amr.model.aggregators import Max as Max
    from amr.model.aggregators import Mean as Mean
    from amr.model.aggregators import Min as Min
    from amr.model.aggregators import Sum as Sum
    from amr.model.aggregators import Top as Top
    from amr.model.aggregators import Variance as Variance
    from amr.model.context import context as context
    from amr.model.context import counter as counter
    from amr.model.errors import AmrError as AmrError
    from amr.model.errors import CombinerError as CombinerError
    from amr.model.errors import InputError as InputError
    from amr.model.errors import OutputError as OutputError
    from amr.model.errors import TaskError as TaskError
    from amr.model.errors import UsageError as UsageError
    from amr.model.errors import WorkerLost as WorkerLost
    from amr.model.job import Job as Job
    from amr.model.job import Mapper as Mapper
    from amr.model.job import Reducer as Reducer
    from amr.model.settings.cluster import Cluster as Cluster
    from amr.model.settings.cluster import Costs as Costs
    from amr.model.settings.network import Network as Network
    from amr.model.stores import Sink as Sink
    from amr.model.stores import Source as Source
    from amr.report.report import Report as Report

    __version__: str
else:
    _NAMES = {
        "cluster.transfer_times": "transfer_times",
        "engine.base": "Run",
        "engine.result": "Result",
        "formats.parquet.source": "parquet",
        "formats.csv.source": "csv",
        "formats.files": "Files",
        "formats.jsonl.source": "jsonl",
        "formats.text.source": "text",
        "formats.listed": "splits",
        "formats.saved.source": "saved",
        "formats.synthetic": "zipf",
        "formats.union": "union",
        "jobs.join.job": "join",
        "lab.sweeps.comparison": "compare",
        "lab.sweeps.table": "Comparison",
        "lab.predicting.prediction": "predict",
        "model.aggregators": "Aggregator Count Distinct Fields Fold Max Mean Min Sum Top Variance",
        "model.context": "context counter",
        "model.errors": "AmrError CombinerError InputError OutputError "
        "TaskError UsageError WorkerLost",
        "engine.events": "Progress TaskCommitted TaskFailed TaskStarted",
        "model.job": "Job Mapper Reducer",
        "model.settings.cluster": "Cluster Costs",
        "model.settings.network": "Network",
        "model.stores": "Sink Source",
        "report.report": "Report",
        "executors.processes.engine": "Engine",
        "executors.processes.single_run": "run run_sync",
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name in ("mrjob", "spark", "streaming", "testing"):
            return import_module(f"amr.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("amr-engine")
        if name not in _HOMES:
            raise AttributeError(f"module 'amr' has no attribute {name!r}")
        found = globals()[name] = getattr(import_module(f"amr.{_HOMES[name]}"), name)
        return found

    def __dir__():
        return __all__
