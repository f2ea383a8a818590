"""Whole jobs, against what Hadoop does or against a plain-Python answer."""

import bz2
import gzip
import random
import zlib
from collections import Counter
from pathlib import Path

import pytest
import zstandard

import amr

BIRDS = b"owls.hunt.late\nlarks.sing.early\nowls.sing.late\n"
WORDS = r"""-mapper "tr . '\n'" """
ONES = r"""-mapper 'awk "{ for (i = 1; i <= NF; i++) print $i, 1 }" OFS=\t' """
SUM = r"""awk -F '\t' '$1 != k || NR == 1 { if (NR > 1) print k "\t" n; k = $1; n = 0 }
{ n += $2 } END { if (NR) print k "\t" n }'
"""
LIB = "org.apache.hadoop.mapred.lib"
COMPARATOR = f"-D mapreduce.job.output.key.comparator.class={LIB}.KeyFieldBasedComparator "


def counts_in(output):
    return {word: int(n) for word, n in (line.split(b"\t") for line in output.splitlines())}


def test_lines_without_a_separator_get_a_trailing_tab(hadoop):
    parts = hadoop.parts(WORDS + "-reducer uniq", BIRDS)
    assert parts == {"part-00000": b"early\t\nhunt\t\nlarks\t\nlate\t\nowls\t\nsing\t\n"}
    assert (hadoop.output / "_SUCCESS").read_bytes() == b""


def test_a_combiner_runs_once_in_a_small_map_task_and_needs_no_reducer(hadoop):
    assert hadoop(WORDS + "-combiner uniq", BIRDS).count(b"\n") == 6
    counters = hadoop.result.counters
    assert (counters["combine_input_records"], counters["combine_output_records"]) == (9, 6)


def test_without_a_reducer_lines_are_sorted_and_nothing_is_trimmed(hadoop):
    data = b"pike \tcarp\t\n\teel\nbream\n\n\xff\xfe\x00\tlast"
    assert hadoop("-mapper cat", data) == b"\teel\n\t\nbream\t\npike \tcarp\t\n\xff\xfe\x00\tlast\n"


def test_keyonlytext_leaves_the_tabs_out(hadoop):
    plain = b"early\nhunt\nlarks\nlate\nowls\nsing\n"
    keys = "-D stream.reduce.input=keyonlytext -D stream.reduce.output=keyonlytext "
    assert hadoop(keys + WORDS + "-reducer uniq", BIRDS) == plain
    assert hadoop(WORDS + "-reducer uniq -io keyonlytext", BIRDS) == plain


def test_every_line_end_ends_a_record_on_the_way_in_and_out(hadoop):
    data = b"\xef\xbb\xbfx\r\nyy\r\rz\nw"
    assert hadoop("""-mapper "tr '\\n' N" -reducer NONE""", data) == b"xNyyNNzNwN\t\n"
    assert hadoop(r"""-mapper "printf 'b\r\na\rc'" -reducer NONE""", b"") == b"b\t\na\t\nc\t\n"


@pytest.mark.parametrize(
    "flags", ["-reducer NONE -numReduceTasks 3", "-numReduceTasks 0 -reducer false"]
)
def test_a_map_only_job_is_neither_sorted_nor_combined(hadoop, flags):
    order = COMPARATOR + "-D mapreduce.partition.keycomparator.options=-n "
    parts = hadoop.parts(f"{order} -mapper cat -combiner false {flags}", b"b\t1\na\t2\n")
    assert parts == {"part-00000": b"b\t1\na\t2\n"}


def test_the_identity_mapper_passes_offsets_in_their_numeric_order(hadoop):
    expected = b"0\tsix..\n6\tfour\n11\tend\n"
    assert hadoop("", b"six..\nfour\nend\n") == expected
    assert hadoop(f"-mapper {LIB}.IdentityMapper -reducer cat", b"six..\nfour\nend\n") == expected


def test_a_mapper_of_an_empty_file_counts_and_a_reducer_of_nothing_does_not(hadoop):
    hadoop.script("talk", "echo hi; for _ in 1 2; do echo reporter:counter:g,n,1 >&2; done")
    assert hadoop("-mapper talk", b"") == b"hi\t\n"
    assert hadoop.user_counters == {"g": {"n": 2}}
    assert hadoop.parts("-mapper cat -reducer talk", b"") == {"part-00000": b""}
    assert hadoop.user_counters == {}
    with pytest.raises(amr.TaskError, match="status 1"):
        hadoop("-mapper cat -reducer false", b"")


