import glob
import os
import random
import re
from pathlib import Path

import pytest

import amr
from amr.formats.storage.listing import list_files
from amr.streaming.globs import HadoopGlobs
from amr.testing import InlineEngine
from tests.support.stored import block_of, publish, records_of, saved


@pytest.fixture(params=["disk", "s3"])
def make(request, tmp_path):
    """Make files that hold their own names, and return the folder."""

    def made(*names):
        if request.param == "disk":
            for name in names:
                saved(tmp_path, name, name)
            return str(tmp_path)
        s3, bucket = map(request.getfixturevalue, ("s3", "bucket"))
        s3.pipe({f"{bucket}/{name}": name.encode() for name in names})
        return bucket

    return made


@pytest.mark.parametrize("pattern", ["data", "data/**/*.txt", "data/**", "data/*"])
def test_links_give_each_file_once_under_its_own_name(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(tmp_path)
    for name in ("data/a.txt", "data/sub/b.txt", "data/2024/c.txt", "outside.txt", "far/d.txt"):
        saved(tmp_path, name, name)
    links = {"sub/up": "..", "sub/up2": "..", "0-latest": "2024", "0.txt": "a.txt", "top": ".."}
    for name, target in (links | {"far": "../far"}).items():
        Path("data", name).symlink_to(target)
    names = [file.name for file in list_files([pattern])]
    assert names == ["data/2024/c.txt", "data/a.txt", "data/far/d.txt", "data/sub/b.txt"]


def test_a_link_to_nothing_is_not_left_out(tmp_path):
    (tmp_path / "a.txt").symlink_to("absent")
    with pytest.raises(amr.InputError, match=r"a\.txt does not exist"):
        amr.text(tmp_path).splits()


@pytest.mark.parametrize("seed", range(10))
def test_globs_match_what_the_standard_library_does(tmp_path, monkeypatch, seed):
    monkeypatch.chdir(tmp_path)
    choose = random.Random(seed).choices
    for _ in range(30):
        folders = choose(["a", "b", "ab", ".c"], k=choose([0, 1, 2])[0])
        saved(tmp_path, "", "/".join([*folders, *choose(["x.txt", "y.txt", ".z.txt"])]))
    for _ in range(30):
        steps = choose(["*", "**", "a", "?b", "[!a]", ".*", "."], k=choose([0, 1, 2])[0])
        pattern = "/".join([*steps, *choose(["*.txt", "x.tx?", ".*.txt"])])
        if expected := set(glob.glob(pattern, recursive=True)):
            assert [file.name for file in list_files([pattern])] == sorted(expected), pattern
        else:
            with pytest.raises(amr.InputError, match="No file matches"):
                list_files([pattern])


def test_partition_folders_are_read(make):
    root = make("t/_day=1/a", "t/_day=2/_hour=3/b", "t/_temporary/c", "t/_a=b.txt")
    assert records_of(amr.text(f"{root}/t")) == ["t/_day=1/a", "t/_day=2/_hour=3/b"]


@pytest.mark.parametrize("name", ["in/_2024.txt", "in/.hidden", "in/sub/_a", "in/_sub/a"])
def test_a_folder_that_is_all_passed_over_says_what_to_name(make, name):
    with pytest.raises(amr.InputError, match="passed over") as caught:
        amr.text(f"{make(name)}/in").splits()
    assert records_of(amr.text(str(caught.value).partition("name it: ")[2])) == [name]


def test_an_output_with_no_parts_is_an_empty_input(make):
    publish(amr.Files(out := f"{make()}/out"))
    assert records_of(amr.text(out)) == []


def test_hadoops_globs_are_the_same_everywhere(make):
    root = make("day1/a", "day2/a", "day3/b", "day3/_logs/c", "day3/.b.crc", "day3/_SUCCESS")
    for pattern, expected in {
        "day[^1]": ["day2/a", "day3/b"],
        "day3/*": ["day3/b"],
        "day{1,3,9}": ["day1/a", "day3/b"],
        r"**/\a": ["day1/a", "day2/a"],
    }.items():
        files = list_files([f"{root}/{pattern}"], HadoopGlobs())
        assert [file.name for file in files] == [f"{root}/{name}" for name in expected]


@pytest.mark.parametrize("code", ["AccessDenied", "SlowDown"])
@pytest.mark.parametrize("pattern", ["logs/*/*.txt", "logs/*/a.txt", "logs/*", "logs/*/**"])
def test_an_s3_folder_that_is_not_listed_is_not_left_out(s3, bucket, monkeypatch, code, pattern):
    from aiobotocore.client import AioBaseClient
    from botocore.exceptions import ClientError

    s3.pipe({f"{bucket}/logs/{day}/a.txt": b"a" for day in (1, 2)})
    source, call = amr.text(f"{bucket}/{pattern}"), AioBaseClient._make_api_call
    assert len(source.splits()) == 2

    async def failing(client, operation, arguments):
        if arguments.get("Prefix", "").startswith("logs/2/"):
            raise ClientError({"Error": {"Code": code, "Message": code}}, operation)
        return await call(client, operation, arguments)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", failing)
    with pytest.raises(amr.InputError, match=f"{re.escape(pattern)}: {code}"):
        source.splits()


def test_a_bucket_is_asked_only_for_keys_that_start_like_the_glob(s3, bucket, caplog):
    s3.pipe({f"{bucket}/{key}": b"a" for key in ("2023/a", "2024-1/a", "2024-2/sub/a", "2024.txt")})
    caplog.clear()
    with caplog.at_level("INFO", "werkzeug"):
        assert len(list_files([f"{bucket}/2024-*"])) == 2
    assert set(re.findall("prefix=([^&]*)", caplog.text)) == {"2024-*/", "2024-"}


@pytest.mark.parametrize("pattern", ["out", "out/part-*", "o*/part-r-00000", "o*"])
def test_an_unfinished_output_is_refused_until_its_job_has_run_again(s3, bucket, pattern):
    s3.pipe({f"{bucket}/out/{name}": b"{}" for name in ("_report.json", "part-r-00000")})
    with pytest.raises(amr.InputError, match="remove the folder and run it again"):
        list_files([f"{bucket}/{pattern}"])
    s3.rm(f"{bucket}/out", recursive=True)
    publish(amr.Files(f"{bucket}/out"), [block_of([("a", 1)])])
    assert records_of(amr.text(f"{bucket}/{pattern}")) == ["a\t1"]


@pytest.mark.parametrize("pattern", ["logs", "logs/", "logs/*", "lo*", "", "**"])
def test_empty_keys_that_stand_for_folders(s3, bucket, pattern):
    for key in ("logs", "logs/", "logs_$folder$", "logs/sub/", "logs/a.txt"):
        s3.call_s3("put_object", Bucket=bucket[5:], Key=key, Body=b"a" * key.endswith(".txt"))
    assert [file.name for file in list_files([f"{bucket}/{pattern}"])] == [f"{bucket}/logs/a.txt"]


@pytest.mark.parametrize(
    "names",
    [
        lambda: glob.glob("*.csv"),
        lambda: glob.iglob("*.csv"),
        lambda: Path().glob("*.csv"),
        lambda: set(Path().iterdir()),
        lambda: map(str, Path().iterdir()),
        os.listdir,
        lambda: ("[0-3].csv", Path("4.csv")),
    ],
)
async def test_names_are_read_by_a_job_that_has_a_reader(tmp_path, monkeypatch, names):
    monkeypatch.chdir(tmp_path)
    for number in range(5):
        saved(tmp_path, "a,b\n1,2\n3,4\n", f"{number}.csv")
    job = amr.Job(read=amr.csv, map=lambda _: [("rows", 1)], reduce=amr.Sum())
    async with InlineEngine() as engine:
        assert (await engine.run(job, names())).pairs == [("rows", 10)]
        with pytest.raises(amr.InputError, match=r"typo\.csv does not exist"):
            await engine.run(job, ["typo.csv", "1.csv"])


@pytest.mark.parametrize("given", [list, iter])
async def test_other_items_stay_records(tmp_path, given):
    name = str(saved(tmp_path, "line"))
    async with InlineEngine() as engine:
        for read, items in [(None, [name]), (amr.text, [name, "a b"]), (amr.csv, [{"a": 1}] * 9)]:
            job = amr.Job(read=read, map=lambda item: [(0, item)])
            assert [item for _, item in await engine.run(job, given(items))] == items
