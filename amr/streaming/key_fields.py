"""KeyFieldBasedPartitioner and KeyFieldBasedComparator, a column at a time.

The engine sorts keys as bytes. So a comparator becomes a prefix whose bytes sort as the comparator
would: the mapper's keys are shuffled as prefix, key and the key's length, and are restored before
any script sees them. Keys that tie stay apart, as they do in Hadoop.
"""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amr.formats.text.spelling import plain_texts
from amr.model.columns import Column
from amr.records.arrays import (
    BINARY,
    TEXT,
    Array,
    Numbers,
    binary_from,
    data_of,
    join,
    lengths_of,
    offsets_of,
    take,
    used_bytes,
)
from amr.records.batch import Batch
from amr.records.keys.encoding import escaped
from amr.streaming.fields import Lines, cut
from amr.streaming.properties import Properties
from amr.streaming.wire import lines_of
from amr.tasks.shuffle.hashing import java_hashes
from amr.tasks.shuffle.partition import Partitioner

_POSITION = r"([1-9]\d{0,8})(?:\.(\d{1,9}))?([nr]*)"
_SPEC = re.compile(rf"-k{_POSITION}(?:,{_POSITION})?")
_NUMBER = r"^(?P<minus>-?)(?P<zeros>0*)(?P<whole>[0-9]*)(?:(?P<dot>\.)(?P<part>[0-9]*[1-9])?)?"
_LENGTH = np.dtype(">u4")


@dataclass(frozen=True)
class Spec:
    """One `-k`. An end field of 0 is the key's end, and an end character of 0 the field's."""

    field: int = 1
    character: int = 1
    end_field: int = 0
    end_character: int = 0
    flags: str = ""


@dataclass(frozen=True)
class KeyFields:
    """The parts of a key that some `-k` options pick."""

    specs: tuple[Spec, ...]
    separator: bytes

    @classmethod
    def of(cls, properties: Properties, name: str) -> Self:
        """Read the options in a property. Like Hadoop, this passes over words it does not know."""
        specs, flags = [], ""
        for word in re.sub(r"-k\s+", "-k", properties.text(name)).split():
            if word in ("-n", "-r", "-nr"):
                flags += word
            elif match := _SPEC.fullmatch(word):
                field, character, own, end, end_character, more = match.groups("")
                numbers = int(field), int(character or 1), int(end or 0), int(end_character or 0)
                specs.append(Spec(*numbers, own + more))
            if word.startswith("-k") and (not match or not specs[-1].character):
                raise properties.refusal(name, f"has {word}, which is not like -k2,2 or -k1.3,2nr")
        if flags:
            specs = [replace(spec, flags=spec.flags or flags) for spec in specs or [Spec()]]
        return cls(tuple(specs), properties.separator("mapreduce.map.output.key.field.separator"))

    def pick(self, keys: Array) -> list[tuple[Array, Numbers]]:
        """Return, for each spec, the bytes that it picks from each key, and a rank for each key.

        Ranks give Hadoop's order to keys from which nothing is picked: 0 if the spec starts past
        the key's end, 1 to 254 if it ends before it starts, and 255 for all other keys.
        """
        lines = Lines(bytes(lines_of(keys)), self.separator)

        def start_of(field: int) -> Numbers:
            return lines.field_ends(field - 1) + len(self.separator) if field > 1 else lines.starts

        picked = []
        for spec in self.specs:
            starts, ends = start_of(spec.field) + (spec.character - 1), lines.ends
            if spec.end_character:
                ends = np.minimum(start_of(spec.end_field) + spec.end_character, ends)
            elif spec.end_field:
                ends = lines.field_ends(spec.end_field)
            reach = (starts < lines.ends) * (255 + (ends - starts).clip(-254, 0))
            picked.append((cut(lines.data, np.minimum(starts, ends), ends), reach))
        return picked


