"""A worker process. Tasks run on its main thread; its sockets are served by uvloop on another.

A worker never ends by itself: it reports, and the spawner kills it. So any exit is a death.
"""

import asyncio
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from functools import cache
from queue import Empty, SimpleQueue

import uvloop

from amr.executors.processes.protocol import messages as m
from amr.executors.processes.protocol.channel import LoopChannel
from amr.executors.processes.protocol.crash_note import CrashNote
from amr.executors.processes.protocol.sockets import connect
from amr.executors.processes.worker.huge_pages import reserve_huge_pages
from amr.executors.processes.worker.inbox import Inbox
from amr.executors.processes.worker.outbox import Outbox, WorkerCallbacks
from amr.executors.processes.worker.warm_up import warm_recorder
from amr.model.context import Pulse
from amr.model.errors import AmrError, UsageError, writing_to
from amr.records.pickling import pack, receive, unpack
from amr.tasks.clocks import Clocks
from amr.tasks.failures import blaming
from amr.tasks.heap import Heap
from amr.tasks.orders import Done, Order
from amr.tasks.recorder import Recorder
from amr.tasks.recordings import Recording
from amr.tasks.runner import AttemptRunner
from amr.tasks.stage import Stage

_GIL_TURN_S = 0.001
_TOUCH_EVERY_S = 0.25


def work(await_order: Callable[[], tuple[m.Surroundings, m.Fork]]) -> None:
    """Get ready, learn which run this is for, and serve its driver until killed."""
    worker = _Worker()
    surroundings, order = await_order()
    sys.path[:], sys.argv[:] = surroundings.path, surroundings.argv
    # Python reseeds its own generator at a fork.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    # A busy mapper must hand over the interpreter soon, or its segments leave late.
    sys.setswitchinterval(_GIL_TURN_S)
    worker.serve(order, surroundings.cwd)


def _die() -> None:
    """End this worker and what it started, because the driver has gone."""
    os.killpg(0, signal.SIGKILL)


