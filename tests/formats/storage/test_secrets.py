"""A secret in any part of a URL reaches the server, and nothing that people or programs read."""

import asyncio
import io
import logging
import random
import string
import traceback
import zipfile

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.registry import _registry

import amr
from amr.testing import InlineEngine
from tests.support import command

MARK = "hush"
PLACES = [
    "http://{secret}@{host}/{path}",
    "http://ann:{secret}@{host}/{path}",
    "http://{secret}:{secret}@{host}/{path}",
    "http://{host}/{path}?sig={secret}",
    "http://{host}/{path}?{secret}",
    "http://{host}/{path}#{secret}",
    "http://{host}/{path};session={secret}",
]
CHAINS = ["", "simplecache::", "zip://*.txt::", "zip://a.txt::simplecache::", "filecache::"]


def secret_of(rng):
    """Every stretch between two marks of punctuation can be recognised."""
    words = (MARK + "".join(rng.choices(string.ascii_letters, k=4)) for _ in range(3))
    return rng.choice(["-", "%2F", "+", "=", "&", "%40", "'", "~", "!"]).join(words)


def serve(web, content):
    def redirect(path):
        location = {"Location": f"{web.url}/{path}?sig={MARK}moved"}
        return lambda request: request.send(status=302, headers=location)

    web.pages = {
        "/whole": content,
        "/moved": redirect("whole"),
        "/denied": lambda r: r.send(status=403),
        "/denied-late": lambda r: r.send(content, 200 if r.command == "HEAD" else 403),
        "/gone-late": lambda r: r.send(content, 200 if r.command == "HEAD" else 404),
        "/moved-denied": redirect("denied-late"),
        "/loop": redirect("loop"),
        "/cut": lambda r: r.send(content, sent_bytes=3),
        "/hung-up": lambda r: None,
        "/not-http": lambda r: r.wfile.write(f"{r.path}\r\n\r\n".encode()),
        "/bad-redirect": lambda r: r.send(status=302, headers={"Location": f"x://h/?s={MARK}"}),
    }
    return [path[1:] for path in (*web.pages, "/absent")]


def places(line):
    if line == "bad":
        raise ValueError(line)
    yield amr.context().path, repr(amr.context())


async def all_that_is_seen(engine, source, **options):
    """Return whether the run succeeded, and every text that it gave."""
    texts = [repr(source)]
    try:
        async with engine, engine.start(amr.Job(map=places), source, trace=True, **options) as run:
            texts += [repr(event) async for event in run.events()]
            result = await run.result()
    except amr.AmrError as error:
        link = error
        while link is not None:  # Error trackers follow the context that tracebacks hide.
            texts += [repr(link), repr(vars(link)), *traceback.format_exception(link)]
            link = link.__cause__ or link.__context__
        return False, "\n".join(texts)
    texts += [repr(result), repr(result.trace), result.report.to_json(), str(result.report)]
    return True, "\n".join([*texts, "" if "output" in options else repr(result.pairs)])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("chain", CHAINS)
def test_no_way_for_a_download_to_end_shows_it(web, caplog, place, chain):
    rng, content = random.Random(place + chain), b"good\nbad\n"
    if chain.startswith("zip"):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.writestr("a.txt", content)
        content = packed.getvalue()
    web.has_ranges = rng.random() < 0.5
    caplog.set_level(logging.DEBUG)
    for path, skipped in [("whole", 0), *((path, 1) for path in serve(web, content))]:
        url = chain + place.format(secret=secret_of(rng), host=web.host, path=path)
        seen = all_that_is_seen(InlineEngine(), amr.text(url), skip_bad_records=skipped)
        succeeded, text = asyncio.run(seen)
        assert succeeded == (skipped and path in ("whole", "moved")), text
        assert f"{web.host}/{path}" in text
        assert MARK not in text + caplog.text, url


@pytest.mark.parametrize(
    "url",
    [
        "http://ann:hush/hush#hush@{host}/a",
        "http://ann:hush@{host}:port/a",
        " http://hush@{host}/a",
        "htps://hush@{host}/a?sig=hush",
        "s3://key:hush/hush@bucket/a",
        "zip://a::nothing://ann:hush@{host}/a?sig=hush",
        "http:/hush@{host}/a?sig=hush",
    ],
)
@pytest.mark.parametrize("is_output", [False, True])
def test_nor_does_a_mistyped_url(web, s3, url, is_output):
    url = url.format(host=web.host)
    with pytest.raises(amr.AmrError) as caught:
        amr.Files(url).begin(False, []) if is_output else amr.text(url).splits()
    assert MARK not in str(caught.value)


def test_nor_does_an_output(monkeypatch, tmp_path):
    class Vault(MemoryFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.rpartition("@")[2].partition("?")[0])

    monkeypatch.setitem(_registry, "vault", Vault)
    url = f"vault://ann:{MARK}@host/{tmp_path.name}/out?sig={MARK}"
    for is_new in (True, False):
        succeeded, text = asyncio.run(all_that_is_seen(InlineEngine(), ["good"], output=url))
        assert succeeded == is_new
        assert f"vault://host/{tmp_path.name}/out" in text
        assert MARK not in text
    report = Vault().cat_file(f"/host/{tmp_path.name}/out/_report.json").decode()
    assert "vault://host" in report
    assert MARK not in report


@pytest.mark.parametrize("path", ["moved", "moved-denied"])
def test_nor_do_workers_and_their_logs(web, caplog, path):
    serve(web, b"good\nbad\n")
    caplog.set_level(logging.DEBUG)
    source = amr.text(f"simplecache::http://{MARK}@{web.host}/{path}?sig={MARK}")
    succeeded, text = asyncio.run(all_that_is_seen(amr.Engine(), source, skip_bad_records=1))
    assert succeeded == (path == "moved")
    assert f"{web.host}/{path}" in caplog.text
    assert MARK not in text + caplog.text


def test_nor_do_the_commands_and_their_files(web, tmp_path):
    serve(web, b"good\n\xff\n")
    good, denied = (f"http://{MARK}@{web.host}/{p}?sig={MARK}" for p in ("moved", "denied-late"))
    files = ["-o", "out", "--report", "page.html", "--skip-bad-records", "1"]
    for status, *words in [
        (0, "run", "wordcount", good, *files),
        (1, "run", "wordcount", denied),
        (0, "streaming", "-input", good, "-output", "env", "-mapper", "env", "-reducer", "NONE"),
        (1, "streaming", "-input", good, "-output", "none", "-mapper", "cat", "-file", good),
        (1, "report", good),
        (1, "run", good, "wordcount"),
    ]:
        done = command.amr(*words, cwd=tmp_path, env={"PATH": "/usr/bin:/bin"})
        assert min(done.returncode, 1) == status, done.stderr
        assert MARK not in done.stdout + done.stderr
    written = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert f"mapreduce_map_input_file={web.url}/moved" in written
    assert MARK not in written
    assert any(MARK in request.path for request in web.requests)
