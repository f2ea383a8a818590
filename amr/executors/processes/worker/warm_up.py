"""Keeps what only a fresh process pays out of a task's cost on the virtual clock.

The first task in a forked worker takes several times as long as the next: it copies the pages that
it touches, and fills caches. So the worker first runs a small job of amr's own, which it discards.
"""

import importlib
import time
from collections.abc import Callable
from contextlib import closing

from amr.executors.processes.worker.rehearsal import Discard, Numbers
from amr.model.aggregators import Sum
from amr.model.context import Pulse
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.stores import Split
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.orders import Handover, Order
from amr.tasks.recorder import Recorder
from amr.tasks.recordings import Request
from amr.tasks.stage import Stage


def warm_recorder(load: Callable[[], Stage], folder: str, pulse: Pulse) -> Recorder:
    """Return a recorder for this process, which is then warm and does not charge for imports."""
    _rehearse(folder, pulse)
    recorder = Recorder(load, folder, pulse, time.process_time)
    # Python calls this for every module that is not yet loaded, and has no public hook around it.
    machinery = vars(importlib._bootstrap)
    machinery["_find_and_load"] = recorder.uncharged()(machinery["_find_and_load"])
    return recorder


def _rehearse(folder: str, pulse: Pulse) -> None:
    job = Job(map=lambda pair: [pair], reduce=Sum())
    stage = Stage(job, Numbers(), Discard(), Options(clock="virtual", reducers=2), folder)
    splits = [Split(5000)]
    with closing(Recorder(lambda: stage, folder, pulse, time.process_time)) as recorder:
        hold = Order(0, (Try(Task(Kind.MAP, 0), 1),), True, splits, handover=Handover.HOLD)
        held = recorder.run(Request(hold)).places()
        sent = recorder.run(Request(Order(0, (), True, splits, None, Handover.COMBINE), held * 2))
        recorder.run(Request(Order(1, (Try(Task(Kind.REDUCE, 0), 1),), True), sent.places()))