class _Worker:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._orders: SimpleQueue[m.Setup | m.Work] = SimpleQueue()
        self._is_beating = False
        self._pulse = Pulse()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_idle = False
        self._stage: Stage | None = None
        self._outbox: Outbox | None = None
        self._inbox: Inbox | None = None
        self._heap = Heap()
        self._driver: LoopChannel

    def serve(self, fork: m.Fork, folder: str) -> None:
        self._order, self._folder = fork, folder
        try:
            self._driver = LoopChannel(connect(self._order.control), self._loop, self._hear)
        except (FileNotFoundError, ConnectionError):
            _die()
        self._tell(m.Hello(self._order.serial))
        self._loop.set_exception_handler(self._callback_failed)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        try:
            while True:
                self._is_idle = True
                order = self._next_order()
                self._is_idle = False
                if isinstance(order, m.Setup):
                    run_order = self._set_up(order)
                    continue
                result = run_order(order)
                for stream in (sys.stdout, sys.stderr):
                    with suppress(OSError, ValueError):
                        stream.flush()
                with blaming("a receipt or a traced value cannot be pickled"):
                    finished = m.Finished(pack(result))
                carried = self._outbox.take_carried() if self._outbox else []
                self._loop.call_soon_threadsafe(self._tell, *carried, finished)
        except BaseException as error:
            self._is_idle = True
            self._loop.call_soon_threadsafe(self._report, error)
            threading.Event().wait()

    def _next_order(self) -> m.Setup | m.Work:
        """Wait for one. Meanwhile a reducer takes the page faults that its inbox will cause."""
        while self._inbox and self._stage:
            with suppress(Empty):
                return self._orders.get(timeout=_TOUCH_EVERY_S)
            # Sorting holds the rows twice.
            self._heap.touch(2 * min(self._inbox.largest_bytes, self._stage.buffer_bytes))
        return self._orders.get()

    def _set_up(self, setup: m.Setup) -> Callable[[m.Work], object]:
        os.chdir(self._folder)
        note = CrashNote(setup.scratch, self._order.serial)
        with writing_to(setup.scratch), open(setup.stage_file, "rb") as file:
            shipped = file.read()
        try:
            stage = self._stage = receive(shipped)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"A worker cannot load the job: {type(error).__name__}: {error}\n"
                "What the job uses must be importable, or be defined in the script itself."
            ) from None

        reserve_huge_pages(stage.options.memory_bytes)
        if stage.options.clock == "real":
            return self._over_sockets(stage, setup, note)

        unused = [stage]

        @cache
        def recorder_for(folder: str) -> Recorder:
            return warm_recorder(
                lambda: unused.pop() if unused else receive(shipped), folder, self._pulse
            )

        def record(work: m.Work) -> Recording:
            folder, request = unpack(work.pickled)
            return recorder_for(folder).run(request)

        return record

    def _over_sockets(
        self, stage: Stage, setup: m.Setup, note: CrashNote
    ) -> Callable[[m.Work], Done | None]:
        def fire_fault(during: str) -> None:
            if during in setup.faults:
                if during == "shuffle":
                    outbox.send_updates()
                note.note_fault(during)
                os.kill(os.getpid(), signal.SIGKILL)

        def socket_of(host: int) -> str:
            return os.path.join(setup.sockets, str(host))

        def run_order(work: m.Work) -> Done | None:
            order: Order = unpack(work.pickled)
            return runner.run_order(
                order, lambda task, shared: inbox.segments(task.number, work, shared)
            )

        options = stage.options
        callbacks = WorkerCallbacks(self._loop, self._tell, self._spawn, socket_of, fire_fault)
        throttled = options.links is not None
        # A process that changes its host does so after the map, when nothing more is sent.
        listens = setup.host in setup.homes and self._outbox is None
        outbox = self._outbox = Outbox(callbacks, setup, options.outbox_bytes, throttled)
        inbox = Inbox(callbacks, setup)
        if listens:
            self._inbox = inbox
            asyncio.run_coroutine_threadsafe(inbox.listen(len(options.hosts)), self._loop).result()
            fire_fault("map")
        runner = AttemptRunner(
            stage,
            setup.run,
            outbox.put,
            clock=Clocks(lambda: outbox.blocked_s),
            pulse=self._pulse,
            before_task=note.note_task,
            after_task=lambda task: fire_fault(task.kind),
        )
        return run_order

    def _hear(self, message: m.Message | None) -> None:
        match message:
            case None:
                _die()
            case m.Release(tickets) if self._outbox is not None:
                for ticket in tickets:
                    self._outbox.release(ticket)
            case m.Setup() | m.Work():
                if isinstance(message, m.Setup) and not self._is_beating:
                    self._is_beating = True
                    self._spawn(self._send_heartbeats(message.beat_s))
                self._orders.put(message)

    async def _send_heartbeats(self, period_s: float) -> None:
        last = None
        while True:
            await asyncio.sleep(period_s)
            now = (self._pulse.beats, self._pulse.position())
            if now != last or self._is_idle or (self._outbox and self._outbox.is_blocked):
                self._tell(m.Beat(self._pulse.input_bytes))
            last = now

    def _spawn(self, work: Coroutine[object, object, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if (error := task.exception()) is not None:
            self._report(error)

    def _callback_failed(self, _: object, context: Mapping[str, object]) -> None:
        # Printed and passed over, such an error would leave the run waiting.
        error = context.get("exception")
        self._report(
            error if isinstance(error, BaseException) else RuntimeError(context["message"])
        )

    def _tell(self, *messages: m.Message) -> None:
        self._driver.send(*messages)

    def _report(self, error: BaseException) -> None:
        retry_on = self._stage.options.retry_types if self._stage else ()
        if isinstance(error, AmrError):
            kind, may_retry = type(error).__name__, isinstance(error.__cause__, retry_on)
            self._tell(m.Raised(kind, str(error), may_retry, error.phase, error.place))
        else:
            details = "".join(traceback.format_exception(error))
            self._tell(m.Raised("TaskError", f"A worker failed: {error!r}\n{details}", False))
