"""Draws a table in the driver, through Arrow's stream interface, into scratch files.

A stream does not say how long it is. So a few megabytes are read ahead: a table that ends within
them is shared between the mappers as a list is, and a longer one is cut by bytes as it is needed.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from amr.engine.input.iterables import Spooler
from amr.engine.input.shares import Shares
from amr.formats.rows import refuse_repeats
from amr.formats.tables.source import blocks_of, encoded
from amr.model.errors import InputError, raising_as
from amr.model.stores import Split

if TYPE_CHECKING:
    import pyarrow as pa

TABLE_SPLIT_BYTES = 4 << 20
_MOST_AHEAD_BYTES = 64 << 20


def is_table(given: object) -> bool:
    """Whether this is a table. A single column has the same interface, and is an iterable."""
    kind = type(given)  # On an instance, any name may be that of a column.
    is_column = hasattr(kind, "dtype") or hasattr(kind, "num_chunks")
    return hasattr(kind, "__arrow_c_stream__") and not is_column


def whole_table(table: object) -> pa.Table:
    """Read a table that may be a stream into one that can be read many times."""
    with raising_as(InputError, "Reading the table"):
        return _reader(table).read_all()


def table_splits(table: object, spooler: Spooler, shares: Shares) -> Iterator[Split]:
    """Yield the splits of a table, reading only as far as each needs."""
    with spooler.drawing(), _reader(table) as reader:
        refuse_repeats(reader.schema.names, "The table", "Rename one of them.")
        blocks = chain.from_iterable(map(blocks_of, reader))
        goal_bytes = min(2 * shares.mappers * TABLE_SPLIT_BYTES, _MOST_AHEAD_BYTES)
        ahead, is_all = _read_ahead(blocks, goal_bytes, spooler.waits_until_s)
        counts = shares.counts(sum(map(len, ahead))) if is_all else []
        due_s = spooler.waits_until_s
        for block, ends_share in _cut_at(chain(ahead, blocks), counts):
            spooler.append(encoded(block), len(block))
            if ends_share or spooler.full or time.monotonic() > due_s:
                yield spooler.cut()
                due_s = spooler.waits_until_s
    if (last := spooler.cut()).size_bytes:
        yield last


def _reader(table: object) -> pa.RecordBatchReader:
    import pyarrow as pa

    try:
        return pa.RecordBatchReader.from_stream(table)
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(
            f"The {type(table).__name__} has a column that Arrow cannot hold: {error}.\n"
            "Give a column of mixed types one type, and cast integers of over 64 bits to decimals. "
            'Or give the rows, as in frame.to_dict("records") or frame.iter_rows(named=True).'
        ) from error
    except Exception as error:
        raise InputError(f"Reading the table raised {type(error).__name__}: {error}") from error


def _read_ahead(
    blocks: Iterator[pa.RecordBatch], goal_bytes: int, due_s: float
) -> tuple[list[pa.RecordBatch], bool]:
    """Return the first blocks, and whether they are all."""
    ahead, size_bytes = [], 0
    for block in blocks:
        ahead.append(block)
        size_bytes += block.nbytes
        if size_bytes > goal_bytes or time.monotonic() > due_s:
            return ahead, False
    return ahead, True


def _cut_at(
    blocks: Iterator[pa.RecordBatch], counts: list[int]
) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Yield the blocks, cut after each count of rows, and whether each ends one of the counts."""
    left = counts[::-1]
    for block in blocks:
        while left and len(block) >= left[-1]:
            yield block.slice(0, left[-1]), True
            block = block.slice(left.pop())
        if left:
            left[-1] -= len(block)
        if len(block):
            yield block, False
