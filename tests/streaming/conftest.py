import shlex
from itertools import count
from pathlib import Path

import pytest

import amr


class Hadoop:
    """Runs command lines on real workers, in a folder of the test's own."""

    def __init__(self, engine):
        self._engine = engine
        self._numbers = count()

    def parts(self, arguments, data=None, **options):
        """Return the content of each part. `data` becomes the input."""
        self.output = Path(f"out{next(self._numbers)}")
        argv = [*shlex.split(arguments), "-output", self.output]
        if data is not None:
            Path("in.txt").write_bytes(data)
            argv += ["-input", "in.txt"]
        run = amr.streaming.from_args(argv)
        options = run.options | options
        self.result = self._engine.run_sync(run.job, run.source, output=run.output, **options)
        return {path.name: path.read_bytes() for path in sorted(self.output.glob("part-*"))}

    def __call__(self, arguments, data=None, **options):
        return b"".join(self.parts(arguments, data, **options).values())

    def script(self, name, body, first_line="#!/bin/sh\n"):
        Path(name).write_text(first_line + body)
        Path(name).chmod(0o755)

    @property
    def user_counters(self):
        return self.result.report["user_counters"]


@pytest.fixture(scope="session")
def streaming_engine():
    with amr.Engine(mappers=2) as engine:
        yield engine


@pytest.fixture
def hadoop(streaming_engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Hadoop(streaming_engine)
