"""Tells apart the two sides of a join, whose values are `(is_left, pickled record)`."""

from dataclasses import replace

import numpy as np

from amr.records.arrays import Numbers, bounds_of
from amr.records.batch import Batch


def are_left(batch: Batch) -> Numbers:
    """Return 1 for each left record, and 0 for each right one."""
    flags: Numbers = batch.values.arrays[0].to_numpy(zero_copy_only=False).astype(np.int64)
    return flags


def one_side(batch: Batch, is_left: bool) -> Batch:
    """Return every row with the values of one side alone, which may be none."""
    chosen = are_left(batch) if is_left else 1 - are_left(batch)
    sizes = np.diff(bounds_of(chosen)[batch.bounds])
    values = batch.values.take(np.flatnonzero(chosen))
    return replace(batch, values=values, sizes=sizes, weights=None)
