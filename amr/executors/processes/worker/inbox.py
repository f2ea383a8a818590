"""Holds a reducer's segments on disk until it runs.

A segment is acknowledged only once it is whole in the file, so a replacement reducer finds all that
was acknowledged and no map runs again. Repeats are dropped, and a task reads only the
attempts that it is told to.
"""

import asyncio
import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress

from amr.executors.processes.protocol import messages as m
from amr.executors.processes.worker.outbox import ACK, ADDRESS, WorkerCallbacks
from amr.model.errors import OutputError, writing_to
from amr.records.frames import PREFIX_BYTES, DamagedSegment, FrameFile, Header, frame_size, unseal

_READ_AHEAD_BYTES = 1 << 18
_SOCKET_CHECK_S = 1.0


class Inbox:
    """The segments of the partitions that live on one host, with a file for each partition."""

    def __init__(self, worker: WorkerCallbacks, setup: m.Setup) -> None:
        self._worker = worker
        self._setup = setup
        self._socket = worker.socket_of(setup.host)
        self._places: dict[int, dict[Header, tuple[int, int]]] = {}
        self._files: dict[int, FrameFile] = {}
        self._decoded_bytes: Counter[int] = Counter()

    @property
    def largest_bytes(self) -> int:
        """The memory that the fullest partition will take once it is decoded."""
        return max(self._decoded_bytes.copy().values(), default=0)  # Another thread adds to it.

    async def listen(self, senders: int) -> None:
        """Replay what an earlier reducer stored, and take more."""
        setup = self._setup
        with writing_to(setup.scratch):
            for partition in (n for n, home in enumerate(setup.homes) if home == setup.host):
                path = os.path.join(setup.scratch, f"inbox-{partition}")
                file = FrameFile(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                self._files[partition], self._places[partition] = file, dict(file.replay())
            self._server = await asyncio.start_unix_server(
                lambda reader, writer: self._worker.spawn(self._receive(reader, writer)),
                self._socket,
                limit=_READ_AHEAD_BYTES,
                backlog=senders + 8,
            )
        self._worker.spawn(self._watch_socket())

    def segments(self, partition: int, work: m.Work, shared: bool) -> Iterator[bytes]:
        """Return the segments that an order is to read, in input order."""
        places, attempts = self._places.get(partition, {}).copy(), set(work.inputs)
        carried = {unseal(frame)[0]: frame for frame in work.frames}
        headers = sorted(header for header in (*places, *carried) if header.attempt in attempts)
        if len(headers) != work.segments:
            raise DamagedSegment(
                f"The inbox of reducer-{partition} in {self._setup.scratch} was cut short or "
                f"removed: it holds {len(headers):,} of {work.segments:,} segments."
            )
        return (
            carried.get(header) or self._files[partition].read(places[header])
            for header in headers
            if header.shared == shared
        )

    async def _watch_socket(self) -> None:
        # Senders cannot tell a removed socket from a reducer that is being replaced, so they wait.
        while os.path.exists(self._socket):
            await asyncio.sleep(_SOCKET_CHECK_S)
        raise OutputError(f"Something removed the scratch file {self._socket} during the run.")

    async def _receive(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A sender that dies in mid-segment never commits, so its torn segment is not missed.
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while not writer.is_closing():
                head = await reader.readexactly(ADDRESS.size + PREFIX_BYTES)
                (partition,), prefix = ADDRESS.unpack_from(head), head[ADDRESS.size :]
                rest = await reader.readexactly(frame_size(prefix) - PREFIX_BYTES)
                self._store(partition, prefix + rest)
                self._worker.fire_fault("shuffle")
                if not writer.is_closing():
                    writer.write(ACK.pack(time.monotonic()))

    def _store(self, partition: int, frame: bytes) -> None:
        header, _ = unseal(frame)
        if header.run != self._setup.run:
            raise DamagedSegment("A segment of another run reached a reducer.")
        if header not in self._places[partition]:
            with writing_to(self._setup.scratch):
                self._places[partition][header] = self._files[partition].append(frame)
            self._decoded_bytes[partition] += header.size_bytes
