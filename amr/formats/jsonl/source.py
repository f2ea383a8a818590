"""JSON Lines files, a decoded value for each line.

One `json.loads` per line is the definition. jiter for records, and Arrow for batches, only speed it
up: a block that they refuse, or might read differently, is left to `json.loads`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any, get_args, get_origin

from amr.formats.declared import PLAIN_TYPES, SampledFiles, parser_of, unparsed
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.text.blocks import Block, Span
from amr.formats.text.limits import MOST_NESTING
from amr.formats.text.line_ends import line_edges, with_line_feeds
from amr.formats.text.source import LineSource
from amr.formats.values import levels
from amr.model.batches import MOST_CELLS, record_batch
from amr.model.context import set_aside
from amr.model.errors import InputError, UsageError
from amr.model.stores import Chunk, Split

if TYPE_CHECKING:
    import pyarrow as pa

_CHUNK_BYTES = 128 << 10
"""The objects of such a block fit the CPU's cache, and are freed before a garbage collection."""
_NO_BRACKET_OR_LINE_END = bytes(set(range(256)) - set(b"[{\r\n"))
_TOO_DEEP = f"is nested deeper than the limit of {MOST_NESTING} levels"
_USE_JQ = (
    "JSON Lines has one whole value on each line. `jq -c '.[]'` writes that form from an array of "
    "records, and `jq -c .` from values that run over several lines"
)


class JsonLines(LineSource, SampledFiles):
    """The source that `jsonl` returns."""

    takes_types = True

    def __init__(self, paths: Paths, encoding: str, types: dict[str, object]) -> None:
        super().__init__(paths, encoding)
        self.types = types

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of decoded values."""
        return map(self._decoded, self._read(split.part, _CHUNK_BYTES))

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with a column for each field of the objects."""
        is_plain = all(kind in PLAIN_TYPES for kind in _declared_leaves(self.types))
        for block in self._read(split.part):
            batch = None
            if is_plain:
                with suppress(ValueError):  # Bad bytes, bad JSON, or other than the usual types.
                    batch = _decoded_by_arrow(self.encoding.utf8(block.data), self.usual())
            if batch is not None:
                yield Chunk(batch, block.place, block.size_bytes)
            else:
                chunk = self._decoded(block)
                yield replace(chunk, records=record_batch(chunk.records, chunk.place, self.usual()))

    def _sample_schema(self) -> pa.Schema:
        def first_chunk(file: InputFile, size_bytes: int) -> Chunk:
            span = Span(file, 0, file.size_bytes)
            with closing(self._read(span, size_bytes)) as blocks:
                return self._decoded(next(blocks))

        return self._schema_of(first_chunk, self.types)

    def _decoded(self, block: Block) -> Chunk:
        try:
            values, kept = _decoded_by_jiter(self.encoding.utf8(block.data))
        except ValueError:
            values, kept = _decoded_singly(*block.lines(self.encoding), block)
        if self.types:
            values, kept = self._typed(values, kept, block)
        return Chunk(values, block.places(kept), block.size_bytes)

    def _typed(
        self, records: list[Any], kept: Sequence[int], block: Block
    ) -> tuple[list[object], list[int]]:
        good, exact = {}, records
        if Decimal in _declared_leaves(self.types):  # A float has already lost digits.
            lines = block.data.decode(self.encoding.of_blocks, "replace").encode().splitlines()
            exact = [json.loads(lines[index], parse_float=_Spelled) for index in kept]
        for index, record, given in zip(kept, records, exact, strict=True):
            try:
                for name, kind in self.types.items() if isinstance(record, dict) else ():
                    if name in record:
                        record[name] = _converted(record[name], given[name], kind)
                good[index] = record
            except Exception as cause:
                place = block.place(index)
                set_aside(place, unparsed(place, name, record[name], kind, cause))
        return list(good.values()), list(good)


def jsonl(
    paths: Paths, *, encoding: str = "utf-8", types: Mapping[str, object] | None = None
) -> JsonLines:
    """Read JSON Lines files: each line that is not blank is one decoded value.

    `types` maps a field to a type, to a function of its value, or to the shape of a nested value,
    as in `{"cents": float, "items": [{"price": Decimal}]}`. A null stays None.
    """
    shapes = _shape({} if types is None else types)
    if not isinstance(shapes, dict) or not all(map(callable, _declared_leaves(shapes))):
        raise UsageError(f'types={types!r} must map names to types, such as {{"cents": float}}.')
    return JsonLines(paths, encoding, shapes)


class _Spelled(str):
    """A number with a point or an exponent, as the file spells it."""


