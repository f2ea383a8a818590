"""Runs an `async def` map: many calls at once, whose pairs come out in the input's order.

The calls run on an event loop in a thread beside the task's, so they go on while the task sorts or
waits for the network. The task reads a little ahead, and queues a call for each record. It then
maps the records with `replay`, a plain function that gives what the next call gave, or raises what
it raised. So errors, skipped records and traces take the same path as those of a plain map.

Pairs that wait for an earlier call are bounded in bytes: past the limit, only the earliest call may
go on.
"""

import asyncio
import inspect
import os
import threading
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Self

from amr.model.checks import name_of
from amr.model.context import Pulse
from amr.model.copies import copy_of, rough_size
from amr.model.stores import Chunk
from amr.tasks.calls.emitter import as_pair, output_of
from amr.tasks.stage import Stage

_POLL_S = 0.05
_PATIENCE_S = 1.0
"""How long cancelled calls get to run their `finally` blocks."""
_ROUNDS_AHEAD = 16
"""So many times `concurrency` records are read ahead, so that one slow call holds up no others."""
_MOST_AHEAD_BYTES = 8 << 20
_HANDED_PAIRS = 1024


@dataclass
class _Call:
    start: Callable[[], object]
    pairs: list[tuple[object, object]] = field(default_factory=list)
    size_bytes: int = 0
    is_done: bool = False
    error: BaseException | None = None


