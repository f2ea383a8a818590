"""Reads and writes compressed files. A cut or damaged file is an error, never a short read.

A file's first bytes say what it is, and its name says what it must be. Content is a stream of
pieces of bounded size, so one layer of compression is taken off after another in bounded memory.
"""

import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO, Protocol, cast

from amr.model.errors import InputError, UsageError

CODECS = ("gz", "bz2", "xz", "zst", "deflate")
_ALIASES = {"gzip": "gz", "bzip2": "bz2", "zstd": "zst"}

HEAD_BYTES = 512
_MOST_LAYERS = 3
_MOST_WINDOW_BYTES = 1 << 31  # That of `zstd --long=31`. Only what a file asks for is allocated.
_FEED_BYTES = 1 << 16
_SIGNATURE = re.compile(
    rb"(?P<gz>\x1f\x8b\x08)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zst>\x28\xb5\x2f\xfd|[P-_]\x2a\x4d\x18)"
    rb"|(?P<office>PK\x03\x04.{26}(?:\[Content_Types\]|_rels/|docProps/|xl/|mimetype)"
    rb"|\xd0\xcf\x11\xe0\xa1\xb1)|(?P<zip>PK\x03\x04|PK\x05\x06)|(?P<tar>.{257}ustar(?:\0|  \0))"
    rb"|(?P<amr>\x89amr\r\n)|(?P<parquet>PAR1\x15)|(?P<archive>7z\xbc\xaf\x27\x1c|Rar!\x1a\x07)"
    rb"|(?P<codec>\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY|\x89LZO\0|\x1f\x9d\x90|LZIP\x01|\]\0\0.\0)"
    rb"|(?P<binary>\x89PNG\r|\xff\xd8\xff|GIF8[79]a.{,8}\0|%PDF-\d\.\d[\r\n]|\x7fELF|\x93NUMPY"
    rb"|\x89HDF|\x80[\x04\x05]\x95)"
    rb"|(?P<table>Obj\x01|SEQ\x06|ORC[\0-\x08\x11]|ARROW1\0\0|SQLite format 3\0)",
    re.DOTALL,
)
_NOT_TEXT = {
    "zip": 'a zip archive. Read the files in it as "zip://**::{name}", or unpack it',
    "tar": "a tar archive. Unpack it with tar -xf, and read the folder",
    "archive": "a 7z or RAR archive. Unpack it, and read the folder",
    "office": "a spreadsheet or an office document. Save it as CSV or as text",
    "parquet": "a Parquet file. Read it with amr.parquet(path)",
    "amr": "in amr's own format. Read it with amr.saved(path), or give the job read=amr.saved",
    "codec": "compressed with a codec that amr lacks. Use gzip, bzip2, xz or zstd",
    "binary": "an image, a PDF or other binary data. Name only the text files, with a glob",
    "table": "an Avro, ORC, Arrow, SQLite or Hadoop sequence file. Read it with an amr.Source",
}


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


