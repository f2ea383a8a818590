"""Each ordinary mistake gets one message that shows the fix."""

from pathlib import Path

import pytest

FILES = {
    "sales.csv": "City,Cents\nOslo,1\nRome,n/a\n",
    "out/mine.txt": "kept",
    "shape.py": "job = amr.Job(map=lambda line: (line, 1))",
    "syntax.py": "job = amr.Job(map=,)",
    "keyword_.py": "job = amr.Job(mapper=len)",
    "plain_sum.py": "job = amr.Job(reduce=sum)",
    "two.py": "first, second = amr.Job(), amr.Job()\ndef words(line): pass",
    "param.py": "job = amr.Job(map=lambda line: [(amr.context().params['year'], 1)])",
    "breaks.py": "job = amr.Job(map=lambda line: [('a\\nb', 1)])",
    "markup.py": "job = amr.Job(map=lambda line: int('[bold]') or '\x1b[2J')",
}

MISTAKES = [
    ("rnu wordcount in.txt", 2, 'Did you mean "run"'),
    ("run wordcount", 2, "Name the input"),
    ("run in.txt wordcount", 2, "The job comes first"),
    ("run wordcont in.txt", 2, "Did you mean 'wordcount'"),
    ("run shape in.txt", 2, "Did you mean shape.py"),
    ("run gone.py in.txt", 2, "gone.py does not exist"),
    ("run gone:job in.txt", 2, "no module 'gone'"),
    ("run two.py in.txt", 2, "two.py:first, two.py:second"),
    ("run two.py:secnd in.txt", 2, "Did you mean 'second'"),
    ("run two.py:words in.txt", 2, "job = amr.Job("),
    ("run wordcount gone.txt", 1, "gone.txt does not exist"),
    ("run wordcount in.txt --reducers two", 2, "whole number from 0"),
    ("run wordcount in.txt --network 100MB", 2, '"100Mbit/s"'),
    ("run wordcount in.txt --latency 2ms", 2, "--network 100Mbit/s"),
    ("run wordcount in.txt --combine off,node", 2, "amr compare"),
    ("run wordcount in.txt --compression gz", 2, "--output-compression gz"),
    ("run wordcount in.txt --format parquet", 2, "add -o DIR"),
    ("run wordcount in.txt --network 1Mbit/s", 2, "without --inline"),
    ("run wordcount in.txt -p year", 2, "NAME=VALUE"),
    ("run wordcount in.txt -o out", 1, "--overwrite"),
    ("run wordcount in.txt --report in.txt", 1, "will not replace it"),
    ("run wordcount latin.txt", 1, "--encoding"),
    ("run aggregate sales.csv", 2, "-p key=COLUMN"),
    ("run aggregate sales.csv -p key=town", 1, "['City', 'Cents']"),
    ("run aggregate sales.csv -p key=city value=cents", 1, "write -p value=cents"),
    ("run aggregate sales.csv -p key=city -p op=avg", 2, "max, mean"),
    ("run aggregate sales.csv -p key=city -p value=cents", 1, "sales.csv, line 3: 'n/a'"),
    ("run shape.py in.txt", 1, "return [(word, 1)]"),
    ("run syntax.py in.txt", 1, "syntax.py, line 2"),
    ("run keyword_.py in.txt", 2, "Did you mean 'map'"),
    ("run plain_sum.py in.txt", 2, "amr.Sum()"),
    ("run param.py in.txt", 1, "-p year=VALUE"),
    ("run breaks.py in.txt", 1, "--format jsonl"),
    ("run markup.py in.txt", 1, "'[bold]') or '\\x1b[2J'"),
    ("compare wordcount in.txt --combine off, node", 2, "no space after"),
    ("compare wordcount in.txt --csv sales.csv", 1, "will not replace it"),
    ("predict sales.csv --network 1Mbit/s", 1, "saved with --report"),
]


@pytest.mark.parametrize(("command", "status", "fix"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_a_mistake_gets_one_message_and_changes_nothing(call, command, status, fix):
    Path("out").mkdir()
    Path("latin.txt").write_bytes(b"caf\xe9\n")
    for name, text in FILES.items():
        Path(name).write_text(f"import amr\n{text}\n" if name.endswith(".py") else text)
    before = contents()
    ended, out, err = call(*command.split(), *(["--inline"] if command.startswith("run") else []))
    assert (ended, out) == (status, "")
    assert err.startswith("amr: ") and "\namr: " not in err and "/amr/" not in err
    assert fix in err
    assert contents() == before


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
