"""Runs the demo and two experiments, and draws the pictures in docs/images. Use a quiet machine."""

import asyncio
import io
import runpy
from pathlib import Path

import numpy as np
from matplotlib.image import imread, imsave

from amr.lab.demo import demo
from amr.lab.sweeps.findings import typical
from amr.lab.sweeps.page import comparison_charts
from amr.report.html.drawing import house_style
from amr.report.html.run_page import stage_charts

ROOT = Path(__file__).parents[1]
GAP = 40


def save(name, charts):
    """Write charts, one under the other, as one picture."""
    pictures = []
    for chart in charts:
        chart.figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
        picture = imread(io.BytesIO(buffer.getvalue()))
        pictures += [np.ones((GAP, *picture.shape[1:])), picture]
    path = ROOT / "docs" / "images" / f"{name}.png"
    imsave(path, np.vstack(pictures[1:]), pil_kwargs={"optimize": True})


def charts_of(table):
    return comparison_charts(table.rows, table.varied)


def main():
    bandwidth, skew = asyncio.run(demo()).values()
    with house_style():
        save("demo", [charts_of(bandwidth)[0], *charts_of(skew)])
        save("run", stage_charts(typical(bandwidth.rows[0]["reports"])["stages"][0]))
    for name in ("bandwidth", "skew"):
        example = runpy.run_path(str(ROOT / "examples" / "experiments" / f"{name}.py"))
        table = asyncio.run(example["experiment"]())
        print(f"\n{table}")
        with house_style():
            save(name, charts_of(table)[:1])


if __name__ == "__main__":
    main()
