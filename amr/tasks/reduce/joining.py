"""The reduce side of `amr.join`: pairs each key's left records with its right ones.

A value is `(is_left, pickled record)`, so both sides fit the same two columns whatever they hold.
The pairs are numbered, and made a stretch at a time, since a key can have far more pairs than
records. Each pair unpickles its own copies. A key too large for memory is joined page by page.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from amr.model.columns import Pairs, as_list
from amr.model.context import beat
from amr.records.arrays import Numbers, bounds_of, lengths_of, take
from amr.records.batch import Batch
from amr.records.pickling import unpack
from amr.tasks.failures import blaming
from amr.tasks.reduce.paging import LargeGroup
from amr.tasks.reduce.spill import SpillFile
from amr.tasks.shuffle.sides import are_left, one_side
from amr.tasks.stage import Stage

_MOST_PAIRS = 4096


def joined(stage: Stage, keeps_left: bool, whole: Batch | LargeGroup) -> Iterator[Pairs]:
    """Yield the pairs of whole groups. With `keeps_left`, a lone left record pairs with None."""
    if isinstance(whole, Batch):
        yield from _product(stage, keeps_left, one_side(whole, True), one_side(whole, False))
        return
    file = SpillFile(stage.scratch)
    places = file.write(one_side(page, False) for page in whole.pages() if not are_left(page).all())
    for page in whole.pages():
        left = one_side(page, True)
        if not places:
            yield from _product(stage, keeps_left, left, one_side(page, False))
        for place in places if left.records else ():
            yield from _product(stage, False, left, file.read(place))


def _product(stage: Stage, keeps_left: bool, left: Batch, right: Batch) -> Iterator[Pairs]:
    """Join two batches whose rows have the same keys."""
    row_of = np.repeat(np.arange(len(left)), left.row_sizes)
    matches = right.row_sizes[row_of]
    firsts = bounds_of(np.maximum(matches, int(keeps_left)))
    pair_bytes = sum(lengths_of(b.values.arrays[1]).max(initial=1) for b in (left, right))
    step = min(max(4 * stage.block_bytes // pair_bytes, 1), _MOST_PAIRS)
    for start in range(0, firsts[-1], step):
        beat()
        pairs = np.arange(start, min(start + step, firsts[-1]))
        lefts = firsts.searchsorted(pairs, "right") - 1
        rows, has_match = row_of[lefts], matches[lefts] > 0
        rights = _records(right, (right.bounds[rows] + pairs - firsts[lefts])[has_match])
        if not has_match.all():
            found = iter(rights)
            rights = [next(found) if has else None for has in has_match.tolist()]
        originals = None if left.originals is None else take(left.originals, rows)
        keys = replace(left, keys=take(left.keys, rows), originals=originals).user_keys()
        yield Pairs(keys, list(zip(_records(left, lefts), rights, strict=True)))


def _records(side: Batch, positions: Numbers) -> list[object]:
    with blaming("reduce could not load a record"):
        return list(map(unpack, as_list(take(side.values.arrays[1], positions))))
