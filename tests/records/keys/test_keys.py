import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import combinations
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amr.model.columns import as_list
from amr.records.keys.canonical import BadKey, encode_key
from amr.records.keys.decoding import decode_keys
from amr.records.keys.encoding import canonical_keys, encode_keys
from amr.records.keys.originals import decode_key, original_of
from tests.support import strategies as some


@given(some.columns(some.ORDERED_KINDS, min_size=2, max_size=12))
def test_bytes_sort_as_keys_do(keys):
    for a, b in combinations(keys, 2):
        assert (encode_key(a) < encode_key(b), encode_key(a) == encode_key(b)) == (a < b, a == b)


@given(st.lists(some.keys, max_size=12))
def test_groups_are_those_of_a_dict(keys):
    assert len(set(map(encode_key, keys))) == len(set(keys))


@given(
    some.columns([*some.ORDERED_KINDS, *some.SHAPED_KINDS, some.keys], min_size=1, max_size=12),
    st.sampled_from([3, 70]),
)
@settings(max_examples=600)
def test_columns_match_the_definition_and_come_back_exactly(keys, repeats):
    keys = keys * repeats
    encoded, originals = encode_keys(keys)
    assert encoded.to_pylist() == [encode_key(key) for key in keys]
    assert canonical_keys(keys) == encoded
    expected = list(map(original_of, keys))
    assert (originals.to_pylist() if originals else [b""] * len(keys)) == expected
    assert repr(as_list(decode_keys(encoded, originals))) == repr(keys)
    assert repr([decode_key(encode_key(key), original_of(key)) for key in keys]) == repr(keys)


@pytest.mark.parametrize(
    "items", [[1, None, -(2**63), 2**63 - 1], [0.5, None, 2.0, math.nan], [True, None], ["", None]]
)
def test_arrays_with_nulls(items):
    items = items * 5
    array = pa.array(items, pa.large_string() if items[0] == "" else None)
    encoded, originals = encode_keys(array)
    assert encoded.to_pylist() == [encode_key(item) for item in items]
    assert repr(as_list(decode_keys(encoded, originals))) == repr(items)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (math.nan, -math.nan),
        (Decimal("NaN"), np.float32("nan")),
        (np.int64(8), 8),
        (np.True_, 1.0),
        (np.str_("a"), "a"),
        (np.datetime64("2020-01-02T03:04:05", "ns"), datetime(2020, 1, 2, 3, 4, 5)),
        (Decimal("1e400"), 10**400),
    ],
)
def test_one_key(a, b):
    assert encode_key(a) == encode_key(b)


def test_mixed_types_have_the_documented_order():
    ordered = [
        "z",
        None,
        -1,
        2.5,
        math.nan,
        b"",
        datetime.min,
        some.Colour.RED,
        (),
        some.Place(1, 1),
        UUID(int=0),
    ]
    assert sorted(ordered[::2] + ordered[1::2], key=encode_key) == ordered


def test_deep_nesting_is_refused():
    key = ()
    for _ in range(5000):
        key = (key,)
    with pytest.raises(BadKey, match="nested 100 deep"):
        encode_keys([key] * 20)


def test_a_uuid_is_not_its_bytes_and_keeps_what_it_knows_of_itself():
    safe = UUID(int=7, is_safe=SafeUUID.safe)
    assert len({encode_key(key) for key in (safe, UUID(int=7), safe.bytes, str(safe), 7)}) == 4
    assert {key.is_safe for key in decode_keys(*encode_keys([safe] * 20))} == {SafeUUID.safe}


@pytest.mark.parametrize("library", ["datetime", "pandas"])
def test_the_hour_that_comes_twice_is_two_hours(library):
    instants = [
        datetime(2024, 10, 27, tzinfo=UTC) + timedelta(minutes=30 * n) for n in range(-1, 5)
    ]
    local = [instant.astimezone(ZoneInfo("Europe/Berlin")) for instant in instants]
    if library == "pandas":
        local = list(map(pytest.importorskip("pandas").Timestamp, local))
    encoded, originals = encode_keys(local * 20)
    assert encoded.to_pylist() == list(map(encode_key, instants)) * 20
    decoded = as_list(decode_keys(encoded, originals))
    assert [key.isoformat() for key in decoded] == [key.isoformat() for key in local] * 20


def test_a_time_that_the_clocks_skipped_equals_only_itself():
    skipped = datetime(2024, 3, 31, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    keys = [skipped, skipped.replace(fold=1), skipped.replace(hour=3), skipped.replace(hour=1)]
    assert len(set(map(encode_key, keys))) == len(set(keys)) == 3
