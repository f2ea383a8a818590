"""The sink that writes a folder of part files.

`begin` makes a hidden folder beside the output, in which every attempt writes its part under a name
of its own. `finish` gets the receipts of the attempts that count, and publishes just those parts.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Protocol, cast
from zlib import crc32

from amr.formats.parquet.parts import PARQUET_CODECS, ParquetPart, write_parquet
from amr.formats.read_back import KEPT_TYPES, WrittenPairs, lost_types
from amr.formats.storage.compression import codec_named, compressing
from amr.formats.storage.output.folder import Folder, success_mark
from amr.formats.storage.output.local import LocalFolder
from amr.formats.storage.output.remote import RemoteFolder
from amr.formats.storage.paths import REPORT, SUCCESS, Path, path_text
from amr.formats.suffixes import format_and_codec_of
from amr.formats.tables.arrays import common_schema
from amr.formats.tables.names import ColumnNames, Names
from amr.formats.text.parts import LINE_FORMATS, LineFormat
from amr.formats.values import Unwritable
from amr.model.checks import check_choice
from amr.model.columns import Pairs
from amr.model.errors import OutputError, UsageError
from amr.model.hooks import is_async
from amr.model.stores import BlockSink, Source
from amr.model.urls import is_url, shown

FORMATS = (*LINE_FORMATS, "parquet", "amr")
_INNER_CODECS = {"parquet": PARQUET_CODECS, "amr": (None, "zst")}
"""The formats that compress inside the file, and how they can."""


@dataclass(frozen=True)
class Receipt:
    """A staged part. A Parquet part has its schema, as bytes, so the driver need not load Arrow."""

    name: str
    staged_name: str
    schema: bytes = b""
    lost_types: frozenset[str] = frozenset()
    pieces: tuple["Receipt", ...] | None = None
    """With `subfolder`, the parts that stand in for this one."""


class _Encoder(Protocol):
    @property
    def header(self) -> bytes: ...

    def encode(self, pairs: Pairs) -> bytes | memoryview: ...

    def footer(self) -> bytes: ...


class Files(BlockSink):
    """Output to a folder or URL as "text", "jsonl", "csv", "parquet" or "amr" parts.

    `compression` is None, "gz", "bz2", "xz" or "zst". With no `format`, both follow the path's
    suffix, or are plain text. `key` and `value` name the columns, as in `Result.to_arrow`.
    `subfolder(key)` names the subfolder of a pair. The folder appears whole or not at all.
    """

    def __init__(
        self,
        path: Path,
        format: str | None = None,
        compression: str | None = None,
        *,
        key: Names = "key",
        value: Names = "value",
        subfolder: Callable[[Any], object] | None = None,
    ) -> None:
        self.path = path_text(path)
        if format is None:
            format, codec = format_and_codec_of(self.path)
            compression = compression or codec
        self.format = format
        self.compression = codec_named(compression)
        self.names = ColumnNames(key, value)
        self.subfolder = subfolder
        self._claimed: Folder | None = None
        self._lost_types: set[str] = set()
        self._report_crc = 0
        check_choice(format, "format", FORMATS)
        if format in _INNER_CODECS and self.compression not in _INNER_CODECS[format]:
            choices = " or ".join(f'"{codec}"' for codec in _INNER_CODECS[format] if codec)
            title = "Parquet" if format == "parquet" else 'The format "amr"'
            raise UsageError(f"{title} has no compression={compression!r}. Use {choices}.")
        if format in ("text", "amr") and not self.names.is_plain:
            raise UsageError(
                f"key and value name columns, and the format {format} has none. "
                'Use format="csv", "jsonl" or "parquet".'
            )
        if subfolder is not None and (not callable(subfolder) or is_async(subfolder)):
            raise UsageError(f"subfolder={subfolder!r:.100} must be a plain function of (key).")

    def __str__(self) -> str:
        return shown(self.path)

    def __repr__(self) -> str:
        return f"Files({str(self)!r}, format={self.format!r}, compression={self.compression!r})"

    def begin(self, overwrite: bool, inputs: Sequence[str]) -> "Files":
        """Return a copy that serves one run."""
        sink = copy.copy(self)
        sink.prepare(overwrite, inputs)
        return sink

    def prepare(self, overwrite: bool, inputs: Sequence[str] = ()) -> None:
        """Check the path and make the hidden folder that attempts write to."""
        folder = (RemoteFolder if is_url(self.path) else LocalFolder)(self.path, overwrite)
        with folder.writing():
            folder.check(inputs)
            folder.stage()
        self._claimed = folder

    def leftovers(self) -> Sequence[str]:
        """Return the hidden folder, if it is local."""
        return [self._claimed.staging] if isinstance(self._claimed, LocalFolder) else []

    def write_blocks(self, part: str, attempt: int, blocks: Iterable[Pairs]) -> tuple[Receipt, int]:
        """Stage one part. What `blocks` raises, which may come from user code, passes through."""
        staged_name = f"{part}.attempt-{attempt}"
        if self.subfolder is None:
            return self._write_part(part, staged_name, blocks)
        from amr.formats.subfolders import by_subfolder  # Few runs need what it imports.

        dealt = by_subfolder(blocks, self.subfolder, self._scratch)
        written = [
            self._write_part(f"{name}/{part}", f"{staged_name}-{number}", own)
            for number, (name, own) in enumerate(dealt)
        ]
        pieces = tuple(receipt for receipt, _ in written)
        return Receipt(part, staged_name, pieces=pieces), sum(size for _, size in written)

    def _write_part(
        self, part: str, staged_name: str, blocks: Iterable[Pairs]
    ) -> tuple[Receipt, int]:
        lost: set[str] = set()

        def watched() -> Iterator[Pairs]:
            for pairs in filter(len, blocks):
                yield pairs
                # After the write, which refuses a value that contains itself: this would not end.
                if not lost and self.names.is_plain:
                    lost.update(lost_types(pairs, self.format))

        if self.format == "parquet":
            schema, size_bytes = self._write_parquet(staged_name, watched())
            return Receipt(f"{part}.parquet", staged_name, schema, frozenset(lost)), size_bytes
        if self.format == "amr":
            from amr.formats.saved.layout import PartEncoder  # Few runs need what it imports.

            size_bytes = self._write(staged_name, watched(), PartEncoder(self.compression), None)
            return Receipt(f"{part}.amr", staged_name), size_bytes
        suffix = self.lines.suffix + (f".{self.compression}" if self.compression else "")
        size_bytes = self._write(staged_name, watched(), self.lines, self.compression)
        return Receipt(part + suffix, staged_name, lost_types=frozenset(lost)), size_bytes

    def commit(self, receipts: Sequence[Receipt]) -> None:
        """Publish the parts with an empty report."""
        self.finish(receipts, "{}")

    def finish(self, receipts: Sequence[Receipt], report_json: str) -> None:
        """Publish the parts, the report and, last, `_SUCCESS`."""
        receipts = [one for r in receipts for one in ([r] if r.pieces is None else r.pieces)]
        self._lost_types = {name for receipt in receipts for name in receipt.lost_types}
        self._report_crc = crc32(report_json.encode())
        try:
            with self._writing():
                if len({receipt.schema for receipt in receipts}) > 1:
                    receipts = self._with_one_schema(receipts)
                parts = {receipt.name: receipt.staged_name for receipt in receipts}
                markers = {REPORT: report_json.encode(), SUCCESS: success_mark(parts)}
                for name, data in markers.items():
                    with self._folder.open(name, "wb") as file:
                        file.write(data)
                self._folder.publish(parts | {name: name for name in markers})
        finally:
            self.abort()

    def read_back(self) -> Source | str:
        """Return the source of the pairs written, or why the folder does not give them back."""
        if not self.names.is_plain:
            lacks = f"named columns and no pairs. Read its rows with amr.{self.format}(path)"
        elif self.format not in (*KEPT_TYPES, "amr"):
            lacks = 'no types. Write with amr.Files(path, format="amr"), "jsonl" or "parquet"'
        elif self._lost_types:
            lacks = f"no {min(self._lost_types)}. Read its rows with amr.{self.format}(path)"
        else:
            path = self._folder.path if isinstance(self._folder, LocalFolder) else self.path
            return WrittenPairs(path, self.format, self._report_crc)
        return f"the format {self.format} keeps {lacks}"

    def abort(self) -> None:
        """Remove the hidden folder."""
        if self._claimed:
            self._claimed.discard()

    @property
    def takes_fields(self) -> bool:  # type: ignore[override]
        """Plain text spells tuples and sets straight from their columns."""
        return self.format == "text" and self.subfolder is None

    @property
    def lines(self) -> LineFormat:
        """How a format of lines is written."""
        return replace(LINE_FORMATS[self.format], names=self.names)

    @property
    def _scratch(self) -> str | None:
        return next(iter(self.leftovers()), None)

    @property
    def _folder(self) -> Folder:
        if self._claimed is None:
            raise UsageError(f"Call prepare() on {self!r} before writing to it.")
        return self._claimed

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._folder.writing():
            try:
                yield
            except Unwritable as error:
                more = '\nformat="amr" takes any pair, for amr.saved to read.'
                more = more if self.format in KEPT_TYPES else ""
                if self.format == "parquet" and not error.fits_as_columns:
                    more += ' "jsonl" takes mixed types, but no bytes, dates or decimals.'
                raise OutputError(f"Cannot write {self} as {self.format}: {error}{more}") from None

    def _write(self, name: str, blocks: Iterable[Pairs], form: _Encoder, codec: str | None) -> int:
        opened = ExitStack()
        try:
            with self._writing():
                file = writer = opened.enter_context(self._folder.open(name, "wb"))
                if codec:
                    writer = opened.enter_context(cast(BinaryIO, compressing(file, codec)))
                writer.write(form.header)
            for pairs in blocks:
                with self._writing():
                    writer.write(form.encode(pairs))
            with self._writing():
                writer.write(form.footer())
                if writer is not file:
                    writer.close()
                size_bytes = file.tell()
                opened.close()
            return size_bytes
        finally:
            with suppress(Exception):  # On a full disk closing fails too; one error is enough.
                opened.close()

    def _write_parquet(self, name: str, blocks: Iterable[Pairs]) -> tuple[bytes, int]:
        with closing(ParquetPart(self._scratch, self.names)) as held:
            for pairs in blocks:
                with self._writing():
                    held.add(pairs)
            with self._writing(), self._folder.open(name, "wb") as file:
                write_parquet(file, held.schema, held.batches(), self.compression)
                return held.schema.serialize().to_pybytes(), file.tell()

    def _with_one_schema(self, receipts: Sequence[Receipt]) -> list[Receipt]:
        """Rewrite narrower parts, mostly empty ones: other tools trust the first file's types."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        schemas = [pa.ipc.read_schema(pa.py_buffer(receipt.schema)) for receipt in receipts]
        common, widened = common_schema(schemas), []
        for receipt, schema in zip(receipts, schemas, strict=True):
            name = receipt.staged_name
            if schema != common:
                name += "-widened"
                with (
                    self._folder.open(receipt.staged_name, "rb") as narrow,
                    self._folder.open(name, "wb") as wide,
                ):
                    batches = pq.ParquetFile(narrow).iter_batches(use_threads=False)
                    write_parquet(wide, common, batches, self.compression)
            widened.append(replace(receipt, staged_name=name))
        return widened
