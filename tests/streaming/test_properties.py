"""Properties as a task reads them. The values are those of Hadoop 3.5.0's Configuration."""

import getpass
from pathlib import Path

import pytest

from amr.streaming.properties import Properties

OTHERS = {"base": "/d", "a": "${base}/x", "n": "base", "empty": "", "mapred.job.name": "birds"}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("${a}", "/d/x"),
        ("${a}${unset}${base}", "/d/x${unset}${base}"),
        ("${${n}}", "/d"),
        ("${base}${it}", "${base}${it}"),
        ("<${empty}>", "<${empty}>"),
        ("${a b}${base}", "${a b}/d"),
        ("${mapreduce.job.name} ${mapred.job.name}", "birds birds"),
        ("${env.SET} ${env.SET:-z} ${env.BLANK:-z} <${env.BLANK-z}>", "s s z <>"),
        ("${env.UNSET-y}${env.UNSET}", "y${env.UNSET}"),
        ("${user.name}", getpass.getuser()),
        (" ", " "),
        ("", None),
    ],
)
def test_variables_are_expanded(given, expected, monkeypatch):
    monkeypatch.setenv("SET", "s")
    monkeypatch.setenv("BLANK", "")
    assert Properties(OTHERS | {"it": given}).values.get("it") == expected


def test_variables_reach_paths_settings_and_the_environment(hadoop):
    Path("day1.txt").write_text("x\n")
    hadoop.script("show", 'cat >/dev/null; echo "$side|$GIVEN"')
    flags = (
        "-D n=1 -D side=day${n}/${mapred.task.partition} -cmdenv GIVEN=${side} "
        "-D mapreduce.job.reduces=${n} -input day${n}.txt -mapper show"
    )
    assert hadoop(flags) == b"day1/0|day1/0\t\n"


@pytest.mark.parametrize(
    "name",
    [
        "mapreduce.output.textoutputformat.separator",
        "stream.map.output.field.separator",
        "stream.reduce.input.field.separator",
        "stream.reduce.output.field.separator",
        "stream.num.map.output.key.fields",
        "mapred.reduce.tasks",
    ],
)
def test_an_empty_property_has_its_default(hadoop, name):
    flags = f"-D {name}=2 -D {name}= -mapper cat -reducer cat"
    assert hadoop.parts(flags, b"b\t2\na\t1\n") == {"part-00000": b"a\t1\nb\t2\n"}


def test_each_side_gets_its_own_environment_variables(hadoop):
    hadoop.script("show", 'cat; echo "$A|$B|$C"')
    flags = (
        "-D mapreduce.map.env.A=x,y=z -D mapreduce.map.env=A=listed,B=b$NOT_SET "
        "-D mapreduce.reduce.env.C=c -D mapred.child.env=B=child -mapper show -reducer show"
    )
    assert hadoop(flags, b"") == b"x,y=z|b|\t\n|child|c\t\n"
