"""Files on a web server: the URL is sent as it was typed, and a body that is cut short is an error.

aiohttp's defaults would decode a signed URL's `%2F`, end any download after five minutes, and take
half of a gzip-encoded body for all of it. So bodies arrive as they were sent, and amr decodes them.
"""

import io
import re
import tempfile
from typing import TYPE_CHECKING, Any, BinaryIO, cast
from urllib.parse import quote

from amr.formats.storage.compression import codec_of, decompressed, pieces_of
from amr.model.urls import Link

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_READ_BYTES = 4 << 20
_CONNECT_S = 30
_SILENCE_S = 300


def encoded(link: Link) -> str:
    """Return a link with only those characters quoted that a request cannot hold."""
    from yarl import URL

    host, slash, path = link.location.partition("/")
    user = quote(link.user[:-1], safe="%:") + link.user[-1:]
    target = re.sub(r"%(?![0-9A-Fa-f]{2})", "%25", slash + path + link.query)
    return str(URL(f"{link.scheme}://{user}{host}")) + quote(target, safe="%/?#[]@!$&'()*+,;=:")


def options_with(given: dict[str, Any]) -> dict[str, Any]:
    """Return the options of fsspec's HTTP file system, given the user's own."""
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(total=None, sock_connect=_CONNECT_S, sock_read=_SILENCE_S)
    client = {"timeout": timeout, "requote_redirect_url": False, **given.get("client_kwargs", {})}
    return given | {
        "encoded": True,
        "client_kwargs": client | {"auto_decompress": False},
        "headers": given.get("headers", {}) | {"Accept-Encoding": "identity"},
    }


def details_of(fs: "AbstractFileSystem", url: str) -> dict[str, Any]:
    """Return a file's size, which is 0 if the server does not say, and its version."""
    try:
        details: dict[str, object] = fs.info(url)
    except FileNotFoundError as error:  # fsspec raises this for any failure.
        if error.__cause__ is None or getattr(error.__cause__, "status", None) in (404, 410):
            raise
        raise error.__cause__ from None
    # A page that is made for each request has no size, and the time of that request.
    return details if details["size"] else {"size": 0, "type": "file"}


class Download(io.RawIOBase):
    """The body of one response. `codec` is that of its `Content-Encoding`."""

    def __init__(self, fs: "AbstractFileSystem", url: str, size_bytes: int, **headers: str) -> None:
        # With a size, fsspec does not ask for it first.
        self._stream = fs.open(url, block_size=0, size=1, headers=fs.kwargs["headers"] | headers)
        response = self._stream.r
        self.is_range: bool = response.status == 206
        self._encoding = response.headers.get("Content-Encoding", "").lower().removeprefix("x-")
        self.codec = codec_of(f"body.{self._encoding}")
        self._announced_bytes = max(response.content_length or 0, 0 if self.codec else size_bytes)
        self._received_bytes = 0

    def read(self, size: int = -1) -> bytes:
        if not self.codec and self._encoding not in ("", "identity"):
            raise OSError(f"its Content-Encoding is {self._encoding}, which amr cannot decode")
        data: bytes = self._stream.read(size)
        self._received_bytes += len(data)
        if size and not data and self._received_bytes < self._announced_bytes:
            sent = f"{self._received_bytes:,} of {self._announced_bytes:,}"
            raise OSError(f"the server sent only {sent} bytes")
        return data

    def tell(self) -> int:
        return self._received_bytes

    def close(self) -> None:
        if hasattr(self, "_stream"):
            self._stream.close()
        super().close()


def download(fs: "AbstractFileSystem", url: str, size_bytes: int) -> BinaryIO:
    """Open a file to read it once, from its start."""
    return cast(BinaryIO, Download(fs, url, size_bytes, **{"Accept-Encoding": "gzip"}))


def open_seekable(fs: "AbstractFileSystem", url: str, size_bytes: int) -> BinaryIO:
    """Open a file to read ranges. If the server has none, they come from a nameless local copy."""
    with Download(fs, url, size_bytes, **({"Range": "bytes=0-0"} if size_bytes else {})) as body:
        if body.is_range:
            return cast(BinaryIO, fs.open(url, block_size=_READ_BYTES, size=size_bytes))
        pieces = pieces_of(cast(BinaryIO, body), _READ_BYTES)
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        copy.writelines(decompressed(pieces, body.codec, _READ_BYTES) if body.codec else pieces)
        copy.seek(0)
        return copy
