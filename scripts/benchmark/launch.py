"""Starts each engine on a case, and measures the run."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from scripts.benchmark.cases import FEW_FILES, WORKERS, Case
from scripts.benchmark.watch import Watch, kill_tree

_HERE = Path(__file__).parent
EXAMPLES = _HERE.parent.parent / "examples"
_SPARK_START_S = 180
_HADOOP_JARS = ("hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*", "log4j-*")
_BUILT_INS = {
    "wordcount": ["wordcount"],
    "sort": ["sort"],
    "mean": ["aggregate", "-p", "key=key", "-p", "value=value", "-p", "op=mean"],
}


@dataclass
class Run:
    """What one run measured. If it was `cut_off`, `seconds` is how long it was given."""

    seconds: float
    peak_bytes: int = 0
    cpu_seconds: float | None = None
    wire_bytes: int | None = None
    spilled_records: int | None = None
    cut_off: bool = False
    fault: str | None = None


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Launcher:
    """Runs engines with their temporary files in `scratch`. `close` ends the Spark session."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._spark: subprocess.Popen[str] | None = None

    def run(self, engine: str, case: Case, source: Path, output: Path, limit_s: float) -> Run:
        """Run one case on one engine, from the folder `source` into the new folder `output`."""
        if engine == "spark":
            return self._ask_spark([case.name, str(source), str(output)], limit_s)
        command = self._command(engine, case, source, output)
        start_s, cpu_before_s = time.perf_counter(), _children_cpu_s()
        with self._start(command, engine) as process, Watch(process.pid, limit_s) as watch:
            answer, _ = process.communicate()
            seconds = time.perf_counter() - start_s
        if watch.expired:
            return Run(limit_s, cut_off=True)
        if process.returncode:
            return Run(seconds, fault=self._failure(engine))
        figures = {"seconds": seconds, "peak_bytes": watch.peak_bytes}
        figures["cpu_seconds"] = _children_cpu_s() - cpu_before_s
        if engine not in ("amr-cli", "mrjob"):
            figures |= json.loads(answer.splitlines()[-1])
        run = Run(**figures)  # type: ignore[arg-type]
        if (report := output / "_report.json").exists():
            counters = json.loads(report.read_text())["counters"]
            run.wire_bytes = counters["shuffle_wire_bytes"]
            run.spilled_records = counters["spilled_records"]
        return run

    def close(self) -> None:
        """End the Spark session, if there is one."""
        if self._spark:
            if self._spark.poll() is None:
                kill_tree(self._spark.pid)
            with suppress(BrokenPipeError):
                self._spark.communicate()
            self._spark = None

    def _start(self, command: list[str], engine: str) -> subprocess.Popen[str]:
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(_HERE.parent.parent), str(EXAMPLES)]),
            "POLARS_MAX_THREADS": str(WORKERS),
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "TMPDIR": str(self._scratch),
        }
        with open(self._scratch / f"{engine}.log", "w") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self._scratch,
                env=environment,
                text=True,
            )

    def _failure(self, engine: str) -> str:
        return "failed:\n" + (self._scratch / f"{engine}.log").read_text(errors="replace")[-2000:]

    def _ask_spark(self, request: list[str], limit_s: float) -> Run:
        if self._spark is None:
            folder = tempfile.mkdtemp(dir=self._scratch)
            command = [sys.executable, "-m", "scripts.benchmark.on_spark", folder]
            self._spark = self._start(command, "spark")
            assert self._spark.stdout is not None
            with Watch(self._spark.pid, _SPARK_START_S):
                self._spark.stdout.readline()
        assert self._spark.stdout is not None
        answer = ""
        with Watch(self._spark.pid, limit_s) as watch, suppress(BrokenPipeError):
            print(json.dumps(request), file=self._spark.stdin, flush=True)
            answer = self._spark.stdout.readline()
        if answer and not watch.expired:
            return Run(json.loads(answer)["seconds"], watch.peak_bytes)
        self.close()
        return Run(limit_s, cut_off=True) if watch.expired else Run(0, fault=self._failure("spark"))

    def _command(self, engine: str, case: Case, source: Path, output: Path) -> list[str]:
        family = "pool" if engine == "floor" else engine.partition("-")[0]
        words: list[Any]
        if engine == "amr-cli":
            words = [Path(sys.executable).with_name("amr"), "--help"]
            if case.workload:
                job, *params = _BUILT_INS[case.workload]
                words[1:] = ["run", job, *sorted(source.iterdir()), *params, "-o", output]
                words += ["--mappers", WORKERS, "--reducers", case.reducers]
        elif family == "hadoop":
            words = ["java", "-cp", self._class_path, "OnHadoop"]
            words += [f"-D{k}={v}" for k, v in self._hadoop_settings(engine, case, source).items()]
            words += [case.workload, source, output]
        elif family == "mrjob":
            words = [sys.executable, _HERE / "on_mrjob.py", "--workload", case.workload, source]
            words += ["-r", "local", "--num-cores", WORKERS, "--output-dir", output]
            words += ["--no-conf", "--no-bootstrap-mrjob"]
        else:
            module = f"scripts.benchmark.on_{family}"
            words = [sys.executable, "-m", module, engine, case.name, source, output]
        return [str(word) for word in words]

    def _hadoop_settings(self, engine: str, case: Case, source: Path) -> dict[str, Any]:
        assert case.data is not None
        size_bytes = sum(path.stat().st_size for path in source.iterdir())
        # As on a cluster, splits are at most 128 MiB; and there is one for each worker.
        # Only "hadoop-deflate" keeps the local default of 32 MiB.
        splits = WORKERS * (size_bytes // (WORKERS << 27) + 1)
        split_bytes = size_bytes // splits + 1
        folder = tempfile.mkdtemp(dir=self._scratch)
        sizes = ("minsize", "maxsize") if engine != "hadoop-deflate" else ()
        return {
            **{f"mapreduce.input.fileinputformat.split.{size}": split_bytes for size in sizes},
            "hadoop.tmp.dir": folder,
            "mapreduce.jobtracker.staging.root.dir": folder,
            "mapreduce.local.map.tasks.maximum": WORKERS,
            "mapreduce.local.reduce.tasks.maximum": WORKERS,
            "mapreduce.job.reduces": case.reducers,
            # The default would round every time up to five seconds.
            "mapreduce.client.completion.pollinterval": 20,
            # Its codec is deflate by default.
            "mapreduce.map.output.compress": str("deflate" in engine).lower(),
            "benchmark.small.files": str(case.data.files > FEW_FILES).lower(),
        }

    @cached_property
    def _class_path(self) -> str:
        """Compiles the Java jobs against the Hadoop that PySpark carries."""
        folder = Path(str(distribution("pyspark").locate_file("pyspark/jars")))
        jars = [str(jar) for pattern in _HADOOP_JARS for jar in folder.glob(pattern)]
        classes = str(self._scratch / "classes")
        path = os.pathsep.join([classes, *jars])
        source = str(_HERE / "OnHadoop.java")
        subprocess.run(["javac", "-proc:none", "-cp", path, "-d", classes, source], check=True)
        return path
