import sys
from pathlib import Path

import pytest

from amr.cli import loading, main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    loading.load_module.cache_clear()
    Path("in.txt").write_text("a b\nb c\n")
    return tmp_path


@pytest.fixture
def call(capfd):
    """Run a command in this process, and return its status, stdout and stderr."""
    return lambda *words: (main(list(words)), *capfd.readouterr())
