"""Reads what a `map_batches` function returned.

A column may come from Arrow, NumPy, pandas, Polars or plain Python. It becomes an Arrow array of a
type that gives its items back exactly, or else a list of them.

Arrow may share a buffer that the function will reuse, and a small slice keeps its whole parent in
memory. So every column is copied, except strings that fill their buffers.
"""

from array import array
from collections import deque
from collections.abc import Iterator, KeysView, ValuesView
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from amr.formats.rows import objects_of
from amr.model.columns import Column, Pairs, as_list
from amr.model.copies import ATOMS, copy_of
from amr.records.arrays import BINARY, TEXT
from amr.records.values.columns import Values, repeated
from amr.tasks.failures import short

Keys = Column | tuple[Column, ...]
Output = Pairs | tuple[Keys, Values]
"""Pairs whose values are still the user's objects, or are columns already."""

_WALKED = (range, array, deque, Iterator, KeysView, ValuesView)
_WIDEST = (
    (pa.types.is_integer, pa.int64()),
    (pa.types.is_floating, pa.float64()),
    (lambda kind: kind in (pa.string(), TEXT, pa.string_view()), TEXT),
    (lambda kind: kind in (pa.binary(), BINARY, pa.binary_view()), BINARY),
    (pa.types.is_fixed_size_binary, BINARY),
    (pa.types.is_boolean, pa.bool_()),
    (pa.types.is_null, pa.null()),
)


def read_output(returned: object) -> tuple[Keys, Values] | None:
    """Return the key columns and the values, or None if there are no pairs."""
    if returned is None:
        return None
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and _is_columns(returned[0])):
        raise TypeError(
            f"it returned {short(returned)}, not two arrays. "
            "For example: return words, 1 or return (years, cities), prices"
        )
    keys, values = returned
    columns = [_column(part) for part in (keys if isinstance(keys, tuple) else [keys])]
    count = len(columns[0])
    for column in columns:
        _check_length(column, count)
    if not count:
        return None
    return tuple(columns) if isinstance(keys, tuple) else columns[0], _values(values, count)


def as_pairs(output: Output) -> Pairs:
    """Return the pairs for a sink."""
    if isinstance(output, Pairs):
        return output
    keys, values = output
    if isinstance(keys, tuple):
        keys = list(zip(*map(as_list, keys), strict=True))
    return Pairs(keys, values.column())


def _is_column(given: object) -> bool:
    is_listed = isinstance(given, (pa.Array, list, *_WALKED))
    return is_listed or hasattr(given, "__arrow_c_stream__") or getattr(given, "ndim", 0) > 0


def _is_columns(given: object) -> bool:
    if isinstance(given, tuple):
        return bool(given) and all(map(_is_column, given))
    return _is_column(given)


def _check_length(column: Column, count: int) -> None:
    if len(column) != count:
        raise ValueError(f"it returned columns of different lengths, {count} and {len(column)}")


def _values(given: Any, count: int) -> Values:
    if isinstance(given, Values):
        return given
    if isinstance(given, pa.RecordBatch | pa.Table):
        given = dict(zip(given.column_names, given.columns, strict=True))
    elif hasattr(given, "__arrow_c_stream__") and hasattr(type(given), "columns"):  # A data frame.
        given = {name: given[name] for name in given.columns}
    elif isinstance(given, pa.StructArray) and not given.null_count:
        given = dict(zip(given.type.names, given.flatten(), strict=True))
    if isinstance(given, tuple) and any(map(_is_column, given)):
        return Values.record([_values(part, count) for part in given])
    if isinstance(given, dict) and any(map(_is_column, given.values())):
        return Values.record([_values(part, count) for part in given.values()], dict, tuple(given))
    if _is_column(given):
        _check_length(column := _column(given), count)
        return Values.of(column)
    if isinstance(given, pa.Scalar):
        given = given.as_py()
    elif isinstance(given, np.generic) and given.dtype.kind in "biuf":
        given = given.item()
    return Values.of(repeated(given, count))


def _is_tight(strings: pa.Array) -> bool:
    return bool(strings.get_total_buffer_size() < 3 * strings.nbytes)


def _widest(kind: pa.DataType) -> pa.DataType | None:
    """Return the type in which amr holds such a column, or None if it takes the objects."""
    held = kind.value_type if pa.types.is_dictionary(kind) else kind
    return next((widest for fits, widest in _WIDEST if fits(held)), None)


def _arrow_or_list(given: Any) -> pa.Array | pa.ChunkedArray | list[object]:
    if isinstance(given, pa.Array | pa.ChunkedArray | list):
        return given
    if isinstance(given, _WALKED):
        return list(given)
    if hasattr(dtype := getattr(given, "dtype", None), "na_value"):
        # One of pandas' own types. NumPy would turn its integers into floats, to have NaN for NA.
        with suppress(pa.ArrowException, TypeError):
            if _widest((column := pa.array(given)).type):
                return column
        return [None if is_na else item for item, is_na in zip(given, given.isna(), strict=True)]
    if hasattr(given, "__arrow_c_stream__") and not isinstance(dtype, np.dtype):
        # Polars would hand over the addresses of Python objects.
        return list(given) if str(dtype) == "Object" else pa.chunked_array(given)
    numbers = np.asanyarray(given)
    if numbers.ndim == 1 and numbers.dtype.kind in "biuf" and numbers.itemsize <= 8:
        return pa.array(numbers.astype(numbers.dtype.newbyteorder("="), copy=False))
    return numbers.tolist() if numbers.dtype.kind in "SUT" else list(numbers)


def _column(given: Any) -> Column:
    given = _arrow_or_list(given)
    if isinstance(given, list):
        return [item if type(item) in ATOMS else copy_of(item) for item in given]
    if (widest := _widest(given.type)) is not None:
        try:
            if pa.types.is_dictionary(given.type):  # Arrow cannot decode a dictionary of views.
                given = given.cast(pa.dictionary(given.type.index_type, widest))
            given = given.cast(widest)
        except pa.ArrowInvalid:  # A uint64 past the signed range.
            return given.to_pylist()
        if isinstance(given, pa.Array) and widest in (TEXT, BINARY) and _is_tight(given):
            return given
        chunks = given.chunks if isinstance(given, pa.ChunkedArray) else [given]
        return pa.concat_arrays(chunks) if chunks else []
    return objects_of(given)
