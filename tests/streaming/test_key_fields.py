"""Key specifications, against Hadoop's figures and a key-at-a-time statement of its rules."""

import re
from fractions import Fraction
from functools import cmp_to_key

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr.streaming.key_fields import KeyFields, KeyOrder, Spec
from amr.streaming.properties import Properties
from amr.streaming.wire import Wire

SEPARATOR = "map.output.key.field.separator"
COUNTS = (2, 3, 4, 7, 10)
FOUR = "abc\tdef\tpqr\txyz"


def order_of(options, separator):
    return KeyOrder(KeyFields.of(Properties({"options": options, SEPARATOR: separator}), "options"))


def in_order(order, keys):
    return order.decode(sorted(order.encode(keys).to_pylist())).to_pylist()


def placement(properties):
    return amr.streaming.job(
        partitioner="KeyFieldBasedPartitioner", properties=properties
    ).partition


@pytest.mark.parametrize(
    ("key", "options", "java_hash"),
    [
        ("abc\tdef\txyz", "-k2,2", 99333),
        ("abc\tdef\txyz", "-k 2", 1542185589),
        ("abc\tdef\txyz", "-k2,5", 1542185589),
        ("abc\tdef\txyz", "-k10", 0),
        ("abc\tdef\txyz", "", 1209167022),
        (FOUR, "-k2,2 -k4,4", -1335618700),
        (FOUR, "-k2,2 -k30,21 -k4,4 -k5", -1335618700),
        (FOUR, "-k1,2", -1209003330),
        (FOUR, "-k1,1 -k2,2", -1424385949),
        ("abc\tdef", "-k1.2,1.3", 3137),
        ("hello", "-k1,1", 99162322),
        ("é", "-k1,1", -1978),
        ("é", "", 233),
        ("😀", "", 31 * 0xD83D + 0xDE00),
        ("", "-k1,10", 0),
        ("11.11.4.1", "-k1,2", 46758062),
        ("11.14.2.3", "-k1,2", 46758065),
        ("\udcff", "-k1,1", (-17 * 31 - 65) * 31 - 67),
    ],
)
def test_keys_are_placed_by_hadoops_hash(key, options, java_hash):
    separator = "." if "." in key else "\t"
    place = placement({"mapred.text.key.partitioner.options": options, SEPARATOR: separator})
    key = key.encode(errors="surrogateescape")
    assert [place(key, n) for n in COUNTS] == [(java_hash & 0x7FFFFFFF) % n for n in COUNTS]


def test_the_legacy_count_of_fields_wins():
    options = {"mapreduce.partition.keypartitioner.options": "-k4,4"}
    place = placement(options | {"num.key.fields.for.partition": 2})
    assert [place(FOUR.encode(), n) for n in COUNTS] == [0, 2, 2, 6, 8]


def test_a_comparator_does_not_move_keys():
    properties = {
        "mapred.output.key.comparator.class": "KeyFieldBasedComparator",
        "mapred.text.key.comparator.options": "-nr",
    }
    job = amr.streaming.job(properties=properties)
    key = job.map.order.encode([b"hadoop"])[0].as_py()
    assert [job.partition(key, n) for n in COUNTS] == [0, 1, 2, 4, 8]


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ("-k1,1n", ["-120", "-13", "-1.5", "-1.25", "0", "0.07", "0.1", "07", "7", "7.5", "12"]),
        ("-nr", ["1" + "0" * 40, "9" * 40, "31.9", "31.10", "x", "-2"]),
        ("-k2.2,2n", ["a -31", "b -204"]),
        ("-k1.2,1.3n -k2,2nr", ["904 1", "1051 8.9", "0059 8.10"]),
        ("-k2,2", ["z", "y  b", "x 010", "w 02"]),
        ("-k2,2r", ["a ab", "b a", "c"]),
        ("-k2.2,2", ["z  b", "y a b"]),
        ("-k2", ["z a b", "y a c"]),
        ("-r -k1,1 -k2,2n", ["b 2", "b 10", "a 1"]),
        ("-k1,1n -k2,2", ["-0.0 a", "0 b", "+5 c", "1e3 a", "2 a"]),
        ("-k1,1 -rn", ["10", "9"]),
    ],
)
def test_keys_are_ordered_as_in_hadoop(options, keys):
    keys = [key.encode() for key in keys]
    assert in_order(order_of(options, " "), keys[::-1]) == keys


@pytest.mark.parametrize("options", ["-k0,1", "-k1.0", "-kx", "-k2,2g", "-k"])
def test_a_malformed_spec_is_refused(options):
    with pytest.raises(amr.UsageError, match="is not like -k2,2"):
        order_of(options, " ")


def texts(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=9).map(b"".join)


def plain_rank(key, spec, separator):
    fields = key.split(separator)
    starts = [sum(len(f) + len(separator) for f in fields[:n]) for n in range(len(fields))]
    if spec.field > len(fields) or (start := starts[spec.field - 1] + spec.character - 1) >= len(
        key
    ):
        return ()
    end = len(key)
    if 0 < spec.end_field <= len(fields):
        end = starts[spec.end_field - 1] + (spec.end_character or len(fields[spec.end_field - 1]))
    if "n" not in spec.flags:
        return min(end - start, 0), key[start:end]
    sign, whole, part = re.match(r"(-?)(\d*)(\.\d*)?", key[start:end].decode("latin-1")).groups("")
    number = Fraction(f"{sign}0{whole}{part or '.'}0")
    return number, not (number > 0 and whole.startswith("0") and not part)


@given(
    st.lists(texts(b":", b":", b"-", b".", b"0", b"1", b"9", b"\0", b"\1", b"\xff"), min_size=1),
    st.lists(
        st.builds(
            lambda field, character, end, flags: Spec(field, character, *end, flags),
            st.integers(1, 3),
            st.integers(1, 2),
            st.just((0, 0)) | st.tuples(st.integers(1, 3), st.integers(0, 3)),
            st.sampled_from(["", "n", "r", "nr"]),
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([b":", b"::"]),
)
def test_sort_keys_agree_with_comparing_one_by_one(keys, specs, separator):
    def compare(a, b):
        for spec in specs:
            left, right = (plain_rank(key, spec, separator) for key in (a, b))
            if left != right:
                return -1 if (left < right) != ("r" in spec.flags) else 1
        return 0

    ordered = in_order(KeyOrder(KeyFields(tuple(specs), separator)), keys)
    assert sorted(ordered) == sorted(keys)
    assert ordered == sorted(ordered, key=cmp_to_key(compare))


@given(
    st.lists(texts(b"\t", b"<", b">", b"a", b"\xff", b"\r", b"\n", b"\0")).map(b"".join),
    st.sampled_from([b"\t", b"<<", b"<>", b"\xff"]),
    st.integers(1, 3),
)
def test_lines_are_cut_at_the_nth_separator(data, separator, count):
    lines = [line.split(separator) for line in data.splitlines()]
    expected = [(separator.join(line[:count]), separator.join(line[count:])) for line in lines]
    assert list(Wire(separator, count).read(data)) == expected
