"""Times amr's SparkEngine against plain RDD code, on one session with two executors.

python -m scripts.spark_speed [--scale 0.1] [--repeat 3]
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

_CASES = ("wordcount", "reducer")
_TARGET = 2
_WARM_UP_SCALE = 0.001


@contextmanager
def local_cluster(folder: Path, java_options: str = "") -> Iterator[Any]:
    """Yield a session with two executor processes, on loopback, that writes only in a folder."""
    import pyspark
    from pyspark.sql import SparkSession

    # The executors' folders go under SPARK_HOME, which must not be the installed package.
    home = folder / "home"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    environment = {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(folder),
        "PYSPARK_PYTHON": sys.executable,
    }
    settings = {
        "spark.master": "local-cluster[2,1,2048]",
        "spark.executor.memory": "1g",
        "spark.python.worker.memory": "2g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": f"-Djava.io.tmpdir={folder} {java_options}",
        "spark.executor.extraJavaOptions": f"-Djava.io.tmpdir={folder} {java_options}",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.cores.max": "2",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with patch.dict(os.environ, environment):
        session = SparkSession.builder.config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()


def _seconds(session: Any, name: str, folder: Path, scratch: Path) -> tuple[float, float]:
    """Return the time of the RDD version and of amr's, having compared their outputs."""
    from amr.spark import SparkEngine
    from scripts.benchmark import on_amr, on_spark
    from scripts.benchmark.answers import answer_in
    from scripts.benchmark.cases import CASES

    case, outputs = CASES[name], (scratch / "rdd", scratch / "amr")
    rdd_s = on_spark.run(session, case, str(folder), str(outputs[0]))["seconds"]
    start_s = time.perf_counter()
    job = on_amr._step_job(case.steps[0])
    SparkEngine(session).run_sync(job, folder, reducers=case.reducers, output=outputs[1])
    amr_s = time.perf_counter() - start_s
    theirs, ours = (answer_in(output, case) for output in outputs)
    if not ours.lines or not ours.agrees_with(theirs):
        sys.exit(f"{name}: the outputs differ, with {ours.lines} and {theirs.lines} lines")
    for output in outputs:
        shutil.rmtree(output)
    return rdd_s, amr_s


def main() -> int:
    """Print a row for each workload, and return 1 if amr is not twice as fast on both."""
    root = Path(__file__).resolve().parents[1]
    sys.path.insert(0, str(root))
    os.environ["PYTHONPATH"] = str(root)  # The executors import the benchmark's functions.
    from scripts.benchmark.cases import CASES
    from scripts.benchmark.data import ensure

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the input")
    parser.add_argument("--repeat", type=int, default=1, help="runs, of which the median counts")
    parser.add_argument("--data", type=Path, default=Path(tempfile.gettempdir(), "amr-bench"))
    args = parser.parse_args()

    ratios = []
    with tempfile.TemporaryDirectory() as scratch, local_cluster(Path(scratch)) as session:
        print("| Workload | Input | RDD | amr on Spark | Ratio |\n|---|--:|--:|--:|--:|")
        for name in _CASES:
            tiny, full = (
                ensure(CASES[name].data, s, args.data) for s in (_WARM_UP_SCALE, args.scale)
            )
            _seconds(session, name, tiny, Path(scratch))
            runs = [_seconds(session, name, full, Path(scratch)) for _ in range(args.repeat)]
            rdd_s, amr_s = map(statistics.median, zip(*runs, strict=True))
            ratios.append(rdd_s / amr_s)
            size_mb = sum(path.stat().st_size for path in full.iterdir()) / 1e6
            print(
                f"| {name} | {size_mb:.0f} MB | {rdd_s:.1f} s | {amr_s:.1f} s | {ratios[-1]:.1f} |",
                flush=True,
            )
    return int(min(ratios) < _TARGET)


if __name__ == "__main__":
    sys.exit(main())
