"""What publishing a folder safely needs of a disk, beyond what `os` has."""

import errno
import fcntl
import os
import sys
from contextlib import suppress

_AT_WORKING_FOLDER = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and RENAME_SWAP on macOS.


def sync(path: str) -> None:
    """Wait until a file's content, or a folder's names, are on the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:  # A folder may allow writing but not reading.
        return os.sync()
    try:
        os.fsync(descriptor)
        # macOS leaves what was synced in the drive's cache. Emptying that is slow and covers all
        # earlier files, so it is done only for folders, which are synced last.
        if hasattr(fcntl, "F_FULLFSYNC") and os.path.isdir(path):
            with suppress(OSError):  # Network mounts lack it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some mounts cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def exchange(first: str, second: str) -> bool:
    """Swap two paths in one step. Return False, with nothing changed, where that cannot be done."""
    import ctypes

    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return not libc.renamex_np(one, other, _EXCHANGE)
    here = _AT_WORKING_FOLDER
    return hasattr(libc, "renameat2") and not libc.renameat2(here, one, here, other, _EXCHANGE)
