import bz2
import gzip
import lzma
import random
import re

import pytest
import zstandard

from amr.formats.text import blocks
from amr.formats.text.decoding import Encoding
from amr.formats.text.source import text
from amr.model.errors import InputError, UsageError
from tests.support.stored import (
    chunks_of,
    places_of,
    records_of,
    rows_of,
    saved,
    skipping,
)

COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstandard.compress,
}


@pytest.mark.parametrize("seed", range(30))
def test_every_split_size_gives_the_same_lines_offsets_and_places(tmp_path, seed):
    draw = random.Random(seed)
    body = "".join(draw.choices(["a", "é", "\u2028", "\f", "\n", "\r", "\r\n"], k=seed)).encode()
    mark = b"\xef\xbb\xbf" * (seed % 2)
    path = saved(tmp_path, mark + body)
    lines = [line.decode() for line in body.splitlines()]
    starts = [0, *(found.end() for found in re.finditer(rb"\r\n?|\n", mark + body))]
    expected = list(zip(starts, lines, strict=False))
    for size in (1, 2, 3, 7, None):
        assert records_of(text(path), size) == lines
        assert records_of(text(path, encoding=None), size) == body.splitlines()
        assert records_of(text(path, offsets=True), size) == expected
        assert [
            (r["offset"], r["line"]) for r in rows_of(text(path, offsets=True), size)
        ] == expected
        assert places_of(text(path), size) == list(range(1, len(lines) + 1))
    for size in (1, 2, 5):
        whole = text(path).splits()[0].part
        assert (
            b"".join(b.data for b in blocks.read_blocks(whole, Encoding(), block_bytes=size))
            == body
        )


@pytest.mark.parametrize("name", ["in.txt", "in.gz"])
def test_large_files_come_in_bounded_chunks_with_true_line_numbers(tmp_path, name):
    data = b"".join(b"%d %s\r\n" % (n, b"x" * 1000) for n in range(1, 5001))
    path = saved(tmp_path, gzip.compress(data, 1) if name == "in.gz" else data, name)
    chunks = chunks_of(text(path), 3_000_000)
    assert max(len(chunk.records) for chunk in chunks) < 2200
    assert sum(len(chunk.records) for chunk in chunks) == 5000
    for chunk in reversed([chunk for chunk in chunks if chunk.records]):
        assert chunk.place(0) == f"{path}, line {chunk.records[0].split()[0]}"


@pytest.mark.parametrize("read", [records_of, rows_of])
def test_bad_bytes_name_the_line_and_the_option_or_are_set_aside(tmp_path, read):
    path = saved(tmp_path, "one\ncafé\nthree\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"(?s)in.txt, line 2 is not utf-8.*encoding="):
        read(text(path), 3)
    with skipping() as skipped:
        assert read(text(path)) == read(text(saved(tmp_path, "one\nthree", "good.txt")))
    assert [entry["place"] for entry in skipped] == [f"{path}, line 2"]


@pytest.mark.parametrize(
    "encoding", ["latin-1", "cp1252", "utf-8-sig", "utf-16", "utf-32-be", "gbk"]
)
def test_other_encodings(tmp_path, encoding):
    lines = ["café", "", "ü" if encoding in ("latin-1", "cp1252", "gbk") else "\u0a0d\u0d0a"]
    source = text(saved(tmp_path, "\r\n".join(lines).encode(encoding)), encoding)
    assert records_of(source, 1) == [row["line"] for row in rows_of(source, 1)] == lines


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("lines", [["a"], ["", "one two"] * 200, ["привет, мир", "да"]])
@pytest.mark.parametrize("size", [None, 1])
def test_utf16_without_a_byte_order_mark_is_refused(tmp_path, encoding, lines, size):
    path = saved(tmp_path, "".join(f"{line}\n" for line in lines).encode(encoding))
    for read in (records_of, rows_of):
        with skipping(), pytest.raises(InputError, match=f'encoding="{encoding}"'):
            read(text(path), size)
    assert records_of(text(path, encoding), size) == lines
    assert records_of(text(path, None)) == path.read_bytes().splitlines()


@pytest.mark.parametrize(
    "lines",
    [
        ["a\0b"],
        ["\0first", "second\0"],
        ["\0" * 600 + "a log that was truncated while it was open"],
        ["./a.txt\0./b.txt\0./c.txt\0" * 30],
        ["a\0b\0c\0", "a longer line of plain text " * 5],
        ["Oslo\0\0\0\0\0\0", "Trondheim\0"] * 50,
    ],
)
def test_utf8_keeps_its_nuls(tmp_path, lines):
    source = text(saved(tmp_path, "\n".join(lines)))
    assert records_of(source) == records_of(source, 3) == lines


def test_a_bad_utf16_character_has_its_line(tmp_path):
    path = saved(tmp_path, "a\nb\ud800c\nd".encode("utf-16", "surrogatepass"))
    with pytest.raises(InputError, match="line 2 is not utf-16"):
        records_of(text(path, "utf-16"))


@pytest.mark.parametrize(
    "options", [{"encoding": "klingon"}, {"encoding": "utf-16", "offsets": True}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError, match=options["encoding"]):
        text("in.txt", **options)


@pytest.mark.parametrize("codec", COMPRESS)
def test_joined_members_are_read_and_any_cut_is_an_error(tmp_path, codec):
    first, second = COMPRESS[codec](b"a\nb"), COMPRESS[codec](b"c\nd\n")
    name, both = f"in.{codec}", first + second
    assert records_of(text(saved(tmp_path, both, name)), 1) == ["a", "bc", "d"]
    assert records_of(text(saved(tmp_path, COMPRESS[codec](b""), name))) == []
    cuts = [both[:size] for size in range(1, len(both)) if size != len(first)]
    for broken in [*cuts, first + b"?" + second[1:], b"plain text\n"]:
        with pytest.raises(InputError, match=f"(?s){name}.*cut short"):
            records_of(text(saved(tmp_path, broken, name)))


def test_a_highly_compressed_file_is_read_a_little_at_a_time(tmp_path):
    path = saved(tmp_path, zstandard.compress((b"x" * 999 + b"\n") * 30_000), "in.zst")
    assert max(len(chunk.records) for chunk in chunks_of(text(path))) < 2200


@pytest.mark.parametrize("size", [None, 500_000])
def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch, size):
    monkeypatch.setattr(blocks, "MOST_RECORD_BYTES", 3 << 20)
    assert len(records_of(text(saved(tmp_path, "a\n" + "x" * 3_000_000 + "\nb")), size)) == 3
    with pytest.raises(InputError, match="line 2 is longer than the limit of 3 MiB"):
        records_of(text(saved(tmp_path, "a\n" + "x" * 3_200_000 + "\nb")), size)


def test_a_file_that_shrinks_after_the_plan_is_an_error(tmp_path):
    source = text(saved(tmp_path, "a\nb\n"))
    (split,) = source.splits()
    saved(tmp_path, "a\n")
    with pytest.raises(InputError, match="was changed"):
        list(source.read(split))


def test_probes_are_small_and_spread(tmp_path):
    source = text(saved(tmp_path, "".join(f"{n:04}\n" for n in range(10_000))))
    probes = source.probes(source.splits()[0], 10, 100)
    assert [int(next(source.read(probe))) // 1000 for probe in probes] == list(range(10))
    assert {len(list(source.read(probe))) for probe in probes} == {20}


def test_public_files(shared_data):
    assert len(records_of(text(shared_data / "books"), 100_000)) == 66_602
    assert {line[15:19] for line in records_of(text(shared_data / "weather"))} == {"1901", "1902"}
