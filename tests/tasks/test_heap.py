import platform
import subprocess
import sys

import pytest

from amr.executors.processes.spawner.preload import spawner_environment

SCRIPT = """
import resource, numpy
from amr.tasks.heap import Heap

def faults_of(work):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    work()
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

def task():
    return [numpy.ones(1 << 20, "u1") for _ in range(40)]

Heap().touch({size_bytes})
print(faults_of(task))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other heaps give pages back")
def test_a_task_finds_a_touched_heap_resident():
    def faults(size_bytes):
        command = [sys.executable, "-c", SCRIPT.format(size_bytes=size_bytes)]
        return int(subprocess.check_output(command, env=spawner_environment()))

    assert faults(64 << 20) <= faults(0) / 2
