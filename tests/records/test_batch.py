import os
import random
from datetime import UTC, datetime, timedelta, timezone
from itertools import combinations, pairwise

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amr.records.batch import Batch
from amr.records.frames import DamagedSegment, FrameFile, Header, seal, unseal
from amr.records.grouping import group, in_key_order, sort
from amr.records.keys.numbering import number_distinct
from amr.records.keys.ordering import sort_order
from amr.records.segment import decode_batch, encode_batch
from amr.records.values.columns import Values
from tests.support import strategies as some

value_lists = some.columns(some.VALUE_KINDS, min_size=1, max_size=12)


@given(st.lists(value_lists, min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_values_come_back_with_their_types(parts, level):
    batch = Batch.concat([Batch.of(list(range(len(part))), Values.of(part)) for part in parts])
    blocks = [decode_batch(encode_batch(block, level)) for block in batch.blocks(150)]
    got = [value for block in blocks for value in block.values.to_list()]
    assert repr(got) == repr([value for part in parts for value in part])


def test_a_zone_keeps_its_name():
    zones = [UTC, timezone(timedelta(0), "Z"), timezone(timedelta(hours=1), "CET")]
    parts = [[datetime(2020, 1, 1, tzinfo=zone)] * 20 for zone in zones]
    parts.append(parts[0] + parts[1])
    for chosen in combinations(parts, 2):
        batch = Batch.concat([Batch.of(part, Values.of(part)) for part in chosen])
        assert (
            repr(batch.values.to_list()) == repr(batch.user_keys()) == repr(chosen[0] + chosen[1])
        )


@pytest.mark.parametrize("seed", range(40))
def test_sort_is_stable_and_finds_every_group(seed):
    rng = random.Random(seed)
    alphabet = rng.choice([b"\0", b"\0\1", b"ab", b"0123456789", bytes(range(256))])
    prefixes = [bytes(rng.choices(alphabet, k=rng.choice([0, 3, 9, 60]))) for _ in range(3)]
    longest = rng.choice([1, 5, 12, 40])
    pool = [
        rng.choice(prefixes) + bytes(rng.choices(alphabet, k=rng.randint(0, longest)))
        for _ in range(rng.choice([1, 30, 3000]))
    ]
    keys = rng.choices(pool, k=3000)
    order, first = sort_order(pa.array([b"x", *keys], pa.large_binary())[1:])
    assert order.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    ordered = sorted(keys)
    assert first.tolist() == [i == 0 or key != ordered[i - 1] for i, key in enumerate(ordered)]


@given(st.permutations([1.0, True, 1, 2.0, 2.0, False, -0.0] * 2))
def test_the_key_that_stands_for_a_group_ignores_arrival_order(keys):
    batch = Batch.of(list(keys), Values.of([0] * len(keys)))
    for grouped in (sort(batch), sort(group([batch]).arranged())):
        assert repr(grouped.user_keys()) == "[False, 1, 2.0]"


def test_a_cut_or_changed_frame_is_never_read():
    frame = seal(Header(1, 2, 3, 4), b"body")
    assert unseal(frame) == (Header(1, 2, 3, 4), b"body")
    for place in range(len(frame)):
        changed = frame[:place] + bytes([frame[place] ^ 1]) + frame[place + 1 :]
        for bad in (frame[:place], changed):
            with pytest.raises(DamagedSegment):
                unseal(bad)


def test_replay_cuts_a_torn_tail(tmp_path):
    whole, torn = seal(Header(sequence=0), b"a"), seal(Header(sequence=1), b"b")
    for cut in range(len(torn)):
        (tmp_path / "inbox").write_bytes(whole + torn[:cut])
        descriptor = os.open(tmp_path / "inbox", os.O_RDWR)
        frames = FrameFile(descriptor)
        assert [header.sequence for header, _ in frames.replay()] == [0]
        frames.append(torn)
        os.close(descriptor)
        assert (tmp_path / "inbox").read_bytes() == whole + torn


@pytest.mark.parametrize("longest", [3, 7, 8, 16, 31, 60])
def test_numbering_tells_every_key_apart(longest):
    rng = random.Random(longest)
    pool = [bytes(rng.choices(b"\0\1\x08a", k=rng.randint(0, longest))) for _ in range(20_000)]
    pool += [key + b"\0" * extra for key in pool[:300] for extra in (1, 8, 256)]
    keys = rng.choices(pool, k=50_000)
    column = pa.array([b"x", *keys], pa.large_binary())
    distinct, codes = number_distinct(
        [column[start:stop] for start, stop in pairwise([1, 2, 2, 500, 9000, 9001, None])]
    )
    assert len(distinct) == len(set(keys))
    assert distinct.take(codes).to_pylist() == keys


@pytest.mark.parametrize("keys", [40, 400_000])
def test_many_tables_come_out_in_key_order_with_their_values_in_theirs(keys):
    rng, expected, parts = random.Random(keys), {}, []
    for start in range(0, 150_000, 50_000):
        names = [f"k{rng.randrange(keys)}" for _ in range(50_000)]
        for value, name in enumerate(names, start):
            expected.setdefault(name, []).append(value)
        parts.append(Batch.of(names, Values.of(list(range(start, start + 50_000)))))
    found = in_key_order(parts)
    assert [(k, list(v)) for k, v in zip(*found.groups(), strict=True)] == sorted(expected.items())
    assert found.row_weights.tolist() == found.row_sizes.tolist()
