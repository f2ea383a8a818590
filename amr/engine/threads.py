"""Blocking work beside the caller's loop.

amr's own blocking calls go through `in_thread`, and always run to their end. The user's, which may
never return, go through a `UserThread`. `block_on` serves `run_sync`: it runs the event loop on a
new thread, which leaves the caller's thread free to be that `UserThread`.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from amr.engine.standard_streams import fill_standard_descriptors
from amr.model.errors import AmrError, UsageError
from amr.model.hooks import wait_on_loop

T = TypeVar("T")
_LOOP_DESCRIPTORS = 12
_Calls = SimpleQueue[tuple[Future[Any], Callable[[], object]] | None]

_callers_thread: ContextVar[_Calls | None] = ContextVar("amr caller", default=None)


class UserThread:
    """Runs calls that may block for ever, such as drawing from a generator, on one thread.

    Under `run_sync` that is the caller's own, because a database cursor works on no other.
    Elsewhere it is a daemon, so that a stuck call cannot hold up a cancelled run.
    """

    def __init__(self) -> None:
        self._calls = _callers_thread.get()
        self._own = self._calls is None

    async def call(self, function: Callable[[], T]) -> T:
        """Return what the function returns."""
        if self._calls is None:
            self._calls = SimpleQueue()
            serve = partial(copy_context().run, _serve, self._calls)
            threading.Thread(target=serve, daemon=True).start()
        future: Future[T] = Future()
        self._calls.put((future, function))
        return await asyncio.wrap_future(future)

    def close(self) -> None:
        """Let the thread end after its present call."""
        if self._own and self._calls is not None:
            self._calls.put(None)


async def in_user_thread(function: Callable[[], T]) -> T:
    """Make one call on a `UserThread`."""
    with closing(UserThread()) as thread:
        return await thread.call(function)


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Make a blocking call that must not be left half done, even if every task is cancelled."""
    loop, context = asyncio.get_running_loop(), copy_context()
    context.run(wait_on_loop.set, partial(_wait_on, loop))
    return await to_the_end(loop.run_in_executor(None, partial(context.run, function, *arguments)))


def _wait_on(loop: asyncio.AbstractEventLoop, work: Awaitable[object]) -> object:
    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, None), loop).result()


async def to_the_end(work: Awaitable[T]) -> T:
    """Await work that must not be left half done. A cancellation takes effect after it."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        _mark_retrieved(task)
        raise cancelled
    return task.result()


def block_on(start: Callable[[], Coroutine[object, object, T]]) -> T:
    """Run a coroutine on uvloop, in a thread of its own, and wait. Ctrl-C cancels it."""
    import uvloop

    if asyncio._get_running_loop() is not None:
        raise UsageError(
            "run_sync cannot be called while an event loop runs, as in a notebook or an async "
            "function. Write: result = await amr.run(job, source)"
        )
    calls: _Calls = SimpleQueue()
    try:
        fill_standard_descriptors()
        with ExitStack() as trial:  # libuv aborts the process if it runs short of them.
            for _ in range(_LOOP_DESCRIPTORS):
                trial.callback(os.close, os.dup(0))
    except OSError as error:
        raise UsageError(f"amr cannot start: {error.strerror}. See ulimit -n.") from None
    loop = uvloop.new_event_loop()

    async def main() -> T:
        _callers_thread.set(calls)
        return await start()

    def spin() -> None:
        try:
            loop.run_until_complete(asyncio.wait([task]))
            loop.run_until_complete(loop.shutdown_asyncgens())
        finally:
            calls.put(None)

    task = loop.create_task(main())
    thread = threading.Thread(target=spin, name="amr driver")
    try:
        thread.start()
    except RuntimeError:  # There is no room for a thread.
        task.cancel()
        spin()
        loop.close()
        raise
    try:
        _serve(calls, is_callers=True)
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()
        _mark_retrieved(task)
    return task.result()


def _mark_retrieved(future: asyncio.Future[T]) -> None:
    """After an interruption nobody reads the outcome. Keep asyncio from logging that."""
    if future.done() and not future.cancelled():
        future.exception()


def _serve(calls: _Calls, is_callers: bool = False) -> None:
    while call := calls.get():
        future, function = call
        if future.set_running_or_notify_cancel():
            try:
                result = function()
            except Exception as error:
                future.set_exception(error)
            except BaseException as error:
                # On the caller's thread this is Ctrl-C or an exit, and `block_on` ends the run.
                if is_callers:
                    raise
                future.set_exception(
                    AmrError(f"User code raised {error!r} in a thread of the driver.")
                )
            else:
                with suppress(RuntimeError):  # The loop that waited has closed.
                    future.set_result(result)
