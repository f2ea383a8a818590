import gzip
import io
import tempfile
import time
import zipfile
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import amr
from amr.formats.storage import web as downloads
from amr.formats.storage.store import Store
from tests.support.stored import records_of

LINES = [f"line {number}" for number in range(2000)]
TEXT = "\n".join(LINES).encode()
GZIP = {"Content-Encoding": "gzip"}
UNSIZED = {"Content-Length": None}


def half(body, headers=()):
    return lambda request: request.send(body, headers=headers, sent_bytes=len(body) // 2)


def whole(body, headers):
    return lambda request: request.send(body, headers=headers)


CUT = {
    "announced": half(TEXT),
    "announced only to HEAD": lambda r: half(TEXT, UNSIZED if r.command == "GET" else ())(r),
    "chunked": whole(b"5\r\nline\n\r\n", UNSIZED | {"Transfer-Encoding": "chunked"}),
    "gzip": half(gzip.compress(TEXT), GZIP | UNSIZED),
    "gzip, as announced": whole(gzip.compress(TEXT)[:900], GZIP),
    "deflate": half(zlib.compress(TEXT), {"Content-Encoding": "deflate"} | UNSIZED),
    "unknown encoding": whole(TEXT, {"Content-Encoding": "compress"}),
}


@pytest.mark.parametrize("page", CUT)
def test_a_body_that_is_cut_short_is_refused(web, page):
    web.pages["/a"] = CUT[page]
    with pytest.raises(amr.InputError, match=f"Cannot read {web.url}/a: "):
        records_of(amr.text(f"{web.url}/a"))


@pytest.mark.parametrize(
    ("name", "page"),
    [
        ("a", whole(TEXT, UNSIZED)),
        ("a", whole(gzip.compress(TEXT), GZIP)),
        ("a", whole(zlib.compress(TEXT), {"Content-Encoding": "deflate"})),
        ("a", lambda r: r.send(TEXT, 403 if r.command == "HEAD" else 200)),
        ("a.gz", gzip.compress(TEXT)),
        ("a.gz", whole(gzip.compress(TEXT), GZIP)),
        ("a.gz", whole(gzip.compress(gzip.compress(TEXT)), GZIP)),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("cache", ["", "simplecache::"])
def test_a_whole_body_is_read(web, name, page, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    web.pages[f"/{name}"] = page
    assert records_of(amr.text(f"{cache}{web.url}/{name}?sig=1"), 100) == LINES
    assert not list(tmp_path.iterdir())


def test_a_url_is_sent_as_it_was_typed_also_after_a_redirect(web):
    query = "?key=a%2Fb%3D&c=%7e+*[1]"
    web.pages["/a%2Fb"] = lambda r: r.send(status=302, headers={"Location": f"/c%2Fd{query}"})
    web.pages["/c%2Fd"] = web.pages["/%C3%A9%20100%25"] = TEXT
    assert records_of(amr.text(f"{web.url}/a%2Fb{query}")) == LINES
    assert {request.path for request in web.requests} == {f"/a%2Fb{query}", f"/c%2Fd{query}"}
    assert records_of(amr.text(f"{web.url}/é 100%")) == LINES


def test_only_silence_ends_a_download(web, monkeypatch):
    def stalling(request):
        request.send(TEXT, sent_bytes=100)
        time.sleep(request.command == "GET")

    web.pages["/a"] = stalling
    monkeypatch.setattr(downloads, "_SILENCE_S", 0.5)
    with pytest.raises(amr.InputError, match="Timeout"):
        records_of(amr.text(f"{web.url}/a"))
    assert Store(web.url).fs._session.timeout.total is None


@pytest.mark.parametrize("has_ranges", [False, True])
def test_parquet_and_zip_need_no_ranges(web, has_ranges):
    table, packed = io.BytesIO(), io.BytesIO()
    pq.write_table(pa.table({"line": LINES}), table, row_group_size=1000)
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("a.txt", TEXT)
        archive.writestr("b.parquet", table.getvalue())
    web.has_ranges, web.pages = has_ranges, {"/t": table.getvalue(), "/z": packed.getvalue()}
    for url in (f"{web.url}/t", f"zip://b.parquet::{web.url}/z"):
        assert records_of(amr.parquet(url), 5000) == [{"line": line} for line in LINES]
    assert records_of(amr.text(f"zip://*.txt::simplecache::{web.url}/z?a=%2F")) == LINES
