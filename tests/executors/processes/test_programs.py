"""Whole programs of a user's: how they start, and how they are stopped."""

import importlib
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import amr

STUCK = """
    import asyncio, os, pathlib, sys, time, amr

    def spin(pair):
        pathlib.Path("in").touch()
        sum(range(1 << 62))

    def silent():
        pathlib.Path("in").touch()
        yield time.sleep(600)

    def noise(_):
        yield 0, os.urandom(100_000)
        pathlib.Path("in").touch()

    where, how = sys.argv[1:]
    job = amr.Job(map=noise if where == "shuffle" else spin)
    arguments = job, silent() if where == "source" else [1]
    options = dict(output="out", network="1kB/s", mappers=1, reducers=2)
    try:
        if how == "sync":
            amr.run_sync(*arguments, **options)
        else:
            asyncio.run(amr.run(*arguments, **options))
    except KeyboardInterrupt:
        sys.exit("interrupted")
"""


@pytest.mark.parametrize(
    ("number", "where", "how"),
    [
        (signal.SIGINT, "start-up", "sync"),
        (signal.SIGINT, "start-up", "async"),
        (signal.SIGINT, "map", "sync"),
        (signal.SIGINT, "shuffle", "async"),
        (signal.SIGINT, "source", "sync"),
        (signal.SIGTERM, "map", "async"),
        (signal.SIGKILL, "start-up", "async"),
        (signal.SIGKILL, "map", "sync"),
    ],
)
def test_a_signal_leaves_nothing(script, tmp_path, wait_until, wait_gone, number, where, how):
    driver = script(STUCK, where, how)
    if where == "start-up":
        wait_until(lambda: any(Path(os.environ["TMPDIR"]).glob("*/*/s0")))
    else:
        wait_until((tmp_path / "in").exists)
    family = driver.family()
    os.killpg(driver.pid, number)
    _, err = driver.communicate(timeout=30)
    wait_gone(family)
    ending = (1, "interrupted\n") if number == signal.SIGINT else (-number, "")
    assert (driver.returncode, err) == ending
    assert set(os.listdir(tmp_path)) <= {"script.py", "in"}


def test_sigterm_to_every_process_as_a_service_manager_sends_it(
    script, tmp_path, wait_until, wait_gone
):
    driver = script(STUCK, "map", "async")
    wait_until((tmp_path / "in").exists)
    family = driver.family()
    driver.terminate()
    for process in reversed(family):
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    wait_gone(family)
    assert set(os.listdir(tmp_path)) == {"script.py", "in"}


def test_a_fork_of_a_killed_driver_keeps_nothing_alive(script, tmp_path, wait_gone):
    driver = script("""
        import os, signal, time, amr

        def records():
            yield 1, 1
            if not (pid := os.fork()):
                time.sleep(60)
                os._exit(0)
            print(pid, flush=True)
            time.sleep(60)

        amr.run_sync(amr.Job(), records(), output="out")
    """)
    fork = int(driver.stdout.readline())
    try:
        family = [process for process in driver.family() if process.pid != fork]
        driver.kill()
        wait_gone(family)
    finally:
        os.kill(fork, signal.SIGKILL)
    assert os.listdir(tmp_path) == ["script.py"]


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_cancel_at_any_moment_is_silent_and_leaves_nothing(script, loop):
    code = """
        import asyncio, gc, importlib, os, shutil, sys, psutil, amr

        job = amr.Job(map=lambda n: [(n % 3, 1)], reduce=amr.Sum())
        faults = [amr.testing.Kill("reducer-0", "map")]

        async def main():
            async with amr.Engine(mappers=1, reducers=1, faults=faults) as engine:
                await engine.run(job, [1])
                (spawner,) = psutil.Process().children()
                (scratch,) = os.listdir(os.environ["TMPDIR"])
                descriptors = psutil.Process().num_fds()
                delay_s, tries, ends = 0, 0, 0
                while ends < 2:
                    output = "out" if tries % 2 else None
                    task = asyncio.create_task(engine.run(job, iter(range(9)), output=output))
                    await asyncio.sleep(delay_s)
                    ends += task.done()
                    while task.cancel():
                        await asyncio.sleep(0)
                    assert task.cancelled() or task.result()
                    if os.path.exists("out"):
                        assert len(os.listdir("out")) == 3
                        shutil.rmtree("out")
                    assert os.listdir() == ["script.py"]
                    assert os.listdir(f"{os.environ['TMPDIR']}/{scratch}") == ["spawner"]
                    assert len(spawner.children()) <= 2, "no more than the spares"
                    delay_s, tries = 1.25 * delay_s + 0.0002, tries + 1
                gc.collect()
                print(tries > 10, psutil.Process().num_fds() - descriptors)
                # A program may end with a run still going.
                asyncio.create_task(amr.run(amr.Job(map=lambda _: sum(range(1 << 62))), [1]))
                await asyncio.sleep(0.05)

        importlib.import_module(sys.argv[1]).run(main())
    """
    assert script(code, loop).output() == "True 0\n"