class AsyncCalls:
    """The calls of one split. Leaving the block cancels those that are still running."""

    def __init__(self, stage: Stage, pulse: Pulse) -> None:
        self._stage = stage
        self._pulse = pulse
        self._limit_bytes = stage.buffer_bytes // 8
        # Both threads use these, under the condition's lock.
        self._changed = threading.Condition()
        self._unread: deque[_Call] = deque()
        self._held_bytes = 0
        self._steps = 0
        self._is_paused = False
        # Only the loop uses these.
        self._queued: asyncio.Queue[list[_Call]] = asyncio.Queue()
        self._room = asyncio.Event()
        self._leaving = asyncio.Event()
        self._has_failed = False

    def __enter__(self) -> Self:
        self._loop = _loop_of(os.getpid())
        # The calls inherit this thread's context, and with it the task's counters and params.
        self._serving = asyncio.run_coroutine_threadsafe(self._serve(), self._loop)
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._leaving.set)
        with suppress(TimeoutError):
            self._serving.result(_PATIENCE_S)

    def start(self, method: Callable[[], object]) -> None:
        """Queue one call of a `setup` or a `cleanup`. It runs on the loop, async or not."""
        self._queue([_Call(method)])

    def started(
        self, function: Callable[[object], object], chunks: Iterable[Chunk]
    ) -> Iterator[Chunk]:
        """Yield each chunk once the calls for it, and for some records after it, are queued."""
        options = self._stage.options
        ahead: deque[Chunk] = deque()
        records = size_bytes = 0  # Of the chunks after the first.
        for chunk in chunks:
            # A trace shows each record as it was before its call.
            given = map(copy_of, chunk.records) if options.trace else chunk.records
            self._queue([_Call(partial(function, record)) for record in given])
            if ahead:
                records, size_bytes = records + len(chunk.records), size_bytes + _size_of(chunk)
            ahead.append(chunk)
            while records >= options.concurrency * (
                1 if size_bytes > _MOST_AHEAD_BYTES else _ROUNDS_AHEAD
            ):
                yield ahead.popleft()
                records, size_bytes = (
                    records - len(ahead[0].records),
                    size_bytes - _size_of(ahead[0]),
                )
        yield from ahead

    def replay(self, function: object) -> Callable[[object], Iterator[tuple[object, object]]]:
        """Return the plain function that stands for an async one. It must see every record once."""

        def plain(_: object) -> Iterator[tuple[object, object]]:
            return self._next_pairs()

        plain.__name__ = name_of(function)
        return plain

    def _queue(self, calls: list[_Call]) -> None:
        with self._changed:
            self._unread += calls
        self._loop.call_soon_threadsafe(self._queued.put_nowait, calls)

    def _next_pairs(self) -> Iterator[tuple[object, object]]:
        call, is_done = self._unread[0], False
        while not is_done:
            with self._changed:
                steps = self._steps
                if not call.is_done and not self._is_full(call):
                    self._changed.wait(_POLL_S)
                pairs, is_done = call.pairs, call.is_done
                self._held_bytes -= call.size_bytes
                call.pairs, call.size_bytes = [], 0
                if is_done:
                    self._unread.popleft()
                if self._is_paused:
                    self._is_paused = False
                    self._loop.call_soon_threadsafe(self._room.set)
                has_moved = is_done or self._steps != steps
            # Even adding nothing lets an engine that has no process to kill stop the task here.
            self._pulse.beats += has_moved
            yield from pairs
        if call.error is not None:
            raise call.error

    def _is_full(self, call: _Call) -> bool:
        return len(call.pairs) >= _HANDED_PAIRS or call.size_bytes > self._limit_bytes

    async def _serve(self) -> None:
        starting = asyncio.create_task(self._start_calls())
        await self._leaving.wait()
        starting.cancel()
        await asyncio.wait([starting])

    async def _start_calls(self) -> None:
        free = asyncio.Semaphore(self._stage.options.concurrency)
        async with asyncio.TaskGroup() as running:
            while True:
                for call in await self._queued.get():
                    await free.acquire()
                    await self._wait_for_room(call)
                    if self._has_failed:
                        return
                    running.create_task(self._make(call)).add_done_callback(
                        lambda _: free.release()
                    )

    async def _make(self, call: _Call) -> None:
        try:
            given = call.start()
            if inspect.isawaitable(given):
                given = await given
            if isinstance(given, AsyncIterable):
                try:
                    async for pair in given:
                        await self._keep(call, pair)
                finally:
                    if inspect.isasyncgen(given):
                        await given.aclose()
            else:
                for pair in output_of(given):
                    await self._keep(call, pair)
        except asyncio.CancelledError as error:
            # Unless the block is being left, it came from something that the call awaited.
            call.error = RuntimeError("the call was cancelled").with_traceback(error.__traceback__)
        except BaseException as error:  # Even an exit, which would end the loop for all.
            call.error = error
        if call.error is not None and not self._stage.options.skip_bad_records:
            self._has_failed = True
        with self._changed:
            call.is_done = True
            self._note_step(call)

    async def _keep(self, call: _Call, given: object) -> None:
        pair = copy_of(as_pair(given))
        size_bytes = rough_size(pair)
        with self._changed:
            call.pairs.append(pair)
            call.size_bytes += size_bytes
            self._held_bytes += size_bytes
            self._note_step(call)
        await self._wait_for_room(call)

    def _note_step(self, call: _Call) -> None:
        self._steps += 1
        if call is self._unread[0] and (call.is_done or self._is_full(call)):
            self._changed.notify()

    async def _wait_for_room(self, call: _Call) -> None:
        while True:
            with self._changed:
                held_bytes = call.size_bytes if call is self._unread[0] else self._held_bytes
                if held_bytes <= self._limit_bytes:
                    return
                self._is_paused = True
                self._room.clear()
            await self._room.wait()


def _size_of(chunk: Chunk) -> int:
    """A source that does not tell a chunk's size makes it at most a megabyte."""
    return chunk.size_bytes or 1 << 20


@cache
def _loop_of(_process_id: int) -> asyncio.AbstractEventLoop:
    """Return the one loop of a process: a client that the map keeps in a global is bound to it."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        while True:
            with suppress(SystemExit):  # From a task that a call started. That call raises it too.
                loop.run_forever()

    threading.Thread(target=run, name="amr async map", daemon=True).start()
    return loop
