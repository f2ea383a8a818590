import gc
import logging
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import amr
from amr.executors.processes.spawner.reuse import stop_kept_spawner
from scripts.spawner_children import workers_of


def spawner_of(engine):
    return psutil.Process(engine._spawner._process.pid)


@pytest.fixture(scope="package")
def own_engine():
    with amr.Engine(mappers=2, reducers=3) as warm:
        yield warm


@pytest.fixture
def engine(own_engine):
    """A warm engine, which must hold no process or file of a run when the test ends."""
    own_engine.spawner = spawner_of(own_engine)
    yield own_engine
    assert workers_of(own_engine.spawner) == []
    assert len(own_engine.spawner.children()) <= 4, "no more than the spares"
    assert os.listdir(own_engine.scratch) == ["spawner"]


@pytest.fixture(autouse=True)
def quiet_loop(caplog):
    yield
    gc.collect(1)
    records = caplog.get_records("call") + caplog.records
    assert [r.getMessage() for r in records if r.levelno >= logging.ERROR] == []


@pytest.fixture
def temporary(monkeypatch):
    """An empty TMPDIR, which must be empty again when the test ends."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
        stop_kept_spawner()
        assert os.listdir(folder) == []


class Script(subprocess.Popen):
    """A program of a user's, with every warning on."""

    def __init__(self, code, folder, *arguments, inline=False):
        code = textwrap.dedent(code)
        (folder / "script.py").write_text(code)
        flags = ["-W", "always::ResourceWarning", "-W", "always::RuntimeWarning"]
        super().__init__(
            [sys.executable, *flags, *(["-c", code] if inline else ["script.py"]), *arguments],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def output(self):
        """Return what a program that succeeds quietly prints."""
        out, err = self.communicate(timeout=120)
        assert (self.returncode, err) == (0, "")
        return out

    def family(self):
        return psutil.Process(self.pid).children(recursive=True)


@pytest.fixture
def script(tmp_path, temporary):
    with ExitStack() as stack:

        def start(code, *arguments, **options):
            started = stack.enter_context(Script(code, tmp_path, *arguments, **options))
            stack.callback(started.kill)
            return started

        yield start


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline_s = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline_s
            time.sleep(0.005)

    return wait


@pytest.fixture
def wait_gone(wait_until):
    def is_gone(process):
        with suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return lambda processes: wait_until(lambda: all(map(is_gone, processes)))
