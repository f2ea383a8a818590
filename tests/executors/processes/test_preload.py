import os
import subprocess
import sys

import pytest

from amr.executors.processes.spawner.preload import spawner_environment

PROGRAM = """
import os
from amr.executors.processes.spawner.preload import load_libraries
load_libraries()
print(len(os.listdir("/proc/self/task")))
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs /proc")
def test_the_libraries_start_no_thread_before_a_fork():
    """Arrow does not document the variable that stops its allocator's thread."""
    command = [sys.executable, "-c", PROGRAM]
    assert subprocess.check_output(command, env=spawner_environment()) == b"1\n"
