import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

SUITE = """
import os
import pytest
import amr

JOB = amr.Job(map=lambda n: [(os.getpid(), n)], reduce=amr.Sum())
engines = set()

def check(engine, result):
    engines.add(engine)
    assert len(engines) == 1
    totals = result.to_dict()
    assert os.getpid() not in totals and sum(totals.values()) == 6

def test_sync(amr_engine):
    check(amr_engine, amr_engine.run_sync(JOB, [1, 2, 3]))

{mark}
@pytest.mark.parametrize("turn", range(3))
async def test_on_a_loop_of_its_own(amr_engine, turn):
    check(amr_engine, await amr_engine.run(JOB, [1, 2, 3]))
"""


@pytest.mark.parametrize(
    ("arguments", "mark", "passed"),
    [
        (["-p", "no:asyncio", "-k", "test_sync"], "", 1),
        (["--asyncio-mode=strict"], "@pytest.mark.asyncio", 4),
        (["--asyncio-mode=auto", "-n", "2"], "", 4),
    ],
)
def test_the_fixture_is_found_and_shared(pytester, arguments, mark, passed):
    pytester.makepyfile(test_jobs=SUITE.format(mark=mark))
    pytester.runpytest_subprocess(*arguments).assert_outcomes(passed=passed)


def test_the_example_passes_when_copied(pytester):
    shutil.copy(Path(__file__).parents[2] / "examples" / "test_word_count.py", pytester.path)
    pytester.runpytest_subprocess().assert_outcomes(passed=7)


def test_the_tests_in_the_manual_pass(pytester):
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    pytester.makepyfile(test_manual=page.split("```python\n")[1].partition("```")[0])
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


def test_importing_the_plugin_loads_nothing_else():
    code = (
        "import sys, pytest; before = set(sys.modules); import amr.testing.plugin;"
        "print(*sorted(set(sys.modules) - before))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert loaded.split() == ["amr", "amr.testing", "amr.testing.plugin"]