@dataclass(frozen=True)
class KeyOrder:
    """Turns keys into bytes that sort as KeyFieldBasedComparator sorts, and back."""

    fields: KeyFields

    def encode(self, column: Column) -> Array:
        """Return the keys to shuffle."""
        keys, parts = plain_texts(column), []
        for spec, (texts, reach) in zip(self.fields.specs, self.fields.pick(keys), strict=True):
            ranks = _number_ranks(texts) if "n" in spec.flags else join(escaped(texts), b"\0")
            ranks = join(_bytes(reach > 0 if "n" in spec.flags else reach), ranks)
            parts.append(_inverted(ranks, True) if "r" in spec.flags else ranks)
        return join(*parts, keys, _lengths(keys))

    def decode(self, column: Column) -> Array:
        """Return the keys as the mapper printed them."""
        keys = plain_texts(column)
        data, ends = data_of(keys), offsets_of(keys)[1:] - _LENGTH.itemsize
        lengths = data[ends[:, None] + np.arange(_LENGTH.itemsize)].view(_LENGTH).ravel()
        return cut(data, ends - lengths, ends)


@dataclass(frozen=True)
class HadoopPlacement(Partitioner):
    """KeyFieldBasedPartitioner or, with no `fields`, HashPartitioner, of keys in some `order`."""

    fields: KeyFields | None
    order: KeyOrder | None

    def __call__(self, key: bytes, reducers: int) -> int:
        """Return the partition of one shuffled key."""
        return int(self._place([key], reducers)[0])

    def assign(self, batch: Batch, reducers: int) -> Numbers:
        """Return the partition of each row."""
        if reducers == 1:
            return np.zeros(len(batch), np.int64)
        return self._place(batch.user_keys(), reducers)

    def _place(self, column: Column, reducers: int) -> Numbers:
        keys = self.order.decode(column) if self.order else plain_texts(column)
        if self.fields is None:
            hashes = java_hashes(keys, 1)
        elif not self.fields.specs:
            hashes = _string_hashes(keys)
        else:
            hashes = np.zeros(len(keys), np.uint32)
            for texts, _ in self.fields.pick(_as_java_reads(keys)):
                hashes = java_hashes(texts, hashes)
        return (hashes.astype(np.int64) & 0x7FFFFFFF) % reducers


def _number_ranks(texts: Array) -> Array:
    """Rank by sign, count of whole digits, and digits. As in Hadoop, 01 comes just before 1."""
    distinct = pc.dictionary_encode(texts)
    minus, zeros, whole, dot, part = pc.extract_regex(distinct.dictionary, _NUMBER).flatten()
    is_zero = ~_not_empty(whole) & ~_not_empty(part)
    is_negative = _not_empty(minus) & ~is_zero
    is_padded = _not_empty(zeros) & _not_empty(whole) & ~_not_empty(dot) & ~is_negative
    sizes = join(_lengths(whole), whole, part, _bytes(~is_padded))
    ranks = join(_bytes(~is_negative), _inverted(sizes, is_negative))
    return take(ranks, distinct.indices)


def _not_empty(texts: Array) -> Numbers:
    return lengths_of(texts) > 0


def _bytes(flags: Numbers) -> Array:
    return binary_from(np.ones(len(flags), np.int64), flags.astype(np.uint8))


def _lengths(texts: Array) -> Array:
    lengths = lengths_of(texts).astype(_LENGTH)
    return binary_from(np.full(len(texts), _LENGTH.itemsize), lengths.view(np.uint8))


def _inverted(texts: Array, rows: bool | Numbers) -> Array:
    """Flip the bits of these rows, so that they sort in reverse. None may be another's prefix."""
    lengths = lengths_of(texts)
    masks = np.broadcast_to(rows, len(texts)) * np.uint8(0xFF)
    return binary_from(lengths, used_bytes(texts) ^ np.repeat(masks, lengths))


def _as_java_reads(keys: Array) -> Array:
    try:
        keys.cast(TEXT)
    except pa.ArrowInvalid:
        return pa.array([key.decode(errors="replace").encode() for key in keys.to_pylist()], BINARY)
    return keys


def _string_hashes(keys: Array) -> Numbers:
    """Return Java's String.hashCode, which runs over UTF-16 units."""
    hashes = java_hashes(keys, 0)
    if used_bytes(keys).max(initial=0) > 127:
        for row, key in enumerate(keys.to_pylist()):
            if not key.isascii():
                total = 0
                for unit in memoryview(key.decode(errors="replace").encode("utf-16")).cast("H")[1:]:
                    total = (31 * total + unit) & 0xFFFFFFFF
                hashes[row] = total
    return hashes
