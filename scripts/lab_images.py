"""Runs the demo and two experiments, and draws the pictures in docs/images. Use a quiet machine."""

import asyncio
import io
import runpy
from pathlib import Path

from PIL import Image

from amr.lab.comparison_page import comparison_charts
from amr.lab.findings import typical
from amr.lab.story import demo
from amr.report.drawing import house_style
from amr.report.run_page import stage_charts

ROOT = Path(__file__).parents[1]
GAP = 40


def save(name, charts):
    """Write charts, one under the other, as one picture."""
    pictures = []
    for chart in charts:
        chart.figure.savefig(buffer := io.BytesIO(), format="png", dpi=160)
        pictures.append(Image.open(buffer))
    height = sum(picture.height + GAP for picture in pictures) - GAP
    sheet = Image.new("RGB", (pictures[0].width, height), "white")
    top = 0
    for picture in pictures:
        sheet.paste(picture, (0, top))
        top += picture.height + GAP
    sheet.save(ROOT / "docs" / "images" / f"{name}.png", optimize=True)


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
