"""Several sources as one, each record marked with its source's name."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TYPE_CHECKING

from amr.model.batches import ColumnTypes
from amr.model.errors import UsageError
from amr.model.stores import Chunk, Source, Split

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Union:
    """Named inputs of any kind. The engine turns each into a source."""

    inputs: Mapping[str, object]

    def __repr__(self) -> str:
        # An input may be a huge list, or a URL with a secret.
        return f"union({', '.join(f'{name}=...' for name in self.inputs)})"


def union(**inputs: object) -> Union:
    """Read several inputs at once, as `(name, record)`, for joins."""
    if not inputs:
        raise UsageError('union needs named inputs, as in amr.union(users="u.csv", orders=rows).')
    return Union(inputs)


def marked(name: str, split: Split) -> Split:
    """Return a member's split as one of the union."""
    return replace(split, part=(name, split.part))


@dataclass(frozen=True)
class UnionSource(Source):
    """Reads the splits that `marked` makes."""

    members: Mapping[str, Source]

    def splits(self) -> Iterable[tuple[str, object]]:
        return [(name, part) for name, source in self.members.items() for part in source.splits()]

    def read(self, split: tuple[str, object]) -> Iterable[tuple[str, object]]:
        return zip(repeat(split[0]), self.members[split[0]].read(split[1]))

    def chunks(self, split: Split) -> Iterator[Chunk]:
        name, part = split.part
        for chunk in self.members[name].chunks(replace(split, part=part)):
            yield replace(chunk, records=list(zip(repeat(name), chunk.records)))

    def batches(self, split: Split) -> Iterator[Chunk]:
        """Yield each member's own columns, after a column `source` that holds its name."""
        import pyarrow as pa

        name, part = split.part
        for chunk in self.members[name].batches(replace(split, part=part)):
            if "source" in chunk.records.schema.names:
                raise UsageError(f"union adds the column 'source', which {name} already has.")
            names = pa.repeat(name, len(chunk.records))
            yield replace(chunk, records=chunk.records.add_column(0, "source", names))

    def note_types(
        self, split: Split, batch: "pa.RecordBatch", seen: ColumnTypes, member: str = ""
    ) -> None:
        name, part = split.part
        self.members[name].note_types(replace(split, part=part), batch, seen, member + name)

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        name, part = split.part
        probes = self.members[name].probes(replace(split, part=part), count, size_bytes)
        return [marked(name, probe) for probe in probes]
