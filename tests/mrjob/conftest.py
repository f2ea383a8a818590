import sys

import pytest

from amr.cli import loading, main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("MRJOB_CONF", str(tmp_path / "mrjob.conf"))
    (tmp_path / "mrjob.conf").write_text("{}")
    loading.load_module.cache_clear()
    return tmp_path


@pytest.fixture
def amr_mrjob(capfdbinary):
    """Run the command in this process, and return its status, stdout and stderr."""

    def call(*words):
        capfdbinary.readouterr()
        status = main(["mrjob", *map(str, words)])
        out, err = capfdbinary.readouterr()
        return status, out, err.decode()

    return call


@pytest.fixture
def by_mrjob():
    """Return the lines and the counters that mrjob's own runner gives."""

    def run(job_class, *args):
        with job_class(["--num-cores=1", *args]).make_runner() as runner:
            runner.run()
            return b"".join(runner.cat_output()).splitlines(), runner.counters()

    return run
