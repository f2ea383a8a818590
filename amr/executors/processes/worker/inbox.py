"""Holds a reducer's segments on disk until their attempts commit.

A segment is acknowledged only once it is whole in the file, so a replacement reducer finds all that
was acknowledged and no map runs again. Repeats are dropped, and only committed attempts are read.
"""

import asyncio
import os
import time
from collections.abc import Collection, Iterator
from contextlib import closing, suppress

from amr.executors.processes.worker.outbox import ACK, Wiring
from amr.model.errors import OutputError, writing_to
from amr.records.frames import PREFIX_BYTES, DamagedSegment, FrameFile, Header, frame_size, unseal

_READ_AHEAD_BYTES = 1 << 18
_SOCKET_CHECK_S = 1.0


class Inbox:
    """The segments of one partition."""

    def __init__(self, wiring: Wiring, run: int, partition: int, scratch: str) -> None:
        self._wiring = wiring
        self._run = run
        self._socket = wiring.socket_of(partition)
        self._partition = partition
        self._scratch = scratch
        self._places: dict[Header, tuple[int, int]] = {}
        self._file: FrameFile

    async def listen(self, senders: int) -> None:
        """Replay what an earlier reducer stored, and take more."""
        with writing_to(self._scratch):
            path = os.path.join(self._scratch, f"inbox-{self._partition}")
            self._file = FrameFile(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            self._places.update(self._file.replay())
            self._server = await asyncio.start_unix_server(
                lambda reader, writer: self._wiring.spawn(self._receive(reader, writer)),
                self._socket,
                limit=_READ_AHEAD_BYTES,
                backlog=senders + 8,
            )
        self._wiring.spawn(self._watch_socket())

    def segments(self, attempts: Collection[int], due: int, shared: bool) -> Iterator[bytes]:
        """Return the segments of these attempts, which sent `due` of them, in input order."""
        places = self._places.copy()
        headers = sorted(header for header in places if header.attempt in attempts)
        if len(headers) != due:
            raise DamagedSegment(
                f"The inbox of reducer-{self._partition} in {self._scratch} was cut short or "
                f"removed: it holds {len(headers):,} of {due:,} segments."
            )
        return (self._file.read(places[header]) for header in headers if header.shared == shared)

    async def _watch_socket(self) -> None:
        # Senders cannot tell a removed socket from a reducer that is being replaced, so they wait.
        while os.path.exists(self._socket):
            await asyncio.sleep(_SOCKET_CHECK_S)
        raise OutputError(f"Something removed the scratch file {self._socket} during the run.")

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A sender that dies in mid-segment never commits, so its torn segment is not missed.
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                prefix = await reader.readexactly(PREFIX_BYTES)
                self._store(prefix + await reader.readexactly(frame_size(prefix) - PREFIX_BYTES))
                self._wiring.trip("shuffle")
                if not writer.is_closing():
                    writer.write(ACK.pack(time.monotonic()))

    def _store(self, frame: bytes) -> None:
        header, _ = unseal(frame)
        if header.run != self._run:
            raise DamagedSegment("A segment of another run reached a reducer.")
        if header not in self._places:
            with writing_to(self._scratch):
                self._places[header] = self._file.append(frame)
