"""Reads an output folder as the pairs that were written to it, where its format keeps them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from operator import itemgetter
from uuid import UUID
from zlib import crc32

from amr.formats.storage.listing import list_files
from amr.formats.storage.paths import REPORT
from amr.formats.storage.splitting import BlockSource
from amr.formats.values import levels
from amr.model.columns import Pairs
from amr.model.errors import InputError
from amr.model.stores import Chunk, Source, Split
from amr.model.urls import inside, shown

_OF_JSON = {type(None), bool, int, float, str, list, dict}
KEPT_TYPES: dict[str, set[type]] = {
    "jsonl": _OF_JSON,
    "parquet": {*_OF_JSON, bytes, date, datetime, time, timedelta, Decimal, UUID},
}
"""For each format that holds types, those whose values come back equal."""


def lost_types(pairs: Pairs, format: str) -> set[str]:
    """Name the types, in pairs that have been written, which would come back as something else."""
    kinds: set[type] = set()
    for column in (pairs.keys, pairs.values):
        if format in KEPT_TYPES and isinstance(column, list):
            kinds.update(map(type, column))
            for lists, dicts in levels(column):
                kinds.update(map(type, chain(*lists, *map(dict.values, dicts))))
    return {kind.__name__ for kind in kinds if kind not in KEPT_TYPES[format]}


@dataclass(frozen=True)
class WrittenPairs(BlockSource):
    """The pairs in the folder of one run, which `report_crc` tells from any later one."""

    path: str
    format: str
    report_crc: int

    @property
    def _rows(self) -> Source:
        # Every run imports this file, and few come here.
        from amr.formats.jsonl.source import jsonl
        from amr.formats.parquet.source import parquet
        from amr.formats.saved.source import saved

        if self.format == "amr":
            return saved(self.path)
        return jsonl(self.path) if self.format == "jsonl" else parquet(self.path)

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """Cut the parts, if they are still that run's."""
        with list_files([inside(self.path, REPORT)])[0].open() as file:
            if crc32(file.read()) != self.report_crc:
                raise InputError(
                    f"The output {shown(self.path)} has been replaced since this result was made.\n"
                    "Give the result of the later run."
                )
        return self._rows.plan(split_bytes, mappers)

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of pairs."""
        pair_of = itemgetter(0, 1) if self.format == "amr" else itemgetter("key", "value")
        for chunk in self._rows.chunks(split):
            yield replace(chunk, records=list(map(pair_of, chunk.records)))

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Sample a split as its format does."""
        return self._rows.probes(split, count, size_bytes)
