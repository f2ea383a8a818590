"""What a run gives back."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, starmap
from typing import TYPE_CHECKING, Any

from amr.formats.tables.arrays import common_schema, widened
from amr.formats.tables.names import ColumnNames, Names
from amr.formats.tables.stored import Block, pairs_in
from amr.formats.values import Unwritable
from amr.model.errors import UsageError
from amr.model.stores import Source
from amr.report.report import Report
from amr.tasks.stage import Step

if TYPE_CHECKING:
    import pyarrow as pa


class Result:
    """The output and the report of a run. It can be walked, read as a table, or given as input."""

    def __init__(
        self, output: list[Block] | Source | str, report: Report, trace: list[Step]
    ) -> None:
        """`output` is the pairs in blocks of columns, or what the sink's `read_back` returned."""
        self._output = output
        self._pairs: list[tuple[Any, Any]] | None = None
        self.report = report
        """What the run measured."""
        self.trace = trace
        """With `trace=True`: `(phase, task, key, values_in, pairs_out)` for each call."""

    @property
    def pairs(self) -> list[tuple[Any, Any]]:
        """The output, partition after partition, of a run that had no `output`."""
        if not isinstance(self._output, list):
            raise UsageError(
                f"This run wrote its pairs to {self._place}. Read them from there, or leave "
                "output out."
            )
        if self._pairs is None:
            with _collector_paused():
                self._pairs, self._output = list(self), []
        return self._pairs

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if self._pairs is not None:
            return iter(self._pairs)
        return chain.from_iterable(map(pairs_in, self._blocks()))

    def __len__(self) -> int:
        if self._pairs is not None:
            return len(self._pairs)
        last = self.report["stages"][-1]
        side = "reduce" if last["options"]["reducers"] else "map"
        return int(last["counters"][f"{side}_output_records"])

    def __bool__(self) -> bool:
        return True  # A run that gave no pairs has still succeeded.

    def to_arrow(self, key: Names = "key", value: Names = "value") -> pa.Table:
        """Return the pairs as a `pyarrow.Table`, with these names for the columns.

        A tuple of names spreads a tuple over columns, or picks the fields of a dict or dataclass.
        """
        import pyarrow as pa

        names = ColumnNames(key, value)
        try:
            batches = list(starmap(names.batch, self._blocks())) or [names.batch([], [])]
            schema = common_schema(batch.schema for batch in batches)
            return pa.Table.from_batches([widened(batch, schema) for batch in batches])
        except Unwritable as error:
            raise UsageError(f"result.to_arrow() cannot make a table: {error}") from None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _blocks(self) -> Iterable[Block]:
        if self._pairs is not None:  # The user may have sorted or changed that list.
            return [_block_of(self._pairs)]
        if isinstance(self._output, list):
            return self._output
        source = self._output
        if isinstance(source, str):
            raise UsageError(f"This run wrote its pairs to {self._place}, and {source}.")
        chunks = chain.from_iterable(map(source.chunks, source.plan(None, 1)))
        return (_block_of(chunk.records) for chunk in chunks)

    def as_input(self) -> list[tuple[Any, Any]] | Source:
        """Return the pairs, or a source of them. A run calls this when it is given a result."""
        if isinstance(self._output, str):
            raise UsageError(
                f"This result is no input: its pairs are in {self._place}, and {self._output}, "
                "or chain the jobs with job.then(other)."
            )
        return self.pairs if isinstance(self._output, list) else self._output

    @property
    def _place(self) -> str:
        return str(self.report["stages"][-1]["options"]["output"])

    @property
    def counters(self) -> Mapping[str, int]:
        """`report["counters"]`."""
        counters: Mapping[str, int] = self.report["counters"]
        return counters

    def to_dict(self) -> dict[Any, Any]:
        """Return the pairs as a dict. A key that repeats is an error, as a value would be lost."""
        try:
            by_key = dict(self.pairs)
        except TypeError as error:
            raise UsageError(f"These pairs make no dict ({error}): use result.pairs.") from None
        if len(by_key) < len(self.pairs):
            for key, _ in self.pairs:
                if by_key.pop(key, self) is self:
                    raise UsageError(f"The key {key!r:.100} repeats: use result.pairs.")
        return by_key

    def __repr__(self) -> str:
        where = f"{len(self):,} pairs" if isinstance(self._output, list) else self._place
        return f"<amr.Result: {where}, {self.report['seconds']['total']:.3g} s>"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes no garbage, yet the collector would walk the new objects again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _block_of(pairs: list[tuple[object, object]]) -> Block:
    return [key for key, _ in pairs], [value for _, value in pairs]
