"""Calling an `async def` or a generator function runs none of its body. These see that it runs."""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar

from amr.model.errors import UsageError

wait_on_loop: ContextVar[Callable[[Awaitable[object]], object]] = ContextVar("amr loop")
"""Set in the driver's threads. It awaits something on the run's event loop."""


def is_async(function: object) -> bool:
    """Whether a function, or an instance's `__call__`, is an `async def`."""
    return callable(function) and any(
        inspect.iscoroutinefunction(one) or inspect.isasyncgenfunction(one)
        for one in (function, type(function).__call__)
    )


def refuse_async(instance: object, *methods: str) -> None:
    """Refuse an instance if one of these methods is an `async def`."""
    for name in methods:
        if is_async(getattr(instance, name, None)):
            raise UsageError(_not_awaited(instance, name))


def run_hook(instance: object, name: str, *arguments: object) -> None:
    """Call a method that gives nothing back. In the driver it may be an `async def`."""
    finish_hook(instance, name, getattr(instance, name)(*arguments))


def finish_hook(instance: object, name: str, given: object) -> None:
    """Await what such a method returned, if there is a loop for it, or refuse what has not run."""
    if inspect.isawaitable(given) and (wait := wait_on_loop.get(None)):
        wait(given)
    elif inspect.iscoroutine(given):
        given.close()
        raise UsageError(_not_awaited(instance, name))
    elif inspect.isgenerator(given) or inspect.isasyncgen(given):
        fix = "Yield from cleanup() instead." if name == "setup" else "Remove the yield."
        raise UsageError(f"{type(instance).__name__}.{name}() must not yield. {fix}")


def _not_awaited(instance: object, name: str) -> str:
    return (
        f"{type(instance).__name__}.{name}() must be a plain function. Drop the async, "
        "and call asyncio.run(...) inside it for what must be awaited."
    )
