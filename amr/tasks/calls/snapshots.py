"""Takes each value as it is when it is yielded, and keeps count of the bytes in a block.

The user may change a value after yielding it, so it must be taken at once. A value that will become
columns is copied. One that would be pickled anyway, such as a list or a dict with varying keys, is
pickled there and then, and that pickle is what travels. Which of the two a block gets is judged
from a sample of an earlier block. Either gives the same objects back, so only speed depends on it.

Taking a value also tells its size, so a block ends as soon as it is full, however suddenly values
grow. Numbers and short texts need neither step, and callers pass them by without a call.
"""

import marshal
from collections.abc import Collection
from contextlib import suppress
from typing import Literal

import pyarrow as pa

from amr.formats.tables.stored import Pickles
from amr.model.copies import ATOMS, SCALARS, rough_size, sized_copy
from amr.records.arrays import BINARY
from amr.records.pickling import pack, unpack
from amr.records.values.columns import PACKED, Values
from amr.tasks.combine.kernels import has_kernel
from amr.tasks.stage import Stage

Taken = list[object] | Values | Pickles

BLOCK_BYTES = 1 << 21
SHORT_TEXT = 256
STRIDE = 192
"""Keys are weighed together, after about so many."""
_WEIGHED_EVERY = 5
"""Of keys other than texts, only every fifth is weighed, since that takes long."""
_TEXTS = frozenset({str, bytes})
_SAMPLE = 16
_JUDGED_EVERY = 16


class Snapshots:
    """For each block: call `begin`, `take` values until it `is_full`, and end with `column`."""

    def __init__(self, stage: Stage | None = None, to: Literal["shuffle", "sink"] = "sink") -> None:
        self._to_shuffle = to == "shuffle"
        self._may_pickle = stage is not None and (self._to_shuffle or stage.sink.takes_pickles)
        self._keeps_fields = (
            stage is not None
            and self._to_shuffle
            and (has_kernel(stage.job.reduce) or stage.job.reduce_batches is not None)
        )
        self._pickles = False
        self._blocks = 0
        self.begin()

    def begin(self, room_bytes: int = BLOCK_BYTES) -> None:
        """Start a block. Values of the `scalars`, and short `texts`, may go in as they are."""
        self.room_bytes = room_bytes
        self.scalars: Collection[type] = frozenset() if self._pickles else SCALARS
        self.texts: Collection[type] = frozenset() if self._pickles else _TEXTS

    @property
    def is_full(self) -> bool:
        """Whether the block should end."""
        return self.room_bytes < 0

    def take(self, value: object) -> object:
        """Return what stands for a value in the block."""
        if self._pickles:
            packed = pack(value)
            self.room_bytes -= len(packed)
            return packed
        copied, size_bytes = sized_copy(value)
        self.room_bytes -= size_bytes
        return copied

    def weigh(self, keys: list[object]) -> None:
        """Count some keys. After `join`, `marshal` is quickest, but it knows only built-ins."""
        try:
            if keys and type(keys[0]) is str:
                self.room_bytes -= len("".join(keys))  # type: ignore[arg-type]
                return
        except TypeError:
            pass
        try:
            self.room_bytes -= len(marshal.dumps(keys[::_WEIGHED_EVERY], 2)) * _WEIGHED_EVERY
        except ValueError:
            self.room_bytes -= rough_size(keys[-1]) * len(keys)

    def column(self, taken: list[object]) -> Taken:
        """End a block, and return its values."""
        are_pickles = self._pickles
        if self._may_pickle and taken:
            if self._blocks % _JUDGED_EVERY < 2:  # The first block is tiny, so the next counts too.
                sample = taken[:: len(taken) // _SAMPLE + 1]
                with suppress(Exception):  # Encoding the block will report it, with its place.
                    values = Values.of(list(map(unpack, sample)) if are_pickles else sample)  # type: ignore[arg-type]
                    self._pickles = values.shape == PACKED or (
                        not self._keeps_fields and _has_pickled_container(values)
                    )
            self._blocks += 1
        if not are_pickles:
            return taken
        return Values(PACKED, (pa.array(taken, BINARY),)) if self._to_shuffle else Pickles(taken)  # type: ignore[arg-type]


def _has_pickled_container(values: Values) -> bool:
    if values.shape == PACKED:
        return not ATOMS.issuperset(map(type, values.to_list()))
    return any(map(_has_pickled_container, values.fields()))
