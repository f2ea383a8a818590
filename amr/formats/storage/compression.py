"""Reads and writes compressed files. A cut or damaged file is an error, never a short read."""

import io
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from amr.model.errors import UsageError

CODECS = ("gz", "bz2", "xz", "zst", "deflate")
_ALIASES = {"gzip": "gz", "bzip2": "bz2", "zstd": "zst"}


def codec_of(path: str) -> str | None:
    """Return the codec that a file's suffix names, if any."""
    stem, _, suffix = path.lower().rpartition(".")
    suffix = _ALIASES.get(suffix, suffix)
    return suffix if suffix in CODECS and stem and not stem.endswith("/") else None


def codec_named(name: str | None) -> str | None:
    """Return the codec that a user asks for."""
    if name is None or name == "none":
        return None
    codec = codec_of(f"part.{name}")
    if codec is None:
        raise UsageError(f'compression={name!r} is not None, "gz", "bz2", "xz" or "zst".')
    return codec


def decompressed(file: BinaryIO, codec: str, piece_bytes: int) -> Iterator[bytes]:
    """Yield the content of every member of a file, at most `piece_bytes` at a time."""
    if codec == "xz":
        return _unxz(file, piece_bytes)
    if codec == "gz":
        from isal import igzip  # Nearly three times as fast as zlib.

        reader = igzip.GzipFile(fileobj=file, mode="rb")  # type: ignore[no-untyped-call]
        return iter(partial(reader.read, piece_bytes), b"")
    # zstandard's readers take a cut file for a whole one, and bz2's ignores a damaged later member.
    import pyarrow as pa

    # Arrow's gzip reader also takes the zlib header that Hadoop's ".deflate" files have.
    stream = pa.CompressedInputStream(file, {"zst": "zstd", "deflate": "gzip"}.get(codec, codec))
    return iter(partial(stream.read, piece_bytes), b"")


def compressing(file: BinaryIO, codec: str) -> Any:
    """Return a writer that compresses into a file, and leaves it open when it is closed."""
    if codec == "gz":
        import gzip

        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    if codec == "deflate":
        return _Deflating(file)
    if codec == "bz2":
        import bz2

        return bz2.BZ2File(file, "wb")
    if codec == "xz":
        import lzma

        return lzma.LZMAFile(file, "wb", preset=3)  # The default preset takes 94 MB per worker.
    import zstandard

    return zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False)


class _Deflating(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._stream = file, zlib.compressobj()

    def write(self, data: Any) -> int:
        self._file.write(self._stream.compress(data))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._file.write(self._stream.flush())


def _unxz(file: BinaryIO, piece_bytes: int) -> Iterator[bytes]:
    """Stand in for `lzma.open`, which silently stops at padding or at a damaged later member."""
    import lzma

    data = b""
    while data or (data := file.read(piece_bytes)):
        if not (data := data.lstrip(b"\0")):
            continue
        member = lzma.LZMADecompressor()
        yield member.decompress(data, piece_bytes)
        while not member.eof:
            data = file.read(piece_bytes) if member.needs_input else b""
            if member.needs_input and not data:
                raise EOFError("the compressed data ends early")
            yield member.decompress(data, piece_bytes)
        data = member.unused_data
