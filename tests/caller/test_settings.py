"""A job computes, warns and raises under its caller's settings."""

import decimal
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from decimal import Decimal
from multiprocessing import get_context

import pytest

import amr
from amr.model.settings.cores import usable_cores
from tests.support.caller import SETTINGS, answer


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_holds_in_the_job_and_ends_with_its_run(any_engine, name):
    change, read = SETTINGS[name]
    before = read()
    with ExitStack() as undo:
        change(undo)
        assert answer(any_engine, read) == read() != before
    assert answer(any_engine, read) == before


async def test_the_context_of_the_calling_coroutine_holds_in_every_phase(any_engine):
    def third(key, values):
        yield key, values[0] / 3

    job = amr.Job(map=lambda n: [(0, Decimal(n) / 7)], reduce=third)
    with decimal.localcontext(prec=3):
        assert (await any_engine.run(job, [1])).pairs == [(0, Decimal(1) / 7 / 3)]


def test_what_a_task_sets_reaches_neither_the_next_task_nor_the_caller(any_engine):
    def coarse(number):
        yield number, decimal.getcontext().prec
        decimal.getcontext().prec = 2

    result = any_engine.run_sync(amr.Job(map=coarse), amr.splits([0], [1]), mappers=1)
    assert result.to_dict() == {0: 28, 1: 28}
    assert decimal.getcontext().prec == 28


def test_workers_share_the_cores_between_their_libraries_threads(engine, monkeypatch):
    def threads():
        before = len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0
        import scipy.linalg  # noqa: F401

        after = len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 0
        return after - before, os.environ["OPENBLAS_NUM_THREADS"]

    pytest.importorskip("scipy")
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    assert answer(engine, threads, mappers=usable_cores()) == (0, "1")
    assert answer(engine, lambda: os.environ["MKL_NUM_THREADS"], mappers=1) == str(usable_cores())
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert answer(engine, lambda: os.environ["MKL_NUM_THREADS"]) == "3"


def test_the_options_of_pandas_hold(any_engine):
    pd = pytest.importorskip("pandas")
    with pd.option_context("display.precision", 2):
        assert answer(any_engine, lambda: pd.Series([1 / 3]).to_string(index=False)) == "0.33"


def square(number):
    return number * number


def test_a_task_may_have_a_pool_of_processes(any_engine):
    def squares():
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            return list(pool.map(square, [2, 3]))

    assert answer(any_engine, squares) == [4, 9]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the umask")
def test_parts_have_the_callers_umask_on_a_warm_engine(any_engine, tmp_path):
    any_engine.run_sync(amr.Job(), [(1, 2)])
    before = os.umask(0o077)
    try:
        any_engine.run_sync(amr.Job(), [(1, 2)], output=tmp_path / "out")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out").iterdir()} == {0o600}
