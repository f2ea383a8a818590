"""The `types=` of CSV and JSON Lines: parsing a value, and the types of a run's batches."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time
from typing import TYPE_CHECKING, Any

from amr.formats.storage.input_file import InputFile
from amr.formats.storage.splitting import FileSource, spread
from amr.formats.text.limits import BLOCK_BYTES
from amr.model.batches import record_batch
from amr.model.context import Context, Scope, entered
from amr.model.errors import InputError
from amr.model.stores import Chunk, Split

if TYPE_CHECKING:
    import pyarrow as pa

Converter = Callable[[Any], object]

PLAIN_TYPES: dict[object, str] = {int: "int64", float: "double", bool: "bool", str: "string"}
"""Arrow's names for the types that leave it nothing to guess."""

_SAMPLED_FILES = 8
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "0"), False
)
# Called on text, these types would fail or, like bool("false"), give the wrong answer.
_PARSERS: dict[object, Converter] = {
    # pandas writes "3.0" once a column has a gap. "3.000" may be three thousand, and is refused.
    int: lambda text: int(text.strip().removesuffix(".0")),
    bool: lambda text: _TRUTHS[text.strip().lower()],
    bytes: str.encode,
    date: lambda text: date.fromisoformat(text.strip()),
    datetime: lambda text: datetime.fromisoformat(text.strip()),
    time: lambda text: time.fromisoformat(text.strip()),
}


def parser_of(kind: Converter) -> Converter:
    """Return the function that turns text into a declared type."""
    return _PARSERS.get(kind, kind) if isinstance(kind, type) else kind


def unparsed(
    place: str, name: str, value: object, kind: object, cause: Exception, fix: str = ""
) -> InputError:
    """Return the error for a value that is not of its declared type."""
    problem = f"made its function raise {cause!r:.200}"
    if isinstance(kind, type | list | dict):
        problem = f"is not a valid {getattr(kind, '__name__', kind)}"
    return InputError(
        f"{place}: {value!r:.80} in the column {name!r} {problem}.\n{fix}"
        f"Fix the field, or parse it with a function of your own: types={{{name!r}: parse}}."
    )


class SampledFiles(FileSource):
    """Files whose batches are widened to the types that a sample of them shows.

    The sample is the start of a few files, so it is the same in every worker and at any split size.
    """

    _sampled: Sequence[InputFile] = ()
    _usual: pa.Schema | None = None

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """List the files, cut them, and choose those of the sample."""
        splits = super().plan(split_bytes, mappers)
        self.survey(list({split.path: split.part.file for split in splits}.values()))
        return splits

    def survey(self, files: Sequence[InputFile]) -> None:
        """Take note of a run's files, without reading them."""
        self._sampled, self._usual = spread(files, _SAMPLED_FILES), None

    def usual(self) -> pa.Schema:
        """Return the types of the sample, which is read when they are first needed."""
        if self._usual is None:
            self._usual = self._sample_schema()
        return self._usual

    @abstractmethod
    def _sample_schema(self) -> pa.Schema: ...

    def _schema_of(
        self, first_chunk: Callable[[InputFile, int], Chunk], types: Mapping[str, object]
    ) -> pa.Schema:
        """Return the declared types, and those of the records that start the sampled files."""
        # Bad records are reported by the task that they belong to.
        with entered(Scope(Context({}, None, "sample", 1), may_skip=2 * BLOCK_BYTES)):
            chunks = [first_chunk(f, BLOCK_BYTES // len(self._sampled)) for f in self._sampled]
        origins = [(chunk.place, at) for chunk in chunks for at in range(len(chunk.records))]
        records = [record for chunk in chunks for record in chunk.records]
        return record_batch(
            records, lambda i: origins[i][0](origins[i][1]), schema_of(types)
        ).schema


def schema_of(types: Mapping[str, object]) -> pa.Schema:
    """Return declared types as Arrow's. A type that only its values show is null."""
    import pyarrow as pa

    def arrow_type(kind: object) -> pa.DataType:
        if isinstance(kind, dict):
            return pa.struct(schema_of(kind))
        if isinstance(kind, list):
            return pa.list_(arrow_type(kind[0]))
        return pa.type_for_alias(PLAIN_TYPES.get(kind, "null") if type(kind) is type else "null")

    return pa.schema({name: arrow_type(kind) for name, kind in types.items()})