def test_parts_are_placed_as_in_hadoop_and_lazy_output_drops_empty_ones(hadoop):
    data = "a\nb\nthe\nhadoop\n42\né\n😀\n".encode() + b"\xff\n"
    placed = {0: b"a\t\nthe\t\n\xf0\x9f\x98\x80\t\n", 1: b"b\t\n", 2: b"hadoop\t\n\xff\t\n"}
    placed[3] = "42\t\né\t\n".encode()
    expected = {f"part-0000{number}": lines for number, lines in placed.items()}
    assert hadoop.parts("-D mapred.reduce.tasks=4 -mapper cat", data) == expected
    assert len(hadoop.parts("-mapper cat -numReduceTasks 3", b"a\n")) == 3
    assert list(hadoop.parts("-mapper cat -numReduceTasks 3 -lazyOutput", b"a\n")) == ["part-00002"]


def test_each_pipe_has_its_own_separator(hadoop):
    mapped = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2 "
    assert hadoop(mapped + "-mapper cat -reducer cat", b"b.1.x.y\na.2\n") == b"a.2\t\nb.1\tx.y\n"
    others = (
        "-D stream.reduce.input.field.separator=<> -D stream.reduce.output.field.separator=<> "
        "-D mapred.textoutputformat.separator=' = ' "
    )
    assert hadoop(mapped + others + "-mapper cat -reducer cat", b"b.1.x<>y\n") == b"b.1 = x<>y\n"


def test_secondary_sort_with_a_combiner_that_keeps_both_key_fields(hadoop):
    rng = random.Random(1)
    rows = [(f"city{rng.randrange(12)}", rng.randrange(-30, 120)) for _ in range(3000)]
    parts = hadoop.parts(
        COMPARATOR + "-D mapred.text.key.comparator.options='-k1,1 -k2,2nr' "
        "-D stream.num.map.output.key.fields=2 -D mapred.text.key.partitioner.options=-k1,1 "
        f"-partitioner {LIB}.KeyFieldBasedPartitioner -numReduceTasks 3 "
        "-mapper cat -combiner uniq -reducer uniq",
        "".join(f"{city}\t{degrees}\tC\n" for city, degrees in rows).encode(),
        split_size=20_000,
    )
    seen = []
    for part in parts.values():
        cities = {line.split("\t")[0] for line in part.decode().splitlines()}
        ordered = sorted({row for row in rows if row[0] in cities}, key=lambda r: (r[0], -r[1]))
        assert part.decode() == "".join(f"{city}\t{degrees}\tC\n" for city, degrees in ordered)
        seen += cities
    assert sorted(seen) == sorted({city for city, _ in rows})


def test_a_combiner_leaves_lines_that_are_short_of_key_fields_as_they_are(hadoop):
    flags = "-D stream.num.map.output.key.fields=2 -mapper cat -reducer cat "
    data = b"a\nb\tc\td\n"
    assert hadoop(flags + "-combiner cat", data) == hadoop(flags, data) == b"a\t\nb\tc\td\n"


def test_a_combiner_may_print_keys_of_its_own(hadoop):
    hadoop.script("total", "awk '{ n += $1 } END { print n }'")
    data = b"".join(b"%d\n" % n for n in range(2000))
    flags = "-mapper cat -combiner total -reducer total"
    assert hadoop(flags, data, split_size=3000, trace=True) == b"1999000\t\n"
    assert hadoop.result.counters["shuffle_records"] == 3


def test_changed_keys_still_meet_at_one_reducer_when_reducers_spill(hadoop):
    hadoop.script("sum", SUM)
    # On the reduce side this combiner's keys belong elsewhere, so its output must be dropped.
    hadoop.script("stray", 'if $mapreduce_task_ismap; then tr A-Z a-z; else sed "s/^/stray/"; fi')
    words = [f"{'wW'[n % 2]}{n // 2}" for n in range(4000)]
    flags = ONES + "-combiner stray -reducer sum -numReduceTasks 2"
    output = hadoop(flags, " ".join(words).encode(), memory="100KB", split_size=10**6)
    assert hadoop.result.counters["spilled_records"] > 0
    assert sorted(output.splitlines()) == sorted(b"w%d\t2" % n for n in range(2000))


@pytest.mark.parametrize(
    "options",
    [
        {"combine": "off", "memory": "200KB"},
        {"combine": "node", "compression": "none", "network": "1Gbit/s"},
        {"partition": "range"},
        {"partition": "spread"},
        {"faults": [amr.testing.Kill("mapper-0", during="map")]},
    ],
    ids=str,
)
def test_no_option_changes_a_word_count(hadoop, options):
    hadoop.script("sum", SUM)
    rng = random.Random(2)
    words = [b"w\xe9%d" % int(rng.paretovariate(0.5)) for _ in range(20_000)]
    data = b"\n".join(b" ".join(words[n : n + 10]) for n in range(0, len(words), 10))
    flags = ONES + "-combiner sum -reducer sum -numReduceTasks 2"
    output = hadoop(flags, data, split_size=40_000, **options)
    assert counts_in(output) == Counter(words)
    assert output.count(b"\n") == len(set(words))


