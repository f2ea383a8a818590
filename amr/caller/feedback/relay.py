"""Carries calls from the workers back to the caller's process, such as "handle this log record".

Workers append to one file, a line for each call, and the driver reads along. So what a task said
arrives even if it then fails or is killed, and a talkative task fills no memory.
"""

import asyncio
import os
import pickle
import sys
import traceback
from binascii import a2b_base64, b2a_base64
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import ParamSpec

from amr.model.errors import writing_to

P = ParamSpec("P")

_POLL_S = 0.1
_folder: str | None = None
"""Where this process's calls go, if it is a worker."""


def _file_in(folder: str) -> str:
    return os.path.join(folder, "relay")


def calls_in(folder: str, most_bytes: int = sys.maxsize) -> bytes:
    """Return the last calls in a folder that the driver cannot read, for `replay`."""
    with suppress(FileNotFoundError), open(_file_in(folder), "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - most_bytes))
        file.readline()
        return file.read()
    return b""


def open_relay(folder: str | None, undo: ExitStack) -> None:
    """Send this worker's calls to a folder."""
    global _folder
    _folder = folder
    if folder is not None:
        undo.callback(open_relay, None, undo)


def in_caller(function: Callable[P, object], *arguments: P.args, **named: P.kwargs) -> None:
    """Have the caller's process make a call. If this is that process, it is made at once."""
    if _folder is None:
        function(*arguments, **named)
        return
    # The first line break ends whatever a killed worker left half written.
    line = b"\n" + b2a_base64(pickle.dumps((function, arguments, named)))
    with writing_to(_folder), open(_file_in(_folder), "ab", buffering=0) as file:
        file.write(line)


def replay(lines: Iterable[bytes]) -> None:
    """Make the calls. As in `logging`, one that fails is printed and does not end the program."""
    for line in filter(bytes.strip, lines):
        try:
            function, arguments, named = pickle.loads(a2b_base64(line))
        except (ValueError, EOFError, pickle.UnpicklingError):
            continue  # Half a line.
        try:
            function(*arguments, **named)
        except Exception:
            traceback.print_exc()


@asynccontextmanager
async def relaying(folder: str) -> AsyncIterator[None]:
    """Make the workers' calls as they come. When the block ends, all of them have been made."""
    path, offset, is_over = _file_in(folder), 0, asyncio.Event()

    def read_on() -> None:
        nonlocal offset
        with open(path, "rb") as file:
            file.seek(offset)
            while (line := file.readline()).endswith(b"\n"):
                offset += len(line)
                replay([line])

    async def follow() -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(is_over.wait(), _POLL_S)
            is_last = is_over.is_set()
            with suppress(FileNotFoundError):
                if os.path.getsize(path) > offset:
                    await asyncio.to_thread(read_on)  # A handler may be slow.
            if is_last:
                return

    following = asyncio.create_task(follow())
    try:
        yield
    finally:
        is_over.set()
        await following
        with suppress(FileNotFoundError):
            os.remove(path)
