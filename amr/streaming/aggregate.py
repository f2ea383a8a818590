"""`-reducer aggregate`: from the mapper's `Type:id<TAB>value` lines to `id<TAB>result`."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from itertools import chain, groupby, islice
from operator import add, itemgetter

from amr.formats.text.spelling import holds_any, plain_texts
from amr.model.columns import Pairs
from amr.model.errors import TaskError
from amr.model.job import BlockReducer

_PAIRS_PER_BLOCK = 1 << 14
_MOST_SAFE_DIGITS = 12
"""A block of numbers this short cannot overflow 64 bits."""

_Values = Iterable[bytes]


@dataclass(frozen=True)
class _Kind:
    """One aggregator. `merge` is its combiner, and `report` turns merged values into the result."""

    merge: Callable[[_Values], list[bytes]]
    report: Callable[[list[bytes]], bytes] = itemgetter(0)


def java_double(number: float) -> bytes:
    """Spell a float as Java does."""
    if not math.isfinite(number):
        return repr(number).replace("nan", "NaN").replace("inf", "Infinity").encode()
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    digits, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}".encode()


def _java_sum(numbers: Iterable[float]) -> float:
    """Add from left to right, as Java does. Since Python 3.12, `sum` corrects for rounding."""
    return reduce(add, numbers, 0.0)


def _tally(values: _Values) -> list[bytes]:
    counts: Counter[bytes] = Counter()
    for value in values:
        item, tab, count = value.rpartition(b"\t")
        counts[item if tab else value] += int(count) if tab else 1
    return [b"%s\t%d" % entry for entry in counts.items()]


def _histogram(tallies: list[bytes]) -> bytes:
    counts = sorted(int(tally.rpartition(b"\t")[2]) for tally in tallies)
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(_java_sum((n - mean) * (n - mean) for n in counts) / len(counts))
    whole = len(counts), counts[0], statistics.median_high(counts), counts[-1]
    return b"%d\t%d\t%d\t%d\t%s\t%s" % (*whole, java_double(mean), java_double(deviation))


_KINDS = {
    "LongValueSum": _Kind(lambda values: [b"%d" % sum(map(int, values))]),
    "LongValueMax": _Kind(lambda values: [b"%d" % max(map(int, values))]),
    "LongValueMin": _Kind(lambda values: [b"%d" % min(map(int, values))]),
    "DoubleValueSum": _Kind(lambda values: [java_double(_java_sum(map(float, values)))]),
    "StringValueMax": _Kind(lambda values: [max(values)]),
    "StringValueMin": _Kind(lambda values: [min(values)]),
    "UniqValueCount": _Kind(lambda values: sorted(set(values)), lambda items: b"%d" % len(items)),
    "ValueHistogram": _Kind(_tally, _histogram),
}
_BY_PREFIX = {name.lower().encode(): kind for name, kind in _KINDS.items()}


@dataclass(frozen=True)
class Aggregate(BlockReducer):
    """Hadoop's value aggregators, as the reducer or, with `combines`, as its combiner."""

    combines: bool

    def reduce_sorted(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Yield a result, or the merged values, for each key."""
        pairs = self._pairs(chain.from_iterable(map(_with_partial_sums, blocks)))
        while block := list(islice(pairs, _PAIRS_PER_BLOCK)):
            yield Pairs(*map(list, zip(*block, strict=True)))

    def _pairs(self, pairs: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[bytes, bytes]]:
        for key, group in groupby(pairs, itemgetter(0)):
            prefix, colon, name = key.partition(b":")
            if not colon or (kind := _BY_PREFIX.get(prefix.lower())) is None:
                raise TaskError(
                    f"-reducer aggregate got the key {key!r:.100}. A key is Type:id, "
                    f"where Type is one of {', '.join(_KINDS)}."
                )
            try:
                merged = kind.merge(map(itemgetter(1), group))
            except ValueError as error:
                raise TaskError(
                    f"-reducer aggregate needs numbers for the key {key!r:.100}: {error!s:.200}."
                ) from None
            if self.combines:
                yield from ((key, value) for value in merged)
            else:
                yield name, kind.report(merged)


def _with_partial_sums(pairs: Pairs) -> Pairs:
    """Add up each key's values with NumPy if a block holds only LongValueSum, the usual case."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    from amr.records.keys.ordering import starts_of

    keys = plain_texts(pairs.keys)
    values = plain_texts(pairs.values).fill_null(b"")
    if (
        pc.all(pc.starts_with(keys, "LongValueSum:")).as_py()
        and pc.max(pc.binary_length(values)).as_py() <= _MOST_SAFE_DIGITS
        and not holds_any(values, b"xX")  # Arrow would read hexadecimal.
    ):
        with suppress(pa.ArrowInvalid):
            heads = np.flatnonzero(starts_of(keys))
            sums = np.add.reduceat(values.cast(pa.int64()).to_numpy(), heads)
            return Pairs(keys.take(heads), plain_texts(pa.array(sums)))
    return Pairs(keys, values)
