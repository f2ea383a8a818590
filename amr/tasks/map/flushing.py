"""When the map buffer groups, merges and ships what it holds. Pure: it sees only sizes.

Raw pairs gather until they fill a window, and are then grouped: into a table if combining them
pays, and else straight into the shuffle. Tables are merged when they fill half the buffer, and
shipped if that frees too little.

The window is all the room that the tables leave. Only a kernel starts with a small one, because it
is quick enough to gain from memory that stays in the cache. That window grows with the tables, so
that merging them remains a small part of the work.
"""

from dataclasses import dataclass
from typing import NamedTuple

_EARLY_BYTES = 1 << 19
_LEAST_WINDOW_BYTES = 8 << 20
_WINDOW_PER_TABLE = 32


class Held(NamedTuple):
    """What a map buffer holds."""

    raw_bytes: int = 0
    table_bytes: int = 0
    grouped_bytes: int = 0
    """The size of what the latest window became, combined or not."""


@dataclass(frozen=True, kw_only=True)
class FlushPolicy:
    """The decisions for one stage."""

    limit_bytes: int
    has_kernel: bool
    ships_early: bool
    """Whether a link would stand idle while pairs wait for combining that may never pay."""

    def groups(self, held: Held, *, split_ended: bool = False) -> bool:
        """Whether to group the raw pairs now."""
        window_bytes = self.limit_bytes
        if split_ended and self.ships_early and not held.table_bytes:
            window_bytes = _EARLY_BYTES
        elif self.has_kernel:
            window_bytes = max(_LEAST_WINDOW_BYTES, _WINDOW_PER_TABLE * held.grouped_bytes)
        return held.raw_bytes >= min(window_bytes, self.limit_bytes - held.table_bytes)

    def is_full(self, held: Held) -> bool:
        """Whether the buffer has reached its limit."""
        return held.raw_bytes + held.table_bytes >= self.limit_bytes

    def merges(self, held: Held) -> bool:
        """Whether to merge the tables, now that one has been added."""
        return held.table_bytes > self.limit_bytes // 2

    def ships(self, held: Held, *, merged: bool = False) -> bool:
        """Whether to ship the tables. A combiner that makes large states can fill the buffer."""
        return held.table_bytes > (self.limit_bytes // 3 if merged else self.limit_bytes)
