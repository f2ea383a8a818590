"""The broadcast join: every mapper gets the whole right side, and nothing is shuffled.

The driver reads the right side into compressed blocks, which travel with the job. A worker makes a
table of them once, and looks up each left record. If the table would not fit in `memory`, the
blocks come in several portions, and each window of left records meets one portion after another.

The right side's splits are still mapped, and emit nothing. So each of its records is counted, or
reported as bad, exactly once.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import zstandard

from amr.jobs.join.keys import Keyed, Keys, near
from amr.model.columns import Pairs
from amr.model.context import Context, Scope, beat, current_scope, entered
from amr.model.copies import ATOMS, copy_of, rough_size
from amr.model.job import BlockMapper
from amr.model.stores import Chunk, Split
from amr.records.pickling import pack, pack_input, unpack
from amr.tasks.failures import USER_FAILURES, blamed, blaming
from amr.tasks.stage import Stage

Portion = list[bytes]
"""Blocks of right records, as many as make a table that fits in memory."""
Match = tuple[Callable[[], object], int]
"""A right record: the function that makes a copy of it, and its size."""
Table = dict[bytes, list[Match]]

_BYTES_PER_RECORD = 250
_BYTES_PER_PICKLED_BYTE = 5
"""With the above, about what records take as Python objects."""
_OUTPUT_BLOCK_BYTES = 1 << 20
_NO_MATCH: list[Match] = [(lambda: None, _BYTES_PER_RECORD)]


def read_right(stage: Stage, splits: Sequence[Split], must_fit: bool) -> list[Portion] | None:
    """Return the right side's records, or None if they are too large to broadcast.

    With `must_fit`, more than one portion is too large.
    """
    options, level = stage.options, stage.options.zstd_level
    portions: list[Portion] = [[]]
    table_bytes = held_bytes = 0
    for split in splits:
        task = Context(options.params, split.path, "map-0", 1)
        doing = f"reading {split.path or 'the input'} failed"
        with entered(Scope(task, may_skip=options.skip_bad_records)), blaming(doing):
            for chunk in blamed(partial(stage.source.chunks, split), doing):
                block = pack_input([record for _, record in chunk.records])
                size = _BYTES_PER_PICKLED_BYTE * len(block) + _BYTES_PER_RECORD * len(chunk.records)
                if portions[-1] and table_bytes + size > options.memory_bytes // 2:
                    portions.append([])
                    table_bytes = 0
                portions[-1].append(block if level is None else zstandard.compress(block, level))
                table_bytes += size
                held_bytes += len(portions[-1][-1])
                if held_bytes > options.memory_bytes // 4 or (must_fit and portions[1:]):
                    return None
    return portions


@dataclass
class _Window:
    """Left records that wait to meet the right side."""

    keys: list[object] = field(default_factory=list)
    records: list[object] = field(default_factory=list)
    canonical: list[bytes] = field(default_factory=list)
    size_bytes: int = 0


@dataclass
class BroadcastMap(BlockMapper):
    """Joins each left record with the right side, which it carries."""

    keys: Keys
    keeps_left: bool
    portions: list[Portion] = field(repr=False)
    is_compressed: bool
    window_bytes: int
    _only_table: Table | None = field(default=None, repr=False)

    is_columnar = False

    def map_split(self, batches: Iterator[Chunk]) -> Iterator[Pairs]:
        """Yield the joined pairs of one split."""
        window = _Window()
        for chunk in batches:
            sides, place = self.keys.of(chunk), partial(near, chunk)
            _canonical(sides["right"].keys, place)
            left = sides["left"]
            window.keys += left.keys
            window.records += left.records
            window.canonical += _canonical(left.keys, place)
            if self.portions[1:]:
                window.size_bytes += rough_size(left.records) + _BYTES_PER_RECORD * len(left.keys)
            if not self.portions[1:] or window.size_bytes >= self.window_bytes:
                yield from self._join(window)
                window = _Window()
        yield from self._join(window)

    def _join(self, window: _Window) -> Iterator[Pairs]:
        keys: list[object] = []
        values: list[object] = []
        size_bytes, last = 0, len(self.portions) - 1
        is_matched = bytearray(len(window.keys))
        for number in range(len(self.portions) if window.keys else 0):
            found = map(self._table(number).get, window.canonical)
            for row, (key, left, matches) in enumerate(
                zip(window.keys, window.records, found, strict=True)
            ):
                if matches is None:
                    if number < last or is_matched[row] or not self.keeps_left:
                        continue
                    matches = _NO_MATCH
                is_matched[row] = True
                # Each pair has records of its own, so that a later job may change them.
                left_bytes = len(pack(left)) if last or len(matches) > 1 else 0
                for copy_right, right_bytes in matches:
                    keys.append(key)
                    values.append((copy_of(left) if left_bytes else left, copy_right()))
                    size_bytes += left_bytes + right_bytes
                    if size_bytes > _OUTPUT_BLOCK_BYTES:
                        beat()
                        yield Pairs(keys, values)
                        keys, values, size_bytes = [], [], 0
            del found  # It holds the table, which must go before the next is made.
        yield Pairs(keys, values)

    def _table(self, number: int) -> Table:
        if self._only_table is not None:
            return self._only_table
        table: Table = {}
        for block in self.portions[number]:
            right = self._keyed(
                unpack(zstandard.decompress(block) if self.is_compressed else block)
            )
            canonical = _canonical(right.keys, lambda: "the right side")
            for key, record in zip(canonical, right.records, strict=True):
                table.setdefault(key, []).append(_match(record))
        if len(self.portions) == 1:
            self._only_table = table
        return table

    def _keyed(self, records: list[object]) -> Keyed:
        """Find the keys without counting. A record's own map task reports one that fails."""
        keyed, key_of = Keyed([], []), self.keys.function("right")
        task = current_scope()
        assert task is not None
        with entered(Scope(task.context, task.pulse)):
            for record in records:
                try:
                    keyed.keys.append(key_of(record))
                except USER_FAILURES:
                    continue
                keyed.records.append(record)
                task.pulse.beats += 1
        return keyed


def _match(record: object) -> Match:
    packed = pack(record)
    if type(record) is dict and ATOMS.issuperset(map(type, record.values())):
        return record.copy, len(packed) + _BYTES_PER_RECORD
    return partial(unpack, packed), len(packed) + _BYTES_PER_RECORD


def _canonical(keys: list[object], place: Callable[[], str]) -> list[bytes]:
    """Return keys in the form that a shuffle compares, so that every strategy matches alike."""
    from amr.records.values.columns import repeated
    from amr.tasks.map.encoding import batch_of

    encoded: list[bytes] = batch_of(Pairs(keys, repeated(None, len(keys))), place).keys.to_pylist()
    return encoded
