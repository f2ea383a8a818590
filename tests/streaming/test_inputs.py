from pathlib import Path

import pytest

import amr

AS_IS = " -mapper cat -reducer NONE -D stream.map.output=keyonlytext"
NLINE = "-inputformat org.apache.hadoop.mapred.lib.NLineInputFormat "


def test_key_value_input_is_cut_at_the_first_byte_of_its_separator(hadoop):
    flags = "-inputformat KeyValueTextInputFormat -D key.value.separator.in.input.line=,; "
    data = b"b,1,2\nalone\n,v\n"
    assert hadoop(flags + AS_IS, data) == b"b\t1,2\nalone\t\n\tv\n"
    assert hadoop(flags + "-D stream.map.input.ignoreKey=true" + AS_IS, data) == b"1,2\n\nv\n"
    assert hadoop(flags, data) == b"\tv\nalone\t\nb\t1,2\n"


def test_nline_input_gives_each_task_its_lines_with_their_offsets(hadoop):
    flags = (
        NLINE + "-D mapred.line.input.format.linespermap=2 -D stream.map.input.field.separator=:"
    )
    parts = hadoop.parts(flags + AS_IS, b"\xef\xbb\xbfa\r\nbb\r\nc\rd\ne")
    assert list(parts.values()) == [b"0:a\n6:bb\n", b"10:c\n12:d\n", b"14:e\n"]
    assert len(hadoop.parts(NLINE + AS_IS, b"a\n\nb\n")) == 3
    assert hadoop.parts(NLINE + AS_IS, b"") == {}


def test_any_cut_gives_the_same_lines_and_offsets(hadoop):
    flags = "-D stream.map.input.ignoreKey=false" + AS_IS
    assert hadoop(flags, b"p\r\nq\rr\ns\r\n", split_size=1) == b"0\tp\n3\tq\n5\tr\n7\ts\n"


def test_a_record_delimiter_replaces_line_ends(hadoop):
    flags = "-D textinputformat.record.delimiter=%% -D stream.map.input.ignoreKey=false" + AS_IS
    assert hadoop(flags, b"one%%%two%%3", split_size=4) == b"0\tone\n5\t%two\n11\t3\n"
    assert hadoop.result.counters["map_input_records"] == 3


def test_a_job_can_ask_for_its_number_of_maps_or_for_whole_files(hadoop):
    data = b"line\n" * 30
    assert len(hadoop.parts("-D mapreduce.job.maps=3" + AS_IS, data)) == 3
    assert (
        len(hadoop.parts("-D mapred.map.tasks=3 -D mapred.min.split.size=999" + AS_IS, data)) == 1
    )


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["in"], "a1 a2 b1 c,d"),
        (["in/*"], "a1 a2 b1 c,d"),
        (["in/a1,in/b1", "in/a2"], "a1 b1 a2"),
        (["in/{a{1,9},b?},in/a2"], "a1 b1 a2"),
        (["in/[^a]1"], "b1"),
        (["in/?[!1]"], "a2"),
        ([r"in/\a1"], "a1"),
        (["file:HERE/in/a1", "file://HERE/in/a2"], "a1 a2"),
    ],
)
def test_inputs_are_lists_of_hadoops_globs(tmp_path, monkeypatch, words, names):
    monkeypatch.chdir(tmp_path)
    Path("in/_logs").mkdir(parents=True)
    for name in ("a1", "a2", "b1", "c,d", "_1", ".a1.crc", "_logs/log"):
        Path("in", name).touch()
    words = [word.replace("HERE", str(tmp_path)) for word in words]
    files = amr.streaming.from_args(["-input", *words]).source.files()
    assert [Path(file.name).name for file in files] == names.split()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-input 'no{a,b}*'", "No file matches"),
        ("-input " + "{a,a}" * 50, "over 10,000 alternatives"),
        ("-input a.snappy", "cannot decompress a.snappy"),
        (NLINE + "-input a.gz", "cannot cut a.gz"),
    ],
)
def test_input_that_cannot_be_read_is_named(hadoop, flags, message):
    Path("a.snappy").touch()
    Path("a.gz").touch()
    with pytest.raises(amr.InputError, match=message):
        hadoop(flags + AS_IS)
