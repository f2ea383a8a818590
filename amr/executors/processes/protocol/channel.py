"""Messages over a Unix socket. Sending never waits, so no peer can hold another up.

There are no tasks here on purpose. A program that shuts down cancels all of its tasks at once, and
a run's clean-up must still hear that its workers have gone.
"""

import asyncio
import socket
import struct
from collections.abc import Callable

from amr.executors.processes.protocol import messages as m

_LENGTH = struct.Struct("<I")
_READ_BYTES = 1 << 16
_QUIETLY = getattr(socket, "MSG_NOSIGNAL", 0)
"""The caller may have made SIGPIPE fatal, as command-line tools do."""


class Channel:
    """One end of a connection, for an owner that watches the socket itself."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        self.unsent = bytearray()
        self._unread = bytearray()
        self.peer_has_gone = False

    def send(self, *messages: m.Message) -> None:
        """Queue messages, and write what fits."""
        for body in map(m.encode, messages):
            self.unsent += _LENGTH.pack(len(body)) + body
        self.flush()

    def flush(self) -> None:
        """Write what fits. If the peer has gone, it is `receive` that says so."""
        try:
            while self.unsent:
                del self.unsent[: self.connection.send(self.unsent, _QUIETLY)]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent.clear()

    def receive(self) -> list[m.Message]:
        """Return the whole messages that have arrived."""
        try:
            while data := self.connection.recv(_READ_BYTES):
                self._unread += data
            self.peer_has_gone = True
        except OSError as error:
            self.peer_has_gone = not isinstance(error, BlockingIOError)
        messages = []
        while len(self._unread) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            messages.append(m.decode(self._unread[_LENGTH.size : end]))
            del self._unread[:end]
        return messages


class LoopChannel(Channel):
    """A channel that an event loop watches. `hear` gets each message, and None at the end."""

    def __init__(
        self,
        connection: socket.socket,
        loop: asyncio.AbstractEventLoop,
        hear: Callable[[m.Message | None], None],
    ) -> None:
        super().__init__(connection)
        self._loop = loop
        self._hear = hear
        self._descriptor = connection.fileno()
        self._awaits_room = False
        loop.add_reader(self._descriptor, self.deliver)

    @property
    def is_closed(self) -> bool:
        """Whether either side has closed it."""
        return self.connection.fileno() < 0

    def flush(self) -> None:
        """Write what fits, and the rest when there is room."""
        super().flush()
        if self.unsent and not self._awaits_room:
            self._loop.add_writer(self._descriptor, self.flush)
        elif self._awaits_room and not self.unsent:
            self._loop.remove_writer(self._descriptor)
        self._awaits_room = bool(self.unsent)

    def deliver(self) -> None:
        """Pass on all that has arrived."""
        if self.is_closed:
            return
        for message in self.receive():
            self._hear(message)
        if self.peer_has_gone:
            self.close()
            self._hear(None)

    def close(self) -> None:
        """Stop watching, and close the socket."""
        if not self.is_closed:
            self.unsent.clear()
            self.flush()
            self._loop.remove_reader(self._descriptor)
            self.connection.close()
