"""JSON Lines files, a decoded value for each line.

One `json.loads` per line is the definition. The two faster ways prove that they read the same, or
decline the block.
"""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from amr.formats.blocks import Block, read_blocks, with_line_feeds
from amr.formats.limits import MOST_NESTING
from amr.formats.lines import LineSource
from amr.formats.paths import Paths
from amr.formats.spelling import levels
from amr.model.columns import record_batch
from amr.model.context import set_aside
from amr.model.errors import InputError
from amr.model.stores import Chunk, Split

_FENCE = object()
_FENCED = json.JSONDecoder(
    parse_constant={"NaN": _FENCE, "Infinity": math.inf, "-Infinity": -math.inf}.__getitem__
)
_TOO_DEEP = f"is nested deeper than the limit of {MOST_NESTING} levels"


class JsonLines(LineSource):
    """The source that `jsonl` returns."""

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of decoded values."""
        return map(self._decoded, read_blocks(split.part, self.encoding))

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with a column for each field of the objects."""
        for block in read_blocks(split.part, self.encoding):
            try:
                batch = _decoded_by_arrow(self.encoding.utf8(block.data))
            except ValueError:  # Bad bytes or bad JSON, which the plain way will place.
                batch = None
            if batch is not None:
                yield Chunk(batch, block.place, block.size_bytes)
            else:
                chunk = self._decoded(block)
                yield Chunk(record_batch(chunk.records, chunk.place), chunk.place, chunk.size_bytes)

    def _decoded(self, block: Block) -> Chunk:
        lines, kept = block.lines(self.encoding)
        values = _decoded_at_once(lines)
        if values is None:
            values, kept = _decoded_singly(lines, kept, block)
        return Chunk(values, block.places(kept), block.size_bytes)


def jsonl(paths: Paths, *, encoding: str = "utf-8") -> JsonLines:
    """Read JSON Lines files: each line that is not blank is one decoded value."""
    return JsonLines(paths, encoding)


def _decoded_singly(
    lines: list[str], kept: Sequence[int], block: Block
) -> tuple[list[Any], list[int]]:
    good = {}
    for index, line in zip(kept, lines, strict=True):
        if not line or line.isspace():
            continue
        try:
            value = json.loads(line.removeprefix("\ufeff"))  # `cat` leaves such marks mid-file.
            if not (_may_be_deep(line) and _is_deep([value])):
                good[index] = value
                continue
            problem = _TOO_DEEP
        except RecursionError:
            problem = _TOO_DEEP
        except json.JSONDecodeError as error:
            near = line[max(error.pos - 30, 0) : error.pos + 30]
            problem = f"is not JSON: {error.msg} (column {error.colno}, near {near!r})"
        except ValueError as error:
            problem = f"cannot be decoded: {str(error).partition(';')[0]}"
        place = block.place(index)
        fix = "JSON Lines has one whole value on each line; `jq -c` writes that form."
        set_aside(place, InputError(f"{place} {problem}.\n{fix}"))
    return list(good.values()), list(good)


def _decoded_at_once(lines: list[str]) -> list[Any] | None:
    """Decode one array with a fence between lines. Only whole values leave every fence in line."""
    text, fences = "\n,NaN,".join(lines), len(lines) - 1
    if text.count("NaN") != fences:
        return None
    try:
        fenced = _FENCED.decode(f"[{text}]")
    except (ValueError, RecursionError):
        return None
    if len(fenced) != len(lines) + fences or fenced[1::2].count(_FENCE) != fences:
        return None
    values: list[Any] = fenced[::2]
    if max(map(len, lines)) > 2 * MOST_NESTING and any(map(_may_be_deep, lines)):
        return None if _is_deep(values) else values
    return values


def _may_be_deep(line: str) -> bool:
    return line.count("[") + line.count("{") > MOST_NESTING


def _is_deep(values: list[Any]) -> bool:
    return any(islice(levels(values), MOST_NESTING, None))


def _decoded_by_arrow(data: bytes) -> Any:
    """Read flat objects, one on each line."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.json

    data = with_line_feeds(data).removesuffix(b"\n")
    if not data.startswith(b"{") or not data.endswith(b"}"):
        return None
    # "}" and then "{" can only meet between two top-level objects.
    raw = np.frombuffer(data, np.uint8)
    feeds = np.flatnonzero(raw == ord("\n"))
    if not ((raw[feeds - 1] == ord("}")).all() and (raw[feeds + 1] == ord("{")).all()):
        return None
    # Arrow's parser recurses without a limit, so it is shown no line with many brackets.
    brackets = np.flatnonzero((raw | 0x20) == ord("{"))
    if np.diff(np.searchsorted(brackets, np.r_[0, feeds, len(raw)])).max() > MOST_NESTING:
        return None
    first = json.loads(data[: feeds[0]] if len(feeds) else data)
    if any(isinstance(value, list | dict) for value in first.values()):
        return None
    # Left to itself, Arrow turns strings that look like dates into timestamps.
    strings = pa.schema({name: pa.string() for name in first if isinstance(first[name], str)})
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=strings, unexpected_field_behavior="infer"),
    )
    if len(table) != len(feeds) + 1 or not table.num_columns:
        return None
    for column in table.columns:
        if column.type == pa.float64():  # Arrow rounds large integers, and takes "Inf".
            if not pc.all(pc.less(pc.abs(column), 2.0**53)).as_py():
                return None
        elif column.type not in (pa.string(), pa.int64(), pa.bool_(), pa.null()):
            return None
    if b"\\" in data:  # An escape may be half of a surrogate pair.
        table.validate(full=True)
    names = list(dict.fromkeys([*first, *table.column_names]))
    return table.select(names).combine_chunks().to_batches()[0]
