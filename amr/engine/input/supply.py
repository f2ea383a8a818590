"""A stage's splits: drawn when the schedule wants them, and kept until they commit."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import aiofiles.os

from amr.engine.input.feed import Feed, drawn_file
from amr.engine.threads import to_the_end
from amr.model.errors import InputError
from amr.schedule import events as e
from amr.schedule.tasks import Kind, Try

_STALL_S = 1.0


class Supply:
    """Posts `SplitsAdded`, or the error that drawing raised."""

    def __init__(self, feed: Feed, post: Callable[[e.Event | BaseException], None]) -> None:
        self._later = feed.later
        self._post = post
        self._wanted = asyncio.Event()
        self._drawing_since_s: float | None = None
        self.splits = list(feed.splits)
        self.totals: tuple[int, int] | None = None
        """The number of splits and their bytes, once all are known."""

    @asynccontextmanager
    async def drawing(self) -> AsyncIterator[None]:
        """Draw for as long as the block lasts."""
        task = asyncio.create_task(self._draw())
        task.add_done_callback(self._ended)
        try:
            yield
        finally:
            task.cancel()
            await to_the_end(asyncio.gather(task, return_exceptions=True))

    @property
    def is_stalled(self) -> bool:
        """Whether the source has given nothing for a while."""
        since_s = self._drawing_since_s
        return since_s is not None and time.monotonic() > since_s + _STALL_S

    def want(self) -> None:
        """Allow one more split."""
        self._wanted.set()

    async def forget(self, tries: Sequence[Try]) -> None:
        """Remove the files of drawn splits that have committed."""
        for (kind, number), _ in tries if self._later else ():
            if kind is Kind.MAP and (path := drawn_file(self.splits[number])):
                with suppress(FileNotFoundError):
                    await aiofiles.os.remove(path)

    async def _draw(self) -> None:
        sizes = [split.size_bytes for split in self.splits]
        while self._later is not None:
            self._post(e.SplitsAdded(sizes, last=False))
            await self._wanted.wait()
            self._drawing_since_s = time.monotonic()
            split = await anext(self._later, None)
            self._drawing_since_s = None
            sizes = [] if split is None else [split.size_bytes]
            if split is None:
                break
            self._wanted.clear()
            self.splits.append(split)
        self.totals = len(self.splits), sum(split.size_bytes for split in self.splits)
        self._post(e.SplitsAdded(sizes, last=True))

    def _ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():
            self._post(InputError("Reading the input was cancelled."))
        elif (error := task.exception()) is not None:
            self._post(error)
