"""Runs the code of every page, in order, in an empty folder."""

import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from amr.model.settings.options import Options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)

# Like a notebook: one namespace, and a loop only for a cell that awaits.
NOTEBOOK = """
import ast, asyncio, linecache, subprocess, sys

def _run_page(cells, namespace):
    for number, (language, code) in enumerate(cells):
        if language == "sh":
            for line in code.replace("\\\\\\n", " ").splitlines():
                if line.startswith("amr "):
                    subprocess.run(line, shell=True, check=True)
            continue
        name = f"<block {number}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        pending = eval(compile(code, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if pending is not None:
            asyncio.run(pending)

_run_page(ast.literal_eval(sys.stdin.read()), globals())
"""


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    if page.name == "spark.md":
        pytest.skip("tests/spark/test_spark.py runs this page")
    if page.name == "README.md":
        (tmp_path / "books").mkdir()
        (tmp_path / "books" / "one.txt").write_text("to be or not to be\n")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK],
        input=repr(BLOCK.findall(page.read_text())),
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_documented():
    reference = (ROOT / "docs" / "options.md").read_text()
    assert [option.name for option in fields(Options) if f"`{option.name}`" not in reference] == []
