"""Keeps what only a fresh process pays out of a task's cost on the virtual clock."""

import importlib
import time

from amr.model.context import Pulse
from amr.tasks.recorder import Recorder
from amr.tasks.stage import Stage


def warm_recorder(stage: Stage, folder: str, pulse: Pulse) -> Recorder:
    """Return a recorder for this process, which does not charge for imports."""
    recorder = Recorder(stage, folder, pulse, time.process_time)
    # Python calls this for every module that is not yet loaded, and has no public hook around it.
    machinery = vars(importlib._bootstrap)
    machinery["_find_and_load"] = recorder.uncharged()(machinery["_find_and_load"])
    return recorder