def is_packed(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is compressed, an archive or a table."""
    return _SIGNATURE.match(head) is not None


def pieces_of(file: BinaryIO, piece_bytes: int) -> Iterator[bytes]:
    """Yield the rest of a file."""
    return iter(partial(file.read, piece_bytes), b"")


def unpacked(
    pieces: Iterator[bytes], name: str, codec: str | None, piece_bytes: int
) -> tuple[Iterator[bytes], bool]:
    """Return a file's text, and whether it was compressed. With a `codec`, it has to be."""
    for layers in range(_MOST_LAYERS + 1):
        head, taken = b"", []
        for piece in pieces:
            head += piece[:HEAD_BYTES]
            taken.append(piece)
            if len(head) >= HEAD_BYTES:
                break
        pieces = chain(taken, pieces)
        found = _SIGNATURE.match(head)
        kind = found.lastgroup if found else None if layers else codec
        if kind is None:
            return pieces, layers > 0
        if kind in _NOT_TEXT:
            raise InputError(f"{name} is not text but {_NOT_TEXT[kind].format(name=name)}.")
        pieces = _intact(decompressed(pieces, kind, piece_bytes), name)
    raise InputError(f"{name} is compressed over {_MOST_LAYERS} times. Decompress it first.")


def _intact(pieces: Iterator[bytes], name: str) -> Iterator[bytes]:
    try:
        yield from pieces
    except _Damaged as error:
        raise InputError(
            f"Cannot read {name}: {error}.\n"
            "The file is cut short, damaged, or not compressed as its name says."
        ) from None


class _Damaged(Exception):
    """A decoder failed. The text is its own, and so holds no URL."""


def decompressed(pieces: Iterator[bytes], codec: str, piece_bytes: int) -> Iterator[bytes]:
    """Yield the content of every member of a file, at most `piece_bytes` at a time."""
    file = _Joined(pieces)
    try:
        if file.is_at_end():
            raise EOFError("it is empty, and even no text compresses to some bytes")
        if codec == "gz":
            from isal import igzip  # Nearly three times as fast as zlib.

            yield from pieces_of(igzip.GzipFile(fileobj=file, mode="rb"), piece_bytes)  # type: ignore[no-untyped-call, arg-type]
        elif codec == "zst":
            yield from _zstd_frames(file, piece_bytes)
        else:
            yield from _members(file, _decoder_of(codec), piece_bytes)
    except MemoryError:
        raise
    except Exception as error:
        raise file.failure or _Damaged(str(error).rstrip(".")) from None


class _Joined(io.RawIOBase):
    """Pieces as a file. `failure` tells an error of their source from one of the decoder."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces, self._held = pieces, memoryview(b"")
        self.failure: Exception | None = None

    def is_at_end(self) -> bool:
        try:
            self._held = self._held or memoryview(next(filter(None, self.pieces), b""))
        except Exception as error:
            self.failure = error
            raise
        return not self._held

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        size = 0 if self.is_at_end() else min(len(buffer), len(self._held))
        buffer[:size], self._held = self._held[:size], self._held[size:]
        return size


class _Decoder(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def _decoder_of(codec: str) -> Callable[[], _Decoder]:
    import bz2
    import lzma

    from isal import igzip_lib

    if codec == "deflate":  # Hadoop's, which has zlib's header.
        return partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_ZLIB)
    return bz2.BZ2Decompressor if codec == "bz2" else partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)


def _members(file: _Joined, decoder: Callable[[], _Decoder], piece_bytes: int) -> Iterator[bytes]:
    """Stand in for `bz2.open` and `lzma.open`, which silently stop at a damaged later member."""
    data = file.read(_FEED_BYTES)
    while data:
        member = decoder()
        yield member.decompress(data, piece_bytes)
        while not member.eof:
            data = file.read(_FEED_BYTES) if member.needs_input else b""
            if member.needs_input and not data:
                raise EOFError("the compressed data ends early")
            yield member.decompress(data, piece_bytes)
        data = member.unused_data.lstrip(b"\0")  # Zeros may follow a member, as padding.
        while not data and not file.is_at_end():
            data = file.read(_FEED_BYTES).lstrip(b"\0")


def _zstd_frames(file: _Joined, piece_bytes: int) -> Iterator[bytes]:
    """zstandard takes a cut file for a whole one, so add a frame that only a whole one reaches."""
    import zstandard

    mark, held = os.urandom(16) * 8, b""
    file.pieces = chain(file.pieces, [zstandard.compress(mark)])
    decoder = zstandard.ZstdDecompressor(max_window_size=_MOST_WINDOW_BYTES)
    reader = decoder.stream_reader(cast(BinaryIO, file), read_across_frames=True)
    for piece in pieces_of(reader, piece_bytes):
        held += piece
        yield held[: -len(mark)]
        held = held[-len(mark) :]
    if held != mark:
        raise EOFError("the compressed data ends early")


def compressing(file: BinaryIO, codec: str) -> "io.IOBase | BinaryIO":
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

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._file.write(self._stream.compress(data))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._file.write(self._stream.flush())
