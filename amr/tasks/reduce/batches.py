"""Runs a `reduce_batches` function: whole groups go in as Arrow columns, and columns come back.

Tuples, which Arrow lacks, go in as structs with the fields "0", "1" and on, and such structs come
back as tuples.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from amr.formats.tables.arrays import array_of, common_schema, widened
from amr.formats.values import Unwritable
from amr.model.columns import Column, Pairs, as_list
from amr.model.copies import ATOMS
from amr.model.errors import TaskError
from amr.model.settings.units import format_size
from amr.records.batch import Batch
from amr.records.grouping import merge_neighbours
from amr.records.values.columns import Record, Values
from amr.tasks.calls.batch_output import as_pairs, read_output
from amr.tasks.failures import blaming, short
from amr.tasks.reduce.paging import LargeGroup
from amr.tasks.stage import Tally

_NUMBERS = {pa.int64(): "integers", pa.float64(): "floats"}


class BatchReducer:
    """Reduces one partition. A column keeps its type from batch to batch, nulls aside.

    The `tally` learns which values are integers and which floats, to compare all partitions.
    """

    def __init__(
        self, function: Callable[[pa.RecordBatch], object], memory_bytes: int, tally: Tally
    ) -> None:
        self._tally = tally
        self._function = function
        self._memory_bytes = memory_bytes
        self._schema: pa.Schema | None = None

    def reduce(self, whole: Batch | LargeGroup) -> Iterator[Pairs]:
        """Yield the output for some groups."""
        groups = whole if isinstance(whole, Batch) else self._loaded(whole)
        yield from self._call(groups.user_keys(), groups.values, groups.bounds)

    def one_group(self, key: object, values: Sequence[object]) -> list[tuple[object, object]]:
        """Be a plain reduce function, for the checks of a combiner."""
        blocks = self._call([key], Values.of(list(values)), [0, len(values)])
        return [pair for pairs in blocks for pair in pairs]

    def _call(self, keys: Column, values: Values, bounds: object) -> Iterator[Pairs]:
        def place() -> str:
            return f"key {short(as_list(keys[:1])[0])}"

        def doing() -> str:
            return f"reduce_batches failed at the batch from {place()}"

        try:
            lists = pa.LargeListArray.from_arrays(bounds, _values_array(values))
            batch = self._settled(pa.record_batch({"key": _array(keys), "values": lists}))
        except Unwritable as error:
            raise TaskError(
                f"{doing()}: {error}\nOr use reduce=, which takes keys and values of any type."
            ).at("reduce", place()) from None
        with blaming(doing):
            returned = self._function(batch)
            is_same_keys = False
            if isinstance(returned, tuple | list) and len(returned) == 2:
                is_same_keys = isinstance(returned[0], pa.Array) and batch["key"].equals(
                    returned[0]
                )
                returned = _unzipped(returned[0], is_key=True), _unzipped(returned[1], is_key=False)
            output = read_output(returned)
        if output is not None:
            # The keys that went in are exact: a named tuple or a dataclass stays one.
            yield as_pairs((keys, output[1]) if is_same_keys else output)

    def _settled(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        before = self._schema or batch.schema
        self._schema = common_schema([before, batch.schema])
        self._tally.note_numbers(dict(_numbers("values", batch["values"].type.value_type)))
        return widened(batch, self._schema)

    def _loaded(self, group: LargeGroup) -> Batch:
        pages, size_bytes = [], 0
        for page in group.pages():
            pages.append(page)
            size_bytes += page.size_bytes
            if 2 * size_bytes > self._memory_bytes:  # Joining the pages takes as much again.
                raise TaskError(
                    f"reduce_batches needs each group whole, and the {len(group.values):,} values "
                    f"of the key {short(group.key)} take over half of "
                    f"memory={format_size(self._memory_bytes)}.\n"
                    "Raise memory, or use reduce=, which pages a large group from disk."
                ).at("reduce", f"key {short(group.key)}")
        return merge_neighbours(Batch.drain(pages))


def _values_array(values: Values) -> pa.Array:
    if isinstance(shape := values.shape, Record):
        fields = list(map(_values_array, values.fields()))
        return _struct(fields, getattr(shape.kind, "_fields", shape.names))
    column = values.column()
    if isinstance(column, list):
        _refuse_mixed_numbers(column)
    return _array(column)


def _array(column: Column) -> pa.Array:
    if isinstance(column, list) and all(item is None or isinstance(item, tuple) for item in column):
        tuples = [item for item in column if isinstance(item, tuple)]
        if len(widths := set(map(len, tuples))) == 1 and (width := widths.pop()):
            fields = [_array([item and item[index] for item in column]) for index in range(width)]
            absent = pa.array([item is None for item in column])
            return _struct(fields, getattr(tuples[0], "_fields", ()), absent)
    return array_of(column)


def _struct(fields: list[pa.Array], names: Sequence[str], absent: pa.Array = None) -> pa.Array:
    return pa.StructArray.from_arrays(fields, list(names) or _positions(len(fields)), mask=absent)


def _unzipped(given: object, is_key: bool) -> object:
    """Return a struct that stands for tuples as a tuple of arrays. No key is a dict."""
    if not isinstance(given, pa.StructArray):
        return given
    if not is_key and given.type.names != _positions(given.type.num_fields):
        return given
    return _tuples(given) if given.null_count or _has_structs(given) else tuple(given.flatten())


def _has_structs(array: pa.StructArray) -> bool:
    return any(pa.types.is_struct(field.type) for field in array.type)


def _tuples(array: pa.StructArray) -> list[object]:
    def objects(field: pa.Array) -> list[object]:
        is_tuples = pa.types.is_struct(field.type) and field.type.names[:1] == ["0"]
        return _tuples(field) if is_tuples else as_list(field)

    rows = zip(*map(objects, array.flatten()), strict=True)
    valid = array.is_valid().to_pylist()
    return [row if is_valid else None for row, is_valid in zip(rows, valid, strict=True)]


def _positions(count: int) -> list[str]:
    return list(map(str, range(count)))


def _numbers(name: str, kind: pa.DataType) -> Iterator[tuple[str, str]]:
    """Yield each place in a type that holds numbers, and whether they are integers or floats."""
    if kind in _NUMBERS:
        yield name, _NUMBERS[kind]
    for inner in map(kind.field, range(kind.num_fields)):
        step = f".{inner.name}" if pa.types.is_struct(kind) else "[]"
        yield from _numbers(name + step, inner.type)


def _refuse_mixed_numbers(items: list[object]) -> None:
    """Arrow would turn the integers into floats, but only in the batches that have a float."""
    kinds = set(map(type, items))
    if {int, float} <= kinds:
        sample = list({type(item): item for item in items}.values())
        raise Unwritable(sample, "are among both integers and floats", "Emit float(value) for all.")
    if kinds <= ATOMS:
        return
    inner: defaultdict[object, list[object]] = defaultdict(list)
    for item in items:
        if isinstance(item, list | set | frozenset):
            inner[None] += item
        elif isinstance(item, dict | tuple):
            for step, part in item.items() if isinstance(item, dict) else enumerate(item):
                inner[step].append(part)
    for parts in inner.values():
        _refuse_mixed_numbers(parts)
