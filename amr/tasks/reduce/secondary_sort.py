"""`order_by`: each value's rank is appended to its key while the sorter works."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow.compute as pc

from amr.model.columns import as_list
from amr.model.errors import TaskError
from amr.records.arrays import join
from amr.records.batch import Batch
from amr.records.grouping import merge_neighbours
from amr.records.keys.canonical import BadKey
from amr.records.keys.decoding import unescaped
from amr.records.keys.encoding import canonical_keys, escaped
from amr.tasks.failures import blaming, short


def with_ranks(batch: Batch, order_by: Callable[[object], object]) -> Batch:
    """Return a row for each value, whose key sorts by the key and then by `order_by(value)`."""
    ranks: list[object] = []

    def doing() -> str:
        return f"order_by failed at key {short(as_list(batch.expanded().user_keys())[len(ranks)])}"

    with blaming(doing):
        for value in batch.values.to_list():
            ranks.append(order_by(value))
    try:
        suffixes = canonical_keys(ranks)
    except BadKey as error:
        raise TaskError(f"order_by returned the sort key {error}").at("order_by") from None
    rows = replace(batch, keys=escaped(batch.keys)).expanded()
    return replace(rows, keys=join(rows.keys, b"\0", suffixes))


def without_ranks(block: Batch) -> Batch:
    """Undo `with_ranks` on a sorted block."""
    keys = pc.list_element(pc.split_pattern(block.keys, b"\0", max_splits=1), 0)
    grouped = merge_neighbours(replace(block, keys=keys))
    return replace(grouped, keys=unescaped(grouped.keys))
