import bz2
import gzip
import io
import lzma
import random
import re
import subprocess
import tarfile
import zipfile
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import amr
from tests.support.stored import records_of, saved

PACK = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstandard.compress,
    "deflate": zlib.compress,
}
LINES = [f"line {number}" for number in range(300)]
TEXT = "\n".join(LINES).encode()


def archive(suffix):
    file = io.BytesIO()
    if suffix == "zip":
        with zipfile.ZipFile(file, "w") as packed:
            packed.writestr("books/a.txt", TEXT)
    else:
        with tarfile.open(fileobj=file, mode="w" if suffix == "tar" else "w:gz") as packed:
            member = tarfile.TarInfo("books/a.txt")
            member.size = len(TEXT)
            packed.addfile(member, io.BytesIO(TEXT))
    return file.getvalue()


@pytest.mark.parametrize("codec", PACK)
def test_empty_members_are_passed_over(tmp_path, codec):
    data = b"".join(map(PACK[codec], [b"", TEXT[:99], b"", TEXT[99:], b""]))
    assert records_of(amr.text(saved(tmp_path, data, f"a.{codec}"))) == LINES


@pytest.mark.parametrize("codec", ["gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("name", ["plain", "a.txt", "a.gz"])
def test_first_bytes_count_for_more_than_the_name(tmp_path, codec, name):
    assert records_of(amr.text(saved(tmp_path, PACK[codec](TEXT), name)), 10) == LINES


def test_zstd_with_a_long_window(tmp_path):
    settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=28)
    stream = zstandard.ZstdCompressor(compression_params=settings).compressobj()
    data = stream.compress(TEXT) + stream.flush()
    assert zstandard.get_frame_parameters(data).window_size == 1 << 28
    assert records_of(amr.text(saved(tmp_path, data, "a.zst"))) == LINES


@pytest.mark.parametrize("codec", PACK)
def test_every_cut_is_refused(tmp_path, codec):
    first, second = PACK[codec](TEXT[:60]), PACK[codec](TEXT[60:120])
    cuts = [(first + second)[:size] for size in range(len(first + second)) if size != len(first)]
    for data in [*cuts, bytes(4096), TEXT, first + random.Random(1).randbytes(50)]:
        with pytest.raises(amr.InputError, match="cut short, damaged, or not compressed"):
            records_of(amr.text(saved(tmp_path, data, f"a.{codec}")))


@pytest.mark.parametrize("reader", [amr.text, amr.csv, amr.jsonl])
@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tgz"])
def test_a_tar_is_refused_and_then_unpacked(tmp_path, reader, suffix):
    path = saved(tmp_path, archive(suffix), f"t.{suffix}")
    with pytest.raises(amr.InputError, match="a tar archive") as caught:
        records_of(reader(path), 100)
    command = re.search("with (.*), and read", str(caught.value))[1]
    subprocess.run([*command.split(), path], cwd=tmp_path, check=True)
    assert records_of(amr.text(tmp_path / "books")) == LINES
    assert records_of(amr.text(f"tar://books::{path}")) == LINES


@pytest.mark.parametrize("name", ["books.zip", "books"])
def test_a_zip_is_refused_with_a_url_that_reads_it(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, archive("zip"), name)
    with pytest.raises(amr.InputError, match="a zip archive") as caught:
        records_of(amr.text(name), 100)
    for url in (re.search('"(.*)"', str(caught.value))[1], f"zip://books::{name}"):
        assert records_of(amr.text(url), 100) == LINES
        assert [split.path for split in amr.text(url).splits()] == [f"zip://books/a.txt::{name}"]


def test_parquet_is_refused_with_its_reader(tmp_path):
    pq.write_table(pa.table({"a": [1]}), path := tmp_path / "table")
    with pytest.raises(amr.InputError, match=r"amr\.parquet\(path\)"):
        records_of(amr.text(path, encoding="latin-1"), 100)
    assert records_of(amr.parquet(path)) == [{"a": 1}]


@pytest.mark.parametrize(
    "head", [b"\x89PNG\r\n\x1a\n", b"%PDF-1.7\n", b"Obj\x01", b"\x04\x22M\x18"]
)
def test_other_binary_files_are_refused(tmp_path, head):
    with pytest.raises(amr.InputError, match="is not text but"):
        records_of(amr.text(saved(tmp_path, head + TEXT), encoding="cp1252"))


@pytest.mark.parametrize(
    "line", ["BZh9 is", "PAR1,PAR2", "PK", "ORC", "GIF89a", "x" * 257 + "ustar"]
)
def test_text_that_starts_like_a_signature_is_text(tmp_path, line):
    assert records_of(amr.text(saved(tmp_path, f"{line}\nb"))) == [line, "b"]


@pytest.mark.parametrize("head", [b"\x01\x00\x02\xff", b"\xff\x01"])
def test_unknown_binary_data_gets_no_advice_to_name_an_encoding(tmp_path, head):
    data = head + random.Random(0).randbytes(200).translate(None, b"\r\n")
    with pytest.raises(amr.InputError, match="looks like binary data"):
        records_of(amr.text(saved(tmp_path, data)))


@pytest.mark.parametrize("encoding", ["shift-jis", "gbk", "utf-16", "utf-32"])
def test_text_in_another_encoding_does(tmp_path, encoding):
    with pytest.raises(amr.InputError, match="Name the file's encoding"):
        records_of(amr.text(saved(tmp_path, ("日本語 の 文章\t" * 20).encode(encoding))))
