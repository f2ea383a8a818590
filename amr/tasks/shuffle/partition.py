"""Decides which reducer gets a key. Equal keys always get the same one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.model.checks import name_of
from amr.model.columns import as_list
from amr.model.errors import TaskError, UsageError
from amr.model.settings.options import Options
from amr.model.settings.partitioner_names import SAMPLED
from amr.records.arrays import BINARY, Numbers, drop_first_byte
from amr.records.batch import Batch
from amr.records.keys import canonical as scalar
from amr.records.keys.decoding import decode_keys, tags_of
from amr.tasks.failures import blaming, short
from amr.tasks.shuffle.hashing import java_hashes, key_hashes


class Partitioner(ABC):
    """Places the keys of a batch. One that is also callable can be a job's `partition`."""

    @abstractmethod
    def assign(self, batch: Batch, reducers: int) -> Numbers:
        """Return the partition of each row of a sorted batch."""

    def shared_rows(self, batch: Batch) -> Numbers:
        """Return the rows whose values are dealt out to all reducers."""
        return np.empty(0, np.int64)


class ByHash(Partitioner):
    """Evenly, by a hash of the key."""

    def assign(self, batch: Batch, reducers: int) -> Numbers:
        return _slots(batch, reducers)


class LikeHadoop(Partitioner):
    """As HashPartitioner places Text, IntWritable and LongWritable."""

    def assign(self, batch: Batch, reducers: int) -> Numbers:
        tags, hashes = tags_of(batch.keys), np.zeros(len(batch), np.int64)
        is_text, is_bytes = tags == 0, tags == scalar.BYTES[0]
        hashes[is_text] = java_hashes(batch.keys.filter(is_text), 1)
        hashes[is_bytes] = java_hashes(drop_first_byte(batch.keys.filter(is_bytes)), 1)
        others = np.flatnonzero(~is_text & ~is_bytes)
        if len(others):
            rest = batch.take(others)
            # Decoded without its original, 1.0 or True is the int that it equals.
            plain = pc.if_else(tags[others] == scalar.POSITIVE[0], rest.keys, scalar.NONE)
            numbers = zip(as_list(decode_keys(plain)), as_list(rest.user_keys()), strict=True)
            hashes[others] = [_long_bits(number, key) for number, key in numbers]
        return (hashes & 0x7FFFFFFF) % reducers


@dataclass(frozen=True)
class ByFunction(Partitioner):
    """By the user's `function(key, reducers)`."""

    function: Callable[[Any, int], int]

    def assign(self, batch: Batch, reducers: int) -> Numbers:
        keys = as_list(batch.user_keys())
        partitions: list[int] = []
        with blaming(lambda: f"partition failed at key {short(keys[len(partitions)])}"):
            for key in keys:
                number = self.function(key, reducers)
                if (
                    not (type(number) is int or isinstance(number, Integral))
                    or not 0 <= number < reducers
                ):
                    raise TaskError(
                        f"{name_of(self.function)}() returned {short(number)} "
                        f"for key {short(key)}.\n"
                        f"A partitioner returns an int from 0 to {reducers - 1}."
                    ).at("partition", f"key {short(key)}")
                partitions.append(number)
        return np.array(partitions, np.int64)


@dataclass(frozen=True)
class ByRange(Partitioner):
    """In total order. A key equal to a split point goes to the higher partition."""

    points: list[bytes]

    def assign(self, batch: Batch, reducers: int) -> Numbers:
        edges = [0, *map(batch.rows_below, self.points), len(batch)]
        return np.repeat(np.arange(len(edges) - 1), np.diff(edges))


@dataclass(frozen=True)
class ByWeight(Partitioner):
    """Heavy keys by name; the others by hash, into slots that fill the room that is left."""

    placed: dict[bytes, int]
    slot_owners: list[int]
    shared: list[bytes]

    def assign(self, batch: Batch, reducers: int) -> Numbers:
        partitions = np.array(self.slot_owners)[_slots(batch, len(self.slot_owners))]
        rows, numbers = _find(batch, list(self.placed))
        partitions[rows] = np.array(list(self.placed.values()), np.int64)[numbers]
        return partitions

    def shared_rows(self, batch: Batch) -> Numbers:
        return _find(batch, self.shared)[0] if self.shared else super().shared_rows(batch)


def unplanned_partitioner(options: Options) -> Partitioner:
    """Return the partitioner of a stage that needs no sample."""
    if isinstance(options.partition, Partitioner):
        return options.partition
    if callable(options.partition):
        return ByFunction(options.partition)
    # A sampled one comes here for a single reducer, or until its plan arrives.
    name = "hash" if options.partition in (None, *SAMPLED) else options.partition
    return {"hash": ByHash, "hadoop": LikeHadoop}[str(name)]()


def _slots(batch: Batch, count: int) -> Numbers:
    if count == 1:
        return np.zeros(len(batch), np.int64)
    return (key_hashes(batch.keys) * np.uint64(count) >> np.uint64(32)).view(np.int64)


def _find(batch: Batch, keys: list[bytes]) -> tuple[Numbers, Numbers]:
    """Return the rows that hold one of these keys, and which one."""
    numbers = pc.index_in(batch.keys, pa.array(keys, BINARY)).fill_null(-1).to_numpy()
    rows = np.flatnonzero(numbers >= 0)
    return rows, numbers[rows]


def _long_bits(number: object, key: object) -> int:
    if type(number) is not int or not -(2**63) <= number < 2**63:
        raise UsageError(
            f'partition="hadoop" places str, bytes and 64-bit int keys, not {short(key)}. '
            'Use partition="hash", or make the key a string.'
        )
    return number & 0xFFFFFFFF
