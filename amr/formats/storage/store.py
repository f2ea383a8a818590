"""The fsspec file system behind a URL, which a worker opens exactly as the caller would.

fsspec keeps its registered classes and its options in globals, which a worker does not inherit. So
a `Store` notes them in the driver and takes them along in its pickle. Each process then connects
at its first use.
"""

import io
import os
import pickle
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, BinaryIO
from weakref import WeakValueDictionary

from amr.formats.storage import web
from amr.model.errors import UsageError
from amr.model.urls import ARCHIVES, CACHES, Link, links_of, scrubbed, shown

if TYPE_CHECKING:
    from logging import LogRecord

    from fsspec import AbstractFileSystem

_READ_BYTES = 4 << 20
_EXTRAS = {
    "s3": "amr-engine[s3]",
    "s3a": "amr-engine[s3]",
    "https": "fsspec[http]",
    "az": "fsspec[abfs]",
    "abfss": "fsspec[abfs]",
}
_LOGS_WITH_URLS = ("fsspec", "fsspec.http", "fsspec.cached")
_made_here: "WeakValueDictionary[bytes, Store]" = WeakValueDictionary()


class Store:
    """A URL, with the classes and options that fsspec had for it in the calling process."""

    def __init__(self, url: str) -> None:
        from fsspec.config import apply_config

        self.url = url
        self._token = os.urandom(8)
        _made_here[self._token] = self
        self._typed_links = links_of(url)
        self._links, self._backends = [], []
        for link in self._typed_links:
            kind = backend_of(link)
            options = apply_config(kind, {})
            # A cache with no folder of its own would leave a copy in TMPDIR, and save nothing.
            if link.scheme not in CACHES or options.get("cache_storage", "TMP") != "TMP":
                self._links.append(link)
                self._backends.append((kind, options))
            if not link.is_web and ":" in link.user and link.user in path_in(link):
                raise OSError(f"{link.scheme} takes its credentials from its settings, not the URL")
        self.is_web = len(self._links) == 1 and self._links[0].is_web
        # The first link that is not a cache is the one that names files.
        self.link = next(link for link in self._links if link.scheme not in CACHES)
        self.is_archive = self.link.scheme in ARCHIVES
        self.path = path_in(self.link)

    def __repr__(self) -> str:
        return f"Store({shown(self.url)!r})"

    def __reduce__(self) -> tuple[object, tuple[bytes, bytes]]:
        return _received, (self._token, self._pickled)

    @cached_property
    def _pickled(self) -> bytes:
        # Imported late, since it loads slowly and would delay the start of every script's spawner.
        from amr.formats.storage.backend_pickler import BackendPickler

        stream = io.BytesIO()
        with BackendPickler(stream) as pickler:
            try:
                pickler.dump({name: value for name, value in vars(self).items() if name != "fs"})
            except (TypeError, pickle.PicklingError) as error:
                raise UsageError(
                    f"fsspec's options for {shown(self.url)} cannot be sent to workers: {error}.\n"
                    "Set them as plain values, or run the job on amr.testing.InlineEngine."
                ) from None
        return stream.getvalue()

    @cached_property
    def fs(self) -> "AbstractFileSystem":
        """The file system, connected at its first use in each process."""
        import logging

        import fsspec

        if self._links[-1].scheme == "memory" and self._token not in _made_here:
            raise OSError(
                "workers do not share the caller's memory://. Use amr.testing.InlineEngine"
            )
        for name in _LOGS_WITH_URLS:
            logging.getLogger(name).addFilter(_without_secrets)
        settings = {}
        for link, (kind, options) in zip(self._links, self._backends, strict=True):
            if fsspec.registry.get(link.scheme or "file") is not kind:
                fsspec.register_implementation(link.scheme or "file", kind, clobber=True)
            options = options | kind._get_kwargs_from_urls(_address(link))
            if link.is_web:
                options = web.options_with(options)
            elif getattr(kind, "async_impl", False):
                # Other processes write to the store, so a remembered listing would be stale. Only
                # object stores take this option: SFTP would hand it on to its client.
                options["use_listings_cache"] = False
            settings[link.scheme or "file"] = options
        first, last = self._links[0], self._links[-1]
        if first.scheme == "tar" and last.location.lower().endswith(".tgz"):
            settings["tar"].setdefault("compression", "gzip")  # fsspec knows only ".tar.gz".
        if len(self._links) == 1:
            fs = fsspec.filesystem(first.scheme, **settings[first.scheme])
        elif len(self._links) == 2 and self.is_archive and last.is_web:
            server, url = fsspec.filesystem(last.scheme, **settings[last.scheme]), _address(last)
            archive = web.open_seekable(server, url, web.details_of(server, url)["size"])
            vars(archive)["original"] = repr(last)  # Whose suffix tells tar:// the compression.
            fs = fsspec.filesystem(first.scheme, fo=archive, **settings[first.scheme])
        else:
            fs = fsspec.url_to_fs("::".join(map(_address, self._links)), **settings)[0]
        fs.invalidate_cache()
        return fs

    def details(self, path: str) -> dict[str, object]:
        """Return what the store says of a file or folder."""
        return web.details_of(self.fs, path) if self.link.is_web else dict(self.fs.info(path))

    def open(self, path: str, size_bytes: int, seeks: bool) -> BinaryIO:
        """Open a file to read it."""
        if self.is_web:
            return (web.open_seekable if seeks else web.download)(self.fs, path, size_bytes)
        file: BinaryIO = self.fs.open(path, "rb", block_size=_READ_BYTES)
        return file

    def name_of(self, path: str) -> str:
        """Return the URL of a path in this store, as messages and reports show it."""
        if self.link.is_web:
            return shown(self.url)
        # A link and its path end alike and may start differently: "c@account/a" is "c/a" in Azure.
        typed, stored = self.link.location.rstrip("/"), self.path.rstrip("/")
        shared = len(os.path.commonprefix([typed[::-1], stored[::-1]]))  # noqa: RUF071
        if path.rstrip("/") != stored:
            typed = typed[: len(typed) - shared] + path.removeprefix(stored[: len(stored) - shared])
        named = self.link._replace(location=typed)
        return "::".join(repr(named if link == self.link else link) for link in self._typed_links)


