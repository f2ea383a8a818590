"""A machine that is short of disk or descriptors, or shared with other users."""

import asyncio
import errno
import os
import resource
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import psutil
import pytest

import amr
from amr.executors.processes.driver.descriptors import raise_to_the_most

COUNT = amr.Job(map=lambda record: [("n", 1)], reduce=amr.Sum())
NOISE = amr.zipf(3000, 100, value_bytes=1000)


@pytest.fixture
def small_disk(temporary):
    """A file system of 4 MB, which takes the right to mount."""
    folder = temporary / "small"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        folder.rmdir()
        pytest.skip("cannot mount a small file system")
    yield folder
    subprocess.run(["umount", folder], check=True)
    folder.rmdir()


def test_a_full_output_disk_leaves_the_earlier_output_whole(engine, small_disk):
    out = small_disk / "out"
    engine.run_sync(COUNT, [1], output=out)
    before = {part.name: part.read_bytes() for part in out.iterdir()}
    job = amr.Job(map=lambda pair: [(pair[0], pair[1].hex())])
    with pytest.raises(amr.OutputError, match=f"{out}: No space left"):
        engine.run_sync(job, NOISE, output=out, overwrite=True)
    assert {part.name: part.read_bytes() for part in out.iterdir()} == before
    assert os.listdir(small_disk) == ["out"]


def test_a_full_scratch_disk_is_named_at_every_step(small_disk, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(small_disk))
    twice = amr.Job(map=lambda pair: [pair, (pair[0], os.urandom(1000))])
    steps = {
        "inbox": (twice, NOISE, {}),
        "spill": (amr.Job(reduce=lambda key, values: [(key, 0)]), NOISE, {"memory": "200kB"}),
        "result": (twice, NOISE, {"reducers": 0}),
        "drawn input": (COUNT, [bytes(5 << 20)], {}),
        "job": (COUNT, [1], {"params": {"large": bytes(5 << 20)}}),
    }
    with amr.Engine(mappers=1, reducers=1) as engine:
        for job, source, options in steps.values():
            with pytest.raises(amr.OutputError, match=f"{small_disk}.*No space left.*TMPDIR"):
                engine.run_sync(job, source, **options)
        assert engine.run_sync(COUNT, [1]).pairs == [("n", 1)]
    assert os.listdir(small_disk) == []


def test_a_limit_on_file_size_is_one_clear_error(engine, tmp_path):
    def limited(pair):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        yield pair[0], pair[1].hex()

    cause = os.strerror(errno.EFBIG)
    with pytest.raises(amr.OutputError, match=f"{tmp_path}/out: {cause}"):
        engine.run_sync(amr.Job(map=limited), NOISE, reducers=0, output=tmp_path / "out")
    with pytest.raises(amr.OutputError, match=f"scratch files in {engine.scratch}.*{cause}"):
        engine.run_sync(amr.Job(map=limited), NOISE, reducers=0)
    assert os.listdir(tmp_path) == []


def test_an_unwritable_output_is_refused_before_any_work(engine, tmp_path):
    (tmp_path / "file").touch()
    records = iter([1])
    with pytest.raises(amr.OutputError, match="file/out"):
        engine.run_sync(COUNT, records, output=tmp_path / "file" / "out")
    assert list(records) == [1]


def test_many_reducers_few_descriptors_and_a_very_long_tmpdir(script):
    code = """
        import os, resource, tempfile, amr

        tempfile.tempdir = os.path.abspath("t" * 200)
        os.mkdir(tempfile.tempdir)
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 1024))
        with amr.Engine(mappers=1, reducers=64) as engine:
            print(sorted(engine.run_sync(amr.Job(), [(1, 1), (2, 2), (3, 3)]).pairs))
            sockets = engine._spawner.sockets
        print(os.listdir(tempfile.tempdir), os.path.exists(sockets))
    """
    assert script(code).output() == "[(1, 1), (2, 2), (3, 3)]\n[] False\n"


def test_too_few_descriptors_is_one_clear_error_at_any_limit(script):
    code = """
        import resource, amr

        amr.run_sync, amr.Job, __import__("uvloop")
        for limit in (64, 32, *range(20, 4, -1)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
            try:
                amr.run_sync(amr.Job(), [(1, 1)], reducers=64)
            except amr.UsageError as error:
                print("ulimit -n" in str(error))
    """
    assert script(code).output() == "True\n" * 18


