"""Runs the demo and the four studies, and draws the pictures in docs/images.

The studies print the tables of docs/studies.md. Name some pictures, such as `demo skew`, to draw
only those.
"""

import asyncio
import io
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.image import imread, imsave

import amr
from amr.lab.demo import demo
from amr.lab.sweeps.page import comparison_charts
from amr.report.html.drawing import house_style
from amr.report.html.run_page import stage_charts
from amr.testing import Kill

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs" / "images"
STUDIES = ("combining", "skew", "stragglers", "pairs_stripes")
GAP = 40


def save(name, charts):
    """Write charts, one under the other, as one picture."""
    pictures = []
    for chart in charts:
        chart.figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
        picture = imread(io.BytesIO(buffer.getvalue()))
        pictures += [np.ones((GAP, *picture.shape[1:])), picture]
    imsave(IMAGES / f"{name}.png", np.vstack(pictures[1:]), pil_kwargs={"optimize": True})


def draw_demo():
    highest, _ = asyncio.run(demo()).values()
    with house_style():
        save("demo", comparison_charts(highest.rows, highest.varied)[:1])


def draw_run():
    """A skewed job on two racks, with a slow host and a killed one. Costs fix its times."""
    result = amr.run_sync(
        amr.Job(reduce=amr.Sum()),
        amr.zipf(100_000, keys=5_000, value_range=(0, 10**6)),
        cluster=amr.Cluster(6, cores=2, speeds={"host-5": 0.1}),
        network=amr.Network("1Mbit/s", racks=2, oversubscription=3),
        costs=amr.Costs(task="5ms", map_record="100us", reduce_record="20us"),
        combine="off",
        backups=True,
        faults=[Kill("host-4", at="0.35s")],
    )
    with house_style():
        save("run", stage_charts(result.report["stages"][0])[:2])


def draw_study(name):
    with tempfile.TemporaryDirectory() as folder:
        script = ROOT / "examples" / "experiments" / f"{name}.py"
        subprocess.run([sys.executable, script], cwd=folder, check=True)
        shutil.copy(Path(folder, f"{name}.png"), IMAGES)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("demo", "run", *STUDIES):
        draw_study(name) if name in STUDIES else {"demo": draw_demo, "run": draw_run}[name]()