def _received(token: bytes, state: bytes) -> Store:
    return _made_here.get(token) or _loaded(state)


@lru_cache(maxsize=2)
def _loaded(state: bytes) -> Store:
    """Give a worker's splits one store, so that it opens an archive once and not for each file."""
    store = Store.__new__(Store)
    vars(store).update(pickle.loads(state))
    return store


def backend_of(link: Link) -> "type[AbstractFileSystem]":
    """Return fsspec's class for a link."""
    from fsspec import get_filesystem_class

    try:
        kind: type[AbstractFileSystem] = get_filesystem_class(link.scheme or "file")
    except ImportError as error:
        extra = _EXTRAS.get(link.scheme, f"fsspec[{link.scheme}]")
        raise OSError(f'{str(error).rstrip(".")}.\nRun: pip install "{extra}"') from None
    return kind


def path_in(link: Link) -> str:
    """Return the path by which a link's store knows it."""
    return str(backend_of(link)._strip_protocol(_address(link)))


def _address(link: Link) -> str:
    if not link.scheme:  # In a chain, fsspec would take a plain word for a scheme.
        return f"file://{os.path.abspath(os.path.expanduser(link.location))}"
    return web.encoded(link) if link.is_web else link.text


def _without_secrets(record: "LogRecord") -> bool:
    """fsspec logs whole URLs at the debug level, and errors that quote them."""
    from logging import DEBUG

    if record.levelno <= DEBUG:
        record.msg, record.args, record.exc_info = scrubbed(record.getMessage()), (), None
    return True
