"""JSON Lines files, a decoded value for each line.

One `json.loads` per line is the definition. The two faster ways prove that they read the same, or
decline the block.
"""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from amr.formats.storage.paths import Paths
from amr.formats.text.blocks import Block, read_blocks, with_line_feeds
from amr.formats.text.limits import MOST_NESTING
from amr.formats.text.source import LineSource
from amr.formats.text.spelling import levels
from amr.model.columns import record_batch
from amr.model.context import set_aside
from amr.model.errors import InputError
from amr.model.stores import Chunk, Split

_SCHEMA_LINES = 100
_MOST_CELLS = 8_000_000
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
                yield Chunk(_batch(chunk), chunk.place, chunk.size_bytes)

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


def _batch(chunk: Chunk) -> Any:
    objects = [record for record in chunk.records if isinstance(record, dict)]
    if len(objects) * len(names := set().union(*objects)) > _MOST_CELLS:
        raise InputError(
            f"The {len(objects):,} records from {chunk.place(0)} on have {len(names):,} different "
            "fields, too many for a column each.\nUse map= in place of map_batches=."
        )
    return record_batch(chunk.records, chunk.place)


def _decoded_by_arrow(data: bytes) -> Any:
    """Read flat objects, one on each line, whose fields and types the first lines show."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.json

    data = with_line_feeds(data).removesuffix(b"\n")
    count = _object_lines(data)
    schema = _flat_schema(data.split(b"\n", _SCHEMA_LINES)[:_SCHEMA_LINES]) if count else None
    if not schema or count * len(schema) > _MOST_CELLS:
        return None
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
    )
    if b"\\" in data:  # An escape may be half of a surrogate pair.
        table.validate(full=True)
    # Arrow rounds large integers to floats, and takes "Inf" for a number.
    floats = [column for column in table.columns if column.type == pa.float64()]
    exact = all(pc.all(pc.less(pc.abs(column), 2.0**53)).as_py() for column in floats)
    return table.combine_chunks().to_batches()[0] if exact and len(table) == count else None


def _object_lines(data: bytes) -> int:
    """Return the number of lines, or 0 unless each is in braces and cannot be too deep."""
    import numpy as np

    raw = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    feeds = np.flatnonzero(raw == ord("\n"))
    # "}" and then "{" can only meet between two top-level objects.
    braced = (raw[feeds[:-1] + 1] == ord("{")).all() and (raw[feeds[1:] - 1] == ord("}")).all()
    if braced and np.diff(feeds).max() > MOST_NESTING:
        brackets = np.flatnonzero((raw == ord("{")) | (raw == ord("[")))
        braced = np.diff(np.searchsorted(brackets, feeds)).max() <= MOST_NESTING
    return len(feeds) - 1 if braced else 0


def _flat_schema(lines: list[bytes]) -> Any:
    """Return the schema of some objects. Arrow's own guess would turn dates into timestamps."""
    import pyarrow as pa

    kinds: dict[str, set[type]] = {}
    for line in lines:
        for name, value in json.loads(line).items():
            kinds.setdefault(name, set()).update(() if value is None else (type(value),))
    # In this order, a field of mixed types gets one that Arrow then refuses, or else float.
    types = {str: pa.string(), bool: pa.bool_(), float: pa.float64(), int: pa.int64()}
    if not all(seen <= types.keys() for seen in kinds.values()):
        return None
    return pa.schema(
        (name, next((types[kind] for kind in types if kind in seen), pa.null()))
        for name, seen in kinds.items()
    )
