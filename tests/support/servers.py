"""An S3 store and a web server of the tests' own, on loopback."""

import http.server
import os
import threading
import uuid
from zlib import crc32

import pytest


@pytest.fixture(scope="module")
def s3():
    """moto's S3. No real credentials, settings or metadata service can be reached."""
    s3fs = pytest.importorskip("s3fs")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "FSSPEC_")) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        s3fs.S3FileSystem.clear_instance_cache()
        yield s3fs.S3FileSystem(use_listings_cache=False)
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.mkdir(name)
    return f"s3://{name}"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        page = self.server.pages.get(self.path.partition("?")[0].partition(";")[0])
        if page is None:
            self.send(status=404)
        else:
            page(self) if callable(page) else self.send(page)

    do_HEAD = do_GET

    def send(self, body=b"", status=200, headers=(), sent_bytes=None):
        """Answer with a body, or only its start. A header that is None is left out."""
        own = {"ETag": f'"{crc32(body)}"'}
        if self.server.has_ranges and (asked := self.headers["Range"]) and status == 200:
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            own["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            status, body = 206, body[first : last + 1]
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **own, **dict(headers)}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    """A server whose `pages` map a path to bytes, or to a function of the request."""
    pytest.importorskip("aiohttp")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.requests, server.has_ranges = {}, [], False
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.host}"
        server.handle_error = lambda *_: None  # A client may hang up.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
