import importlib
import sys
import textwrap
from itertools import count

import pytest

from amr.testing import InlineEngine

_numbers = count()


@pytest.fixture(params=["processes", "inline"])
def any_engine(request, engine):
    return engine if request.param == "processes" else InlineEngine(mappers=2)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes and imports a module of the user's own."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def make(code, name=None):
        names.append(name or f"own_{next(_numbers)}")
        (tmp_path / f"{names[-1]}.py").write_text(textwrap.dedent(code))
        importlib.invalidate_caches()
        return importlib.import_module(names[-1])

    yield make
    for name in names:
        sys.modules.pop(name, None)