def test_aggregate_has_all_of_hadoops_types(hadoop):
    values = {
        "LongValueSum:sum": [5, "+6", 2**63],
        "longvaluemax:max": [-3, -20],
        "LongValueMin:min:x": [10, 9],
        "DoubleValueSum:big": ["1e7", 0.5],
        "DoubleValueSum:whole": [1, 1],
        "StringValueMax:last": [10, 9],
        "StringValueMin:first": ["b", "a b"],
        "UniqValueCount:kinds": ["x", "y", "x"],
        "ValueHistogram:spread": ["x", "y\t2", "y"],
    }
    data = "".join(f"{key}\t{value}\n" for key, given in values.items() for value in given).encode()
    expected = (
        b"big\t1.00000005E7\nwhole\t2.0\nmin:x\t9\nsum\t9223372036854775819\nlast\t9\nfirst\ta b\n"
        b"kinds\t2\nspread\t2\t1\t3\t3\t2.0\t1.0\nmax\t-3\n"
    )
    assert (
        hadoop("-mapper cat -reducer Aggregate -combiner false", data, split_size=100) == expected
    )
    assert hadoop("-mapper cat -reducer aggregate", data, combine="off") == expected


def test_aggregate_rounds_floats_as_java_does(hadoop):
    data = b"DoubleValueSum:a\t0.1\n" * 10
    data += b"".join(b"DoubleValueSum:b\t%a\n" % n for n in (1e16, 1, -1e16))
    assert hadoop("-mapper cat -reducer aggregate", data) == b"a\t0.9999999999999999\nb\t0.0\n"


def test_aggregate_sums_across_blocks(hadoop):
    data = b"".join(b"LongValueSum:k%d\t%d\n" % (n % 3, n) for n in range(-99, 9000))
    output = hadoop("-mapper cat -reducer aggregate", data, memory="200KB", combine="off")
    assert counts_in(output) == {b"k%d" % k: sum(range(k - 99, 9000, 3)) for k in range(3)}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"word\t1", "A key is Type:id"),
        (b"Sum:w\t1", "LongValueSum"),
        (b"LongValueSum:w\t0x1", "0x1"),
    ],
)
def test_aggregate_names_a_bad_line(hadoop, line, message):
    with pytest.raises(amr.TaskError, match=message):
        hadoop("-mapper cat -reducer aggregate", line)


@pytest.mark.parametrize(
    ("codec", "suffix", "decompress"),
    [
        (None, "deflate", zlib.decompress),
        ("GzipCodec", "gz", gzip.decompress),
        ("BZip2Codec", "bz2", bz2.decompress),
        ("ZStandardCodec", "zst", lambda data: zstandard.decompress(data, 100)),
    ],
)
def test_compressed_output_is_the_next_jobs_input(hadoop, codec, suffix, decompress):
    flags = "-D mapred.output.compress=true -mapper cat "
    if codec:
        flags += f"-D mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec}"
    assert decompress(hadoop.parts(flags, b"k\tv\n")[f"part-00000.{suffix}"]) == b"k\tv\n"
    assert hadoop(f"-input {hadoop.output} -mapper cat -reducer NONE") == b"k\tv\n"


async def test_a_job_built_in_python_can_be_compared_and_chained(hadoop, streaming_engine):
    hadoop.script("sum", SUM)
    Path("birds.txt").write_bytes(BIRDS * 200)
    mapper = r"""awk -F. '{ print $1 "\t1" }'"""
    job = amr.streaming.job(mapper=mapper, combiner="sum", reducer="sum")
    table = await amr.compare(job, "birds.txt", combine=["off", "task"], engine=streaming_engine)
    assert [row["reports"][0]["counters"]["shuffle_records"] for row in table.rows] == [600, 2]

    swap = amr.streaming.job(mapper=r"""awk '{ print $2 "\t" $1 }'""")
    result = await streaming_engine.run(job.then(swap), BIRDS.decode().splitlines(), reducers=1)
    assert result.pairs == [(b"1", b"larks"), (b"2", b"owls")]
    inline = await amr.testing.InlineEngine().run(job, "birds.txt")
    assert inline.to_dict() == {b"owls": b"400", b"larks": b"200"}
