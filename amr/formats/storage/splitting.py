"""What the sources that read files share: their paths, and how files become splits."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from amr.formats.storage.input_file import InputFile, look_ahead
from amr.formats.storage.listing import list_files
from amr.formats.storage.paths import Paths, path_texts
from amr.model.stores import Source, Split
from amr.model.urls import shown

T = TypeVar("T")

_LEAST_SPLIT_BYTES = 1 << 20
_MOST_SPLIT_BYTES = 32 << 20
_SPLITS_PER_MAPPER = 6
_LAST_PIECES = 4


def split_size(split_bytes: int | None, total_bytes: int, mappers: int) -> int:
    """Return the size asked for, or one that keeps every mapper busy to the end."""
    even_bytes = -(-total_bytes // (_SPLITS_PER_MAPPER * max(mappers, 1)))
    return split_bytes or min(max(even_bytes, _LEAST_SPLIT_BYTES), _MOST_SPLIT_BYTES)


def spread(items: Sequence[T], count: int) -> list[T]:
    """Return at most `count` items, each from the middle of an equal stretch."""
    count = min(max(count, 1), len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


class BlockSource(Source):
    """A source that defines `plan` and `chunks`, from which `splits` and `read` follow."""

    def splits(self) -> list[Split]:
        """Return the splits that one mapper would get."""
        return self.plan(None, 1)

    def read(self, split: Split) -> Iterator[object]:
        """Yield the records of one of `splits()`."""
        return chain.from_iterable(chunk.records for chunk in self.chunks(split))


class FileSource(BlockSource):
    """A source that reads files, each cut into splits by itself."""

    def __init__(self, paths: Paths) -> None:
        self.paths = path_texts(paths)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(map(shown, self.paths))!r:.200})"

    def plan(self, split_bytes: int | None, mappers: int) -> list[Split]:
        """List the files and cut them."""
        files = list_files(self.paths)
        size_bytes = split_size(split_bytes, sum(file.size_bytes for file in files), mappers)
        look_ahead(files, size_bytes)
        splits = [split for file in files for split in self.cut(file, size_bytes)]
        if not split_bytes and mappers > 1 and size_bytes >= _LAST_PIECES * _LEAST_SPLIT_BYTES:
            # Short tasks at the end let the mappers finish together.
            piece_bytes = size_bytes // _LAST_PIECES
            splits[-mappers:] = [p for s in splits[-mappers:] for p in self.recut(s, piece_bytes)]
        return splits

    def recut(self, split: Split, split_bytes: int) -> list[Split]:
        """Return one of `cut`'s splits in smaller pieces, where that is cheap."""
        return [split]

    @abstractmethod
    def cut(self, file: InputFile, split_bytes: int) -> Iterable[Split]:
        """Return the splits of one file, whose sizes add up to the file's."""
