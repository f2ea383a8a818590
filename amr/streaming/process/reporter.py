"""Reads a script's stderr: counters, status, and a log of which the end is kept for errors."""

import re
import sys
import time
from collections import Counter
from contextlib import suppress

from amr.model.context import counter

_TAIL_BYTES = 2000
_TAIL_LINES = 20
_MOST_SHOWN_BYTES = 1 << 14
_MOST_LINE_BYTES = 1 << 16
_STATUS_PERIOD_S = 1.0
_COUNTER = re.compile(r"counter:\s*([^,]*),([^,]*),([-+]?[0-9]{1,19})\s*")


class Reporter:
    """The stderr of one run of a script. Unless it `counts`, reporter lines are dropped."""

    def __init__(self, task: str, prefix: bytes, counts: bool) -> None:
        self._task = task
        self._prefix = prefix
        self._counts = counts
        self._partial_line = self._tail = b""
        self._shown_bytes = 0
        self._status = self._shown_status = ""
        self._status_due_s = 0.0

    def read(self, data: bytes) -> None:
        """Take the next bytes."""
        data = self._partial_line + data
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - cut > _MOST_LINE_BYTES:
            cut = len(data)
        self._partial_line = data[cut:]
        self._take(data[:cut])
        if time.monotonic() > self._status_due_s:
            self._show_status()

    def close(self) -> None:
        """Take the last line, which may have no end."""
        self._take(self._partial_line)
        self._partial_line = b""
        self._show_status()

    def summary(self) -> str:
        """Return the last status and the end of the log, for an error message."""
        tail = (self._tail + self._partial_line)[-_TAIL_BYTES:].decode(errors="replace")
        lines = "".join(f"\n  {line}" for line in tail.splitlines()[-_TAIL_LINES:])
        status = f"Its last status: {self._status}\n" if self._status else ""
        return status + (
            f"The end of its stderr:{lines}" if lines else "Its stderr has no message."
        )

    def _take(self, data: bytes) -> None:
        if self._prefix in data:
            lines = data.splitlines()
            # Scripts count once per record, so nearly all lines are repeats.
            repeats = Counter(lines)
            applied = {line for line, times in repeats.items() if self._apply(line, times)}
            status = self._prefix + b"status:"
            if self._counts and any(line.startswith(status) for line in applied):
                last = next(line for line in reversed(lines) if line.startswith(status))
                self._status = last[len(status) :].strip().decode(errors="replace")[:200]
            logged = [] if len(applied) == len(repeats) else lines
            data = b"".join(line + b"\n" for line in logged if line not in applied)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        if data and (room := _MOST_SHOWN_BYTES - self._shown_bytes) >= 0:
            self._shown_bytes += len(data)
            cut = ["(the rest of this script's stderr is not shown)"] if len(data) > room else []
            self._show(data[:room].decode(errors="replace").splitlines() + cut)

    def _apply(self, line: bytes, times: int) -> bool:
        if not line.startswith(self._prefix):
            return False
        command = line[len(self._prefix) :].decode(errors="replace")
        if (match := _COUNTER.fullmatch(command)) and self._counts:
            counter(match[1], match[2]).increment(times * int(match[3]))
        return bool(match) or command.startswith("status:")

    def _show_status(self) -> None:
        if self._status != self._shown_status:
            self._shown_status = self._status
            self._status_due_s = time.monotonic() + _STATUS_PERIOD_S
            self._show([f"status: {self._status}"])

    def _show(self, lines: list[str]) -> None:
        with suppress(OSError):
            sys.stderr.write("".join(f"[{self._task}] {line}\n" for line in lines))
            sys.stderr.flush()
