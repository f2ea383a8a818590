import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = ROOT / "tests" / "fixtures" / "typed_job.py"


def test_a_users_program_passes_strict_mypy(tmp_path):
    pytest.importorskip("mypy")
    wrong = tmp_path / "wrong.py"
    wrong.write_text("import amr\namr.Job(mapper=str.split)\namr.Job(reduce=amr.Sum)\namr.runs\n")
    # As for an installed package, what mypy finds inside amr is not shown.
    flags = ["--strict", "--follow-imports=silent", "--config-file=", "--no-error-summary"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, PROGRAM, wrong.name],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    places = [line.split(": ")[0] for line in done.stdout.splitlines() if ": error: " in line]
    assert places == ["wrong.py:2", "wrong.py:3", "wrong.py:4"], done.stdout + done.stderr


def test_that_program_runs(tmp_path):
    subprocess.run([sys.executable, PROGRAM], cwd=tmp_path, check=True)
