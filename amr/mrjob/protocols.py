"""Turns lines into pairs and back, as a job's protocols do but with less work for each pair.

Any protocol can be called line by line, and that is the definition. Two cases are faster:

- mrjob's standard JSON is written by the same C encoder that `json.dumps` uses, built once in place
  of twice for each pair. A pair is encoded at its `yield`, so later changes to it do not show.
  A key made of strings that need no escapes is simply joined, which takes half as long.
- Lines that one of mrjob's own key-value protocols wrote are known to be well-formed. Their key is
  decoded once for all its lines. JSON is parsed a block at a time, and other values only when the
  reducer asks for them.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, repeat
from json import encoder

import numpy as np
import pyarrow as pa
from mrjob.protocol import PickleProtocol, ReprProtocol, StandardJSONProtocol

from amr.model.columns import Pairs
from amr.model.stores import Chunk, numbered
from amr.mrjob.lines import Block
from amr.records.arrays import BINARY, drop_first_byte, join, take, used_bytes
from amr.records.keys.ordering import starts_of

Pair = tuple[object, object]
Read = Callable[[bytes], Pair]
Write = Callable[[object, object], bytes]

_BLOCK_BYTES = 1 << 17
_UNCHANGING = frozenset({int, float, str, bool, type(None)})


def written(pairs: Iterator[Pair], write: Write, name: str) -> Iterator[Block]:
    """Yield blocks of the lines that a protocol writes. `name` is their writer, for errors."""
    if type(getattr(write, "__self__", None)) is StandardJSONProtocol:
        yield from _write_json(pairs)
        return
    first = 1
    while True:
        lines, room = [], _BLOCK_BYTES
        for key, value in pairs:
            lines.append(line := write(key, value))
            if (room := room - len(line) - 1) < 0:
                break
        if not lines:
            return
        lines = b"\n".join(lines).split(b"\n")  # A text may hold line ends of its own.
        yield Chunk(lines, numbered(f"the output of {name}", first))
        first += len(lines)


def _write_json(pairs: Iterator[Pair]) -> Iterator[Pairs]:
    quote, text_of = encoder.encode_basestring_ascii, "".join
    default = json.JSONEncoder().default
    pieces = encoder.c_make_encoder(None, default, quote, None, ": ", ", ", False, False, True)  # type: ignore[attr-defined]
    unset = last_value = object()
    value_text = ""
    joinable: tuple[type, ...] = (tuple, list)  # Until one holds something other than strings.
    while True:
        keys, values, room = [], [], _BLOCK_BYTES
        for key, value in pairs:
            if type(key) is str:
                key_text = quote(key)
            elif type(key) in joinable:
                try:
                    text = '", "'.join(key)  # type: ignore[arg-type]
                    # Each item adds two characters to the quoted text, and any escape adds more.
                    is_plain = len(quote(text)) == len(text) + 2 * len(key)  # type: ignore[arg-type]
                except TypeError:
                    is_plain, joinable = False, ()
                key_text = f'["{text}"]' if is_plain else text_of(pieces(key, 0))
            else:
                key_text = text_of(pieces(key, 0))
            if value is not last_value:  # Counting jobs yield one value over and over.
                value_text = "\t" + text_of(pieces(value, 0))
                last_value = value if type(value) in _UNCHANGING else unset
                value_bytes = len(value_text)
            keys.append(key_text)
            values.append(value_text)
            if (room := room - len(key_text) - value_bytes) < 0:
                break
        if not keys:
            return
        yield Pairs(pa.array(keys, BINARY), pa.array(values, BINARY))


def can_read_runs(read: Read) -> bool:
    """Return whether `runs_of` can read what this protocol wrote."""
    kind = type(getattr(read, "__self__", None))
    return kind in (StandardJSONProtocol, ReprProtocol, PickleProtocol)


def runs_of(block: Pairs, read: Read) -> tuple[list[object], Iterator[Iterable[object]]]:
    """Return the key of each run of lines that share one, and the values of each run."""
    starts = np.flatnonzero(starts_of(block.keys))
    keys = take(block.keys, starts)
    bounds = starts.tolist()
    rows = map(slice, bounds, [*islice(bounds, 1, None), None])
    protocol = read.__self__  # type: ignore[attr-defined]
    if type(protocol) is StandardJSONProtocol:
        return _parse_json(join(b"\t", keys)), map(_parse_json(block.values).__getitem__, rows)
    texts = map(drop_first_byte(block.values).to_pylist().__getitem__, rows)
    return list(map(protocol._loads, keys.to_pylist())), map(map, repeat(protocol._loads), texts)


def _parse_json(texts: pa.Array) -> list[object]:
    """Parse JSON texts that each start with a tab. JSON itself spells a tab with an escape."""
    items: list[object] = json.loads(b"[%b]" % used_bytes(texts)[1:].tobytes().replace(b"\t", b","))
    return items
