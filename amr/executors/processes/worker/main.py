"""A worker process. Tasks run on its main thread; its sockets are served by uvloop on another.

A worker never ends by itself: it reports, and the spawner kills it. So any exit is a death.
"""

import asyncio
import os
import signal
import sys
import threading
import traceback
from collections.abc import Coroutine
from queue import SimpleQueue
from typing import Any

import uvloop

from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.channel import LoopChannel
from amr.executors.processes.protocol.crash_note import CrashNote
from amr.executors.processes.protocol.sockets import connect
from amr.executors.processes.worker.inbox import Inbox
from amr.executors.processes.worker.outbox import Outbox, Wiring
from amr.executors.processes.worker.task_runner import TaskRunner
from amr.model.context import Pulse
from amr.model.errors import AmrError, UsageError, writing_to
from amr.records.pickling import receive
from amr.tasks.stage import Stage

_GIL_TURN_S = 0.001


def work(surroundings: m.Surroundings, order: m.Fork) -> None:
    """Serve the driver until killed."""
    sys.path[:], sys.argv[:] = surroundings.path, surroundings.argv
    os.chdir(surroundings.cwd)
    # Python reseeds its own generator at a fork.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    # A busy mapper must hand over the interpreter soon, or its segments leave late.
    sys.setswitchinterval(_GIL_TURN_S)
    _Worker(order).serve()


def _die() -> None:
    """End this worker and what it started, because the driver has gone."""
    os.killpg(0, signal.SIGKILL)


class _Worker:
    def __init__(self, order: m.Fork) -> None:
        self._order = order
        self._loop = uvloop.new_event_loop()
        self._orders: SimpleQueue[Any] = SimpleQueue()
        self._pulse = Pulse()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_idle = False
        self._stage: Stage | None = None
        self._outbox: Outbox | None = None
        self._driver: LoopChannel
        self._box: CrashNote

    def serve(self) -> None:
        try:
            self._driver = LoopChannel(connect(self._order.control), self._loop, self._hear)
        except (FileNotFoundError, ConnectionError):
            _die()
        self._tell(m.Hello(self._order.serial))
        self._loop.set_exception_handler(self._callback_failed)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            runner = self._set_up(self._orders.get())
            while True:
                self._is_idle = True
                order = self._orders.get()
                self._is_idle = False
                runner.obey(order)
        except BaseException as error:
            self._is_idle = True
            self._loop.call_soon_threadsafe(self._report, error)
            threading.Event().wait()

    def _set_up(self, setup: m.Setup) -> TaskRunner:
        self._box = CrashNote(setup.scratch, self._order.serial)
        with writing_to(setup.scratch), open(setup.stage_file, "rb") as file:
            shipped = file.read()
        try:
            stage = self._stage = receive(shipped)
        except Exception as error:
            raise UsageError(
                f"A worker cannot load the job: {type(error).__name__}: {error}\n"
                "What the job uses must be importable, or be defined in the script itself."
            ) from None

        def trip(during: str) -> None:
            if during in setup.faults:
                if during == "shuffle" and self._outbox is not None:
                    self._outbox.flush_news()
                self._box.note_fault(during)
                os.kill(os.getpid(), signal.SIGKILL)

        def socket_of(partition: int) -> str:
            return os.path.join(setup.sockets, str(partition))

        options = stage.options
        wiring = Wiring(self._loop, self._tell, self._spawn, socket_of, trip)
        self._outbox = Outbox(wiring, options.memory_bytes // 4, options.links is not None)
        role, _, number = setup.name.partition("-")
        inbox = None
        if role == "reducer":
            inbox = Inbox(wiring, setup.run, int(number), setup.scratch)
            asyncio.run_coroutine_threadsafe(inbox.listen(len(options.hosts)), self._loop).result()
            trip("map")
        return TaskRunner(stage, setup.run, wiring, self._outbox, inbox, self._box, self._pulse)

    def _hear(self, message: Any) -> None:
        if message is None:
            _die()
        elif isinstance(message, m.Release) and self._outbox is not None:
            for ticket in message.tickets:
                self._outbox.release(ticket)
        else:
            if isinstance(message, m.Setup):
                self._spawn(self._beat(message.beat_s))
            self._orders.put(message)

    async def _beat(self, period_s: float) -> None:
        last = None
        while True:
            await asyncio.sleep(period_s)
            now = (self._pulse.beats, self._pulse.position())
            if now != last or self._is_idle or (self._outbox and self._outbox.is_blocked):
                self._tell(m.Beat(self._pulse.input_bytes))
            last = now

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if (error := task.exception()) is not None:
            self._report(error)

    def _callback_failed(self, _: object, context: dict[str, Any]) -> None:
        # Printed and passed over, such an error would leave the run waiting.
        self._report(context.get("exception") or RuntimeError(context["message"]))

    def _tell(self, message: tuple[Any, ...]) -> None:
        self._driver.send(message)

    def _report(self, error: BaseException) -> None:
        retry_on = self._stage.options.retry_types if self._stage else ()
        if isinstance(error, AmrError):
            kind, may_retry = type(error).__name__, isinstance(error.__cause__, retry_on)
            self._tell(m.Raised(kind, str(error), may_retry, error.phase, error.place))
        else:
            details = "".join(traceback.format_exception(error))
            self._tell(m.Raised("TaskError", f"A worker failed: {error!r}\n{details}", False))
