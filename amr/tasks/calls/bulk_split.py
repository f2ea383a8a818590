"""`str.split()` for many texts at once, without an object for each word."""

from itertools import chain
from typing import Any

import numpy as np

from amr.model.columns import Column
from amr.records.arrays import TEXT, binary_from

_WIDE_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def words_in(texts: list[Any]) -> Column:
    """Return the words of each string, in order. A list among them is words already."""
    try:
        text = " ".join(["", *texts, ""])
        for space in "" if text.isascii() else _WIDE_SPACES:
            text = text.replace(space, " ")
        data = np.frombuffer(text.encode(), np.uint8)
    except (TypeError, UnicodeEncodeError):
        return list(chain.from_iterable(t.split() if type(t) is str else t for t in texts))
    # Python's other spaces are 9 to 13 and 28 to 32. Smaller bytes wrap round.
    inside = (data - 9 > 4) & (data - 28 > 4)
    edges = (inside[1:] != inside[:-1]).nonzero()[0]
    return binary_from(edges[1::2] - edges[::2], data.compress(inside), TEXT)
