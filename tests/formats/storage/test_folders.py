import fcntl
import gzip
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import amr
from amr.formats.storage.output.remote import RemoteFolder
from amr.testing import InlineEngine
from tests.support.stored import block_of, publish, records_of, saved

PART = [block_of([("a", "1")])]
ROWS = [{"key": "a", "value": "1"}]


@pytest.mark.parametrize("mode", [0o700, 0o750, 0o2775])
def test_an_overwrite_keeps_the_mode(tmp_path, mode):
    publish(amr.Files(out := tmp_path / "out"), PART)
    out.chmod(mode)
    publish(amr.Files(out), PART, PART, overwrite=True)
    assert (stat.S_IMODE(out.stat().st_mode), len(records_of(amr.text(out)))) == (mode, 2)


@pytest.mark.parametrize(
    "alias",
    ["local://X", "file://X", "file:X", "local:X/*", "simplecache::local://X", "dir://*::file://X"],
)
async def test_an_input_is_not_replaced_under_another_name(tmp_path, alias):
    publish(amr.Files(out := str(tmp_path / "out")), PART)
    job, alias = amr.Job(map=lambda line: [("new", 1)]), alias.replace("X", out)
    async with InlineEngine() as engine:
        with pytest.raises(amr.OutputError, match="holds the input"):
            await engine.run(job, alias, output=out, overwrite=True)
        with pytest.raises(amr.OutputError, match="holds the input"):
            await engine.run(job, out, output=f"local://{out}", overwrite=True)
        await engine.run(job, alias, output=f"{out}-2")  # "Choose another path."
    assert records_of(amr.text([out, f"{out}-2"])) == ["a\t1", "new\t1"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("meeting", ["publish", "_other_claims"])
def test_of_runs_that_publish_at_once_one_has_the_folder(
    s3, bucket, monkeypatch, overwrite, meeting
):
    sinks = [amr.Files(f"{bucket}/out").begin(overwrite, []) for _ in range(3)]
    barrier, met, step = threading.Barrier(3), set(), getattr(RemoteFolder, meeting)

    def together(folder, *arguments):
        if folder not in met:
            met.add(folder)
            barrier.wait()
        return step(folder, *arguments)

    def finish(number):
        blocks = [block_of([(number, None)])]
        written = [sinks[number].write_blocks(f"part-r-0000{n}", 1, blocks) for n in range(2)]
        sinks[number].finish([receipt for receipt, _ in written], "{}")

    monkeypatch.setattr(RemoteFolder, meeting, together)
    with ThreadPoolExecutor(3) as pool:
        errors = [future.exception() for future in [pool.submit(finish, n) for n in range(3)]]
    first, second = records_of(amr.text(f"{bucket}/out"))
    assert first == second
    assert errors[int(first)] is None
    # With overwrite=True, a run that waited may replace the whole output of another.
    assert overwrite or sum(isinstance(error, amr.OutputError) for error in errors) == 2
    assert len(s3.find(bucket)) == 4


def test_the_claim_of_a_killed_run_can_be_removed(s3, bucket):
    s3.pipe(f"{bucket}/out/.amr-{'0' * 16}", b"")
    with pytest.raises(amr.OutputError, match="Another run is writing") as caught:
        amr.Files(f"{bucket}/out").begin(False, [])
    s3.rm(str(caught.value).split()[-1].removesuffix("."))
    publish(amr.Files(f"{bucket}/out"), PART)
    assert records_of(amr.text(f"{bucket}/out")) == ["a\t1"]


def test_a_worker_that_dies_leaves_no_upload(s3, bucket):
    def dying(number):
        if number % 500 == 0 and len(s3.list_multipart_uploads(bucket[5:])) > 1:
            os._exit(1)
        yield number, "x" * 10_000

    s3.call_s3("create_multipart_upload", Bucket=bucket[5:], Key="another")
    with pytest.raises(amr.WorkerLost):
        amr.run_sync(
            amr.Job(map=dying),
            amr.splits(range(10_000)),
            output=f"{bucket}/out",
            max_attempts=1,
            reducers=0,
        )
    assert [upload["Key"] for upload in s3.list_multipart_uploads(bucket[5:])] == ["another"]
    assert not s3.find(bucket)


@pytest.mark.parametrize("kept", ["keep", "a/keep"])
def test_parts_that_a_user_has_put_aside_are_not_replaced(tmp_path, kept):
    publish(sink := amr.Files(tmp_path / "out", subfolder=str), PART)
    saved(tmp_path, "mine", f"out/{kept}/part-r-00000")
    with pytest.raises(amr.OutputError, match=f"holds {kept}/"):
        publish(sink, PART, overwrite=True)


def test_subfolders_in_a_store_are_replaced_whole(s3, bucket):
    for key in ("a", "b"):
        sink = amr.Files(f"{bucket}/out", subfolder=lambda key: f"{key}/x")
        publish(sink, [block_of([(key, 1)])], overwrite=True)
    names = [path.partition("/out/")[2] for path in s3.find(bucket)]
    assert names == ["_SUCCESS", "_report.json", "b/x/part-r-00000"]


@pytest.mark.parametrize(
    ("name", "reader", "part"),
    [
        ("x.parquet", amr.parquet, ".parquet"),
        ("X.PQ/", amr.parquet, ".parquet"),
        ("x.csv.gz", amr.csv, ".csv.gz"),
        ("x.json", amr.jsonl, ".jsonl"),
        ("x.ndjson.zst", amr.jsonl, ".jsonl.zst"),
    ],
)
def test_the_suffix_gives_the_format(tmp_path, name, reader, part):
    publish(amr.Files(out := f"{tmp_path}/{name}"), PART)
    assert records_of(reader(f"{out}/part-r-00000{part}")) == ROWS


def test_other_names_and_a_given_format(tmp_path):
    for name in ("v1.2", "x.tsv", "csv", "x.csv/day"):
        assert amr.Files(name).format == "text"
    publish(amr.Files(tmp_path / "x.txt.gz"), PART)
    assert gzip.decompress((tmp_path / "x.txt.gz/part-r-00000.gz").read_bytes()) == b"a\t1\n"
    for name in ("x.xlsx", "x.tar.gz"):
        with pytest.raises(amr.UsageError, match='format="text"'):
            amr.Files(tmp_path / name)
        publish(amr.Files(tmp_path / name, format="text"), PART)
        assert records_of(amr.text(tmp_path / name)) == ["a\t1"]


def test_macos_empties_the_drives_cache_before_and_after_the_rename(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, call: seen.append((call, out.exists())))
    publish(amr.Files(out := tmp_path / "out"), PART, PART)
    assert seen == [(51, False), (51, True)]
