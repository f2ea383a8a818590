"""What publishing a folder safely needs of a disk, beyond what `os` has."""

import errno
import io
import os
import sys
from functools import cache
from typing import Any

_AT_WORKING_FOLDER = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and RENAME_SWAP on macOS.
_START_WRITING = 2  # SYNC_FILE_RANGE_WRITE
_WRITE_BACK_BYTES = 4 << 20


class EagerFile(io.FileIO):
    """A file that goes to the disk while it is written, so that `sync` has little to wait for."""

    _started_bytes = 0

    def write(self, data: Any) -> int:
        written = super().write(data)
        if self.tell() - self._started_bytes >= _WRITE_BACK_BYTES:
            self._start_write_back()
        return written

    def close(self) -> None:
        if not self.closed:
            self._start_write_back()
        super().close()

    def _start_write_back(self) -> None:
        """Only a hint, which Linux alone takes. It is `sync` that reports a failure."""
        from ctypes import c_int64

        if start := getattr(_libc(), "sync_file_range", None):
            start(self.fileno(), c_int64(self._started_bytes), c_int64(0), _START_WRITING)
        self._started_bytes = self.tell()


def sync(path: str) -> None:
    """Wait until a file's content, or a folder's names, are on the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # A drop box can be written to and not opened.
        return os.sync()
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def exchange(first: str, second: str) -> bool:
    """Swap two paths in one step. Return False, with nothing changed, where that cannot be done."""
    libc, one, other = _libc(), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return not libc.renamex_np(one, other, _EXCHANGE)
    here = _AT_WORKING_FOLDER
    return hasattr(libc, "renameat2") and not libc.renameat2(here, one, here, other, _EXCHANGE)


@cache
def _libc() -> Any:
    import ctypes

    return ctypes.CDLL(None)
