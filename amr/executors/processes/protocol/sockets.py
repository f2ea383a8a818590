"""Unix sockets, without asyncio."""

import socket


def connect(path: str) -> socket.socket:
    """Connect to a listener. Its backlog has room for every caller, so this does not wait."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
    except BaseException:
        connection.close()
        raise
    return connection


def listen(path: str) -> socket.socket:
    """Return a listener that never blocks."""
    listener = socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
    listener.setblocking(False)
    return listener
