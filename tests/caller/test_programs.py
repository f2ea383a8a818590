"""Whole programs, for what only a new interpreter can be given."""

import json
import os
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

import amr

ROOT = str(Path(amr.__file__).parents[1])
BOTH = """
import amr
from amr.testing import InlineEngine

def on_both(function):
    job = amr.Job(map=lambda _: [(0, function())])
    for run in (amr.run_sync, InlineEngine().run_sync):
        try:
            print(run(job, [0], mappers=1, reducers=0).pairs[0][1])
        except amr.TaskError as error:
            print(str(error).splitlines()[0].rpartition(": ")[2])
"""


@pytest.fixture
def python(tmp_path):
    def run(*arguments, program=sys.executable, environ=(), **files):
        for name, code in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(code))
        done = subprocess.run(
            [program, *arguments], cwd=tmp_path, env=os.environ | dict(environ), capture_output=True
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return done.stdout.decode().splitlines()

    (tmp_path / "both.py").write_text(BOTH)
    return run


def test_the_interpreters_options_hold(python):
    main = """
        import warnings
        from both import on_both

        def strict():
            import late  # Only the task imports it.
            warnings.warn("too old", DeprecationWarning)

        on_both(strict)
    """
    printed = python("-O", "-W", "error", "main.py", main=main, late="assert False")
    assert printed == ["too old"] * 2


def test_a_log_file_opened_at_import_is_not_emptied_by_workers(python, tmp_path):
    jobs = """
        import logging
        logging.basicConfig(filename="log", filemode="w", level="INFO", format="%(message)s")

        def talk():
            logging.info("task")
    """
    main = "import both, jobs, logging; logging.info('caller'); both.on_both(jobs.talk)"
    python("main.py", main=main, jobs=jobs)
    assert (tmp_path / "log").read_text() == "caller\ntask\ntask\n"


def test_a_pool_that_imports_the_guarded_script_again(python):
    main = """
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import get_context
        from both import on_both

        def square(number):
            return number * number

        def squares():
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                return list(pool.map(square, [2, 3]))

        if __name__ == "__main__":
            on_both(squares)
    """
    assert python("main.py", main=main) == ["[4, 9]"] * 2


def test_the_standard_library_comes_before_a_backport_installed_beside_amr(python, tmp_path):
    site = tmp_path / "site"
    site.mkdir()
    (site / "amr").symlink_to(Path(ROOT, "amr"))
    for name in ("dataclasses", "enum"):
        (site / f"{name}.py").write_text("raise ImportError('for Python 3.6')")
    main = f"""
        import sys
        sys.path.insert(sys.path.index({sysconfig.get_path("purelib")!r}), {str(site)!r})
        from both import on_both
        on_both(lambda: sys.modules["amr"].__file__)
    """
    assert python("main.py", main=main) == [f"{site}/amr/__init__.py"] * 2


def test_a_safe_path_with_all_dependencies_on_pythonpath(python, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    path = os.pathsep.join([sysconfig.get_path("purelib"), ROOT, str(tmp_path)])
    options = {"environ": {"PYTHONSAFEPATH": "1", "PYTHONPATH": path}}
    main = "import both; both.on_both(lambda: 7)"
    assert python("main.py", program="bare/bin/python", main=main, **options) == ["7", "7"]


def test_a_module_of_the_users_may_bear_a_standard_name(python):
    main = """
        import amr, secrets
        print(amr.run_sync(amr.Job(map=lambda _: [(0, secrets.key())]), [0]).pairs)
    """
    assert python("main.py", main=main, secrets="def key(): return 7") == ["[(0, 7)]"]


@pytest.mark.parametrize("setting", ["", "branch = true\nrelative_files = true"])
def test_coverage_has_the_lines_that_ran_on_amr_engine(python, tmp_path, setting):
    pytest.importorskip("coverage")
    jobs = """\
        def parity(number):
            if number < 0:
                raise ValueError
            yield number % 2, 1

        def total(key, values):
            yield key, sum(values)
    """
    test = """
        import amr, jobs

        def test(amr_engine, monkeypatch):
            monkeypatch.chdir("/")
            job = amr.Job(map=jobs.parity, reduce=jobs.total)
            assert amr_engine.run_sync(job, range(20_000)).to_dict() == {0: 10_000, 1: 10_000}
    """
    (tmp_path / ".coveragerc").write_text(f"[run]\nsource = .\n{setting}")
    bare = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = ("-m", "coverage", "run", "-m", "pytest", "-p", "amr.testing.plugin")
    python(*command, environ=bare, jobs=jobs, test_jobs=test)
    [report] = python("-m", "coverage", "json", "-qo", "-")
    assert json.loads(report)["files"]["jobs.py"]["missing_lines"] == [3]
