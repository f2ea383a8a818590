"""CSV files, a dict for each row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any

from amr.formats.csv.fields import Converter, converted, string_columns
from amr.formats.csv.layout import Layout, Reading, layout_of
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource, spread
from amr.formats.text.blocks import Block, Span, can_cut, read_blocks, whole
from amr.formats.text.decoding import Encoding
from amr.formats.text.limits import BLOCK_BYTES
from amr.model.columns import as_list, record_batch, rows_of
from amr.model.context import set_aside
from amr.model.errors import InputError, UsageError
from amr.model.stores import Chunk, Split

Place = Callable[[int], str]


class Csv(FileSource):
    """The source that `csv` returns."""

    def __init__(self, paths: Paths, reading: Reading, types: dict[str, Converter]) -> None:
        super().__init__(paths)
        self.reading = reading
        self.types = types

    def cut(self, file: InputFile, split_bytes: int) -> list[Split]:
        """Cut a file between records. Finding them takes one quick pass over its quotes."""
        return self.recut(whole(file), split_bytes)

    def recut(self, split: Split, split_bytes: int) -> list[Split]:
        """Cut a run of records."""
        span: Span = split.part
        if split.size_bytes <= split_bytes or not self._can_cut(span.file):
            return [split]
        # Blocks end a little short of their size, so each split is made of several.
        block_bytes = min(max(split_bytes // 8, 1), BLOCK_BYTES)
        starts = [span.start]
        for start in self._record_starts(span, block_bytes):
            if (start - span.start) // split_bytes > (starts[-1] - span.start) // split_bytes:
                starts.append(start)
        return span.splits(starts[1:])

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Return short runs of records from all over a split."""
        span: Span = split.part
        if split.size_bytes <= count * size_bytes or not self._can_cut(span.file):
            return [split]
        edges = [*self._record_starts(span, size_bytes), span.end]
        chosen = spread(range(len(edges) - 1), count)
        return [Span(span.file, edges[index], edges[index + 1]).split() for index in chosen]

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of dicts."""
        for columns, place, size_bytes in self._columns(split.part):
            count = len(next(iter(columns.values()), ()))
            yield Chunk(
                rows_of(list(columns), map(as_list, columns.values()), count), place, size_bytes
            )

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield batches with a column for each field."""
        import pyarrow as pa

        for columns, place, size_bytes in self._columns(split.part):
            for name, column in columns.items():
                if isinstance(column, list):
                    columns[name] = self._array(name, column, place)
            yield Chunk(pa.record_batch(columns), place, size_bytes)

    def _can_cut(self, file: InputFile) -> bool:
        # The pass would download a remote file in the driver, before any work could start.
        return file.is_local and can_cut(file, self.reading.encoding)

    def _record_starts(self, span: Span, block_bytes: int) -> Iterator[int]:
        blocks = self._blocks(span, layout_of(span.file, self.reading), block_bytes)
        return (block.offset for block in blocks if block.data)

    def _blocks(self, span: Span, layout: Layout, block_bytes: int) -> Iterator[Block]:
        return read_blocks(
            span,
            self.reading.encoding,
            after_last_record=layout.dialect.after_last_record,
            skip_bytes=layout.data_start,
            block_bytes=block_bytes,
        )

    def _columns(self, span: Span) -> Iterator[tuple[dict[str, Any], Place, int]]:
        layout = layout_of(span.file, self.reading)
        for block in self._blocks(span, layout, BLOCK_BYTES):
            yield *self._typed(block, layout), block.size_bytes

    def _typed(self, block: Block, layout: Layout) -> tuple[dict[str, Any], Place]:
        strings, lines = string_columns(block, layout, self.reading.encoding)
        columns = dict(zip(layout.names, strings, strict=True))
        errors: dict[int, Callable[[str], InputError]] = {}
        for name in filter(self.types.__contains__, layout.names):
            failed: dict[int, Exception] = {}
            texts, columns[name] = columns[name], converted(columns[name], self.types[name], failed)
            for index, cause in failed.items():
                errors.setdefault(index, self._refusal(name, texts[index].as_py(), cause))
        if not errors:
            return columns, lambda index: block.places(lines())(index)
        for index in sorted(errors):
            place = block.place(lines()[index])
            set_aside(place, errors[index](place))
        good = [index not in errors for index in range(len(lines()))]
        for name, column in columns.items():
            columns[name] = (
                list(compress(column, good)) if isinstance(column, list) else column.filter(good)
            )
        return columns, block.places(list(compress(lines(), good)))

    def _refusal(self, name: str, text: str, cause: Exception) -> Callable[[str], InputError]:
        kind = self.types[name]
        if isinstance(kind, type):
            problem = f"is not a valid {kind.__name__}"
        else:
            problem = f"made its function raise {cause!r:.200}"
        return lambda place: InputError(
            f"{place}: {text!r:.80} in the column {name!r} {problem}.\n"
            f"Fix the field, or parse it with a function of your own: types={{{name!r}: parse}}."
        )

    def _array(self, name: str, values: list[Any], place: Place) -> Any:
        import pyarrow as pa

        column = record_batch([{name: value} for value in values or [None]], place).column(0)
        kinds = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
        # A block of empty fields must not change the column's type.
        return column[: len(values)].cast(kinds.get(self.types[name], column.type))  # type: ignore[call-overload]


def csv(
    paths: Paths,
    delimiter: str | None = None,
    columns: Sequence[str] | None = None,
    types: Mapping[str, Converter] | None = None,
    *,
    encoding: str = "utf-8",
    skip_lines: int | None = None,
    quoted: bool = True,
) -> Csv:
    """Read CSV files as dicts of strings.

    With no `delimiter`, it is whichever of comma, semicolon, tab and bar each file uses. `columns`
    names the fields of files with no header. `types` maps a column, in any letter case, to a type
    or a function of its text; an empty field there is None. `skip_lines` is the number of lines
    above the header. With `quoted=False`, quotes are plain text.
    """
    if delimiter is not None and not _is_delimiter(delimiter):
        raise UsageError(f'delimiter={delimiter!r} must be one ASCII character, such as "\\t".')
    if columns is not None and not _are_names(columns):
        raise UsageError(f'columns={columns!r} must be distinct names, such as ["city", "year"].')
    types = {} if types is None else types
    if not isinstance(types, Mapping) or not all(
        isinstance(name, str) and callable(kind) for name, kind in types.items()
    ):
        raise UsageError(f'types={types!r} must map names to types, such as {{"year": int}}.')
    if skip_lines is not None and not (isinstance(skip_lines, int) and skip_lines >= 0):
        raise UsageError(f"skip_lines={skip_lines!r} must be a number of lines.")
    names = None if columns is None else tuple(columns)
    reading = Reading(delimiter, names, tuple(types), Encoding.named(encoding), skip_lines, quoted)
    return Csv(paths, reading, dict(types))


def _is_delimiter(text: object) -> bool:
    return isinstance(text, str) and len(text) == 1 and text.isascii() and text not in '"\r\n\0'


def _are_names(names: object) -> bool:
    if isinstance(names, str) or not isinstance(names, Sequence):
        return False
    return all(isinstance(name, str) for name in names) and 0 < len(set(names)) == len(names)
