"""What replacing a folder safely needs of a disk, beyond what `os` has."""

import errno
import os
import sys

_AT_WORKING_FOLDER = -100
_EXCHANGE = 2  # Linux's RENAME_EXCHANGE, and RENAME_SWAP on macOS.


def sync(path: str) -> None:
    """Wait until a file's content, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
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
