"""Small stages share processes, spares are forked ahead, and `run_sync` keeps its spawner."""

import os
import signal
import time

import psutil
import pytest

import amr
from amr.executors.processes.driver import small_stage
from amr.executors.processes.spawner import reuse

PIDS = amr.Job(
    map=lambda n: [(n, os.getpid())], reduce=lambda n, pids: [(n, (pids[0], os.getpid()))]
)


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(small_stage, "_LONGEST_WAIT_S", 60)


def pids_of(result):
    mapped, reduced = zip(*result.to_dict().values(), strict=True)
    return set(mapped), set(reduced)


def test_one_small_split_takes_one_fresh_process(engine, patient):
    runs = [engine.run_sync(PIDS, amr.splits(range(50))) for _ in range(4)]
    assert [len(run.pairs) for run in runs] == [50] * 4
    processes = [set.union(*pids_of(run)) for run in runs]
    assert [len(pids) for pids in processes] == [1] * 4
    assert len(set.union(*processes)) == 4
    assert runs[0].counters["shuffle_wire_bytes"] > 0


def test_slow_reducers_of_a_small_input_still_run_side_by_side(engine, tmp_path):
    def meet(key, _):
        (tmp_path / amr.context().task).touch()
        while len(os.listdir(tmp_path)) < 3:
            time.sleep(0.005)
        yield key, os.getpid()

    result = engine.run_sync(amr.Job(map=lambda n: [(n, 1)], reduce=meet), amr.splits(range(50)))
    assert len(set(result.to_dict().values())) == 3


def test_a_shuffle_that_outgrows_the_driver_keeps_its_order(engine, patient):
    def sizes(key, values):
        yield key, ([len(value) for value in values], os.getpid())

    job = amr.Job(map=lambda size: [(key, os.urandom(size)) for key in range(9)], reduce=sizes)
    lengths = [1, 2, 400_000, 3, 500_000, 4]
    result = engine.run_sync(job, amr.splits(*([size] for size in lengths)), mappers=1)
    assert [seen for seen, _ in result.to_dict().values()] == [lengths] * 9
    assert len({pid for _, pid in result.to_dict().values()}) == 3


def test_a_reducer_that_dies_in_a_mappers_process_is_replaced(engine, monkeypatch):
    monkeypatch.setattr(small_stage, "_LONGEST_WAIT_S", 0.5)  # Each retry waits this out.

    def total(key, values):
        if amr.context().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        yield key, sum(values)

    job = amr.Job(map=lambda n: [(n % 20, 1)], reduce=total)
    assert engine.run_sync(job, range(100)).to_dict() == dict.fromkeys(range(20), 5)


def test_a_spare_gets_the_runs_environment_and_a_dead_one_is_passed_over(
    engine, monkeypatch, wait_until, wait_gone
):
    job = amr.Job(map=lambda _: [(os.getpid(), os.environ.get("AMR_" + "COLOUR"))])

    def spares():
        for _ in range(2):
            engine.run_sync(job, [1])
        wait_until(engine.spawner.children)
        return engine.spawner.children()

    waiting = spares()
    monkeypatch.setenv("AMR_COLOUR", "red")
    ((pid, colour),) = engine.run_sync(job, [1]).pairs
    assert pid in [spare.pid for spare in waiting]
    assert colour == "red"
    for spare in (waiting := spares()):
        spare.kill()
    wait_gone(waiting)
    assert engine.run_sync(job, [1]).counters["map_output_records"] == 1


def test_run_sync_keeps_its_spawner_briefly_and_while_it_would_inherit_the_same(
    temporary, monkeypatch, wait_gone
):
    def spawner():
        ((pid, _),) = amr.run_sync(amr.Job(map=lambda _: [(os.getppid(), 1)]), [1]).pairs
        return pid

    first = spawner()
    assert spawner() == first
    monkeypatch.setattr(reuse, "_IDLE_S", 0.5)
    monkeypatch.setenv("OPENBLAS_CORETYPE", "")
    second = spawner()
    assert second != first
    assert not psutil.pid_exists(first)
    wait_gone([child for child in psutil.Process().children() if child.pid == second])


def test_pandas_is_loaded_only_when_needed_and_arrow_then_knows_it(script):
    pytest.importorskip("pandas")
    code = """
        import sys, amr

        def look(need):
            import pyarrow as pa
            before = "pandas" in sys.modules
            if need == "series":
                import pandas
                yield before, pa.array(pandas.Series([1.0, float("nan")])).null_count
            elif need == "frame":
                yield before, len(pa.table({"a": [1]}).to_pandas())
            else:
                yield before, pa.array([1], pa.timestamp("ns")).to_pylist()[0].nanosecond

        for need in ("series", "frame", "time"):
            print(*amr.run_sync(amr.Job(map=look), [need]).pairs)
    """
    assert script(code).output().splitlines() == ["(False, 1)"] * 3
