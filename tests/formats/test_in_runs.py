"""The formats under the real engine."""

import hashlib
import os
from collections import Counter

import pytest

import amr
from tests.support.stored import records_of, saved

PAIRS = [(f'k"{n % 7},\t\n', f"é{n}") for n in range(200)]


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet"])
def test_one_jobs_output_is_the_next_ones_input(tmp_path, format):
    out = tmp_path / "out"
    written = amr.run_sync(amr.Job(), PAIRS, output=amr.Files(out, format), reducers=3)
    size_bytes = sum(path.stat().st_size for path in out.glob("part-*"))
    source = getattr(amr, format)(out)
    rows = amr.Job(map=lambda row: [(row["key"], row["value"])])
    columns = amr.Job(map_batches=lambda batch: (batch["key"], batch["value"]))
    for job in (rows, columns):
        result = amr.run_sync(job, source, split_size=700)
        assert sorted(result.pairs) == sorted(PAIRS)
        assert result.counters["input_bytes"] == size_bytes
    assert written.counters["output_bytes"] > 0


def test_a_refused_pair_fails_the_run_and_leaves_nothing(tmp_path):
    with pytest.raises(amr.OutputError, match="jsonl"):
        amr.run_sync(amr.Job(), PAIRS, output=tmp_path / "out")
    assert os.listdir(tmp_path) == []


def test_bad_records_are_placed_or_counted(tmp_path):
    path = saved(tmp_path, "k,n\n" + "a,1\n" * 500 + "a,x\n" + "a,1\n" * 500, "in.csv")
    source = amr.csv(path, types={"n": int})
    job = amr.Job(map=lambda row: [(row["k"], row["n"])], reduce=amr.Sum())
    with pytest.raises(amr.InputError, match=r"in\.csv, line 502"):
        amr.run_sync(job, source, split_size=1500)
    result = amr.run_sync(job, source, split_size=1500, skip_bad_records=1)
    assert (result.pairs, result.counters["skipped_records"]) == ([("a", 1000)], 1)


def test_zipf_is_the_same_in_workers():
    source = amr.zipf(5000, 50)
    result = amr.run_sync(amr.Job(reduce=amr.Sum()), source, split_size=9000, partition="range")
    assert result.to_dict() == Counter(key for key, _ in records_of(source))


def test_text_parts_are_hadoops_byte_for_byte(tmp_path, shared_data):
    job = amr.Job(map=lambda line: [(word, 1) for word in line.split()], reduce=amr.Sum())
    out = tmp_path / "out"
    amr.run_sync(job, shared_data / "books", output=out, reducers=4, partition="hadoop")
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(out.glob("part*"))]
    assert [digest[:12] for digest in digests] == [
        "9ab2eeb5ce48",
        "3b00d9be4c8a",
        "e83b2aaf400d",
        "3ca7d51f0c9d",
    ]
