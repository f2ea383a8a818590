"""Moves bytes through a running program.

One loop serves all three pipes and never blocks on any of them, so no order of reads and writes in
the program can deadlock it. The loop keeps the reading end of the program's input open: what is
left in that pipe at the end tells exactly how much the program never read, with no race.
"""

import fcntl
import os
import select
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from subprocess import Popen, SubprocessError, TimeoutExpired

from amr.formats.text.limits import MOST_RECORD_BYTES
from amr.formats.text.line_ends import after_last_line
from amr.model.context import beat

_MOST_IDLE_STDERR_BYTES = 256 << 20
_PIPE_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 19
_SMALL_READ_BYTES = 1 << 15
_PAUSE_S = 0.001
_TICK_S = 0.05


class ScriptFailed(SubprocessError):
    """A script failed. The message ends a sentence that starts with the script's name."""


class Pipes:
    """Call `start`, read `output` to its end, and ask for the `unread_bytes`."""

    def __init__(self, feed: Iterator[memoryview], on_stderr: Callable[[bytes], None]) -> None:
        self._feed = feed
        self._on_stderr = on_stderr
        self._unsent = memoryview(b"")
        self._open: set[int] = set()
        self._poll = select.poll()
        self._cleanup = ExitStack()
        self.process: Popen[bytes]

    def start(self, launch: Callable[..., "Popen[bytes]"]) -> None:
        """Start the program, by a function that takes `stdin`, `stdout` and `stderr`."""
        self._their_stdin, self._stdin = self._pipe()
        self._stdout, their_stdout = self._pipe()
        self._stderr, their_stderr = self._pipe()
        self.process = launch(stdin=self._their_stdin, stdout=their_stdout, stderr=their_stderr)
        self._cleanup.callback(self.process.wait)
        self._cleanup.callback(self.process.kill)
        self._close(their_stdout)
        self._close(their_stderr)
        for end in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(end, False)
            self._poll.register(end, select.POLLOUT if end == self._stdin else select.POLLIN)

    def close(self) -> None:
        """Stop the program if it still runs."""
        for end in list(self._open):
            self._close(end)
        self._cleanup.close()

    def output(self, timeout_s: float) -> Iterator[bytes]:
        """Yield blocks of whole lines until the program has closed its stdout and exited."""
        held = bytearray()
        wanted_bytes = _BLOCK_BYTES
        for data in self._pump(timeout_s):
            held += data
            if len(held) < wanted_bytes:
                continue
            whole = bytes(held)
            if cut := after_last_line(whole):
                del held[:cut]
                yield whole[:cut]
            elif len(held) > MOST_RECORD_BYTES:
                raise ScriptFailed(f"printed a line of more than {MOST_RECORD_BYTES >> 20} MiB")
            wanted_bytes = _BLOCK_BYTES if cut else min(2 * len(held), MOST_RECORD_BYTES + 1)
        if held:
            yield bytes(held)

    def unread_bytes(self) -> int:
        """Return how much input a program that has ended never read."""
        return self._waiting(self._their_stdin) + len(self._unsent) + sum(map(len, self._feed))

    def _pump(self, timeout_s: float) -> Iterator[bytes]:
        quiet_s, idle_stderr_bytes, was_waiting = 0.0, 0, 0
        tick_s = min(_TICK_S, timeout_s / 10)
        while self._stdout in self._open or self.process.poll() is None:
            # Tell the engine that the task is alive: this loop reports a stalled script itself.
            beat()
            self._refill()
            began_s = time.monotonic()
            ready = self._ready(tick_s)
            sent = self._write() if self._stdin in ready else 0
            data = self._read(self._stdout) if self._stdout in ready else b""
            logged = self._read(self._stderr) if self._stderr in ready else b""
            if logged:
                self._on_stderr(logged)
            waiting = self._waiting(self._their_stdin)
            worked, was_waiting = sent or data or waiting != was_waiting, waiting
            if ready and not sent and 0 < len(data) + len(logged) < _SMALL_READ_BYTES:
                time.sleep(_PAUSE_S)  # Waking for each small write would cost more than the script.
            quiet_s = 0 if worked or logged else quiet_s + min(time.monotonic() - began_s, 1)
            idle_stderr_bytes = 0 if worked else idle_stderr_bytes + len(logged)
            if quiet_s > timeout_s:
                raise ScriptFailed(
                    f"stalled: it read and printed nothing for {timeout_s:g} s. To wait longer, "
                    "raise mapreduce.task.timeout, or print reporter:status: lines to stderr"
                )
            if idle_stderr_bytes > _MOST_IDLE_STDERR_BYTES:
                raise ScriptFailed(
                    f"flooded stderr: it wrote {_MOST_IDLE_STDERR_BYTES >> 20} MiB there "
                    "without reading input or printing output"
                )
            if data:
                yield data
        # Only what is there now: a helper that the script left running may hold stderr for ever.
        if self._stderr in self._open and self._waiting(self._stderr):
            self._on_stderr(self._read(self._stderr))

    def _ready(self, tick_s: float) -> set[int]:
        if self._stdout in self._open:
            return {end for end, _ in self._poll.poll(1000 * tick_s)}
        ready = {end for end, _ in self._poll.poll(0)}
        if not ready:
            with suppress(TimeoutExpired):
                self.process.wait(5 * _PAUSE_S)
        return ready

    def _refill(self) -> None:
        while not self._unsent and self._stdin in self._open:
            if (data := next(self._feed, None)) is None:
                self._close(self._stdin)
            else:
                self._unsent = memoryview(data)

    def _write(self) -> int:
        with suppress(BlockingIOError):
            sent = os.write(self._stdin, self._unsent)
            self._unsent = self._unsent[sent:]
            return sent
        return 0

    def _read(self, end: int) -> bytes:
        data = os.read(end, max(self._waiting(end), 1))
        if not data:
            self._close(end)
        return data

    def _pipe(self) -> tuple[int, int]:
        ends = os.pipe()
        self._open.update(ends)
        if sys.platform == "linux":
            # Past the user's quota of pipe memory, the default size is kept.
            with suppress(OSError):
                fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        return ends

    def _close(self, end: int) -> None:
        with suppress(KeyError):
            self._poll.unregister(end)
        self._open.remove(end)
        os.close(end)

    @staticmethod
    def _waiting(end: int) -> int:
        return int.from_bytes(fcntl.ioctl(end, termios.FIONREAD, bytes(4)), sys.byteorder)