def _shape(kind: object) -> object:
    """Return a declared type with plain dicts, and with `[float]` for `list[float]`."""
    if isinstance(kind, Mapping):
        return {name: _shape(inner) for name, inner in kind.items()}
    kind = list(get_args(kind)) if get_origin(kind) is list else kind
    return list(map(_shape, kind)) if isinstance(kind, list) else kind


def _declared_leaves(kind: object) -> list[object]:
    if isinstance(kind, dict):
        return [leaf for inner in kind.values() for leaf in _declared_leaves(inner)]
    return _declared_leaves(kind[0]) if isinstance(kind, list) and len(kind) == 1 else [kind]


def _converted(value: Any, exact: Any, kind: Any) -> object:
    """Return a value as its declared type. `exact` is the same value, maybe with `_Spelled`s."""
    if value is None or type(value) is kind:
        return value
    if isinstance(kind, list | dict) and type(value) is not type(kind):
        raise TypeError
    if isinstance(kind, list):
        return [_converted(*both, kind[0]) for both in zip(value, exact, strict=True)]
    if isinstance(kind, dict):
        return value | {n: _converted(value[n], exact[n], kind[n]) for n in kind if n in value}
    if not isinstance(kind, type) or (kind is float and type(value) is int):
        return kind(value)
    if kind in (list, dict):
        raise TypeError
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    # Anything else is parsed from its JSON text, as a CSV field would be. So true is no number.
    text = str(exact) if isinstance(exact, str) else json.dumps(value, ensure_ascii=False)
    return parser_of(kind)(text) if text.strip() else None


def _decoded_singly(
    lines: list[str], kept: Sequence[int], block: Block
) -> tuple[list[object], Sequence[int]]:
    good = {}
    for index, line in zip(kept, lines, strict=True):
        if not line or line.isspace():
            continue
        try:
            value = json.loads(line.removeprefix("\ufeff"))  # `cat` leaves such marks mid-file.
            if not (line.count("[") + line.count("{") > MOST_NESTING and _is_deep([value])):
                good[index] = value
                continue
            problem = _TOO_DEEP
        except RecursionError:
            problem = _TOO_DEEP
        except json.JSONDecodeError as error:
            near = line[max(error.pos - 30, 0) : error.pos + 30]
            problem = f"is not JSON: {error.msg} (column {error.colno}, near {near!r}).\n{_USE_JQ}"
        except ValueError as error:
            problem = f"cannot be decoded: {str(error).partition(';')[0]}"
        place = block.place(index)
        set_aside(place, InputError(f"{place} {problem}."))
    return list(good.values()), list(good)


def _decoded_by_jiter(data: bytes) -> tuple[list[object], Sequence[int]]:
    """Return the values of a block and their lines, or raise `ValueError`."""
    from jiter import from_json

    lines = data.splitlines()
    values = [from_json(line, cache_mode="keys") for line in lines if line]
    if _may_be_deep(data) and _is_deep(values):
        raise ValueError(_TOO_DEEP)
    if len(values) == len(lines):
        return values, range(len(lines))
    return values, [index for index, line in enumerate(lines) if line]


def _may_be_deep(data: bytes) -> bool:
    """Return whether a line opens more brackets than the limit on nesting."""
    brackets = data.translate(bytes.maketrans(b"{", b"["), _NO_BRACKET_OR_LINE_END)
    return b"[" * (MOST_NESTING + 1) in brackets


def _is_deep(values: list[object]) -> bool:
    return any(islice(levels(values), MOST_NESTING, None))


def _decoded_by_arrow(data: bytes, schema: pa.Schema) -> pa.RecordBatch | None:
    """Read objects, one on each line, that have no fields or types but those of `schema`."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.json

    data = with_line_feeds(data).removesuffix(b"\n") + b"\n"
    raw, edges = np.frombuffer(data, np.uint8), line_edges(data)
    # "}" and then "{" can only meet between two top-level objects.
    if not ((raw[edges[:-1]] == ord("{")).all() and (raw[edges[1:] - 2] == ord("}")).all()):
        return None
    # Arrow gives a list of nulls the wrong length.
    if not 0 < len(edges) * len(schema) <= MOST_CELLS or "item: null" in str(pa.struct(schema)):
        return None
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
    )
    if b"\\" in data:  # An escape may be half of a surrogate pair.
        table.validate(full=True)
    batch = table.combine_chunks().to_batches()[0]
    return batch if len(batch) == len(edges) - 1 and all(map(_is_exact, batch.columns)) else None


def _is_exact(column: pa.Array) -> bool:
    """Arrow rounds large integers to floats, and takes "Inf" for a number."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_nested(column.type):
        is_struct = pa.types.is_struct(column.type)
        return all(map(_is_exact, column.flatten() if is_struct else [column.values]))
    return column.type != pa.float64() or not pc.less(pc.abs(column), 2.0**53).false_count
