"""Short cuts of the chaos and soak runs."""

from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.fixture(autouse=True)
def beside_their_helpers(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SCRIPTS))


def test_chaos(script):
    output = script((SCRIPTS / "chaos.py").read_text(), "--runs", "6", "--seed", "1").output()
    assert output.endswith("6 runs, 0 problems\n")
    assert "failed attempts" in output


def test_soak(script):
    sizes = ["--runs=12", "--together=4", "--mappers=2", "--reducers=4"]
    assert script((SCRIPTS / "soak.py").read_text(), *sizes).output().endswith("nothing grew\n")
