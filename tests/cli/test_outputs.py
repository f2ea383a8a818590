"""The flags for columns, subfolders and amr's own format."""

from pathlib import Path

JOBS = """
import amr

async def neighbours(line):
    yield tuple(line.split()), {"n": 1, "other": 0}

pairs = amr.Job(map=neighbours)
again = amr.Job(read=amr.saved)

def first(key):
    return key[0]
"""


def test_a_saved_folder_is_run_again_into_named_columns(call):
    Path("jobs.py").write_text(JOBS)
    words = (
        "run jobs.py:pairs in.txt -o kept --format amr --concurrency 2 --subfolder jobs.py:first"
    )
    assert call(*words.split())[0] == 0
    words = "run jobs.py:again kept/b --format csv --key left,right --value n, --inline"
    assert call(*words.split())[:2] == (0, "left,right,n\nb,c,1\n")
    for flags, message in [
        ("--format amr", "add -o DIR"),
        ("--subfolder jobs.py:first", "add -o DIR"),
        ("-o out --subfolder first", "names no function"),
        ("--key word", "the format text has none"),
    ]:
        status, _, errors = call("run", "wordcount", "in.txt", *flags.split())
        assert status == 2 and message in errors