@pytest.mark.parametrize("inline", [False, True])
def test_a_script_with_no_main_guard_runs_once(script, inline):
    code = """
        import functools, amr
        print("started")

        @functools.lru_cache
        def half(number):
            return number // 2

        job = amr.Job(map=lambda number: [(half(number), 1)], reduce=amr.Sum())
        print(sorted(amr.run_sync(job, range(3)).pairs))
    """
    assert script(code, inline=inline).output() == "started\n[(0, 2), (1, 1)]\n"


async def test_a_notebook_cell(engine):
    cell = {"__name__": "__main__", "amr": amr}
    exec("def twice(n):\n    yield n, 2 * n\njob = amr.Job(map=twice)", cell)
    assert (await engine.run(cell["job"], [4])).pairs == [(4, 8)]
    with pytest.raises(amr.UsageError, match=r"await amr\.run"):
        engine.run_sync(cell["job"], [4])


def test_what_a_mapper_prints_reaches_the_terminal_and_no_data_channel(script):
    code = """
        import os, amr

        def noisy(number):
            print("x" * 1_000_000)
            os.write(1, b"raw")
            yield number, 1

        assert amr.run_sync(amr.Job(map=noisy), [1]).pairs == [(1, 1)]
    """
    assert script(code).output() == "x" * 1_000_000 + "\nraw"


def test_a_daemon_with_no_standard_streams_and_odd_signal_settings(script, tmp_path):
    code = """
        import os, signal, amr

        def noisy(number):
            print("text")
            os.write(1, b"raw")
            os.write(2, b"raw")
            yield number, 1

        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        os.closerange(0, 3)
        faults = [amr.testing.Kill("mapper-0")]
        amr.run_sync(amr.Job(map=noisy), [1], reducers=1, output="out", faults=faults)
    """
    assert script(code).output() == ""
    assert (tmp_path / "out/part-r-00000").read_text() == "1\t1\n"


def test_a_closure_over_a_lock_is_refused_by_name_before_input_is_read(engine):
    lock, records = threading.Lock(), iter([1])

    def guarded(number):
        with lock:
            yield number, 1

    with pytest.raises(amr.UsageError, match=r"map=guarded cannot be sent.*lock"):
        engine.run_sync(amr.Job(map=guarded), records)
    assert list(records) == [1]


def test_nothing_is_carried_from_one_run_to_the_next(engine, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "edited_job", raising=False)
    code = (
        "import os\nseen = []\ndef map(n):\n    seen.append(n)\n"
        "    yield {!r}, (len(seen), os.environ['AMR_TEST'], os.path.basename(os.getcwd()))\n"
    )
    for version in ("old", "old", "edited"):
        (tmp_path / "edited_job.py").write_text(code.format(version))
        (tmp_path / version).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / version)
        monkeypatch.setenv("AMR_TEST", version)
        job = amr.Job(map=importlib.reload(__import__("edited_job")).map)
        assert engine.run_sync(job, [1]).pairs == [(version, (1, version, version))]
    del sys.modules["edited_job"]


def test_workers_draw_different_random_numbers(engine):
    def drawing(_):
        import numpy

        yield __import__("random").random(), numpy.random.random()

    job = amr.Job(map=drawing)
    pairs = [pair for _ in range(2) for pair in engine.run_sync(job, amr.splits([1], [2])).pairs]
    assert len({number for pair in pairs for number in pair}) == 8