def test_the_limit_on_descriptors_that_is_advised_is_enough(script):
    code = """
        import resource, sys, amr

        resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[1]),) * 2)
        try:
            print(amr.run_sync(amr.Job(), [(1, 1)], reducers=20).pairs)
        except amr.UsageError as error:
            print(str(error).rpartition("ulimit -n ")[2])
    """
    assert script(code, script(code, "12").output()).output() == "[(1, 1)]\n"


def test_a_hard_limit_on_descriptors_that_is_unlimited_only_in_name(monkeypatch):
    """As on macOS."""
    limits = [256, resource.RLIM_INFINITY]

    def put(_, wanted):
        if not 0 < wanted[0] <= 24576:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda _: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", put)
    raise_to_the_most()
    assert limits == [24576, resource.RLIM_INFINITY]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
@pytest.mark.parametrize(
    ("limit", "value", "flag"), [("AS", 40 << 20, "v"), ("AS", 150 << 20, "v"), ("NPROC", 1, "u")]
)
def test_a_low_ulimit_is_named(script, limit, value, flag):
    code = f"""
        import os, resource, uvloop, amr
        import amr.executors.processes.engine

        resource.setrlimit(resource.RLIMIT_{limit}, ({value}, {value}))
        if "{limit}" == "NPROC" and os.getuid() == 0:  # The limit does not hold for root.
            os.chmod(os.environ["TMPDIR"], 0o777)
            os.setuid(65534)
        try:
            amr.run_sync(amr.Job(), [(1, 1)])
        except amr.AmrError as error:
            print(error)
    """
    assert f"ulimit -{flag}" in script(code).communicate()[0]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_stopped_spawner_holds_nothing_up(engine, is_cancelled):
    def stopping(_):
        os.kill(os.getppid(), signal.SIGSTOP)
        time.sleep(600 * is_cancelled)
        yield 1, 1

    engine.spawner.suspend()
    with pytest.raises(TimeoutError) if is_cancelled else nullcontext():
        async with asyncio.timeout(1 if is_cancelled else None):
            assert (await engine.run(amr.Job(map=stopping), [0])).pairs == [(1, 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_room_that_a_library_reserves_and_leaves_unused_takes_no_memory(engine, tmp_path):
    """Arrow reserves a block's size for each column. In huge pages, all of that was resident."""
    rows = [[f"c{n}" for n in range(2000)], *[["123"] * 2000] * 500]
    (tmp_path / "wide.csv").write_text("\n".join(map(",".join, rows)))

    def peak(_):
        yield "kB", int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    job = amr.Job(map=peak, reduce=amr.Max())
    result = engine.run_sync(job, amr.csv(tmp_path / "wide.csv"), memory="64MB")
    assert result.to_dict()["kB"] < 250_000


def test_files_and_sockets_are_private_and_no_port_is_open(engine, tmp_path):
    def waiting(number):
        (tmp_path / "in").touch()
        time.sleep(600)

    async def main():
        options = {"network": "1MB/s", "output": tmp_path / "out"}
        async with engine.start(amr.Job(map=waiting), [1], **options):
            while not (tmp_path / "in").exists() or not any(Path(engine.scratch).glob("*/s0/2")):
                await asyncio.sleep(0.005)
            folders = [
                Path(engine.scratch),
                *Path(engine.scratch).rglob("*/"),
                *tmp_path.glob(".amr-*"),
            ]
            modes = [stat.S_IMODE(path.stat().st_mode) for path in folders if path.is_dir()]
            assert modes == [0o700] * 4
            for process in (engine.spawner, *engine.spawner.children()):
                assert {c.family for c in process.net_connections("all")} == {socket.AF_UNIX}
            assert psutil.Process().net_connections("inet") == before

    before = psutil.Process().net_connections("inet")
    asyncio.run(main())


def test_ten_thousand_tiny_files_take_few_round_trips(engine, tmp_path, monkeypatch):
    from amr.engine.coordinator import Coordinator

    for number in range(10_000):
        (tmp_path / f"{number}.txt").write_bytes(b"a\n")
    orders, order = [], Coordinator.order
    monkeypatch.setattr(Coordinator, "order", lambda *a, **k: orders.append(a) or order(*a, **k))
    assert engine.run_sync(COUNT, tmp_path).pairs == [("n", 10_000)]
    assert 0 < len(orders) < 100


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="only Linux tells")
def test_a_core_taken_by_another_program_is_laid_to_this_machine(engine):
    def crowded(_):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
            while time.thread_time() < 0.5:
                pass
            rival.kill()
        return []

    report = engine.run_sync(amr.Job(map=crowded), [0], mappers=1, reducers=0).report
    assert report["bottleneck"] == "host"
    assert "with other processes" in report.summary
