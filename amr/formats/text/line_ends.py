"""Where lines end: at LF, CRLF or a lone CR, exactly as `bytes.splitlines` has it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def with_line_feeds(data: bytes) -> bytes:
    """Return lines that all end in LF."""
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def count_lines(data: bytes) -> int:
    """Return the number of line ends."""
    return with_line_feeds(data).count(b"\n")


def first_line(data: bytes) -> bytes:
    """Return the first line, with its line end."""
    return b"".join(data[: data.find(b"\n") + 1 or None].splitlines(keepends=True)[:1])


def after_last_line(data: bytes) -> int:
    """Return where the last whole line ends. A CR at the very end may be half of a CRLF."""
    feed = data.rfind(b"\n")
    return max(feed, data.rfind(b"\r", feed + 1, len(data) - 1)) + 1


def line_edges(data: bytes) -> NDArray[np.int64]:
    """Return 0, and the position after each line end."""
    import numpy as np

    if b"\r" in data:  # A blank stands in for the CR of a CRLF, so that no position moves.
        data = with_line_feeds(data.replace(b"\r\n", b" \n"))
    return np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
