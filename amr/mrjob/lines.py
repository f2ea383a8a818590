"""Blocks of the lines that mrjob's tasks read and write, and how they are sorted.

A block is a `Chunk`, whose records are lines without their LF, or `Pairs` of two Arrow columns:
each line up to its first tab, and the rest of it with that tab. The first can become the second and
back, so a block stays in the form in which it was made until the other one is needed.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from amr.formats.text.spelling import plain_texts
from amr.model.columns import Pairs
from amr.model.context import beat
from amr.model.stores import Chunk
from amr.records.arrays import BINARY, join, take
from amr.records.keys.ordering import ranked, stable_order

Block = Chunk | Pairs

_MARKS = {False: b"\n0", True: b"\n1"}
"""The values of marks, which stages.py explains. No real line holds an LF."""
_BYTES_PER_LINE = 48
"""The memory that sorting a line takes, beside its text."""
_SORTED_BLOCK_BYTES = 1 << 20


def as_list(block: Block) -> list[bytes]:
    """Return whole lines."""
    lines: list[bytes] = block.records if isinstance(block, Chunk) else as_array(block).to_pylist()
    return lines


def as_array(block: Block) -> pa.Array:
    """Return whole lines as a column."""
    if isinstance(block, Chunk):
        return pa.array(block.records, BINARY)
    return join(block.keys, block.values)


def as_columns(block: Block) -> Pairs:
    """Return the keys, and the rest of each line."""
    if isinstance(block, Pairs):
        return block
    keys = [line.partition(b"\t")[0] for line in block.records]
    rests = list(map(bytes.removeprefix, block.records, keys))
    return Pairs(pa.array(keys, BINARY), pa.array(rests, BINARY))


def from_records(chunk: Chunk) -> Pairs:
    """Return the pairs that the job before handed over."""
    return Pairs([key for key, _ in chunk.records], [rest for _, rest in chunk.records])


def mark(has_output: bool) -> Pairs:
    """Return a pair that is no line, and says whether a task had output."""
    return Pairs(pa.array([b""], BINARY), pa.array([_MARKS[has_output]], BINARY))


def without_marks(blocks: Iterable[Pairs], marks: set[bool]) -> Iterator[Pairs]:
    """Yield the engine's blocks as columns of lines, and add their marks to `marks`."""
    for block in blocks:
        keys, rests = plain_texts(block.keys), plain_texts(block.values)
        is_mark = pc.starts_with(rests, "\n")
        if is_mark.true_count:
            marks.update(rest == _MARKS[True] for rest in rests.filter(is_mark).to_pylist())
            keys, rests = keys.filter(pc.invert(is_mark)), rests.filter(pc.invert(is_mark))
        if len(keys):
            yield Pairs(keys, rests)


def sorted_runs(
    blocks: Iterable[Block], by_values: bool, limit_bytes: int
) -> Iterator[Iterator[Pairs]]:
    """Yield at least one run of sorted blocks. Another starts where one would pass the limit."""
    held: list[Pairs] = []
    size_bytes = 0
    for block in map(as_columns, blocks):
        if size_bytes > limit_bytes:
            yield _sorted(held, by_values)
            held, size_bytes = [], 0
        held.append(block)
        size_bytes += block.keys.nbytes + block.values.nbytes + _BYTES_PER_LINE * len(block)
    yield _sorted(held, by_values)


def _sorted(blocks: list[Pairs], by_values: bool) -> Iterator[Pairs]:
    """Sort by key, stably or else by value too. This empties `blocks`."""
    if not any(map(len, blocks)):
        return
    keys = pa.concat_arrays([block.keys for block in blocks])
    rests = pa.concat_arrays([block.values for block in blocks])
    blocks.clear()
    count = max(1, len(keys) * _SORTED_BLOCK_BYTES // (keys.nbytes + rests.nbytes))
    (keys, key_ranks), (rests, rest_ranks) = ranked(keys), ranked(rests)
    if by_values and len(rests) > 1:
        order = stable_order(rest_ranks)
        order = order[stable_order(key_ranks[order])]
    else:
        order = stable_order(key_ranks)
    for start in range(0, len(order), count):
        beat()
        rows = order[start : start + count]
        yield Pairs(take(keys, key_ranks[rows]), take(rests, rest_ranks[rows]))
